"""A network and cgroups of the tests' own, which go when they are done."""

import contextlib
import ctypes
import os
from pathlib import Path

from harness import await_condition, succeed

CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def ip(commands):
    succeed("ip", "-batch", "-", stdin=None, input=commands)


@contextlib.contextmanager
def private_network():
    """For this thread and what it starts, with no route out. Gives a path to the one before."""
    with Path("/proc/thread-self/ns/net").open() as outer:
        assert _libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            ip("link set lo up")
            yield f"/proc/{os.getpid()}/fd/{outer.fileno()}"
        finally:
            assert _libc.setns(outer.fileno(), CLONE_NEWNET) == 0


def _parent_cgroups():
    """In version 1 our own. In version 2 that has processes, so it can have no such child."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    mounts = succeed("findmnt", "-rn", "--types=cgroup,cgroup2", "--output=TARGET,FS-OPTIONS")
    for target, options in map(str.split, mounts.splitlines()):
        paths = (path for names, path in own.items() if names.split(",")[0] in options.split(","))
        yield Path(target + next(paths, ""))


def _try_to_remove(cgroup):
    """It is busy until its last process has ended."""
    with contextlib.suppress(OSError):
        for directory, _, _ in os.walk(cgroup, topdown=False):
            Path(directory).rmdir()
    return not cgroup.exists()


@contextlib.contextmanager
def private_cgroups(name):
    """Gives the words that run a command in a new cgroup of each hierarchy."""
    with contextlib.ExitStack() as made:
        moves = []
        for parent in _parent_cgroups():
            cgroup = parent / f"epochd-{name}-{os.getpid()}"
            cgroup.mkdir()
            made.callback(await_condition, lambda cgroup=cgroup: _try_to_remove(cgroup))
            for inherited in (parent / "cpuset.cpus", parent / "cpuset.mems"):
                if inherited.exists():
                    (cgroup / inherited.name).write_text(inherited.read_text())
            moves.append(f"echo $$ >{cgroup}/cgroup.procs;")
        yield ("sh", "-ec", " ".join(moves) + ' exec "$@"', "sh")
