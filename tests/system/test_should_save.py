"""When to save: by position, by the clock, on request and on preemption."""

import contextlib
import itertools
import os
import signal
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TEST_TIMEOUT, await_condition, hand_over, run_on_all, save, together

import epochd


def train(job, steps=None, saves=None, barrier=None):
    """Gives the steps that it saved. Ends at a stop, or after that many steps or saves."""
    saved = []
    deadline = time.monotonic() + TEST_TIMEOUT
    for step in range(steps) if steps else itertools.count():
        assert time.monotonic() < deadline
        if barrier:
            barrier.wait(TEST_TIMEOUT)
        if job.should_save(0, step):
            hand_over(job, 0, step=step)
            saved.append(step)
        if job.should_stop or len(saved) == saves:
            break
    return saved


def test_positions_need_no_daemon(node):
    job = node.join()
    job.series("backup", every_steps=3, every_epochs=2)
    node.suspend()
    assert [step for step in range(7) if job.should_save(0, step)] == [2, 5]
    assert [epoch for epoch in range(5) if job.should_save(epoch)] == [1, 3]


def test_the_end_is_saved_but_never_twice(node):
    with node.join() as job:
        job.series("backup", every_epochs=2)
        assert (job.should_save(0), job.should_save(0, last=True)) == (False, True)
        assert job.should_save(1) and job.should_save(1)
        save(job, 1)
        assert not job.should_save(1, last=True)
    job = node.join()
    job.restore()
    assert not job.should_save(1, last=True)
    assert [job.should_save(2), job.should_save(3)] == [False, True]


def test_a_save_that_the_chief_makes_alone_changes_no_answer(node):
    chief, other = node.join_all(2)
    save(chief, 9, alone=True)
    assert chief.should_save(9, last=True) and other.should_save(9, last=True)


@pytest.mark.parametrize("in_step", [True, False])
@pytest.mark.parametrize("policy", [{"every_seconds": 0.02}, {"overhead": 0.2}])
def test_timed_saves_fall_on_the_same_steps_on_all_ranks(cluster, policy, in_step):
    jobs = cluster.join_all(copies=1)
    barrier = threading.Barrier(len(jobs)) if in_step else None
    together(jobs, lambda job: job.series("backup", **policy))
    first, *others = together(jobs, lambda job: train(job, saves=8, barrier=barrier))
    assert others == [first] * 2
    together(jobs, epochd.Job.wait)


def test_a_timer_is_not_due_early_and_not_a_whole_epoch_late(node):
    jobs = node.join_all(2)
    for job in jobs:
        job.series("backup", every_seconds=3600)
        job.series("often", every_seconds=0.01)
    due_at = time.monotonic() + 0.01
    await_condition(lambda: time.monotonic() > due_at)
    assert [job.should_save(0) for job in jobs] == [False, False]
    assert [job.series("often").should_save(0) for job in jobs] == [True, True]


def test_a_signal_to_one_rank_stops_all_at_a_step_that_none_has_passed(cluster):
    behind, ahead = workers = cluster.workers(cluster.nodes[1:])
    run_on_all(workers, "job.stop_on()")
    loop = """
for step in range({}, {}):
    if job.should_save(0, step):
        save(job, 0, step=step)
    if job.should_stop:
        break
step, job.should_stop"""
    assert behind.run(loop.format(0, 100)) == (99, False)
    assert ahead.run(loop.format(0, 102)) == (101, False)
    behind.process.send_signal(signal.SIGTERM)
    assert behind.run(loop.format(100, 101)) == (100, False)
    behind.start(loop.format(101, 200))
    assert ahead.run(loop.format(102, 200)) == behind.result() == (102, True)
    assert [row["step"] for row in cluster.checkpoints()] == [102]


def test_a_forked_child_outlives_a_signal_from_the_launcher_but_not_from_its_parent(node):
    (worker,) = node.workers(1)
    worker.run("job.stop_on(); reader, writer = os.pipe()")
    fork = "if (pid := os.fork()) == 0:\n    os.read(reader, 1); os._exit(0)\npid"
    end = "os.write(writer, b'x'); os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])"
    os.kill(worker.run(fork), signal.SIGTERM)
    assert worker.run(end) == 0
    worker.run(fork)
    assert worker.run("os.kill(pid, 15); " + end) == -signal.SIGTERM


def test_a_worker_can_end_its_childs_child(node):
    (worker,) = node.workers(1)
    descend = """
job.stop_on()
(reader, writer), (pid_reader, pid_writer) = os.pipe(), os.pipe()
if (child := os.fork()) == 0:
    if (pid := os.fork()) == 0:
        os.write(pid_writer, b"%d" % os.getpid()); os.read(reader, 1); os._exit(0)
    os._exit(os.WTERMSIG(os.waitpid(pid, 0)[1]))
os.kill(int(os.read(pid_reader, 16)), 15)
os.write(writer, b"x")
os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])"""
    assert worker.run(descend) == signal.SIGTERM


