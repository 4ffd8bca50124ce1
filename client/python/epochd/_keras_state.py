"""All that differs between Keras 3 and tf-keras: how a fit is saved, loaded and sent on."""

import json
import os
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ._adapter import FORMAT_VERSION, check_version
from ._checkpoint import Checkpoint
from ._series import Position

Model = Any

# As tf.keras chooses. Without the variable, a program that imports tf_keras means to use it.
_choice = os.environ.get("TF_USE_LEGACY_KERAS")
IS_LEGACY = _choice in ("1", "true", "True") if _choice else "tf_keras" in sys.modules

if IS_LEGACY:
    import tensorflow as tf
    import tf_keras as keras

    # A full disk, and a directory that a restarted daemon has removed.
    WRITE_ERRORS: tuple[type[Exception], ...] = (
        OSError,
        tf.errors.ResourceExhaustedError,
        tf.errors.NotFoundError,
    )
else:
    import keras

    WRITE_ERRORS = (OSError,)

__all__ = ["keras"]

_WEIGHTS = "model" if IS_LEGACY else "model.weights.h5"


def _as_trackable(model: Model) -> Any:  # noqa: ANN401
    return tf.train.Checkpoint(model=model, train_counter=model._train_counter)


def save_weights(model: Model, directory: Path) -> None:
    """With the optimizer's."""
    if IS_LEGACY:
        _as_trackable(model).write(str(directory / _WEIGHTS))
    else:
        model.save_weights(directory / _WEIGHTS)


def _load_weights(model: Model, directory: Path) -> None:
    if IS_LEGACY:
        # Variables that do not exist yet, such as the optimizer's, are filled as they are made.
        _as_trackable(model).read(str(directory / _WEIGHTS)).expect_partial()
        return
    if model.optimizer and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    model.load_weights(directory / _WEIGHTS)


def _seed_variables(model: Model) -> list[Any]:
    """Those of layers such as Dropout, which neither Keras counts among the weights."""
    if IS_LEGACY:
        sources = (getattr(layer, "_random_generator", None) for layer in model._flatten_layers())
        generators = (getattr(source, "_generator", None) for source in sources)
        return [generator.state for generator in generators if generator]
    weights = {id(weight) for weight in model.weights}
    return [variable for variable in model.variables if id(variable) not in weights]


def random_state(model: Model) -> bytes:
    state = {
        "version": FORMAT_VERSION,
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "layers": [variable.numpy() for variable in _seed_variables(model)],
    }
    if keras.backend.backend() == "torch":
        state["torch"] = sys.modules["torch"].get_rng_state()
    return json.dumps(state, default=lambda array: array.tolist()).encode()


def _set_random_state(model: Model, state: dict[str, Any]) -> None:
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words), gauss))
    np.random.set_state(state["numpy"])
    # A tf-keras model that is not built yet has none.
    for variable, value in zip(_seed_variables(model), state["layers"], strict=False):
        variable.assign(np.array(value, variable.numpy().dtype))
    if keras.backend.backend() == "torch" and "torch" in state:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.ByteTensor(state["torch"]))


def load(model: Model, saved: Checkpoint, rank: int) -> None:
    """A rank that the backup lacks keeps its own random state, as do all after an import."""
    encoded = saved.state(rank % saved.world_size)
    if state := encoded and json.loads(encoded):
        check_version(saved, state)
    _load_weights(model, saved.path)
    if state and rank < saved.world_size:
        _set_random_state(model, state)


class _LegacyStart:
    """What tf-keras asks where to start, once all callbacks have begun."""

    def __init__(self, model: Model, position: Position) -> None:
        self._model = model
        self._position = position

    def maybe_load_initial_counters_from_ckpt(
        self, steps_per_epoch: int | None, *_: object, **__: object
    ) -> Position:
        epoch, step = self._position
        # An epoch of unknown length may have nothing left, which tf-keras takes for an error.
        if not step or steps_per_epoch in (None, -1):
            return Position(epoch, 0)
        self._train = self._model.train_function
        self._model.train_function = self._skip_and_train
        return self._position

    def _skip_and_train(self, batches: Any) -> Any:  # noqa: ANN401
        """tf-keras counts from the step that it is given, but reads its data from the start."""
        self._model.train_function = self._train
        for _ in range(self._position.step):
            next(batches)
        return self._train(batches)


def start_at(model: Model, position: Position | None) -> None:
    """Keras never forgets this, so take it back with None before the model's next fit."""
    if IS_LEGACY:
        model._training_state = position and _LegacyStart(model, position)
    else:
        model._initial_epoch = position and position.epoch
