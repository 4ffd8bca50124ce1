"""Optimizers and schedulers that a hook regroups or replaces in the course of a fit.

Lightning loads their states, by position, into whatever `configure_optimizers` gave. So a backup
has their layout, and a resume arranges them by it first.
"""

import contextlib
import importlib
import inspect
import io
import pickle
from collections.abc import Iterator
from typing import Any

from torch.optim import Optimizer

from epochd._errors import Invalid
from epochd._torch_common.param_groups import find_groups, get_groups, set_groups
from epochd._torch_common.schedulers import find_settings, note_settings, renew_settings
from epochd.lightning._base import State, Trainer, callbacks_of


def _kind(value: object) -> tuple[str, str]:
    return type(value).__module__, type(value).__qualname__


def _index(items: list[Any], value: object) -> int | None:
    return next((index for index, each in enumerate(items) if each is value), None)


def _subclasses(base: type[object]) -> Iterator[type]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)


def _cannot_make(saved: State) -> Invalid:
    return Invalid(
        f"a hook made the backup's {saved['kind'][1]}, and it cannot be made again; have "
        "configure_optimizers or on_train_start make it when the fit resumes"
    )


def _bind(scheduler: Any, optimizer: Optimizer) -> None:  # noqa: ANN401
    scheduler.optimizer = optimizer
    for inner in getattr(scheduler, "_schedulers", ()):
        _bind(inner, optimizer)


class Optimizers:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._accumulation = trainer.accumulate_grad_batches
        # What the fit began with.
        self._optimizers: list[Optimizer] = []
        self._configs: list[Any] = []
        self._epoch_layout: State = {}

    def note_start(self) -> None:
        self._optimizers = list(self._trainer.optimizers)
        self._configs = list(self._trainer.lr_scheduler_configs)
        for config in self._configs:
            note_settings(config.scheduler)

    def note_epoch(self) -> None:
        """Before `on_train_epoch_start`, which must find the same when a resume calls it again."""
        self._epoch_layout = self._layout()

    def state(self) -> State:
        configs = self._trainer.lr_scheduler_configs
        return {
            "layout": self._layout(),
            "epoch_layout": self._epoch_layout,
            "settings": [find_settings(config.scheduler) for config in configs],
            "steps_per_epoch": self._steps_per_epoch(),
        }

    def can_load(self, state: State) -> bool:
        """As they are now."""

        def outline(layout: State) -> list[object]:
            parts = [*layout["optimizers"], *layout["schedulers"]]
            return [(each["kind"], each.get("groups")) for each in parts]

        return outline(self._layout()) == outline(state["layout"])

    def arrange(self, layout: State) -> None:
        trainer, strategy = self._trainer, self._trainer.strategy
        optimizers = [self._optimizer(*each) for each in enumerate(layout["optimizers"])]
        if optimizers != trainer.optimizers:
            strategy.optimizers = optimizers
        # That callback puts its own scheduler back.
        if not callbacks_of(trainer, "StochasticWeightAveraging"):
            configs = [self._config(*each) for each in enumerate(layout["schedulers"])]
            strategy.lr_scheduler_configs = configs

    def renew_settings(self, state: State) -> None:
        """With fewer steps to an epoch, a new schedule might end before the steps already taken."""
        if self._steps_per_epoch() >= state["steps_per_epoch"]:
            pairs = zip(self._trainer.lr_scheduler_configs, state["settings"], strict=False)
            for config, settings in pairs:
                renew_settings(config.scheduler, settings)

    def _steps_per_epoch(self) -> float:
        return float(self._trainer.num_training_batches / self._accumulation)

    def _layout(self) -> State:
        trainer, module = self._trainer, self._trainer.lightning_module
        attributes = {id(value): name for name, value in vars(module).items()}
        return {
            "optimizers": [
                {
                    "kind": _kind(each),
                    "first": (first := _index(self._optimizers, each)),
                    "attribute": attributes.get(id(each)),
                    "defaults": dict(each.defaults) if first is None else {},
                    "groups": get_groups(module, each),
                }
                for each in trainer.optimizers
            ],
            "schedulers": [
                {
                    "kind": _kind(config.scheduler),
                    "first": (first := _index(self._configs, config)),
                    "optimizer": _index(trainer.optimizers, config.scheduler.optimizer),
                    "pickle": self._pickle(config) if first is None else None,
                }
                for config in trainer.lr_scheduler_configs
            ],
        }

    def _optimizer(self, index: int, saved: State) -> Optimizer:
        trainer, module = self._trainer, self._trainer.lightning_module
        live = trainer.optimizers[index : index + 1]
        if saved["first"] is not None:
            candidates = self._optimizers[saved["first"] :][:1]
        else:
            candidates = [each for each in live if each not in self._optimizers]
        for each in (*candidates, vars(module).get(saved["attribute"])):
            if _kind(each) == saved["kind"]:
                set_groups(module, each, saved["groups"])
                return each
        with contextlib.suppress(ImportError):
            importlib.import_module(saved["kind"][0])
        kinds = {(each.__module__, each.__qualname__): each for each in _subclasses(Optimizer)}
        groups = find_groups(module, saved["groups"], live[0].param_groups if live else [])
        if groups is None or not (kind := kinds.get(saved["kind"])):
            raise _cannot_make(saved)
        accepted = inspect.signature(kind).parameters
        options = {name: value for name, value in saved["defaults"].items() if name in accepted}
        try:
            made: Optimizer = kind([{"params": each} for each in groups], **options)
        except TypeError as error:
            raise _cannot_make(saved) from error
        if saved["attribute"]:
            setattr(module, saved["attribute"], made)
        return made

    def _config(self, index: int, saved: State) -> object:
        trainer = self._trainer
        candidates = trainer.lr_scheduler_configs[index : index + 1]
        if saved["first"] is not None:
            candidates = self._configs[saved["first"] :][:1]
        elif saved["pickle"]:
            candidates = [each for each in candidates if _index(self._configs, each) is None]
        for config in candidates:
            if _kind(config.scheduler) == saved["kind"]:
                if saved["optimizer"] is not None:
                    _bind(config.scheduler, trainer.optimizers[saved["optimizer"]])
                return config
        if not saved["pickle"]:
            raise _cannot_make(saved)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, index: int) -> object:
                return trainer.optimizers[index]

        return Unpickler(io.BytesIO(saved["pickle"])).load()

    def _pickle(self, config: object) -> bytes | None:
        """Without its optimizer. None if it has a function with no name."""
        optimizers, file = self._trainer.optimizers, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                return _index(optimizers, value)

        try:
            Pickler(file).dump(config)
        except (pickle.PicklingError, TypeError, AttributeError):
            return None
        return file.getvalue()
