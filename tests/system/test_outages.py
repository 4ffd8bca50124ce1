"""Workers, daemons and networks that fail under a running job."""

import contextlib
import os
import signal
import time

import pytest
from cluster import Cluster
from harness import (
    BUILD,
    TEST_TIMEOUT,
    assert_all_fail,
    await_condition,
    hand_over,
    on_all,
    outcomes,
    restore,
    run_on_all,
    save,
    succeed,
    together,
)

import epochd


@pytest.fixture
def long_timeout_cluster(scratch):
    """However slow the machine is, a restart takes less than this cluster's failure time-out."""
    with Cluster(
        scratch, flags=("--failure-timeout", TEST_TIMEOUT, "--log-level", "debug")
    ) as cluster:
        yield cluster


def test_a_dead_worker_is_named_to_ranks_on_other_nodes(cluster):
    *others, dead = cluster.workers()
    run_on_all(others, "hand_over(job, 0)")
    dead.kill()
    results = on_all(others, lambda worker: worker.run("job.wait()"))
    assert_all_fail(results, epochd.PeerLost, f"rank 2 (pid {dead.pid} on node gamma) has died")


@pytest.mark.parametrize("failure", ["kill", "suspend"])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_or_frozen_node_is_named_to_the_others(cluster, failure, victim):
    alpha, beta, gamma = cluster
    placement = [beta, gamma, alpha]
    jobs = cluster.join_all(placement)
    together(jobs, lambda job: save(job, 0))
    getattr(placement[victim], failure)()
    del jobs[victim]
    for epoch in (1, 2):
        results = on_all(jobs, lambda job, epoch=epoch: save(job, epoch))
        assert_all_fail(results, epochd.PeerLost, f"node {placement[victim].name}")
    results = on_all(jobs, lambda job: hand_over(job, 3))
    assert_all_fail(results, epochd.PeerLost, f"node {placement[victim].name}")


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("victim", ["catalog", "coordinator", "member"])
def test_workers_ride_out_a_restart_between_saves(long_timeout_cluster, victim, how):
    alpha, beta, gamma = long_timeout_cluster
    node = {"catalog": alpha, "coordinator": beta, "member": gamma}[victim]
    jobs = long_timeout_cluster.join_all([beta, gamma, alpha, gamma], keep=None)
    for epoch in range(3):
        together(jobs, lambda job, epoch=epoch: save(job, epoch))
        getattr(node, how)()
        node.start()
    assert together(jobs, restore) == [2] * 4
    assert long_timeout_cluster.epochs() == [0, 1, 2]
    together(jobs, epochd.Job.delete_backup)
    together(jobs, epochd.Job.close)
    long_timeout_cluster.await_cleanup()


@pytest.mark.parametrize("stage", ["collecting", "writing"])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_restart_in_mid_save_fails_that_save_and_no_other(long_timeout_cluster, victim, stage):
    alpha, beta, gamma = long_timeout_cluster
    placement = [beta, gamma, alpha]
    node = placement[victim]
    jobs = long_timeout_cluster.join_all(placement, keep=None)
    together(jobs, lambda job: save(job, 0))
    early = jobs if stage == "writing" else [jobs[victim]]
    node.set_fault("hold", "sync", f"shard-{victim}/rng")
    together(early, lambda job: hand_over(job, 1))
    if stage == "writing":
        await_condition(node.fault_was_hit)
    node.kill()
    node.clear_fault()
    node.start()

    results = on_all(jobs, lambda job: job.wait() if job in early else save(job, 1))
    assert_all_fail(results, epochd.Error)
    together(jobs, lambda job: save(job, 2))
    assert long_timeout_cluster.epochs() == [0, 2]
    assert together(jobs, restore) == [2] * 3
    long_timeout_cluster.await_cleanup()


def test_a_save_that_begins_during_a_graceful_stop_waits_for_the_next_daemon(node):
    (worker,) = node.workers(1, "keep=None")
    node.hold_disk()
    worker.run("hand_over(job, 0)")
    node.process.terminate()
    await_condition(lambda: not node.socket.exists())
    worker.start("save(job, 1)")
    node.clear_fault()
    node.await_exit(0)
    node.start()
    worker.result()
    assert node.epochs() == [0, 1]


def test_saves_fail_during_a_long_outage_and_work_after_it(cluster):
    _, beta, gamma = cluster
    jobs = cluster.join_all([beta, gamma], keep=None)
    beta.kill()
    for epoch in range(3):
        assert_all_fail(on_all(jobs, lambda job, epoch=epoch: save(job, epoch)), epochd.Error)
    beta.start()
    beta.await_workers(1)
    gamma.await_workers(1)
    together(jobs, lambda job: save(job, 3))
    assert cluster.epochs() == [3]


def test_a_rank_that_waits_in_restore_rides_out_the_coordinators_restart(long_timeout_cluster):
    _, beta, gamma = long_timeout_cluster
    long_timeout_cluster.fill([5], [beta, gamma])
    chief, other = long_timeout_cluster.workers([beta, gamma])
    other.start("restore(job)")
    await_condition(lambda: "rank 1 calls restore" in beta.log)
    beta.restart()
    with pytest.raises(epochd.Invalid, match="not restored"):
        chief.run("save(job, 6, alone=True)")
    assert chief.run("restore(job)") == other.result() == 5


