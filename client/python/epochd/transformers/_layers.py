"""What callbacks change as training goes on: which layers are frozen, and the optimizer's groups.

A resume calls `on_train_begin` and `on_epoch_begin` again, and either may add a group. So each is
shown only the groups that it saw the first time.
"""

from collections.abc import Callable
from typing import Any

from transformers import Trainer

from epochd._torch_common.param_groups import get_groups, name_parameters, set_groups


def get_layers(trainer: Trainer, groups_before_epoch: int) -> dict[str, Any]:
    """DeepSpeed's groups hold its partitions, and cannot change."""
    names = name_parameters(trainer.model)
    groups = [] if trainer.is_deepspeed_enabled else get_groups(trainer.model, trainer.optimizer)
    return {
        "requires_grad": {name: each.requires_grad for each, name in names.items()},
        "groups": groups,
        "groups_before_epoch": groups_before_epoch,
    }


class SavedLayers:
    def __init__(self, trainer: Trainer, state: dict[str, Any]) -> None:
        self._trainer = trainer
        self._state = state
        self._groups: list[dict[str, Any]] = []

    def load_optimizer(self, load: Callable[[], None]) -> None:
        optimizer = self._trainer.optimizer
        count = len(optimizer.param_groups)
        if self._state["groups"]:
            set_groups(self._trainer.model, optimizer, self._state["groups"])
        load()
        self._groups = list(optimizer.param_groups)
        del optimizer.param_groups[count:]

    def begin_epoch_again(self) -> None:
        self._trainer.optimizer.param_groups[:] = self._groups[: self._state["groups_before_epoch"]]

    def restore(self) -> None:
        self._trainer.optimizer.param_groups[:] = self._groups
        for each, name in name_parameters(self._trainer.model).items():
            each.requires_grad_(self._state["requires_grad"].get(name, each.requires_grad))
