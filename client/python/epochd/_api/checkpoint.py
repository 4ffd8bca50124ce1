"""Reading a checkpoint that has been restored."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from ctypes import byref, c_char, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any

from epochd._binding import native
from epochd._binding.connection import Connection
from epochd._errors import Invalid

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _close(connection: Connection, handle: c_void_p) -> None:
    """Takes the connection so that its callback outlives the call."""
    connection.library.epochd_checkpoint_close(handle)


class Checkpoint:
    """A verified checkpoint. Made by `Job.restore`, `latest` and `watch`.

    Its files are read-only, and stay until it is closed. A worker's also go when it saves to that
    series or deletes it, or closes the job.
    """

    id: int
    series: str
    epoch: int
    step: int | None
    metrics: dict[str, float]
    world_size: int
    """That of the launch which saved it."""
    final: bool
    """From `Job.restore`: it is the state in which this stage of training finished."""
    follows_gap: bool
    """From `watch`: a commit between the last one and this is gone."""

    def __init__(self, connection: Connection, handle: c_void_p) -> None:
        library = connection.library
        self._connection = connection
        self._handle = handle
        self._close = weakref.finalize(self, _close, connection, handle)
        self._close.atexit = False

        position = library.epochd_checkpoint_position(handle)
        count = c_size_t()
        metrics = library.epochd_checkpoint_metrics(handle, byref(count))
        self.id = library.epochd_checkpoint_id(handle)
        self.series = library.epochd_checkpoint_series(handle).decode()
        self.follows_gap = bool(library.epochd_checkpoint_follows_gap(handle))
        self.final = bool(library.epochd_checkpoint_is_final(handle))
        self.epoch = position.epoch
        self.step = None if position.step == native.UNSET else position.step
        self.metrics = {metric.name.decode(): metric.value for metric in metrics[: count.value]}
        self.world_size = library.epochd_checkpoint_world_size(handle)
        self._location = Path(os.fsdecode(library.epochd_checkpoint_location(handle)))

    @property
    def path(self) -> Path:
        """The directory of the chief's files.

        If a snapshot was restored from memory, the first use of this reads its file to verify it.
        """
        with self._connection.lock:
            if self._close.alive:
                self._call("files", byref(c_char_p()))
        return self._location

    def shard(self, rank: int | None = None) -> Path:
        """The directory of that rank's shard, or of this worker's own, verified."""
        path = c_char_p()
        with self._connection.lock:
            self._call("shard", native.to_optional_integer(rank, "the rank"), byref(path))
            return Path(os.fsdecode(path.value or b""))

    def state(self, rank: int | None = None) -> bytes | None:
        """What that rank, or this worker's, saved as `state`."""
        data, size = c_void_p(), c_size_t()
        with self._connection.lock:
            self._call(
                "state", native.to_optional_integer(rank, "the rank"), byref(data), byref(size)
            )
            return bytes((c_char * size.value).from_address(data.value)) if data.value else None

    def tensors(self, *, where: Callable[[str], bool] = lambda _: True) -> dict[str, NDArray[Any]]:
        """The chief's tensors of a snapshot, as new arrays. `where` picks them by name."""
        with self._open("tensors") as file:
            return self._read(file, where)

    def shard_tensors(
        self, rank: int | None = None, *, where: Callable[[str], bool] = lambda _: True
    ) -> dict[str, NDArray[Any]]:
        """As `tensors`, from that rank's shard or from this worker's own."""
        with self._open("shard_tensors", native.to_optional_integer(rank, "the rank")) as file:
            return self._read(file, where)

    def gather(self, tensors: Mapping[str, Any]) -> None:
        """As `read_into`, from whichever shard has each name. One that several have is refused."""
        from epochd._binding.arrays import Tensors

        into = Tensors(tensors, to_fill=True)
        self._call("gather", into.described, into.count)
        into.copy_back()

    def read_into(
        self, tensors: Mapping[str, Any], *, shard: Mapping[str, Any] | None = None
    ) -> None:
        """Fills existing arrays by name: the reverse of `Job.snapshot`.

        If any is missing, or has another type or shape, raises `Mismatch` and fills none.
        """
        from epochd._binding.arrays import Tensors

        main = Tensors(tensors, to_fill=True)
        own = Tensors({} if shard is None else shard, to_fill=True)
        self._call("read_into", main.described, main.count, own.described, own.count)
        main.copy_back()
        own.copy_back()

    def read_shard_into(self, tensors: Mapping[str, Any], rank: int | None = None) -> None:
        """As `read_into`, from that rank's shard or from this worker's own."""
        with self._open("shard_tensors", native.to_optional_integer(rank, "the rank")) as file:
            self._fill(file, tensors)

    def reject(self, reason: str) -> None:
        """Sets this checkpoint aside for good. Any rank may; all must then restore again."""
        self._call("reject", native.to_reason(str(reason)))

    def close(self) -> None:
        """Lets this checkpoint be pruned."""
        with self._connection.lock:
            self._close()
            self._connection.check(0)

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<epochd.Checkpoint {self.id}: epoch {self.epoch}, step {self.step}>"

    def _call(self, name: str, *arguments: object) -> None:
        connection = self._connection
        with connection.lock:
            if not self._close.alive:
                raise Invalid(f"checkpoint {self.id} is closed; use it before closing it")
            function = getattr(connection.library, f"epochd_checkpoint_{name}")
            connection.check(function(self._handle, *arguments))

    @contextlib.contextmanager
    def _open(self, opener: str, *arguments: object) -> Iterator[c_void_p]:
        file = c_void_p()
        try:
            self._call(opener, *arguments, byref(file))
            yield file
        finally:
            self._connection.library.epochd_tensors_close(file)

    def _read(self, file: c_void_p, where: Callable[[str], bool]) -> dict[str, NDArray[Any]]:
        from epochd._binding.arrays import allocate

        count = c_size_t()
        listed = self._connection.library.epochd_tensors_list(file, byref(count))
        named = {tensor.name.decode(): tensor for tensor in listed[: count.value]}
        arrays = {name: allocate(tensor) for name, tensor in named.items() if where(name)}
        self._fill(file, arrays)
        return arrays

    def _fill(self, file: c_void_p, tensors: Mapping[str, Any]) -> None:
        from epochd._binding.arrays import Tensors

        into = Tensors(tensors, to_fill=True)
        if status := self._connection.library.epochd_tensors_read_into(
            file, into.described, into.count
        ):
            raise native.last_error(status)
        into.copy_back()


def names_in(saved: Checkpoint) -> set[str]:
    """At the top of the chief's part. Unlike `path`, this reads no file."""
    return {path.name for path in saved._location.iterdir()}


@contextlib.contextmanager
def open_part(saved: Checkpoint, rank: int | None) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Gives a `read_into` for that rank's shard or the chief's part, with its header read once."""
    with saved._open("tensors") if rank is None else saved._open("shard_tensors", rank) as file:
        yield functools.partial(saved._fill, file)
