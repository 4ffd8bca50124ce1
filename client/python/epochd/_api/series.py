"""Saving and restoring, which a job and a series do alike."""

import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from ctypes import byref, c_int, c_int64, c_void_p, pointer, sizeof
from typing import Any, NamedTuple

from epochd._api import data_loaders
from epochd._api.backup import Backup, Metrics, add_extras
from epochd._api.checkpoint import Checkpoint
from epochd._binding import native
from epochd._binding.connection import Connection
from epochd._errors import Invalid
from epochd._series import Position


class _Progress(NamedTuple):
    saved_epoch: int
    saved_id: int | None
    resume_at: Position
    finished: bool
    stage: int


class Saver:
    """What a job does with its backups, and a series with its own checkpoints."""

    rank: int
    world_size: int
    is_chief: bool

    def __init__(self, connection: Connection, series: bytes) -> None:
        self.rank = connection.library.epochd_rank(connection.job)
        self.world_size = connection.library.epochd_world_size(connection.job)
        self.is_chief = self.rank == 0
        self._connection = connection
        self._name = series
        self._read_progress()

    @property
    def saved_epoch(self) -> int:
        """That of the restored checkpoint, then of each commit heard of; -1 if nothing is saved."""
        return self._read_progress().saved_epoch

    @property
    def saved_id(self) -> int | None:
        """That of the last commit that this worker has heard of since it joined."""
        return self._read_progress().saved_id

    @property
    def resume_at(self) -> Position:
        """Where to go on after the restored checkpoint. The same on all ranks."""
        return self._read_progress().resume_at

    def restore(
        self,
        shards: Iterable[int] | None = None,
        *,
        best: bool = False,
        id: int | None = None,  # noqa: A002
        epoch: int | None = None,
        step: int | None = None,
        or_save: Callable[[Backup], object] | Mapping[str, Any] | None = None,
    ) -> Checkpoint | None:
        """The newest checkpoint that passes its checksums, or None if nothing is saved.

        `best`, `id`, or `epoch` and `step` ask for another. `shards` names the ranks whose shards
        this worker needs, instead of its own. If nothing is saved, `or_save` is saved as epoch -1
        and restored: it is either tensors, or a function that writes into a `Backup`.
        """
        options = native.RestoreOptions(
            size=sizeof(native.RestoreOptions),
            series=self._name,
            best=bool(best),
            id=native.to_count(id, "the id", "the newest"),
        )
        if shards is not None:
            ranks = [native.to_integer(rank, "a shard's rank") for rank in shards]
            options.shards = (c_int64 * (len(ranks) + 1))(*ranks)
            options.shard_count = len(ranks)
        if epoch is not None or step is not None:
            epoch = native.INITIAL if epoch == -1 else native.to_integer(epoch or 0, "the epoch")
            options.position = pointer(
                native.Position(epoch, native.to_optional_integer(step, "the step"))
            )
        saved = self._restore(options)
        if saved or or_save is None:
            return saved

        if callable(or_save):
            with self._backup(native.INITIAL, self._save_options(None), None, None) as backup:
                or_save(backup)
        else:
            self._snapshot(native.INITIAL, self._save_options(None), or_save, None, None, None)
        options.best = False
        return self._restore(options)

    def backup(
        self,
        epoch: int,
        *,
        step: int | None = None,
        metrics: Metrics | None = None,
        alone: bool = False,
        state: bytes | None = None,
    ) -> Backup:
        """A context in which to write files. Leaving it hands them over without waiting for disk.

        An exception in it gives this checkpoint up, for all ranks. With `alone`, only the chief
        makes the call. `state` is this rank's own, and comes back from `Checkpoint.state`.
        """
        options = self._save_options(step)
        options.alone = bool(alone)
        return self._backup(native.to_integer(epoch, "the epoch"), options, metrics, state)

    def snapshot(
        self,
        epoch: int,
        tensors: Mapping[str, Any],
        *,
        shard: Mapping[str, Any] | None = None,
        step: int | None = None,
        metrics: Metrics | None = None,
        state: bytes | None = None,
        overlap: bool | Collection[str] = False,
        preparation_seconds: float = 0,
    ) -> None:
        """The fast path: copies arrays into shared memory, and returns.

        `tensors` are kept from the chief, and `shard` and `state` from every rank. With `overlap`
        it returns before the copy, and the arrays must not change until `fence` has returned. If
        that is a set of names, only those are copied later. `preparation_seconds` is the time that
        it took to get the arrays, which counts towards a policy's `overhead`.
        """
        epoch, options = native.to_integer(epoch, "the epoch"), self._save_options(step)
        options.overlap = bool(overlap)
        options.preparation_seconds = native.to_real(preparation_seconds, "preparation_seconds")
        fenced = overlap if isinstance(overlap, Collection) else None
        self._snapshot(epoch, options, tensors, shard, metrics, state, fenced)

    def fence(self) -> None:
        """Waits until the arrays of a snapshot with `overlap` have been copied."""
        self._connection.fence()

    def reserve(self, nbytes: int) -> None:
        """Gets the memory for a snapshot of that size ready, in the background.

        If PyTorch is using a GPU by then, the memory is pinned too.
        """
        if (nbytes := native.to_integer(nbytes, "the size")) < 0:
            raise Invalid(f"the size is {nbytes}; give the bytes of this rank's snapshot")
        if (device := self._gpu_in_use()) is None:
            self._connection.call("reserve", nbytes)
        else:
            self._connection.call("reserve_pinned", nbytes, device)

    def should_save(self, epoch: int, step: int | None = None, *, last: bool = False) -> bool:
        """Whether the policy, a request or a stop calls for a save at this finished position.

        All ranks must ask at the same positions, and get the same answer. With `last` it is True,
        unless this position is saved already.
        """
        position = (
            native.to_integer(epoch, "the epoch"),
            native.to_optional_integer(step, "the step"),
        )
        answer = c_int()
        self._call("should_save", *position, bool(last), byref(answer))
        return bool(answer.value)

    def request_save(self) -> None:
        """From any one rank: has `should_save` say yes on all, where none has been yet."""
        self._call("request_save")

    def request_stop(self) -> None:
        """As `request_save`, and `Job.should_stop` is then True."""
        self._call("request_stop")

    def stop_on(self, *signals: int) -> None:
        """Has these signals, or SIGTERM, do `request_stop` until the job is closed."""
        for number in signals or (signal.SIGTERM,):
            if number not in range(1, signal.NSIG):
                raise Invalid(f"there is no signal {number!r}")
            self._call("stop_on_signal", number)
            data_loaders.shield_from([number])

    def _call(self, name: str, *arguments: object) -> None:
        self._connection.call(name, self._name, *arguments)

    def _gpu_in_use(self) -> int | None:
        torch = sys.modules.get("torch")
        if self._connection.gpu_device is not None or not (torch and torch.version.cuda):
            return self._connection.gpu_device
        from epochd._binding.arrays import devices_in_use

        return next(iter(devices_in_use(torch.cuda)), None)

    def _save_options(self, step: int | None) -> native.SaveOptions:
        return native.SaveOptions(
            size=sizeof(native.SaveOptions),
            step=native.to_optional_integer(step, "the step"),
            series=self._name,
        )

    def _restore(self, options: native.RestoreOptions) -> Checkpoint | None:
        connection, handle = self._connection, c_void_p()
        with connection.lock:
            connection.call("restore", byref(options), byref(handle))
            if not handle:
                return None
            connection.checkpoints.append(checkpoint := Checkpoint(connection, handle))
            return checkpoint

    def _backup(
        self, epoch: int, options: native.SaveOptions, metrics: Metrics | None, state: bytes | None
    ) -> Backup:
        try:
            add_extras(options, metrics, state)
        except Invalid as error:
            return Backup(self._connection, epoch, options, error)
        return Backup(self._connection, epoch, options, None)

    def _snapshot(
        self,
        epoch: int,
        options: native.SaveOptions,
        tensors: Mapping[str, Any],
        shard: Mapping[str, Any] | None,
        metrics: Metrics | None,
        state: bytes | None,
        fenced: Collection[str] | None = None,
    ) -> None:
        from epochd._binding.arrays import Gpu, Tensors

        connection, began = self._connection, time.monotonic()
        with connection.lock:
            gpu = Gpu(connection.gpu_device)
            try:
                add_extras(options, metrics, state)
                main = Tensors(tensors if self.is_chief else {}, gpu=gpu, last=fenced)
                own = Tensors({} if shard is None else shard, gpu=gpu, last=fenced)
            except Exception:
                # Aborts this rank's part, so that the others hear of it and stay in step.
                with Backup(connection, epoch, options, None):
                    raise
            contents = (main.described, main.count, own.described, own.count)
            options.unfenced_count, options.unfenced_shard_count = main.first_count, own.first_count
            options.preparation_seconds += time.monotonic() - began
            if gpu.stream:
                connection.gpu_device, options.cuda = gpu.device, pointer(gpu.stream)
            connection.fence()
            if options.overlap:
                connection.being_copied = (main, own)
            connection.call("snapshot", epoch, *contents, byref(options))

    def _read_progress(self) -> _Progress:
        """The last one read stays, for after the job is closed."""
        connection = self._connection
        with connection.lock:
            if connection.job:
                resume_at = connection.library.epochd_series_resume_at(connection.job, self._name)
                self._progress = _Progress(
                    connection.library.epochd_series_saved_epoch(connection.job, self._name),
                    connection.library.epochd_series_saved_id(connection.job, self._name) or None,
                    Position(resume_at.epoch, resume_at.step),
                    bool(connection.library.epochd_finished(connection.job)),
                    connection.library.epochd_stage(connection.job),
                )
            return self._progress


class Series(Saver):
    """A job's checkpoints under one policy. Made by `Job.series`."""

    @property
    def name(self) -> str:
        return self._name.decode()

    def __repr__(self) -> str:
        return f"<epochd.Series {self.name!r}>"