def test_signals_are_opt_in_and_spare_neither_a_child_nor_a_closed_job(node):
    (worker,) = node.workers(1)
    child = """
if (pid := os.fork()) == 0:
    os.kill(os.getpid(), 15)
    os._exit(0)
os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])"""
    assert worker.run("job.stop_on()" + child) == -signal.SIGTERM
    assert worker.run("job.should_save(0, 0), job.should_stop") == (False, False)
    with pytest.raises(epochd.Invalid, match="cannot be caught"):
        worker.run("job.stop_on(9)")
    worker.run("job.close()")
    worker.process.terminate()
    assert worker.process.wait(TEST_TIMEOUT) == -signal.SIGTERM


def test_a_rank_still_stops_when_another_has_died(node):
    chief, other = node.workers(2)
    other.kill()
    node.await_workers(1)
    assert chief.run("job.request_stop(); job.should_save(0, 0), job.should_stop") == (True, True)


def test_epochctl_has_a_job_save_and_then_stop(cluster):
    *_, gamma = cluster
    jobs = cluster.join_all(cluster.nodes[:2], keep=None)
    barrier = threading.Barrier(2)

    def run(job):
        with job:
            return train(job, barrier=barrier)

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(together, jobs, run)
        saved, stopped = gamma.report("backup", "job"), gamma.report("stop", "job")
        assert training.result() == [[saved["step"], stopped["step"]]] * 2
    assert (saved["id"], saved["stopped"], stopped["id"], stopped["stopped"]) == (1, False, 2, True)
    assert gamma.report("jobs")[0]["state"] == "stopped"
    assert "not running" in gamma.ctl("stop", "job").stderr


def test_a_request_that_times_out_says_why_and_stands(node):
    job = node.join()
    result = node.ctl("backup", "job", "--timeout", 1)
    assert (result.returncode, "calls should_save" in result.stderr) == (5, True)
    assert train(job, steps=3) == [0]


def test_a_request_outlasts_a_restart_of_the_coordinator(cluster):
    _, beta, gamma = cluster
    jobs = cluster.join_all([beta, gamma])
    beta.stop()
    jobs[1].request_stop()
    beta.start()
    barrier = threading.Barrier(2)
    first, second = together(jobs, lambda job: train(job, barrier=barrier))
    assert first == second
    together(jobs, epochd.Job.wait)


DECISION = bytes([0xCA, 0x03])  # the tag of field 57


@contextlib.contextmanager
def losing_a_decision(node):
    """Gives the address of a relay to the daemon, which drops the first decision."""

    def to_daemon():
        with contextlib.suppress(ConnectionResetError):
            while data := worker.recv(65536):
                daemon.sendall(data)
        daemon.shutdown(socket.SHUT_WR)

    def relay():
        nonlocal worker
        worker, _ = listener.accept()
        pool.submit(to_daemon)
        lost = False
        while header := daemon.recv(4, socket.MSG_WAITALL):
            frame = daemon.recv(*struct.unpack(">I", header), socket.MSG_WAITALL)
            if lost or not frame.startswith(DECISION):
                with contextlib.suppress(BrokenPipeError):
                    worker.sendall(header + frame)
            lost |= frame.startswith(DECISION)
        worker.close()
        return lost

    worker, path = None, str(node.directory / "relay")
    with (
        socket.socket(socket.AF_UNIX) as listener,
        socket.socket(socket.AF_UNIX) as daemon,
        ThreadPoolExecutor(2) as pool,
    ):
        listener.bind(path)
        listener.listen()
        daemon.connect(str(node.socket))
        relaying = pool.submit(relay)
        try:
            yield path
        finally:
            node.end_workers()
        assert relaying.result()


def test_a_rank_that_misses_the_decision_waits_and_gets_the_same(node):
    with losing_a_decision(node) as relay:
        addresses = [node.socket, relay]
        chief, other = together(
            range(2), lambda rank: node.join(rank=rank, world_size=2, address=addresses[rank])
        )
        chief.request_save()
        assert train(chief, steps=3) == [0]
        assert train(other, steps=3) == [0]
        chief.wait()


def test_a_silent_rank_holds_the_others_up_only_briefly(cluster, caplog):
    alpha, *_ = cluster
    silent = alpha.worker(EPOCHD_RANK="1", EPOCHD_WORLD_SIZE="2")
    silent.start("job = epochd.join('job')")
    chief = alpha.join(rank=0, world_size=2)
    silent.result()
    silent.suspend()
    chief.request_save()
    assert train(chief, steps=1000) == []
    assert "rank 1" in caplog.text
    silent.resume()
    steps = itertools.count(1000)
    await_condition(lambda: chief.should_save(0, next(steps)))
