"""Chooses what a fit starts from: the job's backup, an imported checkpoint, or its `ckpt_path`."""

import pickle
from collections.abc import Callable
from pathlib import Path

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid
from epochd._log import warn
from epochd.lightning._base import State, Trainer, Wrappers
from epochd.lightning._resume import Resume

_UNREADABLE = (pickle.UnpicklingError, RuntimeError, EOFError, ValueError)
_REMEDY = "import a whole checkpoint of this model, or start over with fresh=True"


def _position_of(checkpoint: State) -> tuple[int, int]:
    """Steps, and then batches, since Lightning does not count a raw optimizer's steps."""
    batches = checkpoint.get("loops", {}).get("fit_loop", {}).get("epoch_loop.batch_progress")
    return checkpoint.get("global_step", 0), batches["total"]["processed"] if batches else 0


def load_furthest(
    trainer: Trainer,
    saved: Checkpoint,
    resume: Resume | None,
    named: object,
    load: Callable[[object], None],
) -> Resume | None:
    """`load` is Lightning's own way to read a path. Gives `resume` if the fit goes on from it."""
    if named:
        ours = _position_of(resume.read() if resume else _load_imported(trainer, saved, load))
        reason = "is no further on"
        try:
            load(named)
            is_further = _position_of(trainer._checkpoint_connector._loaded_checkpoint) > ours
        except (FileNotFoundError, *_UNREADABLE) as error:
            # It has been rotated away, was on a disk that is lost, or was cut short by the kill.
            is_further, reason = False, f"cannot be read: {error}"
        is_further = trainer.strategy.reduce_boolean_decision(is_further, all=True)
        if trainer.is_global_zero:
            warn(
                f"resuming from {named}, which is further on than the backup"
                if is_further
                else f"resuming from the backup, and not from {named}, which {reason}"
            )
        if is_further:
            return None
    if resume:
        resume.start(load)
    else:
        _load_imported(trainer, saved, load)
    return resume


def _load_imported(trainer: Trainer, saved: Checkpoint, load: Callable[[object], None]) -> State:
    """Just as if the program had named it."""
    paths = sorted(saved.path.iterdir())
    is_sharded = trainer.strategy.restore_checkpoint_after_setup
    is_file = len(paths) == 1 and paths[0].is_file()
    if not (is_file or is_sharded):
        names = ", ".join(path.name for path in paths[:8]) or "no files"
        raise Invalid(f"checkpoint {saved.id} holds {names}, and not one .ckpt file; {_REMEDY}")
    path = paths[0] if is_file else saved.path
    try:
        with Wrappers() as wrappers:
            # A sharded strategy would have all ranks read the path that it has on the chief's node.
            if is_sharded:
                wrappers.wrap(trainer.strategy, "broadcast", lambda _, value: value)
            load(str(path))
    except (*_UNREADABLE, LookupError, AttributeError, FileNotFoundError) as error:
        raise Invalid(
            f"Lightning cannot read {path.name} in checkpoint {saved.id}; {_REMEDY}: {error!r}"
        ) from error
    checkpoint: State = trainer._checkpoint_connector._loaded_checkpoint
    # A sharded strategy has loaded the weights, and taken them out.
    if not is_sharded:
        _check_fits(trainer, checkpoint, path)
    return checkpoint


def _check_fits(trainer: Trainer, checkpoint: State, path: Path) -> None:
    if missing := sorted({"state_dict", "loops", "optimizer_states"} - checkpoint.keys()):
        raise Invalid(f"the imported {path.name} has no {' or '.join(missing)}; {_REMEDY}")
    module = trainer.lightning_module
    names = module.state_dict().keys()
    # A strict load makes its own check, after the hooks that may rename the weights.
    if not module.strict_loading and names and not names & checkpoint["state_dict"].keys():
        raise Invalid(f"no weight in the imported {path.name} has a name of this model; {_REMEDY}")
