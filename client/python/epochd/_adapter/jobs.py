"""One join for each job in a process, however many callbacks use it."""

import sys
import threading
from collections.abc import Mapping
from typing import Any

from epochd._api.job import Job, forbid_replacing, join, report_error
from epochd._errors import Error
from epochd._log import warn

EPOCH_POLICY = {"every_epochs": 1}
# A crash costs seconds, and the loss of a node five minutes.
STAGED_POLICY = {"every_epochs": 1, "overhead": 0.01, "flush_seconds": 300}

_lock = threading.Lock()
_shared: dict[str, tuple[Job, set[object]]] = {}
# By job: a program may train anew while it handles an error, which is then no cause of the end.
_earlier_errors: dict[str, int] = {}


def acquire(name: str, user: object, **options: Any) -> Job:  # noqa: ANN401
    """Joins with these options, unless this process has already. Repeating it is harmless."""
    with _lock:
        if name not in _shared:
            _shared[name] = (join(name, **options), set())
            _earlier_errors[name] = id(sys.exc_info()[1])
        job, users = _shared[name]
        forbid_replacing(job)
        users.add(user)
        return job


def release(name: str, user: object) -> None:
    """The last user closes the job. Whoever needs a save to succeed waits for it first."""
    with _lock:
        job, users = _shared.get(name, (None, set()))
        users.discard(user)
        if not job or users:
            return
        del _shared[name]
        if id(raised := sys.exc_info()[1]) != _earlier_errors.pop(name):
            report_error(job, raised)
    try:
        job.close()
    except Error as error:
        warn(f"on leaving the job {name}: {error}")


def name_of(job: Job) -> str:
    with _lock:
        return next(name for name, (joined, _) in _shared.items() if joined is job)


def begin_backups(
    job: Job, policy: Mapping[str, Any] | None, default: Mapping[str, Any] = EPOCH_POLICY
) -> None:
    # A blank policy would keep that of an earlier launch.
    job.series("backup", **(policy or default))
