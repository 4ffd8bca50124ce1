"""A backup as the checkpoint that Lightning would have written."""

import os
import shutil

from epochd._adapter.exports import new_output
from epochd._api.checkpoint import Checkpoint, names_in
from epochd._errors import Invalid
from epochd._torch_common.saved_states import SavedStates
from epochd.lightning._resume import TRAINER_FILE, read_own
from epochd.lightning._sharding import KINDS


def export(saved: Checkpoint, path: str | os.PathLike[str]) -> None:
    """Writes a backup as one `.ckpt` file, or if it is DeepSpeed's as that strategy's directory.

    It runs in one process, whatever the strategy. `path` appears whole or not at all, and must not
    exist. `saved` comes from `epochd.latest`, `epochd.watch` or a restore.
    """
    if not isinstance(saved, Checkpoint):
        raise Invalid(f"export needs a checkpoint, as from epochd.latest, and not {saved!r}")
    with new_output(path) as draft:
        if states := SavedStates.of(saved):
            read_own(states, 0)
            extras = (checkpoint := states.shared()).pop("epochd")
            KINDS[extras["strategy"]].export(checkpoint, extras["sharding"], states, draft)
        elif TRAINER_FILE in names_in(saved):
            shutil.copyfile(saved.path / TRAINER_FILE, draft)
        else:
            raise Invalid(
                f"checkpoint {saved.id} is no backup of a Lightning fit; for the files of an "
                "import, use epochctl export"
            )
