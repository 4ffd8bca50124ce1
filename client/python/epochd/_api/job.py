"""Joining a job, and the calls that concern the whole of it."""

import os
import threading
from collections.abc import Mapping
from ctypes import byref, sizeof
from traceback import format_exception_only
from types import EllipsisType, TracebackType
from typing import Literal

from epochd._api import data_loaders
from epochd._api.backup import Metrics
from epochd._api.output import Output
from epochd._api.run import watch_exit
from epochd._api.series import Saver, Series
from epochd._binding import native
from epochd._binding.connection import Connection
from epochd._errors import Error, Invalid
from epochd._log import warn

_MODES = {None: 0, "min": 1, "max": 2}
_RESUMES = {None: 0, "same": 1, "any": 2}
# As when a notebook's cell is run twice, the same join from the same thread replaces these.
_replaceable: dict[object, "Job"] = {}


def _to_amount(value: float | None, what: str) -> float:
    if value is not None and not native.to_real(value, what) > 0:
        raise Invalid(f"{what} is {value}; give more than 0, or None for no such rule")
    return float(value or 0)


class Job(Saver):
    """One worker's place in a job. Made by `join`. Its saves go to the series "backup".

    All ranks must call `restore`, `backup`, `snapshot` and `finish` in the same order. A
    save that fails in the background is raised by the next of those calls, `wait` or `close`.
    """

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, b"backup")
        self._should_stop = False
        self._series: dict[str, Series] = {}

    @property
    def finished(self) -> bool:
        """Whether the job's last change was `finish` or `delete_backup`."""
        return self._read_progress().finished

    @property
    def stage(self) -> int:
        """How many times this program has called `finish` on a job of this name."""
        return self._read_progress().stage

    @property
    def should_stop(self) -> bool:
        """True once `should_save` has called for the save before a stop. The same on all ranks."""
        connection = self._connection
        with connection.lock:
            if connection.job:
                self._should_stop = bool(connection.library.epochd_should_stop(connection.job))
            return self._should_stop

    def series(
        self,
        name: str,
        *,
        keep: int | EllipsisType | None = ...,
        keep_best: int | None = None,
        metric: str | None = None,
        mode: Literal["min", "max"] | None = None,
        keep_every_epochs: int | None = None,
        keep_every_steps: int | None = None,
        keep_every_hours: float | None = None,
        every_epochs: int | None = None,
        every_steps: int | None = None,
        every_seconds: float | None = None,
        overhead: float | None = None,
        set_aside_after: int | None = None,
        flush_seconds: float | None = None,
    ) -> Series:
        """A sequence of checkpoints with a policy of its own, which outlives the run.

        With only a name, it has the policy that it last saved under. The name "backup" gives the
        job's own saves a policy. All ranks must give the same.

        With `flush_seconds`, snapshots are staged: each stays in the daemon's memory until the next
        replaces it. One is committed that often, and at once when a rank dies or waits.
        """
        if mode not in _MODES:
            raise Invalid(f'the mode is {mode!r}; give "min" or "max"')
        policy = native.Policy(
            size=sizeof(native.Policy),
            keep=native.UNSET if keep is ... else native.to_count(keep, "keep", "all"),
            keep_best=native.to_count(keep_best, "keep_best", "no such rule"),
            metric=None if metric is None else native.to_text(metric, "the metric"),
            mode=_MODES[mode],
            keep_every_epochs=native.to_count(
                keep_every_epochs, "keep_every_epochs", "no such rule"
            ),
            keep_every_steps=native.to_count(keep_every_steps, "keep_every_steps", "no such rule"),
            keep_every_hours=_to_amount(keep_every_hours, "keep_every_hours"),
            every_epochs=native.to_count(every_epochs, "every_epochs", "no such rule"),
            every_steps=native.to_count(every_steps, "every_steps", "no such rule"),
            every_seconds=_to_amount(every_seconds, "every_seconds"),
            overhead=_to_amount(overhead, "overhead"),
            set_aside_after=native.to_count(set_aside_after, "set_aside_after", "no such rule"),
            flush_seconds=_to_amount(flush_seconds, "flush_seconds"),
        )
        is_blank = bytes(policy) == bytes(native.Policy(size=policy.size, keep=native.UNSET))
        connection, encoded = self._connection, native.to_text(name, "the series' name")
        with connection.lock:
            connection.call("series", encoded, None if is_blank else byref(policy))
            connection.ranked_metrics.update([metric] if metric else [])
            return self._series.setdefault(name, Series(connection, encoded))

    def output(
        self,
        template: str | os.PathLike[str],
        *,
        epoch: int | None = None,
        step: int | None = None,
        metrics: Metrics | None = None,
    ) -> Output:
        """A context that gives a path to write a file or a directory at.

        The chief's then replaces what the template names, atomically, and the others' are deleted.
        In the template, `{epoch}` is `epoch + 1`, as in Keras.
        """
        return Output(self._connection, template, epoch, step, metrics)

    def wait(self) -> None:
        """Returns when all that was handed over or staged is settled. Raises if any failed."""
        self._connection.call("wait")

    def identify(self, traits: Mapping[str, object]) -> None:
        """Adds traits that identify this experiment, such as `{"seed": 7}`.

        The chief's traits are recorded with each backup, as text. Restoring one that has another
        value for any of them raises `Mismatch`.
        """
        if not isinstance(traits, Mapping):
            raise Invalid(f"traits must be a dict of names to values, not {type(traits).__name__}")
        connection = self._connection
        with connection.lock:
            for name, value in traits.items():
                texts = (
                    native.to_text(name, "a trait's name"),
                    native.to_text(str(value).replace("\0", r"\0"), "a trait's value"),
                )
                connection.call("identify", *texts)

    def label_stage(self, label: str) -> None:
        """Says what tells this stage from the others, such as where it writes.

        If the program has skipped stages, `restore` then goes to the one that has this label.
        """
        self._connection.call("label_stage", native.to_text(label, "the label"))

    def check_identity(self) -> None:
        """Compares traits that were given after the restore. All ranks call it."""
        self._connection.call("check_identity")

    def finish(self) -> None:
        """Ends a stage of training, once all ranks have called this.

        Its last backup becomes its final state. A relaunch restores that, and so trains nothing,
        until the program has exited cleanly. Saves that follow belong to the next stage.
        """
        self._connection.call("finish")
        watch_exit()

    def delete_backup(self) -> None:
        """Deletes all backups and final states once all ranks have called this. May be repeated."""
        self._connection.call("delete_backup")

    def close(self) -> None:
        """As `wait`, and then leaves the job, whatever the result. May be repeated."""
        connection = self._connection
        with connection.lock:
            if not connection.job or connection.is_inherited():
                return
            try:
                self.wait()
                self._remember_progress()
                connection.check(connection.library.epochd_close(connection.take_job()))
            finally:
                self._abandon()

    def __enter__(self) -> "Job":
        forbid_replacing(self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exception is None or (isinstance(exception, SystemExit) and not exception.code):
            self.close()
        else:
            report_error(self, exception)
            self._abandon()

    def __repr__(self) -> str:
        return f"<epochd.Job: rank {self.rank} of {self.world_size}>"

    def _abandon(self) -> None:
        connection = self._connection
        forbid_replacing(self)
        with connection.lock:
            self._remember_progress()
            connection.library.epochd_abandon(connection.take_job())
            connection.checkpoints.clear()
            connection.being_copied = None

    def _remember_progress(self) -> None:
        self._should_stop = self.should_stop
        for saver in (self, *self._series.values()):
            saver._read_progress()


def join(
    name: str,
    *,
    rank: int | None = None,
    world_size: int | None = None,
    keep: int | None = 2,
    copies: int | None = None,
    fingerprint: str | None = None,
    fresh: bool = False,
    resume: Literal["same", "any"] | None = None,
    launch_id: str | None = None,
    address: str | os.PathLike[str] | None = None,
    timeout: float = 600,
) -> Job:
    """Joins the job of that name, and waits for all its ranks.

    Rank, world size and launch id come from the launcher unless they are given. `keep=None` keeps
    every backup. A backup with another `fingerprint` is refused, and so is one with another
    identity, unless `resume` is "any". `fresh` deletes the backup, at the first launch of a run.
    `timeout` is in seconds without progress, and bounds all later waits too. If this thread has
    joined the job before, outside a `with` block, that is closed first.
    """
    if resume not in _RESUMES:
        raise Invalid(f'resume is {resume!r}; give "same" or "any"')
    options = native.JoinOptions(
        size=sizeof(native.JoinOptions),
        rank=native.to_optional_integer(rank, "the rank"),
        world_size=native.to_optional_integer(world_size, "the world size"),
        keep=native.to_count(keep, "keep", "all"),
        copies=native.to_count(copies, "copies", "the default"),
        fresh=bool(fresh),
        resume=_RESUMES[resume],
        timeout=native.to_real(timeout, "the timeout"),
    )
    if fingerprint is not None:
        options.fingerprint = native.to_text(fingerprint, "the fingerprint")
    if launch_id is not None:
        options.launch_id = native.to_text(launch_id, "the launch id")
    if address is not None:
        options.address = native.to_path(address, "the address")
    encoded_name = native.to_text(name, "the job name")
    place = (threading.current_thread(), encoded_name, options.address, rank)
    _close_earlier(place)
    data_loaders.shield_from(())
    connection = Connection()
    connection.join(encoded_name, options)
    job = _replaceable[place] = Job(connection)
    return job


def report_error(job: Job, error: BaseException | None) -> None:
    """For operators, if the job is being left because of that."""
    if error is None or isinstance(error, GeneratorExit):
        return
    if isinstance(error, SystemExit) and (not error.code or job.should_stop):
        return
    lines = [] if isinstance(error, KeyboardInterrupt) else format_exception_only(error)
    text = " ".join("".join(lines).split())
    with job._connection.lock:
        job._connection.library.epochd_report_error(
            job._connection.job, text.encode(errors="replace")
        )


def forbid_replacing(job: Job) -> None:
    """For a job that something else closes. Another join of its name is then a second launch."""
    for place, known in list(_replaceable.items()):
        if known is job:
            _replaceable.pop(place, None)


def _close_earlier(place: object) -> None:
    try:
        if earlier := _replaceable.pop(place, None):
            earlier.close()
    except Error as error:
        warn(f"on leaving the job, to join it again: {error}")
