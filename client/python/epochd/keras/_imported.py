"""Loads what Keras itself wrote: an imported checkpoint, or a backup in format 1."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Mismatch
from epochd.keras import _random as randomness
from epochd.keras import _variables as variables
from epochd.keras._base import IS_LEGACY, NAME, Model, to_numpy

if IS_LEGACY:
    import tensorflow as tf

# The first that matches counts. TensorFlow's are those of save_weights or a Checkpoint, of
# tf-keras's BackupAndRestore, and of a SavedModel.
_PATTERNS = (
    *("*.weights.json", "*.keras", "*.h5", "*.hdf5"),
    *(("*.index", "chief/*.index", "variables/*.index") if IS_LEGACY else ()),
)
_REMEDY = "import a checkpoint of this model, or start over with fresh=True"


def _find(saved: Checkpoint) -> Path:
    for pattern in _PATTERNS:
        if len(found := sorted(saved.path.glob(pattern))) == 1:
            return found[0]
        if found:
            names = [path.name for path in found[:5]]
            raise Mismatch(f"checkpoint {saved.id} holds several models, {names}; import one")
    names = sorted(path.name for path in saved.path.iterdir())[:5]
    raise Mismatch(f"checkpoint {saved.id} holds {names}, which {NAME} cannot load; {_REMEDY}")


def _load_tensorflow(model: Model, prefix: str, *, is_own: bool) -> None:
    wrapped = tf.train.Checkpoint(model=model, train_counter=model._train_counter)
    if is_own:
        # Variables that do not exist yet are filled as they are made.
        wrapped.read(prefix).expect_partial()
        return
    if not model.built:
        raise ValueError("the model is not built, so nothing shows that they match")
    wrapped.optimizer = model.optimizer
    wanted = {id(weight) for weight in model.trainable_weights}
    for root in (model, wrapped):
        if wanted <= {id(each) for each in tf.train.CheckpointView(prefix).match(root).values()}:
            (tf.train.Checkpoint(model) if root is model else root).read(prefix).expect_partial()
            return
    raise ValueError("it lacks some or all of the model's weights")


def _load_hdf5_optimizer(model: Model, path: Path) -> None:
    """`load_model` restores it from such a file, and `load_weights` does not."""
    import h5py  # type: ignore[import-untyped]

    with h5py.File(path) as file:
        if group := file.get("optimizer_weights"):
            model.optimizer.set_weights([group[name][()] for name in group.attrs["weight_names"]])


def _load_file(model: Model, path: Path) -> None:
    # The file has LoRA's product in the kernel. Keras zeroes both factors, and then neither learns.
    factors = [each for each in model.weights if each.name.startswith("lora_")]
    first_factors = [(each, to_numpy(each).copy()) for each in factors if each.name.endswith("_a")]
    model.load_weights(str(path))
    for factor, initial in first_factors:
        if not to_numpy(factor).any():
            factor.assign(initial)
    if path.suffix in (".h5", ".hdf5"):
        _load_hdf5_optimizer(model, path)


def load_weights(model: Model, saved: Checkpoint, *, is_own: bool) -> None:
    path, optimizer = _find(saved), model.optimizer
    if model.built and hasattr(optimizer, "build") and not variables.is_built(optimizer):
        variables.build(optimizer, model, model.trainable_variables)
    try:
        if path.suffix == ".index":
            _load_tensorflow(model, str(path.with_suffix("")), is_own=is_own)
        else:
            _load_file(model, path)
    except (ValueError, KeyError, OSError) as error:
        raise Mismatch(
            f"{path.name} in checkpoint {saved.id} does not load into this model: {error}; "
            f"{_REMEDY}"
        ) from error


def load_random_state(model: Model, state: dict[str, Any]) -> None:
    """What format 1 has of each rank."""
    generators = randomness.of_host()
    randomness.set_states(generators, {name: json.dumps(state[name]) for name in state})
    # A tf-keras model that is not built yet has none.
    for variable, value in zip(variables.seeds(model), state["layers"], strict=False):
        variable.assign(np.array(value, to_numpy(variable).dtype))
