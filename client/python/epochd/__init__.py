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

from epochd._api.backup import Backup
from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job, join
from epochd._api.output import Output
from epochd._api.readers import exists, latest, watch
from epochd._api.reshard import owner_of, reshard
from epochd._api.run import attach_run, detach_run
from epochd._api.series import Series
from epochd._errors import (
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
from epochd._series import Position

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
