"""Chooses between the job's backup and the checkpoint that the program names."""

import os
from pathlib import Path

from accelerate.utils import gather_object  # type: ignore[import-untyped]

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid
from epochd._log import warn
from epochd.transformers import _output as output
from epochd.transformers._progress import Progress
from epochd.transformers._resume import Resume, open_backup

# What `resume_from_checkpoint` takes. True is the newest in the output directory.
Named = str | os.PathLike[str] | bool | None


def choose(progress: Progress, saved: Checkpoint | None, named: Named) -> Resume | None:
    """Collective. The one that is further on, and at the same step the backup, which holds more."""
    backup = open_backup(progress, saved) if saved else None
    # After a final state, the directory's newest may be that of a later stage.
    if not named or (named is True and saved and saved.final):
        return backup
    own = _open_named(progress, named, is_only_choice=backup is None)
    steps = set(gather_object([own.step if own else None]))
    if not backup:
        if len(steps) > 1:
            raise Invalid(
                "the job has no backup, and its ranks do not see the same checkpoint to resume "
                "from; load that one with `epochctl import`"
            )
        if not own and named is not True:
            raise Invalid(f"the job has no backup, and {named} is not a whole Trainer checkpoint")
        return own
    is_chief = progress.trainer.args.process_index == 0
    if own and len(steps) == 1 and own.step > backup.step:
        if is_chief:
            warn(f"resuming from {own.path}, since the backup has only {backup.step} steps")
        return own
    if is_chief and named is not True:
        warn(f"resuming from the backup, which has {backup.step} steps, and not from {named}")
    return backup


def _open_named(progress: Progress, named: Named, is_only_choice: bool) -> Resume | None:
    if named is True:
        paths = [
            path
            for path in output.list_checkpoints(progress.output_dir)
            if is_only_choice or output.has_random_state(path, progress.trainer.args)
        ]
    else:
        paths = [Path(named or "")]
    paths = [path for path in paths if is_only_choice or output.has_optimizer(path)]
    found = (Resume(progress, path, state) for path in paths if (state := output.read_state(path)))
    return next(found, None)
