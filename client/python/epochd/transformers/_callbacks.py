"""The state of the Trainer's callbacks."""

import copy
import pickle
from collections.abc import Mapping
from typing import Any

from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainerState
from transformers.trainer_callback import ExportableState

from epochd._torch_common.snapshots import check_storable


class Callbacks:
    """Those that derive from `ExportableState`, which is how a callback offers its state.

    They get it back in place. The Trainer's `restore_callback_states_from_checkpoint` makes new
    ones instead, which changes their order and leaves the program holding the old.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        states = self._export()
        for name, state in states.items():
            check_storable(state, f"the state of {name}")
        self._given = {
            name: [copy.deepcopy(state.get("args", {})) for state in each]
            for name, each in states.items()
        }

    def state_dict(self) -> dict[str, list[dict[str, Any]]]:
        """An argument is left out unless training changed it, so a relaunch may give another."""
        states = self._export()
        for name, given in self._given.items():
            for state, before in zip(states.get(name, ()), given, strict=False):
                state["args"] = {
                    key: value
                    for key, value in state.get("args", {}).items()
                    if pickle.dumps(value) != pickle.dumps(before.get(key))
                }
        return states

    def load_state_dict(self, states: Mapping[str, Any]) -> None:
        """Also takes what the Trainer writes, which is a list only for several of one class."""
        for name, callbacks in self._by_class().items():
            saved = copy.deepcopy(states.get(name, []))
            # The Trainer appends to such a list at each save.
            newest = saved[-len(callbacks) :] if isinstance(saved, list) else [saved]
            for callback, state in zip(callbacks, newest, strict=False):
                arguments = {k: v for k, v in state.get("args", {}).items() if hasattr(callback, k)}
                for key, value in (arguments | state.get("attributes", {})).items():
                    setattr(callback, key, value)

    def as_the_trainer_writes(self) -> Any:  # noqa: ANN401
        stateful = [each for callbacks in self._by_class().values() for each in callbacks]
        return TrainerState(
            stateful_callbacks=[*stateful, self._trainer.control]
        ).stateful_callbacks

    def have_run_out_of_patience(self) -> bool:
        # Until the first evaluation, a counter may be that of an earlier stage.
        return self._trainer.state.best_metric is not None and any(
            callback.early_stopping_patience_counter >= callback.early_stopping_patience
            for callback in self._trainer.callback_handler.callbacks
            if isinstance(callback, EarlyStoppingCallback)
        )

    def listening_to(self, *events: str) -> list[Any]:
        """Those that do anything at one of these events."""
        return [
            callback
            for callback in self._trainer.callback_handler.callbacks
            for event in events
            if getattr(getattr(callback, event, None), "__func__", None)
            is not getattr(TrainerCallback, event)
        ]

    def has_foreign(self, *events: str) -> bool:
        """Whether any such is the program's, and so may do anything at all."""
        modules = (type(callback).__module__ for callback in self.listening_to(*events))
        return not all(module.startswith("transformers.") for module in modules)

    def find_foreign_events(self) -> set[str]:
        events = (name for name in vars(TrainerCallback) if name.startswith("on_"))
        return set(filter(self.has_foreign, events))

    def _by_class(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for callback in self._trainer.callback_handler.callbacks:
            if isinstance(callback, ExportableState):
                found.setdefault(type(callback).__name__, []).append(callback)
        return found

    def _export(self) -> dict[str, list[dict[str, Any]]]:
        return {
            name: [dict(callback.state()) for callback in callbacks]
            for name, callbacks in self._by_class().items()
        }
