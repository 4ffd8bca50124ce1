"""What identifies a Trainer's experiment, as traits for `Job.identify`."""

from transformers import Trainer

from epochd._torch_common.identity import (
    model_traits,
    optimizer_traits,
    scheduler_traits,
    trained_traits,
)
from epochd._torch_common.schedulers import note_settings

_OPTIMIZER_ARGUMENTS = ("learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")


def _makes_scheduler(trainer: Trainer) -> bool:
    return bool(trainer.lr_scheduler is None or trainer._created_lr_scheduler)


def model_and_arguments(trainer: Trainer) -> dict[str, object]:
    """Those that are known before the Trainer has made its optimizer and scheduler."""
    args = trainer.args
    traits = model_traits(trainer.model) | {"seed": args.seed, "data_seed": args.data_seed}
    if trainer.optimizer is not None:
        traits |= optimizer_traits([trainer.optimizer])
    elif trainer.optimizer_cls_and_kwargs is None:
        traits |= {name: float(getattr(args, name)) for name in _OPTIMIZER_ARGUMENTS}
    if _makes_scheduler(trainer):
        kind = args.lr_scheduler_type
        traits["lr_scheduler_type"] = getattr(kind, "value", kind)
    return traits


def warm_up(trainer: Trainer, planned_steps: int) -> dict[str, object]:
    """A program may work it out from the planned steps, so it is compared only for the same."""
    args = trainer.args
    given = float(args.warmup_steps or getattr(args, "warmup_ratio", None) or 0)
    return {f"the warm-up for {planned_steps} steps": given} if _makes_scheduler(trainer) else {}


def note_optimizer(trainer: Trainer, stage: object) -> dict[str, object]:
    """The other traits. Call it before a state is loaded, or a callback has had its turn."""
    note_settings(trainer.lr_scheduler)
    return (
        optimizer_traits([trainer.optimizer])
        | scheduler_traits([trainer.lr_scheduler])
        | trained_traits(trainer.model, [trainer.optimizer], stage)
    )
