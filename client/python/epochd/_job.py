import os
from collections.abc import Iterable, Mapping
from ctypes import byref, c_int64, c_void_p, sizeof
from types import TracebackType
from typing import Any, NamedTuple

from . import _native
from ._backup import Backup, Metrics, add_metrics, save_options
from ._checkpoint import Checkpoint
from ._errors import Invalid
from ._link import Link


class Position(NamedTuple):
    epoch: int
    step: int


class _Standing(NamedTuple):
    saved_epoch: int
    resume_at: Position
    finished: bool


class Job:
    """One worker's place in a job. Made by `join`.

    All ranks must call `restore`, `backup`, `snapshot` and `delete_backup` in the same order. A
    save that fails in the background is raised by the next of those calls, `wait` or `close`.
    """

    rank: int
    world_size: int
    is_chief: bool

    def __init__(self, link: Link) -> None:
        self._link = link
        self.rank = link.library.epochd_rank(link.job)
        self.world_size = link.library.epochd_world_size(link.job)
        self.is_chief = self.rank == 0
        # A path taken from one stays valid even if the program drops the object.
        self._checkpoints: list[Checkpoint] = []
        self._read_standing()

    @property
    def saved_epoch(self) -> int:
        """That of the restored checkpoint, then of each commit heard of; -1 if nothing is saved."""
        return self._read_standing().saved_epoch

    @property
    def resume_at(self) -> Position:
        """Where to go on after the restored checkpoint. The same on all ranks."""
        return self._read_standing().resume_at

    @property
    def finished(self) -> bool:
        """Whether the job's last act was `delete_backup`."""
        return self._read_standing().finished

    def restore(self, shards: Iterable[int] | None = None) -> Checkpoint | None:
        """The newest checkpoint that passes its checksums, or None if nothing is saved.

        `shards` names the ranks whose shards this worker needs, instead of its own.
        """
        options = _native.RestoreOptions(size=sizeof(_native.RestoreOptions))
        if shards is not None:
            ranks = [_native.to_integer(rank, "a shard's rank") for rank in shards]
            options.shards = (c_int64 * (len(ranks) + 1))(*ranks)
            options.shard_count = len(ranks)
        link, handle = self._link, c_void_p()
        with link.lock:
            link.finish(link.library.epochd_restore(link.open_job(), byref(options), byref(handle)))
            if not handle:
                return None
            self._checkpoints.append(Checkpoint(link, handle))
            return self._checkpoints[-1]

    def backup(
        self,
        epoch: int,
        *,
        step: int | None = None,
        metrics: Metrics | None = None,
        alone: bool = False,
    ) -> Backup:
        """A context in which to write files. Leaving it hands them over without waiting for disk.

        An exception in it gives this checkpoint up, for all ranks. With `alone`, only the chief
        makes the call.
        """
        options, trouble = save_options(step, alone=alone), None
        try:
            add_metrics(options, metrics)
        except Invalid as error:
            trouble = error
        return Backup(self._link, _native.to_integer(epoch, "the epoch"), options, trouble)

    def snapshot(
        self,
        epoch: int,
        tensors: Mapping[str, Any],
        *,
        shard: Mapping[str, Any] | None = None,
        step: int | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        """The fast path: copies arrays into shared memory, and returns.

        `tensors` are kept from the chief, and `shard` from every rank.
        """
        from ._arrays import Tensors

        link, options = self._link, save_options(step, alone=False)
        epoch = _native.to_integer(epoch, "the epoch")
        try:
            add_metrics(options, metrics)
            main = Tensors(tensors if self.is_chief else {})
            own = Tensors({} if shard is None else shard)
        except Invalid:
            # Gives up this rank's turn, so that the others hear of it and stay in step.
            with self.backup(epoch, step=step):
                raise
        contents = (main.described, main.count, own.described, own.count)
        with link.lock:
            link.finish(
                link.library.epochd_snapshot(link.open_job(), epoch, *contents, byref(options))
            )

    def wait(self) -> None:
        """Returns when all that was handed over is settled, and raises if any of it failed."""
        link = self._link
        with link.lock:
            link.finish(link.library.epochd_wait(link.open_job()))

    def delete_backup(self) -> None:
        """Deletes the job's backup once all ranks have called this. May be repeated."""
        link = self._link
        with link.lock:
            link.finish(link.library.epochd_delete_backup(link.open_job()))

    def close(self) -> None:
        """As `wait`, and then leaves the job, whatever the result. May be repeated."""
        link = self._link
        with link.lock:
            if not link.job or link.is_inherited():
                return
            try:
                self.wait()
                self._read_standing()
                link.finish(link.library.epochd_close(link.take_job()))
            finally:
                self._abandon()

    def __enter__(self) -> "Job":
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
            self._abandon()

    def __repr__(self) -> str:
        return f"<epochd.Job: rank {self.rank} of {self.world_size}>"

    def _abandon(self) -> None:
        link = self._link
        with link.lock:
            self._read_standing()
            link.library.epochd_abandon(link.take_job())
            self._checkpoints.clear()

    def _read_standing(self) -> _Standing:
        """The last one read stays, for after the job is closed."""
        link = self._link
        with link.lock:
            if link.job:
                resume_at = link.library.epochd_resume_at(link.job)
                self._standing = _Standing(
                    link.library.epochd_saved_epoch(link.job),
                    Position(resume_at.epoch, resume_at.step),
                    bool(link.library.epochd_finished(link.job)),
                )
            return self._standing


def _to_count(value: int | None, what: str, meaning_of_none: str) -> int:
    """The library spells None as 0, so a 0 from the program must not get through."""
    if value is None:
        return 0
    if (count := _native.to_integer(value, what)) < 1:
        raise Invalid(f"{what} is {count}; give at least 1, or None for {meaning_of_none}")
    return count


def join(
    name: str,
    *,
    rank: int | None = None,
    world_size: int | None = None,
    keep: int | None = 2,
    copies: int | None = None,
    fingerprint: str | None = None,
    fresh: bool = False,
    launch_id: str | None = None,
    address: str | os.PathLike[str] | None = None,
    timeout: float = 600,
) -> Job:
    """Joins the job of that name, and waits for all its ranks.

    Rank, world size and launch id come from the launcher unless they are given. `keep=None` keeps
    every backup. A backup with another `fingerprint` is refused. `fresh` deletes the backup.
    `timeout` is in seconds without progress, and bounds all later waits too.
    """
    if not isinstance(timeout, int | float):
        raise Invalid(f"the timeout must be a number of seconds, not {timeout!r}")
    options = _native.JoinOptions(
        size=sizeof(_native.JoinOptions),
        rank=_native.to_optional_integer(rank, "the rank"),
        world_size=_native.to_optional_integer(world_size, "the world size"),
        keep=_to_count(keep, "keep", "all"),
        copies=_to_count(copies, "copies", "the default"),
        fresh=bool(fresh),
        timeout=timeout,
    )
    if fingerprint is not None:
        options.fingerprint = _native.to_text(fingerprint, "the fingerprint")
    if launch_id is not None:
        options.launch_id = _native.to_text(launch_id, "the launch id")
    if address is not None:
        options.address = _native.to_text(os.fsdecode(address), "the address")
    encoded_name = _native.to_text(name, "the job name")
    link = Link()
    link.join(encoded_name, options)
    return Job(link)
