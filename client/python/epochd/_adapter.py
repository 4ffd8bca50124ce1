"""What the framework adapters share: one join for a process, checks, and patience with failures."""

import contextlib
import hashlib
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ._checkpoint import Checkpoint
from ._errors import Error, Fenced, Invalid, Lost
from ._job import Job, join
from ._link import warn
from ._series import Saver

MAX_FAILURES = 3

_lock = threading.Lock()
_shared: dict[str, tuple[Job, set[object]]] = {}
# For each job, the weights that its last training began with, by their ids.
_weights: dict[str, weakref.WeakValueDictionary[int, object]] = {}
_digests: dict[str, str | None] = {}
returned_early: set[str] = set()


def acquire(name: str, user: object, **options: Any) -> Job:  # noqa: ANN401
    """Joins with these options, unless this process has already. Repeating it is harmless."""
    with _lock:
        if name not in _shared:
            _shared[name] = (join(name, **options), set())
        job, users = _shared[name]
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
    try:
        job.close()
    except Error as error:
        warn(f"on leaving the job {name}: {error}")


def _name_of(job: Job) -> str:
    with _lock:
        return next(name for name, (joined, _) in _shared.items() if joined is job)


def note_weights(name: str, weights: Iterable[object]) -> bool:
    """Whether the job's last training returned early with any of these very objects."""
    earlier = dict(_weights.get(name, {})) if name in returned_early else {}
    _weights[name] = weakref.WeakValueDictionary({id(weight): weight for weight in weights})
    returned_early.discard(name)
    return any(key in earlier for key in _weights[name])


def begin_training(job: Job, weights: Iterable[object], digest: str | None = None) -> bool:
    """Comes before the restore, on all ranks. `digest` is that of the training data.

    A program that goes on after training has returned early, with the very same weights or with
    other data, has taken that for the stage's result. With a new model and the same data it is
    trying that stage again, and then this gives True.
    """
    name = _name_of(job)
    is_open = name in returned_early
    earlier, _digests[name] = _digests.get(name), digest
    has_other_data = is_open and bool(earlier and digest and earlier != digest)
    if not (note_weights(name, weights) or has_other_data):
        return is_open
    if job.is_chief:
        warn(f"stage {job.stage} ends where it returned early, since the program has gone on")
    job.finish()
    return False


def check_count(value: object, what: str, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise Invalid(f"{what} is {value!r}; give a whole number, {least} or more")
    return value


def require_release(framework: str, found: str, oldest: str) -> None:
    """Call it on import, so that an old framework is not found out at the first crash."""
    have, need = ([*map(int, re.findall(r"\d+", text)[:2])] for text in (found, oldest))
    if have < need:
        raise Invalid(
            f"epochd needs {framework} {oldest} or later, and this is {found}; upgrade it"
        )


def describe_model(tensors: Iterable[tuple[str, Iterable[int], object]]) -> str:
    """The trait "model" for `Job.identify`, from each tensor's name, whole shape and type."""
    lines = sorted(f"{name} {[*map(int, shape)]} {dtype}" for name, shape, dtype in tensors)
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
    return f"{len(lines)} tensors, whose names, shapes and types hash to {digest}"


def check_version(saved: Checkpoint, document: Mapping[str, Any], newest: int) -> None:
    if document["version"] > newest:
        raise Invalid(
            f"checkpoint {saved.id} is in format {document['version']}, and this release "
            f"reads up to {newest}; upgrade the epochd package"
        )


def signals_of(stop_on: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(stop_on, Iterable):
        raise Invalid(f"stop_on is {stop_on!r}; give a list of signals")
    return tuple(stop_on)


def begin_backups(job: Job, name: str, policy: Mapping[str, Any] | None) -> None:
    # A blank policy would keep that of an earlier launch.
    job.series("backup", **(policy or {"every_epochs": 1}))


def warn_of_differences(job: Job, saved: Checkpoint) -> None:
    if job.is_chief and saved.world_size != job.world_size:
        warn(
            f"the backup is of {saved.world_size} ranks, not {job.world_size}: "
            "random states and the place in the data do not carry over exactly"
        )


class Patience:
    """Turns a failed save into a warning, up to `limit` times with no commit between."""

    def __init__(self, saver: Saver, limit: int = MAX_FAILURES) -> None:
        self._saver = saver
        self._limit = check_count(limit, "max_failures", least=0)
        self._failures = 0
        self._saved_id = saver.saved_id

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        try:
            yield
        except (Fenced, Lost):
            raise
        except Error as error:
            # A call that returns has only handed over, so it takes a commit to end a run.
            if (saved_id := self._saver.saved_id) != self._saved_id:
                self._saved_id, self._failures = saved_id, 0
            self._failures += 1
            if self._failures > self._limit:
                raise
            warn(f"a save failed ({self._failures} of {self._limit} allowed in a row): {error}")

    def save_or_stop(self, job: Job, hand_over: Callable[[], None]) -> None:
        """Earlier saves may have failed, but the one before a stop must not."""
        with self.saving():
            if not job.should_stop:
                hand_over()
                return
            job.wait()
        if job.should_stop:
            hand_over()
            job.wait()
            raise SystemExit(os.EX_TEMPFAIL)

    def end_training(self, job: Job, hand_over: Callable[[], None] | None, *, done: bool) -> None:
        """Backs up the moment at which training returns, unless `hand_over` is None.

        If training is `done`, and has not just returned early, that becomes its final state.
        """
        if not done:
            returned_early.add(_name_of(job))
        back_up_the_end(job, hand_over)
        if done:
            _try_at_the_end(job.finish)


def _try_at_the_end(step: Callable[[], None]) -> None:
    """A failure is only a warning: raising would cost the program the model that it has trained."""
    try:
        step()
    except Fenced:
        raise
    except Error as error:
        warn(f"at the end of training: {error}")


def back_up_the_end(job: Job, hand_over: Callable[[], None] | None) -> None:
    for step in (job.wait, hand_over, job.wait) if hand_over else (job.wait,):
        _try_at_the_end(step)
