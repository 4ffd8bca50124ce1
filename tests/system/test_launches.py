"""Ranks that die, stall or disagree, and launches that meet."""

import os
import signal

import pytest
from harness import (
    assert_all_fail,
    await_condition,
    hand_over,
    on_all,
    outcomes,
    restore,
    run_on_all,
    save,
    together,
)

import epochd


def test_a_second_launch_is_told_who_runs_the_first(node):
    first = node.workers(2)
    results = on_all(range(2), lambda rank: node.join(rank=rank, world_size=2))
    assert_all_fail(results, epochd.Busy, f"pid {first[0].pid} on node alpha")
    run_on_all(first, "save(job, 0)")
    assert node.epochs() == [0]


@pytest.mark.parametrize(
    ("difference", "named"),
    [
        ({"world_size": 3}, "world size of 3"),
        ({"fingerprint": "x"}, '"x"'),
        ({"fresh": 1}, "fresh"),
    ],
)
def test_ranks_that_disagree_hear_of_it_at_join(node, difference, named):
    node.fill([1])
    results = outcomes(
        lambda: node.join(rank=0, world_size=2),
        lambda: node.join(**{"rank": 1, "world_size": 2} | difference),
    )
    assert_all_fail(results, epochd.Mismatch, "rank 1", named)
    assert node.restored() == 1


def test_a_duplicate_rank_is_refused_and_the_launch_goes_on(node):
    join = "job = epochd.join('job', rank={}, world_size=3, launch_id='a')"
    workers = [node.worker(), node.worker()]
    for rank, worker in enumerate(workers):
        worker.start(join.format(rank))
    node.await_workers(2)
    for rank in (0, 1):
        with pytest.raises(epochd.Invalid, match="give each worker its own rank"):
            node.join(rank=rank, world_size=3, launch_id="a")
    assert node.join(rank=2, world_size=3, launch_id="a").world_size == 3


def test_ranks_of_different_launches_do_not_join_each_other(node):
    node.worker().start("job = epochd.join('job', rank=0, world_size=2, launch_id='a')")
    node.await_workers(1)
    with pytest.raises(epochd.Busy):
        node.join(rank=1, world_size=2, launch_id="b")


@pytest.mark.parametrize(("present", "absent"), [(0, "rank 1"), (1, "rank 0")])
def test_join_names_the_rank_that_never_came(node, present, absent):
    with pytest.raises(epochd.Timeout, match=absent):
        node.join(rank=present, world_size=2, timeout=0.2)


def test_ranks_that_save_different_positions_fail_together(node):
    jobs = node.join_all(2)
    assert_all_fail(on_all(jobs, lambda job: save(job, job.rank)), epochd.Mismatch, "epoch 1")
    together(jobs, lambda job: save(job, 2))
    assert node.epochs() == [2]


def test_an_exception_in_the_block_aborts_the_save_for_all(node):
    chief, other = jobs = node.join_all(2)
    hand_over(chief, 0)
    with pytest.raises(KeyError), other.backup(0):
        raise KeyError("optimizer")
    with pytest.raises(epochd.PeerLost, match=r"rank 1.*optimizer"):
        chief.wait()
    together(jobs, lambda job: save(job, 0))
    assert node.epochs() == [0]
    node.await_cleanup()


def test_a_stopped_rank_is_named_by_the_others(node):
    *others, stopped = workers = node.workers(4, "timeout=3")
    stopped.run("backup = job.backup(0); backup.__enter__(); None")
    stopped.suspend()
    results = on_all(others, lambda worker: worker.run("save(job, 0)"))
    assert_all_fail(results, epochd.Timeout, f"rank 3 (pid {stopped.pid}")
    stopped.resume()
    with pytest.raises(epochd.Timeout):
        stopped.run("backup.__exit__(None, None, None); job.wait()")
    run_on_all(workers, "save(job, 1)")
    assert node.epochs() == [1]


def test_a_silent_launch_is_superseded_and_can_then_change_nothing(node):
    (old,) = node.workers(1)
    old.run("save(job, 1); saved = job.restore()")
    old.suspend()

    def relaunch():
        (result,) = outcomes(node.join)
        return None if isinstance(result, epochd.Busy) else result

    new = await_condition(relaunch)
    save(new, restore(new) + 1)
    old.resume()
    for call in ("save(job, 99)", "job.delete_backup()", "saved.reject('no')"):
        with pytest.raises(epochd.Fenced):
            old.run(call)
    assert node.epochs() == [1, 2]


def test_a_survivor_of_the_last_launch_is_fenced(node):
    survivor, dead = old = node.workers(2)
    run_on_all(old, "save(job, 1)")
    dead.kill()
    node.await_workers(1)
    assert node.restored(2) == 1
    with pytest.raises(epochd.Fenced):
        survivor.run("save(job, 2, alone=True)")
    assert node.epochs() == [1]


def test_a_forked_child_neither_uses_ends_nor_prolongs_the_job(node):
    (worker,) = node.workers(1)
    status = worker.run("""
if not (child := os.fork()):
    (result,) = outcomes(job.wait)
    job.close()
    os._exit(0 if isinstance(result, epochd.Invalid) else 1)
os.waitpid(child, 0)[1]
""")
    assert status == 0
    lingering = worker.run("""
save(job, 0)
if not (child := os.fork()):
    signal.pause()
child
""")
    try:
        worker.kill()
        node.await_workers(0)
    finally:
        os.kill(lingering, signal.SIGKILL)
    assert node.restored() == 0


def test_ctrl_c_ends_a_wait(node):
    worker = node.worker()
    worker.run("signal.signal(signal.SIGINT, signal.default_int_handler); None")
    worker.start("epochd.join('job', rank=0, world_size=2)")
    node.await_workers(1)
    worker.process.send_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        worker.result()
    node.await_workers(0)


def test_rank_comes_from_the_launcher(node):
    workers = [node.worker(RANK=str(rank), WORLD_SIZE="2") for rank in range(2)]
    places = run_on_all(workers, "job = epochd.join('job'); job.rank, job.world_size, job.is_chief")
    assert places == [(0, 2, True), (1, 2, False)]
