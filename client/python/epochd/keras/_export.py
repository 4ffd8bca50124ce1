"""From a backup to one of Keras's own files."""

import os
from pathlib import Path

from epochd._adapter.exports import new_output
from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid
from epochd.keras import _architecture as architecture
from epochd.keras import _imported as foreign
from epochd.keras import _variables as variables
from epochd.keras._base import NAME, Model, keras
from epochd.keras._contents import Contents


def export(saved: Checkpoint, path: str | os.PathLike[str], *, model: Model = None) -> None:
    """Writes a backup as a `.keras` or a `.weights.h5` file, with the optimizer's state.

    A model that is not made of Keras's own layers alone must be given as `model`, built and
    compiled as for training. The backup is then loaded into it.
    """
    if not isinstance(saved, Checkpoint):
        raise Invalid(f"saved is {saved!r}; give a checkpoint, such as that of epochd.latest(job)")
    if not Path(path).name.endswith((".keras", ".weights.h5")):
        raise Invalid(f"{path} does not say what to write; end it with .keras or .weights.h5")
    if model is not None and not (isinstance(model, keras.Model) and model.built):
        raise Invalid(f"model is {model!r}; give a built model of {NAME}")
    contents = Contents(saved, rank=0)
    with new_output(path) as draft:
        if model is None:
            model = architecture.build(saved, contents.shared("config"))
        if contents.is_snapshot:
            architecture.check(saved, contents.shared("description"), model)
            variables.load(model, *contents.variables())
        else:
            foreign.load_weights(model, saved, is_own=bool(contents.header))
        (model.save if draft.suffix == ".keras" else model.save_weights)(str(draft))
