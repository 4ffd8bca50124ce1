"""How the library learns that the program, and not just its training, has come to an end."""

import functools
import os
from ctypes import byref
from typing import NewType, NoReturn

from . import _native

RunState = NewType("RunState", bytes)
_Address = str | os.PathLike[str] | None


@functools.cache
def watch_exit() -> None:
    """The library sees an ordinary exit by itself, but `multiprocessing` ends with `os._exit`."""
    original = os._exit

    @functools.wraps(original)
    def report_and_exit(status: int) -> NoReturn:
        try:
            _native.library().epochd_exiting(status)
        finally:
            original(status)

    os._exit = report_and_exit


def _call(function: str, name: str, address: _Address, state: _native.RunState) -> None:
    job = _native.to_text(name, "the job name")
    path = None if address is None else _native.to_path(address, "the address")
    if status := getattr(_native.library(), function)(job, path, byref(state)):
        raise _native.last_error(status)


def detach_run(name: str, *, address: _Address = None) -> RunState:
    """Takes this process's count of the job's stages, for another. Its exit then ends no run."""
    _call("epochd_run_detach", name, address, state := _native.RunState())
    return RunState(bytes(state))


def attach_run(name: str, state: RunState, *, address: _Address = None) -> None:
    """Gives the count to this process, whose exit then stands for that of all ranks."""
    _call("epochd_run_attach", name, address, _native.RunState.from_buffer_copy(state))
    watch_exit()
