"""Whether training that begins is the next stage, or another try at one that returned early."""

import weakref
from collections.abc import Iterable

from epochd._adapter.jobs import name_of
from epochd._api.job import Job
from epochd._log import warn

# For each job, the weights that its last training began with, by their ids.
_weights: dict[str, weakref.WeakValueDictionary[int, object]] = {}
_digests: dict[str, str | None] = {}
returned_early: set[str] = set()


def note_weights(name: str, weights: Iterable[object]) -> bool:
    """Whether the job's last training returned early with any of these very objects."""
    earlier = dict(_weights.get(name, {})) if name in returned_early else {}
    _weights[name] = weakref.WeakValueDictionary({id(weight): weight for weight in weights})
    returned_early.discard(name)
    return any(key in earlier for key in _weights[name])


def forget_data(job: Job) -> None:
    """For training that is no stage, after which an earlier one's data says nothing."""
    _digests.pop(name_of(job), None)


def begin_training(job: Job, weights: Iterable[object], digest: str | None = None) -> bool:
    """Comes before the restore, on all ranks. `digest` is that of the training data.

    A program that goes on after training has returned early, with the very same weights or with
    other data, has taken that for the stage's result. With a new model and the same data it is
    trying that stage again, and then this gives True.
    """
    name = name_of(job)
    is_open = name in returned_early
    earlier, _digests[name] = _digests.get(name), digest
    has_other_data = is_open and bool(earlier and digest and earlier != digest)
    if not (note_weights(name, weights) or has_other_data):
        return is_open
    _end_stage(job)
    return False


def begin_next(job: Job) -> None:
    """As `begin_training`, for training that only an exception has the program try again."""
    if (name := name_of(job)) in returned_early:
        _end_stage(job)
    note_weights(name, ())
    forget_data(job)


def _end_stage(job: Job) -> None:
    if job.is_chief:
        warn(f"stage {job.stage} ends where it returned early, since the program has gone on")
    job.finish()
