"""A cluster of the last release's real daemons is upgraded to this build."""

import re

import last_release
import pytest
from cluster import Cluster
from harness import BUILD, SOURCE, TEST_TIMEOUT, await_condition, outcomes, run_on_all, succeed

import epochd

NEW_VERSION = succeed(BUILD / "epochd", "--version").split()[1]
OLD, NEW = (
    rf"runs epochd {re.escape(version)} \(peer protocol \d+\)"
    for version in (last_release.VERSION, NEW_VERSION)
)


@pytest.fixture
def failure_timeout():
    """However slow the machine is, an upgrade takes less than this."""
    return TEST_TIMEOUT


@pytest.fixture
def old_cluster(scratch, failure_timeout):
    last_release.build()
    with Cluster(scratch, 0, flags=("--failure-timeout", failure_timeout)) as cluster:
        for _ in range(3):
            cluster.add(command=(last_release.DIRECTORY / "epochd",))
        yield cluster


def upgrade(*nodes):
    for node in nodes:
        node.stop()
    for node in nodes:
        node.command = (BUILD / "epochd",)
        node.start()


def start_old_job(placement):
    """Workers with the release's own library and Python package, which have saved epoch 0."""
    release = last_release.DIRECTORY
    workers = [
        node.worker(
            EPOCHD_RANK=str(rank),
            EPOCHD_WORLD_SIZE=str(len(placement)),
            EPOCHD_TEST_BUILD=str(release),
            PYTHONPATH=f"{release}/client/python:{SOURCE}/tests",
        )
        for rank, node in enumerate(placement)
    ]
    run_on_all(workers, "job = epochd.join('job', keep=None); save(job, 0)")
    assert workers[0].run("epochd.__file__").startswith(str(release))
    assert f"{release}/.libs/libepochd" in workers[0].run("open('/proc/self/maps').read()")
    return workers


def assert_job_goes_on(cluster, workers):
    assert run_on_all(workers, "restore(job)") == [0] * len(workers)
    run_on_all(workers, "save(job, 9); job.close()")
    await_condition(lambda: [row["copies"] for row in cluster.checkpoints()] == [2, 2])
    assert cluster.epochs() == [0, 9]
    # A launch with this build's library, whose ranks must fetch their shards from other nodes.
    assert cluster.restored() == 9


def await_refusal(node, connection):
    """Gives the lines of its log that tell of it."""
    line = f"refused a connection {connection}: it {OLD}, and this node {NEW}; upgrade all nodes"
    return await_condition(lambda: re.findall(line, node.log))


def all_at_once(alpha, beta, gamma):
    upgrade(alpha, beta, gamma)


def catalog_first(alpha, beta, gamma):
    for node in (alpha, beta, gamma):
        upgrade(node)


def catalog_last(alpha, beta, gamma):
    """The others do not become ready while they wait for it."""

    def upgrade_alpha():
        for node in (beta, gamma):
            await_refusal(node, f"to {alpha.address}")
        upgrade(alpha)

    outcomes(lambda: upgrade(beta), lambda: upgrade(gamma), upgrade_alpha)


@pytest.mark.parametrize("upgrade_all", [all_at_once, catalog_first, catalog_last])
def test_a_running_job_outlives_the_upgrade_of_all_nodes(old_cluster, upgrade_all):
    alpha, beta, gamma = old_cluster
    workers = start_old_job([beta, gamma, alpha])
    upgrade_all(alpha, beta, gamma)
    assert_job_goes_on(old_cluster, workers)


@pytest.mark.parametrize("failure_timeout", [3])
def test_saves_fail_during_a_slow_upgrade_and_work_after_it(old_cluster):
    alpha, beta, gamma = old_cluster
    workers = start_old_job([beta, gamma, alpha])
    upgrade(alpha, beta)
    await_condition(lambda: old_cluster.membership(beta)["gamma"]["state"] == "down")
    with pytest.raises(epochd.PeerLost, match="rank 1 is out of reach"):
        workers[0].run("save(job, 1)")
    await_refusal(beta, f"to {gamma.address}")
    upgrade(gamma)
    old_cluster.await_states()
    for node in old_cluster:
        node.await_workers(1)
    assert_job_goes_on(old_cluster, workers)


@pytest.mark.parametrize("failure_timeout", [1])
def test_a_catalog_refuses_an_old_node_and_both_say_why(old_cluster):
    alpha, beta, _ = old_cluster
    upgrade(alpha)
    await_refusal(alpha, r"from 127[\d.]+")
    told = f"this node {OLD}, and the catalog's node alpha {NEW}"
    await_condition(lambda: re.search(told, beta.ctl("jobs").stderr))
    await_condition(lambda: re.search(told, beta.log))


@pytest.mark.parametrize("failure_timeout", [1])
def test_a_node_refuses_an_old_catalog_and_logs_that_once(old_cluster):
    alpha, beta, _ = old_cluster
    upgrade(beta)
    assert re.search(f"it {OLD}, and this node {NEW}", beta.ctl("jobs").stderr)
    assert len(await_refusal(beta, f"to {alpha.address}")) == 1
