"""What marks a Lightning experiment, as traits for `Job.identify`."""

import os
import weakref
from typing import Any

from ._lightning_base import Trainer, callbacks_of
from ._torch_identity import model_traits, optimizer_traits

# Pruning and precision plug-ins change a model, which must still match when a fit is tried again.
_first_seen: "weakref.WeakKeyDictionary[Any, dict[str, object]]" = weakref.WeakKeyDictionary()
# Modules whose learning rate a tuner has chosen, which it may do otherwise at the next launch.
_tuned: "weakref.WeakSet[Any]" = weakref.WeakSet()


def note_tuner(trainer: Trainer) -> None:
    if callbacks_of(trainer, "LearningRateFinder"):
        _tuned.add(trainer.lightning_module)


def model_and_seed(trainer: Trainer) -> dict[str, object]:
    module = trainer.lightning_module
    traits = _first_seen.setdefault(module, model_traits(module))
    # seed_everything leaves it there.
    seed = os.environ.get("PL_GLOBAL_SEED")
    return traits | ({"seed": seed} if seed else {})


def forget_model(trainer: Trainer) -> None:
    """The program may change it for the next stage."""
    _first_seen.pop(trainer.lightning_module, None)


def optimizers(trainer: Trainer) -> dict[str, object]:
    traits = optimizer_traits(trainer.optimizers)
    if trainer.lightning_module in _tuned:
        for name in ("optimizer lr", "optimizer groups"):
            traits.pop(name, None)
    return traits
