"""Daemons that are restarted under running jobs and readers."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cluster import Cluster
from harness import Node, await_condition, hand_over, restore, save, together

import epochd


def restart_in_background(pool, node):
    """Returns once the daemon knows that it is to stop."""
    stops = node.log.count("stopping, once")
    restarting = pool.submit(node.restart)
    await_condition(lambda: node.log.count("stopping, once") > stops)
    return restarting


@pytest.fixture
def patient(scratch):
    """A restart takes less than its failure time-out, however busy the machine is."""
    with Cluster(scratch, flags=("--failure-timeout", "30s")) as cluster:
        yield cluster


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as running:
        yield running


def test_a_rolling_restart_fails_no_call(patient, pool):
    alpha, beta, gamma = patient
    jobs = patient.join_all([beta, beta, gamma, gamma, alpha])
    in_step = threading.Barrier(len(jobs))
    restarts = pool.submit(lambda: [node.restart() for node in [*patient] * 3])
    last = []

    def train(job):
        for epoch in range(10**6):
            if epoch % 2:
                hand_over(job, epoch)
            else:
                job.snapshot(epoch, {"w": np.full(1 << 18, epoch)}, overlap=True)
            if epoch % 5 == 0:
                job.wait()
            if epoch % 14 == 13:
                assert restore(job) == epoch
            if in_step.wait() == 0 and restarts.done():
                last.append(epoch)
            in_step.wait()
            if last:
                return job.wait()
        raise AssertionError

    def train_or_break(job):
        try:
            train(job)
        except threading.BrokenBarrierError:
            pass
        except BaseException:
            in_step.abort()
            raise

    together(jobs, train_or_break)
    restarts.result()
    assert patient.epochs()[-1] == last[0]


def test_a_stop_waits_for_an_open_backup(node, pool):
    job = node.join()
    with job.backup(1) as backup:
        restarting = restart_in_background(pool, node)
        await_condition(lambda: not node.socket.exists() or restarting.done())
        (backup.path / "model").write_text("model 1")
        (backup.shard() / "rng").write_text("rng 1 of 0")
    job.wait()
    restarting.result()
    assert restore(job) == 1


def test_a_backup_that_stays_open_does_not_keep_the_daemon_for_ever(scratch):
    with Node(scratch, flags=("--stop-timeout", "1s")) as node:
        job = node.join()
        with pytest.raises(epochd.Unavailable), job.backup(1):
            node.restart()
        save(job, 2)


def test_a_rank_that_is_behind_may_catch_up_before_the_stop(node, pool):
    chief, other = node.join_all(2)
    hand_over(chief, 1)
    restarting = restart_in_background(pool, node)
    save(other, 1)
    chief.wait()
    restarting.result()
    assert together([chief, other], restore) == [1, 1]


@pytest.mark.parametrize("ending", [Node.stop, Node.kill])
def test_a_save_that_the_chief_had_not_begun_outlasts_its_coordinator(patient, ending):
    _, beta, gamma = patient
    jobs = patient.join_all([beta, gamma, gamma])
    for job in jobs[1:]:
        hand_over(job, 1)
        hand_over(job, 2)
    ending(beta)
    beta.start()
    hand_over(jobs[0], 1)
    hand_over(jobs[0], 2)
    together(jobs, epochd.Job.wait)
    assert together(jobs, restore) == [2] * 3
    assert patient.epochs() == [1, 2]


def test_training_rides_out_the_reboot_of_the_catalogs_host(scratch, pool):
    with Cluster(scratch, flags=("--failure-timeout", "1s")) as cluster:
        alpha, beta, gamma = cluster
        jobs = cluster.join_all([beta, gamma])
        together(jobs, lambda job: save(job, 1))
        alpha.kill()
        for epoch in (2, 3, 4):
            together(jobs, lambda job, epoch=epoch: hand_over(job, epoch))
        newcomer = pool.submit(gamma.join, "new")
        # By now every query has failed, and been made again.
        for _ in range(2):
            with pytest.raises(epochd.Unavailable, match="catalog"):
                beta.join("hasty", timeout=1.5)
        assert not newcomer.done()
        alpha.start()
        together(jobs, epochd.Job.wait)
        assert together(jobs, restore) == [4, 4]
        save(newcomer.result(), 0)


def test_a_catalog_that_stays_away_fails_a_save_after_the_timeout(cluster):
    alpha, beta, _ = cluster
    job = beta.join(timeout=1)
    alpha.kill()
    with pytest.raises((epochd.Unavailable, epochd.Timeout), match="catalog"):
        save(job, 1)


def test_a_stop_archives_the_last_save(scratch):
    (scratch / "archive").mkdir()
    with Node(scratch, flags=("--archive", scratch / "archive")) as node:
        job = node.join()
        node.set_fault("slow", "write", "archive/users")
        for epoch in (1, 2):
            hand_over(job, epoch)
        node.process.send_signal(signal.SIGTERM)
        node.await_exit(0)
        node.end_workers()
        node.wipe()
        node.start()
        assert node.restored() == 2


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("ending", [Node.stop, Node.kill])
def test_a_readers_hold_outlasts_its_daemon(node, ending, is_pruned):
    node.fill([1], 2, keep=1)
    with epochd.latest("job", address=node.socket) as saved:
        path = saved.path
        ending(node)
        node.start()
        jobs = node.join_all(2, keep=1)
        together(jobs, restore)
        if is_pruned:
            together(jobs, lambda job: save(job, 2))
            assert node.epochs() == [2]
        assert (path / "model").read_text() == "model 1"
        assert (saved.shard(1) / "rng").read_text() == "rng 1 of 1"
    together(jobs, lambda job: save(job, 3))
    await_condition(lambda: not path.exists())


def test_a_shard_that_was_pruned_elsewhere_during_the_restart_is_named(cluster):
    _, beta, gamma = cluster
    jobs = cluster.join_all([beta, gamma], keep=1, copies=1)
    together(jobs, lambda job: save(job, 1))
    with epochd.latest("job", address=beta.socket) as saved:
        beta.restart()
        together(jobs, lambda job: save(job, 2))
        with pytest.raises(epochd.Unavailable, match="pruned while epochd restarted"):
            saved.shard(1)
        assert (saved.shard(0) / "rng").read_text() == "rng 1 of 0"
