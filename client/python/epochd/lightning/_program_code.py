"""Tells the program's own code from Lightning's, which neither reads checkpoints nor sets weights.

Lightning calls each hook inside its profiler's `profile`, under a name such as
"[Callback]Timer.on_train_end". That is the one place at which all of them can be seen coming.
"""

import inspect
import re

from epochd.lightning._base import Trainer, Wrapped

_ACTION = re.compile(r"\[(?P<kind>\w+)\](?P<name>.*)\.(?P<hook>\w+)", re.DOTALL)
# Not those within a step, nor those that make up a checkpoint.
_HOOKS = re.compile(r"on_(train|validation)_\w+|\w+_dataloader|lr_scheduler_step")
# Lightning's other callbacks prune, average or swap the weights, or call the program.
_HARMLESS_MODULES = re.compile(
    r"epochd\.|(lightning\.pytorch|pytorch_lightning)\.(core|strategies|trainer|callbacks\.("
    r"callback|checkpoint|device_stats_monitor|early_stopping|gradient_accumulation_scheduler|"
    r"lr_monitor|model_checkpoint|model_summary|progress|rich_model_summary|timer))\b"
)


def is_stock(method: object) -> bool:
    while isinstance(method, Wrapped):
        method = method.original
    return bool(_HARMLESS_MODULES.match(getattr(method, "__module__", None) or ""))


def has_only_stock_methods(owner: object) -> bool:
    names = (name for name, _ in inspect.getmembers(type(owner), inspect.isfunction))
    return all(is_stock(getattr(owner, name)) for name in names if not name.startswith("__"))


def find_hook(trainer: Trainer, action: str) -> tuple[list[object], str]:
    """Whose hook the profiler is about to time, and which. No owner if it is anything else."""
    if not (match := _ACTION.fullmatch(action)) or not _HOOKS.fullmatch(match["hook"]):
        return [], ""
    owners = {
        "Callback": [each for each in trainer.callbacks if each.state_key == match["name"]],
        "LightningModule": [trainer.lightning_module],
        "LightningDataModule": [trainer.datamodule],
        "Strategy": [trainer.strategy],
    }
    return owners.get(match["kind"], []), match["hook"]


def is_programs_hook(trainer: Trainer, owner: object, hook: str) -> bool:
    if owner in trainer.checkpoint_callbacks and not has_only_stock_methods(owner):
        return True
    # A plateau scheduler steps after the checkpoint, and some go back to the best one.
    if hook == "lr_scheduler_step" and any(
        config.reduce_on_plateau and not type(config.scheduler).__module__.startswith("torch.")
        for config in trainer.lr_scheduler_configs
    ):
        return True
    return not is_stock(getattr(owner, hook))