def test_a_crash_under_an_open_backup_fails_it_as_unavailable(node):
    job = node.join()
    with pytest.raises(epochd.Unavailable, match="was removed"), job.backup(0) as backup:
        node.kill()
        node.start()
        (backup.path / "model").touch()
    save(job, 0)


def test_a_worker_that_comes_back_after_a_new_launch_is_fenced(cluster):
    alpha, beta, gamma = cluster
    old = cluster.workers([beta, gamma])
    run_on_all(old, "save(job, 1)")
    beta.kill()
    assert cluster.restored([alpha, gamma]) == 1
    beta.start()
    for worker in old:

        def is_fenced(worker=worker):
            return isinstance(outcomes(lambda: worker.run("save(job, 2)"))[0], epochd.Fenced)

        await_condition(is_fenced)
    assert cluster.epochs() == [1]


def test_a_second_launch_on_other_nodes_is_busy(cluster):
    alpha, beta, gamma = cluster
    chief, _ = cluster.workers([beta, alpha])
    results = on_all(range(2), lambda rank: gamma.join(rank=rank, world_size=2))
    assert_all_fail(results, epochd.Busy, f"pid {chief.pid} on node beta")


class Switch:
    """Network namespaces, each joined by a veth to a bridge in one more."""

    def __init__(self, hosts):
        self._names = [f"epochd-{os.getpid()}-{index}" for index in range(hosts + 1)]
        self._resources = contextlib.ExitStack()

    def __enter__(self):
        *hosts, switch = self._names
        for name in self._names:
            self._ip("netns", "add", name)
            self._resources.callback(self._ip, "netns", "delete", name)
        self._ip("-n", switch, "link", "add", "hub", "up", "type", "bridge")
        for index, host in enumerate(hosts):
            wire = ("type", "veth", "peer", "eth0", "netns", host)
            self._ip("-n", switch, "link", "add", f"port{index}", "up", "master", "hub", *wire)
            self._ip("-n", host, "address", "add", f"10.74.0.{index + 1}/24", "dev", "eth0")
            self._ip("-n", host, "link", "set", "eth0", "up")
        return self

    def __exit__(self, *exception):
        self._resources.close()

    @staticmethod
    def _ip(*arguments):
        succeed("ip", *arguments)

    def host(self, index):
        command = ("nsenter", f"--net=/run/netns/{self._names[index]}", BUILD / "epochd")
        return {"address": f"10.74.0.{index + 1}:7470", "command": command}

    def plug(self, index, *, into_hub):
        """The host still sees a carrier, so its packets vanish as in a real partition."""
        how = ("master", "hub") if into_hub else ("nomaster",)
        self._ip("-n", self._names[-1], "link", "set", f"port{index}", *how)


@pytest.fixture
def switched(scratch):
    with Switch(3) as switch, Cluster(scratch, 0) as cluster:
        for index in range(3):
            cluster.add(**switch.host(index))
        yield switch, cluster


@pytest.mark.root
def test_a_chief_that_is_cut_off_is_fenced_by_the_launch_on_the_other_side(switched):
    switch, cluster = switched
    alpha, beta, gamma = cluster
    old_chief, old_other = old = cluster.join_all([beta, gamma], keep=None, timeout=8)
    together(old, lambda job: save(job, 1))

    switch.plug(1, into_hub=False)
    with pytest.raises(epochd.Unavailable, match="catalog"):
        save(old_chief, 98, alone=True)
    new = cluster.join_all([gamma, alpha], keep=None)
    together(new, lambda job: save(job, restore(job) + 1))

    switch.plug(1, into_hub=True)
    await_condition(lambda: beta.ctl("jobs").returncode == 0)
    for call in (lambda: save(old_chief, 99, alone=True), old_chief.delete_backup):
        with pytest.raises(epochd.Fenced):
            call()
    await_condition(lambda: isinstance(outcomes(old_other.delete_backup)[0], epochd.Fenced))
    assert [(row["epoch"], row["attempt"]) for row in cluster.checkpoints()] == [(1, 1), (2, 2)]
    together(new, lambda job: save(job, 3))
    cluster.await_cleanup()


@pytest.mark.root
def test_a_job_goes_on_after_a_partition_heals(switched):
    switch, cluster = switched
    jobs = cluster.join_all()
    switch.plug(2, into_hub=False)
    results = on_all(jobs, lambda job: save(job, 0))
    assert_all_fail(results[:2], epochd.PeerLost, "node gamma")
    assert_all_fail(results[2:], epochd.Error)
    switch.plug(2, into_hub=True)
    cluster.nodes[2].await_workers(1)
    together(jobs, lambda job: save(job, 1))
    assert cluster.epochs() == [1]


def test_after_a_stall_the_daemon_reads_its_input_before_it_gives_up_on_a_rank(node):
    timeout = 3
    first, second = node.workers(2, f"timeout={timeout}")
    first.start("job.delete_backup()")
    await_condition(lambda: node.report("jobs")[0]["waiting"])
    node.suspend()
    second.start("job.delete_backup()")
    time.sleep(timeout)
    node.process.send_signal(signal.SIGCONT)
    assert outcomes(first.result, second.result) == [None, None]
