"""What identifies a Lightning experiment, as traits for `Job.identify`."""

import os
import re
import weakref
from typing import Any

from epochd._adapter.data_digest import digest_of
from epochd._torch_common.identity import (
    model_traits,
    optimizer_traits,
    scheduler_traits,
    trained_traits,
)
from epochd.lightning._base import Trainer, callbacks_of
from epochd.lightning._checkpoint_files import follows_logger
from epochd.lightning._layers import loads_itself

# Pruning and precision plug-ins change a model, which must still match when a fit is tried again.
_first_seen: "weakref.WeakKeyDictionary[Any, dict[str, object]]" = weakref.WeakKeyDictionary()
# Modules whose learning rate a tuner has chosen, which it may do otherwise at the next launch.
_tuned: "weakref.WeakSet[Any]" = weakref.WeakSet()


def note_tuner(trainer: Trainer) -> None:
    if callbacks_of(trainer, "LearningRateFinder"):
        _tuned.add(trainer.lightning_module)


def model_and_seed(trainer: Trainer) -> dict[str, object]:
    module = trainer.lightning_module
    # Only the first FSDP's wrapper around it knows the whole shapes of its own parameters.
    traits = _first_seen.setdefault(module, model_traits(trainer.strategy.model))
    # seed_everything leaves it there.
    seed = os.environ.get("PL_GLOBAL_SEED")
    return traits | ({"seed": seed} if seed else {})


def forget_model(trainer: Trainer) -> None:
    """The program may change it for the next stage."""
    _first_seen.pop(trainer.lightning_module, None)


def data_digest(trainer: Trainer) -> str | None:
    """Of what `fit` was given. A module that makes its own loader shows no data."""
    source = trainer.fit_loop._data_source.instance
    if source is trainer.lightning_module:
        return None
    if source is not None and source is trainer.datamodule:
        source = {name: value for name, value in vars(source).items() if value is not trainer}
    return digest_of(source)


def stage_label(trainer: Trainer) -> str:
    """Where the program has this fit write, less the version that each launch gets anew."""
    places = [trainer.default_root_dir]
    for callback in callbacks_of(trainer, "ModelCheckpoint"):
        places += [None if follows_logger(callback) else callback.dirpath, callback.filename]
    for logger in trainer.loggers:
        places += [logger.save_dir, logger.name]
    return re.sub(r"\bversion_\d+", "version", " ".join(str(each) for each in places if each))


def optimizers(trainer: Trainer, stage: object) -> dict[str, object]:
    traits = optimizer_traits(trainer.optimizers)
    # They are made after the load, so a module that loads itself may have made others.
    if not loads_itself(trainer):
        traits |= scheduler_traits(config.scheduler for config in trainer.lr_scheduler_configs)
        traits |= trained_traits(trainer.lightning_module, trainer.optimizers, stage)
    if trainer.lightning_module in _tuned:
        for name in ("optimizer lr", "optimizer groups"):
            traits.pop(name, None)
    return traits
