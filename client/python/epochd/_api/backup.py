"""A save through files, and the metrics and state that go with any save."""

import contextlib
import os
from collections.abc import Collection, Mapping
from ctypes import Array, byref, c_char_p, c_void_p
from pathlib import Path
from types import TracebackType
from typing import Any, SupportsFloat

from epochd._binding import native
from epochd._binding.connection import Connection
from epochd._errors import Invalid, NoSpace, Unavailable

Metrics = Mapping[str, SupportsFloat]

# The library's limits.
MAX_METRICS = 256
MAX_NAME_BYTES = 128


def to_metrics(metrics: Metrics | None) -> Array[native.Metric]:
    try:
        values = {name: float(value) for name, value in dict(metrics or {}).items()}
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise Invalid(f"metrics must be a dict of names to numbers: {error}") from error
    listed = [
        native.Metric(native.to_text(name, "a metric's name"), value)
        for name, value in values.items()
    ]
    return (native.Metric * len(listed))(*listed)


def usable_metrics(metrics: Mapping[Any, object], first: Collection[str]) -> Metrics:
    """The numbers among logs of any kind, up to the limit. Those named in `first` come first."""
    usable = {}
    for key, value in metrics.items():
        name = str(key)
        if name.isprintable() and 0 < len(name.encode()) <= MAX_NAME_BYTES:
            with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
                usable[name] = float(value.item() if hasattr(value, "item") else value)  # type: ignore[arg-type]
    names = sorted(usable, key=lambda name: name not in first)[:MAX_METRICS]
    return {name: usable[name] for name in names}


def add_extras(options: native.SaveOptions, metrics: Metrics | None, state: bytes | None) -> None:
    options.metrics = listed = to_metrics(metrics)
    options.metric_count = len(listed)
    if state is not None:
        if not isinstance(state, bytes | bytearray | memoryview):
            raise Invalid(
                f"the state must be bytes, not {type(state).__name__}; serialise it first"
            )
        options.state = state = bytes(state)
        options.state_bytes = len(state)


class Backup:
    """Directories to save into, for the length of a `with` block. Made by `Job.backup`."""

    path: Path
    """Kept on the chief, and deleted on every other rank."""

    def __init__(
        self,
        connection: Connection,
        epoch: int,
        options: native.SaveOptions,
        deferred_error: Invalid | None,
    ) -> None:
        self._connection = connection
        self._epoch = epoch
        self._options = options
        # Raised after the block, which other ranks may need this one to run.
        self._deferred_error = deferred_error
        self._handle = c_void_p()

    def __enter__(self) -> "Backup":
        connection, handle = self._connection, c_void_p()
        with connection.lock:
            status = connection.library.epochd_backup_begin(
                connection.open_job(), self._epoch, byref(self._options), byref(handle)
            )
            if status:
                connection.check(status)
            self._handle = handle
            self.path = Path(os.fsdecode(connection.library.epochd_backup_path(handle)))
        return self

    def shard(self) -> Path:
        """A directory that is kept on every rank."""
        connection, path = self._connection, c_char_p()
        with connection.lock:
            connection.check(
                connection.library.epochd_backup_shard(self._open_handle(), byref(path))
            )
            return Path(os.fsdecode(path.value or b""))

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        connection = self._connection
        with connection.lock:
            if exception is not None and not connection.job:
                return
            handle, self._handle = self._open_handle(), c_void_p()
            cause = self._deferred_error if exception is None else exception
            if cause is None:
                connection.check(connection.library.epochd_backup_end(handle))
            else:
                self._abort(handle, cause)
        if exception is None and self._deferred_error:
            raise self._deferred_error

    def _abort(self, handle: c_void_p, cause: BaseException) -> None:
        errnum = (cause.errno or 0) if isinstance(cause, OSError) else 0
        reason = native.to_reason(f"{type(cause).__name__}: {cause}")
        error = native.last_error(
            self._connection.library.epochd_backup_abort(handle, errnum, reason)
        )
        self._connection.check(0)
        if isinstance(error, NoSpace | Unavailable) and isinstance(cause, OSError | RuntimeError):
            raise error from cause

    def _open_handle(self) -> c_void_p:
        self._connection.open_job()
        if not self._handle:
            raise Invalid("a backup can only be used inside its with block")
        return self._handle
