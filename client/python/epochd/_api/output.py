"""A file that the chief publishes atomically at the program's own path."""

import numbers
import os
from ctypes import byref, c_void_p, sizeof
from pathlib import Path

from epochd._api.backup import Metrics, to_metrics
from epochd._binding import native
from epochd._binding.connection import Connection


class Output:
    """A path to write at, for the length of a `with` block. Made by `Job.output`."""

    target: Path
    """What the template names, once the block has been entered."""

    def __init__(
        self,
        connection: Connection,
        template: str | os.PathLike[str],
        epoch: int | None,
        step: int | None,
        metrics: Metrics | None,
    ) -> None:
        reals = to_metrics(metrics)
        integers = to_metrics(
            {
                name: value
                for name, value in dict(metrics or {}).items()
                if isinstance(value, numbers.Integral)
            }
        )
        self._connection = connection
        self._template = native.to_path(template, "the template")
        self._options = native.OutputOptions(
            size=sizeof(native.OutputOptions),
            epoch=native.to_optional_integer(epoch, "the epoch"),
            step=native.to_optional_integer(step, "the step"),
            metrics=reals,
            metric_count=len(reals),
            integers=integers,
            integer_count=len(integers),
        )
        self._handle = c_void_p()

    def __enter__(self) -> Path:
        connection = self._connection
        with connection.lock:
            arguments = (self._template, byref(self._options), byref(self._handle))
            if status := connection.library.epochd_output_begin(connection.open_job(), *arguments):
                connection.check(status)
            self.target = Path(os.fsdecode(connection.library.epochd_output_target(self._handle)))
            return Path(os.fsdecode(connection.library.epochd_output_path(self._handle)))

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        connection = self._connection
        with connection.lock:
            handle, self._handle = self._handle, c_void_p()
            if kind is None:
                connection.check(connection.library.epochd_output_end(handle))
            else:
                connection.library.epochd_output_abort(handle)
