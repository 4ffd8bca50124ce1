"""The commands that pip puts on PATH. In a wheel, this is epochd/_native/__init__.py."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(name: str) -> NoReturn:
    # Python ignores these at its start, and the program and all its children would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Python may also have set LC_CTYPE. The kernel has the variables as they were given.
    given = Path("/proc/self/environ").read_bytes().split(b"\0")
    environment = {key: value for key, _, value in (one.partition(b"=") for one in given) if key}
    program = str(Path(__file__).with_name(name))
    os.execve(program, [program, *sys.argv[1:]], environment)


def epochd() -> NoReturn:
    _become("epochd")


def epochctl() -> NoReturn:
    _become("epochctl")
