"""Slots fit the memory limit of the worker, whose cgroup pays for them."""

import contextlib
import os
import re
from pathlib import Path

import numpy as np
import pytest
from harness import Node, await_condition, run_on_all

MIB = 1 << 20
CGROUPS = Path("/sys/fs/cgroup")
STATE = "import numpy; job = epochd.join({name!r}, copies=1); w = numpy.ones({mib} << 20, 'u1')"


def place_for_cgroups():
    """A cgroup that this process is in, and the name of a limit in those under it."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = dict(line.split(":", 2)[1:] for line in lines)
    if "memory" in own:
        return CGROUPS / f"memory{own['memory']}", "memory.limit_in_bytes"
    # In version 2, only a cgroup with no processes can have limits under it.
    return (CGROUPS / own[""].lstrip("/")).parent, "memory.max"


@pytest.fixture
def limited(scratch):
    """Gives a node, and what starts workers in a cgroup whose parent has a limit of 280 MiB."""
    parent, limit = place_for_cgroups()
    outer = parent / f"epochd-test-{os.getpid()}"
    with contextlib.ExitStack() as stack:
        for cgroup in (outer, outer / "inner"):
            cgroup.mkdir()
            stack.callback(cgroup.rmdir)
        (outer / limit).write_text(str(280 * MIB))
        node = stack.enter_context(Node(scratch, flags=("--snapshot-memory", "1G")))
        enter = ("sh", "-c", f'echo $$ >{outer}/inner/cgroup.procs && exec "$@"', "sh")
        yield node, lambda: node.worker(enter)


@pytest.mark.root
def test_a_slow_disk_does_not_get_a_worker_killed(limited):
    node, start = limited
    (worker := start()).run(STATE.format(name="job", mib=80))
    node.hold_disk()
    worker.run("for epoch in range(4): w[:] = epoch; job.snapshot(epoch, {'w': w})")
    assert 80 * MIB < node.report("status")["snapshot_bytes"] < 81 * MIB
    node.clear_fault()
    assert worker.run("job.restore().read_into({'w': w}); int(w.min()), job.saved_epoch") == (3, 3)


@pytest.mark.root
def test_workers_under_one_limit_do_not_all_take_the_same_room(limited):
    node, start = limited
    workers = [start(), start()]
    for index, worker in enumerate(workers):
        worker.run(STATE.format(name=f"job{index}", mib=70))
    run_on_all(workers, "job.snapshot(0, {'w': w}); job.wait()")
    assert (node.epochs("job0"), node.epochs("job1")) == ([0], [0])


@pytest.mark.root
def test_a_slot_leaves_the_room_that_a_step_needs(limited):
    node, start = limited
    (worker := start()).run(STATE.format(name="job", mib=100))
    # Not through malloc, whose freed memory ASan keeps.
    worker.run("import mmap")
    step = "numpy.frombuffer(mmap.mmap(-1, 100 << 20, mmap.MAP_PRIVATE), 'u1').fill(1)"
    worker.run(f"{step}; job.snapshot(0, {{'w': w}}); {step}; job.wait()")
    assert node.epochs() == [0]


@pytest.mark.root
@pytest.mark.parametrize(
    ("limits", "slots"),
    [
        ({}, 1),
        ({"pod/task/memory.max": 150 * MIB}, 1),
        ({"pod/task/memory.max": 100 * MIB}, 0),
        ({"pod/memory.max": 100 * MIB}, 0),
        ({"memory.high": 100 * MIB}, 0),
    ],
)
def test_the_limits_of_version_2_count_at_every_level(node, scratch, limits, slots):
    """On files that stand in for those of a container, since a machine has only one version."""
    for level in ("", "pod", "pod/task"):
        (directory := scratch / "cgroups" / level).mkdir()
        (directory / "memory.max").write_text("max\n")
        (directory / "memory.current").write_text(f"{140 * MIB}\n")
        (directory / "memory.stat").write_text(f"anon 1\nactive_file 0\ninactive_file {50 * MIB}\n")
    for name, limit in limits.items():
        (scratch / "cgroups" / name).write_text(f"{limit}\n")
    (scratch / "cgroup").write_text("0::/host/pod/task\n")
    (scratch / "mountinfo").write_text(f"1 0 0:1 /host {scratch}/cgroups rw - cgroup2 none rw\n")
    script = 'for f in cgroup mountinfo; do mount --bind "$0/$f" /proc/$$/$f; done; exec "$@"'
    worker = node.worker(("unshare", "--mount", "sh", "-ec", script, scratch))
    worker.run(STATE.format(name="job", mib=10))
    worker.run("job.snapshot(0, {'w': w}); job.wait()")
    await_condition(lambda: node.slots() == slots)
    assert node.epochs() == [0]


@pytest.mark.root
def test_an_idle_slot_goes_when_the_program_needs_the_room(limited):
    node, start = limited
    (worker := start()).run(STATE.format(name="job", mib=100))
    worker.run("job.snapshot(0, {'w': w}); job.wait()")
    assert node.slots() == 1
    worker.run("more = [numpy.ones(1 << 20, 'u1')]")
    usage = Path(f"/proc/{worker.pid}/status")
    while int(re.search(r"RssAnon:\s*(\d+)", usage.read_text())[1]) < 165 * 1024:
        worker.run("more.append(numpy.ones(1 << 20, 'u1'))")
    await_condition(lambda: node.slots() == 0)
    worker.run("more.append(numpy.ones(60 << 20, 'u1')); job.snapshot(1, {'w': w}); job.wait()")
    assert node.epochs() == [0, 1]


def test_spare_slots_go_once_the_disk_has_caught_up(node):
    def mapped():
        return Path("/proc/self/maps").read_text().count("memfd:epochd")

    before = mapped()
    job, tensors = node.join(), {"w": np.ones(MIB, np.uint8)}
    node.hold_disk()
    job.snapshot(0, tensors)
    await_condition(node.fault_was_hit)
    job.snapshot(1, tensors)
    assert node.slots() == 2
    node.clear_fault()
    await_condition(lambda: node.slots() == 1)
    assert mapped() == before + 1
    job.snapshot(2, tensors)
    assert (job.restore().epoch, node.slots()) == (2, 1)
