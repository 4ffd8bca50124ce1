"""For evaluators and others that read a job's checkpoints without joining it."""

import os
from collections.abc import Iterator
from ctypes import byref, c_int, c_void_p, sizeof

from epochd._api.checkpoint import Checkpoint
from epochd._binding import native
from epochd._binding.connection import Connection
from epochd._log import warn

Address = str | os.PathLike[str] | None

# So that `load(latest(name).path)` works, and polling still lets the older ones go.
_last_given: dict[tuple[str, str, Address, bool], Checkpoint | None] = {}


class _Read:
    def __init__(self, name: str, series: str, address: Address) -> None:
        self._connection = Connection()
        self._name = native.to_text(name, "the job name")
        self.options = native.ReadOptions(
            size=sizeof(native.ReadOptions),
            series=native.to_text(series, "the series' name"),
            timeout=native.NO_TIMEOUT,
            address=None if address is None else native.to_path(address, "the address"),
            interrupted=self._connection.interrupted,
        )

    def call(self, function: str, result: object, *arguments: object) -> int:
        library = self._connection.library
        status: int = getattr(library, function)(
            self._name, *arguments, byref(self.options), result
        )
        if warning := library.epochd_read_warning():
            warn(warning.decode())
        return status

    def exists(self) -> bool:
        answer = c_int()
        self._connection.check(self.call("epochd_exists", byref(answer)))
        return bool(answer.value)

    def checkpoint(self, function: str, *arguments: object) -> Checkpoint | None:
        handle = c_void_p()
        status = self.call(function, byref(handle), *arguments)
        checkpoint = Checkpoint(self._connection, handle) if handle else None
        self._connection.check(status)
        return checkpoint


def exists(name: str, series: str = "backup", address: Address = None) -> bool:
    """Whether the series has a checkpoint. Fetches nothing."""
    return _Read(name, series, address).exists()


def latest(
    name: str, series: str = "backup", address: Address = None, *, best: bool = False
) -> Checkpoint | None:
    """The series' newest checkpoint, or its best, verified and on this node; None if it has none.

    It is kept from pruning until it is closed, or is dropped after the next call like this one.
    """
    read = _Read(name, series, address)
    read.options.best = bool(best)
    checkpoint = _last_given[name, series, address, best] = read.checkpoint("epochd_latest")
    return checkpoint


def watch(
    name: str,
    series: str = "backup",
    after: int | Checkpoint | None = None,
    timeout: float | None = None,
    address: Address = None,
) -> Iterator[Checkpoint]:
    """Each commit in order, from the oldest that is kept or the next after that checkpoint or id.

    Ends when the job has finished, and raises `Timeout` after that many seconds with no commit.
    Each is kept from pruning until it is closed or dropped.
    """
    last_id = (
        after.id
        if isinstance(after, Checkpoint)
        else native.to_count(after or None, "after", "all")
    )
    # The library's word for no timeout is a negative number, which the program may not give.
    seconds = (
        native.NO_TIMEOUT if timeout is None else max(native.to_real(timeout, "the timeout"), 0)
    )
    while True:
        read = _Read(name, series, address)
        read.options.timeout = seconds
        if not (checkpoint := read.checkpoint("epochd_watch", last_id)):
            return
        last_id = checkpoint.id
        yield checkpoint
        del checkpoint
