"""Checkpoints for multi-worker training that survive failures.

    with epochd.join("resnet") as job:
        if saved := job.restore():
            load(saved.path)
        for epoch in range(job.resume_at.epoch, 90):
            train_one_epoch()
            with job.backup(epoch) as b:
                save(b.path)
        job.finish()

What a launch resumes from, and warnings, go to the logger "epochd".
"""

from ._backup import Backup
from ._checkpoint import Checkpoint
from ._errors import (
    Busy,
    Denied,
    Error,
    Fenced,
    Invalid,
    Lost,
    Mismatch,
    NoSpace,
    PeerLost,
    Timeout,
    Unavailable,
)
from ._job import Job, join
from ._output import Output
from ._readers import exists, latest, watch
from ._reshard import owner_of, reshard
from ._run import attach_run, detach_run
from ._series import Position, Series

__all__ = [
    "Backup",
    "Busy",
    "Checkpoint",
    "Denied",
    "Error",
    "Fenced",
    "Invalid",
    "Job",
    "Lost",
    "Mismatch",
    "NoSpace",
    "Output",
    "PeerLost",
    "Position",
    "Series",
    "Timeout",
    "Unavailable",
    "attach_run",
    "detach_run",
    "exists",
    "join",
    "latest",
    "owner_of",
    "reshard",
    "watch",
]
