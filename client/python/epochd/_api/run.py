"""How the library learns that the program, and not just its training, has come to an end."""

import functools
import os
from ctypes import byref
from typing import NewType, NoReturn

from epochd._binding import native

RunState = NewType("RunState", bytes)
_Address = str | os.PathLike[str] | None


@functools.cache
def watch_exit() -> None:
    """The library sees an ordinary exit by itself, but `multiprocessing` ends with `os._exit`."""
    original = os._exit

    @functools.wraps(original)
    def report_and_exit(status: int) -> NoReturn:
        try:
            native.library().epochd_exiting(status)
        finally:
            original(status)

    os._exit = report_and_exit


def _call(function: str, name: str, address: _Address, state: native.RunState) -> None:
    job = native.to_text(name, "the job name")
    path = None if address is None else native.to_path(address, "the address")
    if status := getattr(native.library(), function)(job, path, byref(state)):
        raise native.last_error(status)


def detach_run(name: str, *, address: _Address = None) -> RunState:
    """Takes this process's count of the job's stages, for another. Its exit then ends no run."""
    _call("epochd_run_detach", name, address, state := native.RunState())
    return RunState(bytes(state))


def attach_run(name: str, state: RunState, *, address: _Address = None) -> None:
    """Gives the count to this process, whose exit then stands for that of all ranks."""
    _call("epochd_run_attach", name, address, native.RunState.from_buffer_copy(state))
    watch_exit()
