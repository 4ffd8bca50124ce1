"""ext4 is shut down without a flush, at any point of a save or just after it."""

import fcntl
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Node, await_condition, mounted, on_all, run, together
from known_data import outcome_of, restore_known, save_known
from repeats import SEED, rounds

pytestmark = [pytest.mark.root, pytest.mark.soak]

EXT4_IOC_SHUTDOWN = 0x8004587D
NOLOGFLUSH = 2
# About a third more than a save makes, so that some cuts come right after a commit.
MOST_CALLS = 130


def cut_power(disk):
    descriptor = os.open(disk, os.O_RDONLY)
    fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", NOLOGFLUSH))
    os.close(descriptor)


def save_until_the_cut(node, disk, jobs, position, call):
    """Gives whether any rank was told of a commit."""
    node.set_fault("jam", "*", node.state, skip=call)
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(on_all, jobs, outcome_of(lambda job: save_known(job, *position)))
        await_condition(lambda: saving.done() or node.fault_was_hit())
        cut_power(disk)
        node.kill()
        node.clear_fault()
        return None in saving.result()


def test_what_was_committed_survives(scratch, record_property):
    chance = random.Random(SEED)
    image = scratch / "ext4.img"
    assert run("mkfs.ext4", "-q", image, "256M").returncode == 0
    possible, commits = {None}, 0
    for epoch in range(rounds(16, 500) + 1):
        # Another test's mount namespace may still have it, as it was when it was shut down.
        await_condition(lambda: not run("losetup", "--associated", image).stdout)
        with (
            mounted(scratch / "disk", image) as disk,
            Node(scratch, state=disk / "state", flags=("--failure-timeout", "500ms")) as node,
        ):
            jobs = node.join_all(2, keep=1)
            (restored,) = set(together(jobs, restore_known))
            assert restored in possible
            node.await_cleanup()
            call = MOST_CALLS * 100 if epoch < 2 else chance.randrange(MOST_CALLS)
            committed = save_until_the_cut(node, disk, jobs, (epoch, 0), call)
            possible = {(epoch, 0)} if committed else {restored, (epoch, 0)}
            commits += committed
    record_property("cuts right after a commit", commits)
