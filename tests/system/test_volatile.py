"""State directories and archives on tmpfs and ramfs."""

import contextlib

import pytest
from cluster import Cluster, own_address
from harness import Node, await_condition, mounted, save
from test_metrics import await_samples

pytestmark = pytest.mark.root


def in_memory(point, kind="tmpfs"):
    return mounted(point, "-t", kind, "memory")


@pytest.fixture
def mixed(scratch):
    """The first two nodes have disks, and the other two have none."""
    with contextlib.ExitStack() as mounts, Cluster(scratch, 2) as cluster:
        for name in ("gamma", "delta"):
            cluster.add(state=mounts.enter_context(in_memory(scratch / f"{name}-memory")))
        yield cluster


def summary(node):
    (job,) = node.report("jobs")
    return job["safety"], job["copies"], job["volatile_copies"]


@pytest.mark.parametrize("kind", ["tmpfs", "ramfs"])
def test_a_lone_node_in_memory_is_not_safe_and_says_so(scratch, caplog, kind):
    metrics = own_address()
    node = Node(scratch, state=scratch / "memory", flags=("--metrics", metrics))
    node.metrics = metrics
    with in_memory(node.state, kind), node:
        node.fill([1])
        assert summary(node) == ("volatile", 0, 1)
        assert "in memory" in node.ctl("status").stdout
        assert node.report("nodes")[0]["volatile"]
        await_samples(node, state_dir_volatile=1, jobs_short_of_copies=1)
        caplog.clear()
        assert node.restored() == 1
        assert "go with a reboot" in caplog.text
        assert "afresh" not in caplog.text
    with in_memory(node.state, kind), node:
        assert node.join().restore() is None
        assert "whatever it saved before the last reboot or unmount is gone" in caplog.text


def test_copies_go_to_disks_and_outlive_all_that_is_in_memory(mixed, caplog):
    alpha, _, gamma, delta = mixed
    mixed.fill([1], [gamma, delta])
    mixed.fill([2], [gamma], name="single", copies=1)
    assert mixed.checkpoints()[0]["copies"] == 2
    assert mixed.checkpoints("single")[0]["copies"] == 1
    assert [job["safety"] for job in alpha.report("jobs")] == ["safe", "one-copy"]
    assert "memory" not in caplog.text
    mixed.replace(gamma, delta)
    assert mixed.restored([gamma, delta]) == 1
    assert mixed.restored([delta], name="single") == 2


def test_the_last_on_disks_is_not_pruned_for_one_in_memory(mixed, caplog):
    alpha, beta, gamma, _ = mixed
    job = gamma.join(copies=2, keep=1)
    save(job, 1)
    beta.kill()
    mixed.await_states(beta="down")
    for epoch in (2, 3):
        save(job, epoch)
    assert mixed.epochs() == [1, 3]
    assert summary(alpha) == ("degraded", 1, 1)
    assert caplog.text.count("in memory") == 1

    beta.start()
    await_condition(lambda: summary(alpha)[0] == "safe")
    save(job, 4)
    assert mixed.epochs() == [4]


def test_a_disk_is_not_drained_into_memory(mixed):
    alpha, beta, *_ = mixed
    mixed.fill([1], [alpha])
    assert "store in memory" in alpha.ctl("drain", "beta").stderr
    assert beta.stored()


def test_an_archive_in_memory_makes_nothing_safe(scratch, caplog):
    with (
        in_memory(scratch / "archive") as archive,
        Node(scratch, flags=("--archive", archive)) as node,
    ):
        node.fill([1])
        await_condition(lambda: node.report("ls", "job")[0]["archived"])
        assert summary(node) == ("one-copy", 1, 1)
        assert node.report("status")["archive_volatile"]
        assert "the archive is in memory" in caplog.text


def test_an_archive_on_a_disk_knows_better_after_a_remount(scratch):
    (scratch / "archive").mkdir()
    node = Node(scratch, state=scratch / "memory", flags=("--archive", scratch / "archive"))
    with in_memory(node.state), node:
        node.fill([1])
        await_condition(lambda: summary(node) == ("safe", 0, 1))
    with in_memory(node.state), node:
        assert node.restored() == 1
