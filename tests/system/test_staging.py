"""With flush_seconds, snapshots stay in memory, and a crash costs one step."""

import errno
import mmap
import os
import random
import re
import shutil
import signal
import time

import numpy as np
import pytest
from cluster import Cluster
from harness import Node, await_condition, run_on_all, together, warnings_in
from repeats import SEED, rounds

import epochd

HOUR = 3600


def state(step, rank=0, size=1000):
    return {"w": np.full(size, step * 10 + rank, np.int32)}


def stage(saver, step, **options):
    saver.snapshot(0, state(step), shard=state(step, saver.rank + 1), step=step, **options)


def staging(jobs, **policy):
    for job in jobs:
        job.series("backup", **({"every_steps": 1, "flush_seconds": HOUR} | policy))
    return jobs


def crash(job):
    job.__exit__(Exception, Exception(), None)


def steps(node, *options):
    return [row["step"] for row in node.report("ls", "job", *options)]


def staged_step(node):
    (job,) = node.report("jobs")
    return job["staged"] and job["staged"]["step"]


def restored_step(node, world_size=1, **options):
    def check(job):
        with job, job.restore() as saved:
            assert (saved.tensors()["w"] == saved.step * 10).all()
            assert (saved.shard_tensors()["w"] == saved.step * 10 + job.rank + 1).all()
            return saved.step

    (step,) = set(together(node.join_all(world_size, **options), check))
    return step


def test_staged_steps_cost_no_disk_and_do_not_count_as_saved(node):
    (job,) = staging([node.join()])
    for step in range(50):
        stage(job, step)
    await_condition(lambda: staged_step(node) == 49)
    assert (node.stored(), node.temporary(), job.saved_epoch, node.slots()) == (set(), [], -1, 2)
    assert epochd.latest("job", address=node.socket) is None
    assert "epoch 0, step 49" in node.ctl("jobs").stdout
    assert 'epoch 0, step 49 of "backup"' in node.ctl("show", "job").stdout
    job.wait()
    assert (steps(node), job.saved_epoch, staged_step(node)) == ([49], 0, None)


def test_a_rank_that_is_ahead_keeps_the_step_that_all_have(node):
    first, second = staging(node.join_all(2))
    for step in range(3):
        together((first, second), lambda job, step=step: stage(job, step))
    stage(first, 3)
    crash(second)
    await_condition(lambda: steps(node) == [2])
    with pytest.raises(epochd.PeerLost, match=r"rank 1 .* has died"):
        stage(first, 4)
    crash(first)
    assert restored_step(node, 2) == 2


def test_a_step_that_a_dead_rank_had_staged_counts_once_the_others_have(node):
    first, second = staging(node.join_all(2))
    together((first, second), lambda job: stage(job, 0))
    stage(first, 1)
    crash(first)
    await_condition(lambda: steps(node) == [0])
    stage(second, 1)
    crash(second)
    assert restored_step(node, 2) == 1


def test_a_stray_write_of_a_crashing_worker_cannot_reach_a_staged_snapshot(node):
    (worker,) = node.workers(1)
    worker.run("import ctypes, numpy, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))")
    worker.run("job.series('backup', flush_seconds=3600); job.snapshot(0, {'w': numpy.ones(9999)})")
    worker.start("""
line = next(line for line in open('/proc/self/maps') if 'memfd:epochd' in line)
ctypes.memset(int(line.split('-')[0], 16) + 5000, 0, 1000)
os._exit(0)
""")
    assert worker.process.wait() != 0
    assert node.join().restore().tensors()["w"].sum() == 9999


def test_the_timer_commits_a_snapshot_that_nothing_follows(node):
    (job,) = staging([node.join()], flush_seconds=0.3)
    for step in range(2):
        stage(job, step)
        await_condition(lambda step=step: steps(node)[-1:] == [step])


def test_training_goes_on_in_memory_while_the_disk_is_busy(node):
    (job,) = staging([node.join()], flush_seconds=0.001)
    node.hold_disk()
    stage(job, 0)
    await_condition(node.fault_was_hit)
    for step in range(1, 40):
        stage(job, step)
    assert (node.slots(), node.temporary()) == (3, [])
    crash(job)
    node.clear_fault()
    assert (restored_step(node), steps(node)) == (39, [0, 39])


def test_a_flush_that_fails_is_reported_and_the_next_one_commits(node):
    (job,) = staging([node.join()], flush_seconds=0.3)
    node.set_fault(errno.EIO, "sync", "chief")
    stage(job, 0)
    await_condition(lambda: node.report("jobs")[0]["failed_saves"])
    node.clear_fault()
    with pytest.raises(epochd.Unavailable, match="step 0 failed"):
        job.wait()
    stage(job, 1)
    await_condition(lambda: steps(node) == [1])


def train(job, steps):
    for step in steps:
        if job.should_save(0, step):
            stage(job, step)
        if job.should_stop:
            return step
    return None


@pytest.mark.parametrize("request_", ["request_save", "request_stop"])
def test_a_requested_save_is_committed_at_once(node, request_):
    jobs = staging(node.join_all(2))
    together(jobs, lambda job: train(job, range(3)))
    getattr(jobs[1], request_)()
    (stop,) = set(together(jobs, lambda job: train(job, range(3, 10))))
    await_condition(lambda: stop in steps(node) if stop else steps(node))
    assert steps(node)[0] >= 3


def test_an_operators_save_is_met_by_a_program_that_never_asks(node):
    (worker,) = node.workers(1)
    worker.run("import itertools, numpy; _ = job.series('backup', flush_seconds=3600)")
    worker.start("for step in itertools.count(): job.snapshot(0, {'w': numpy.ones(9)}, step=step)")
    await_condition(lambda: staged_step(node))
    assert node.report("backup", "job")["step"] == steps(node)[0]


@pytest.mark.parametrize("stopped", [0, 1])
def test_a_daemon_that_is_told_to_stop_commits_first(scratch, stopped):
    with Cluster(scratch, 2) as cluster:
        jobs = staging(cluster.join_all())
        together(jobs, lambda job: train(job, range(5)))
        cluster.nodes[stopped].restart()
        assert steps(cluster.nodes[0]) == [4]
        together(jobs, lambda job: (train(job, range(5, 8)), job.wait()))
        assert steps(cluster.nodes[0])[-1] == 7


@pytest.mark.parametrize("chief_stops_too", [False, True])
def test_the_catalogs_node_waits_for_what_others_have_staged(scratch, chief_stops_too):
    with Cluster(scratch, 2) as cluster:
        head, other = cluster
        (job,) = staging([other.join()])
        stage(job, 0)
        other.hold_disk()
        stopping = [head, other][: 1 + chief_stops_too]
        for node in stopping:
            node.process.terminate()
        await_condition(other.fault_was_hit)
        other.clear_fault()
        for node in stopping:
            node.await_exit(0)
        head.start()
        assert steps(head) == [0]


def test_a_stop_that_loses_a_staged_step_fails(node):
    stage(*staging([node.join()]), 0)
    node.set_fault(errno.EIO, "sync", "chief")
    node.process.terminate()
    node.await_exit(1)


@pytest.mark.parametrize("has_commit", [False, True])
def test_the_commit_after_a_crash_shows_and_so_does_its_failure(node, has_commit, caplog):
    (job,) = staging([node.join()])
    if has_commit:
        stage(job, 0)
        job.wait()
    stage(job, 1)
    node.hold_disk()
    crash(job)
    await_condition(node.fault_was_hit)
    assert (node.report("show", "job")["state"], staged_step(node)) == ("running", 1)
    assert "being committed" in node.ctl("show", "job").stdout
    # The manifest, which is written next, then has no place.
    (part,) = node.state.glob(f"users/*/jobs/*/*{1 + has_commit}-1")
    shutil.rmtree(part)
    node.clear_fault()
    await_condition(lambda: node.report("show", "job")["events"][-1]["kind"] == "end")
    assert "step 1 failed" in node.report("show", "job")["events"][-1]["cause"]
    assert bool(node.join().restore()) == has_commit
    assert re.search("it had staged .* but the save at epoch 0, step 1 failed", caplog.messages[-1])


def test_a_job_cannot_finish_on_an_older_step_than_one_that_was_lost(node):
    (job,) = staging([node.join()])
    train(job, [0])
    job.wait()
    train(job, [1])
    node.kill()
    node.start()
    for _ in range(2):
        with pytest.raises(epochd.Unavailable, match="save it again"):
            job.finish()
    assert job.should_save(0, 1, last=True)
    stage(job, 1)
    job.finish()
    assert steps(node)[-1] == 1
    crash(job)
    await_condition(lambda: not node.slots())


def test_an_operators_save_commits_what_is_staged_if_no_step_follows(node):
    stage(*staging([node.join()]), 0)
    assert node.ctl("backup", "job", "--timeout=2").returncode == 5
    await_condition(lambda: steps(node) == [0])


def test_a_third_staged_series_is_a_warning(node, caplog):
    job = node.join()
    series = [job.series(name, flush_seconds=HOUR) for name in "abc"]
    for step in range(2):
        for one in series:
            stage(one, step)
    job.wait()
    assert "at most 2 series can be staged" in warnings_in(caplog)[0]


@pytest.mark.parametrize("killed", [0, 1])
def test_a_daemons_crash_is_no_error_once_a_later_step_is_staged(scratch, killed, caplog):
    with Cluster(scratch, 2) as cluster:
        jobs = staging(cluster.join_all())
        together(jobs, lambda job: train(job, range(5)))
        await_condition(lambda: staged_step(cluster.nodes[0]) == 4)
        cluster.nodes[killed].kill()
        cluster.nodes[killed].start()
        await_condition(lambda: cluster.nodes[0].report("jobs")[0]["workers"] == 2)
        together(jobs, lambda job: (train(job, range(5, 8)), job.wait()))
        assert steps(cluster.nodes[0])[-1] == 7
        assert any("a staged snapshot is lost" in text for text in caplog.messages)


def test_a_wait_reports_the_loss_of_the_last_staged_step(node):
    (job,) = staging([node.join()])
    stage(job, 0)
    node.kill()
    node.start()
    node.await_workers(1)
    with pytest.raises(epochd.Unavailable, match="may not have been committed"):
        job.wait()


def test_commits_after_crashes_never_prune_the_last_ordinary_one(node):
    for step in range(4):
        (job,) = staging([node.join()], keep=1)
        job.restore()
        stage(job, step)
        if step == 0:
            job.wait()
        crash(job)
        await_condition(lambda step=step: steps(node)[-1:] == [step])
    assert steps(node) == [0, 3]
    (job,) = staging([node.join()], keep=1)
    job.restore().reject("it gives NaN")
    assert job.restore().step == 0
    stage(job, 1)
    job.wait()
    assert steps(node) == [1]


def test_a_staged_snapshot_that_the_policy_would_keep_is_not_replaced(node):
    policy = {"keep": 1, "keep_every_steps": 10, "keep_best": 1, "metric": "loss", "mode": "min"}
    (job,) = staging([node.join()], **policy)
    for step in range(25):
        stage(job, step, metrics={"loss": abs(step - 13)})
    job.wait()
    assert steps(node) == [9, 13, 19, 24]
    assert node.report("ls", "job")[-1]["id"] == 4


def test_other_series_and_files_pass_a_staged_snapshot(node):
    (job,) = staging([node.join()])
    stage(job, 0)
    stage(job.series("best"), 1)
    await_condition(lambda: steps(node) == [1])
    assert staged_step(node) == 0
    with job.backup(0, step=2):
        pass
    await_condition(lambda: sorted(steps(node)) == [1, 2])
    assert staged_step(node) is None


def test_the_chiefs_lone_saves_keep_their_place_among_staged_ones(node):
    chief, other = staging(node.join_all(2), keep=None)
    together((chief, other), lambda job: stage(job, 0))
    stage(chief, 1)
    with chief.backup(0, step=2, alone=True):
        pass
    stage(other, 1)
    together((chief, other), epochd.Job.wait)
    assert steps(node) == [1, 2]


@pytest.mark.parametrize("budget", ["0", "64K"])
def test_without_memory_for_two_each_snapshot_is_written(scratch, budget, caplog):
    with Node(scratch, flags=("--snapshot-memory", budget)) as node:
        (job,) = staging([node.join()])
        stage(job, 0)
        for step in range(1, 4):
            stage(job, step)
            await_condition(lambda step=step: steps(node)[-1:] == [step])
        (warning,) = warnings_in(caplog)
        assert "flush_seconds needs shared memory for two snapshots" in warning


def test_reserve_makes_two_slots(node):
    (job,) = staging([node.join()])
    job.reserve(1 << 20)
    assert node.slots() == 2


def test_a_rank_with_a_staged_snapshot_can_still_stall(scratch):
    with Node(scratch, flags=("--stall-after", "500ms")) as node:
        stage(*staging([node.join()]), 0)
        await_condition(lambda: node.report("jobs")[0]["stalled_ranks"] == 1)


def test_a_superseded_launch_has_its_staged_step_committed_and_no_later_one(scratch):
    with Node(scratch, flags=("--failure-timeout", "500ms")) as node:
        (old,) = node.workers(1)
        old.run("import numpy; _ = job.series('backup', flush_seconds=3600)")
        old.run("job.snapshot(0, {'w': numpy.ones(9)}, step=1)")
        old.suspend()
        await_condition(lambda: node.report("jobs")[0]["missing_ranks"])
        assert node.join().restore().step == 1
        old.resume()
        with pytest.raises(epochd.Fenced):
            old.run("job.snapshot(0, {'w': numpy.ones(9)}, step=2)")
        old.kill()
        node.await_workers(1)
        assert (steps(node), staged_step(node)) == ([1], None)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), 1e9, "soon"])
def test_a_bad_flush_time_is_named(node, seconds):
    with pytest.raises(epochd.Invalid, match="flush_seconds"):
        node.join().series("backup", flush_seconds=seconds)


# Each rank is forked from a process that has its imports. `done` has each rank's last step, and
# stands in for an all-reduce: no rank finishes a step before all have finished the one before.
LOCKSTEP = """
import itertools, mmap, numpy as np, signal

def train(done, launch, rank):
    job = epochd.join("job", rank=rank, world_size=2, launch_id=str(launch))
    job.series("backup", every_steps=1, flush_seconds=0.1)
    shared, own = ({"w": np.zeros(1 << 19, np.int32)} for _ in range(2))
    first = 0
    if saved := job.restore():
        saved.read_into(shared, shard=own)
        first = saved.step + 1
    is_right = (shared["w"] == first).all() and (own["w"] == first * (rank + 1)).all()
    done[rank], done[2 + rank] = first - 1, first - 1 if is_right else -100
    done[4 + rank] = launch
    for step in itertools.count(first):
        job.fence()
        done[6 + rank] = launch << 32 | step
        while done[7 - rank] < launch << 32 | step:
            os.sched_yield()
        shared["w"] += 1
        own["w"] += rank + 1
        done[rank] = step
        job.snapshot(0, shared, shard=own, step=step, overlap=bool(launch % 2))

def spawn(path, launch, rank):
    if pid := os.fork():
        return pid
    with open(path, "r+b") as file, contextlib.suppress(epochd.PeerLost):
        train(memoryview(mmap.mmap(file.fileno(), 0)).cast("q"), launch, rank)
    signal.pause()
"""


@pytest.mark.soak
def test_a_kill_of_any_rank_at_any_moment_costs_at_most_one_step(scratch, record_property):
    chance, path = random.Random(SEED), scratch / "steps"
    path.write_bytes(bytes(64))
    with Cluster(scratch, 2) as cluster, path.open("r+b") as file:
        done = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        parents = [node.worker(OPENBLAS_NUM_THREADS="1") for node in cluster]
        run_on_all(parents, LOCKSTEP)
        reached, lost = -1, []
        for launch in range(1, rounds(8, 500) + 2):
            pids = [
                parent.run(f"spawn('{path}', {launch}, {rank})")
                for rank, parent in enumerate(parents)
            ]
            try:
                await_condition(lambda launch=launch: done[4] == done[5] == launch)
                assert done[2] == done[3]
                lost.append(reached - done[2])
                assert 0 <= lost[-1] <= 1
                time.sleep(chance.random() / 5)
            finally:
                for rank in chance.sample(range(2), 2):
                    os.kill(pids[rank], signal.SIGKILL)
                    parents[rank].run(f"os.waitpid({pids[rank]}, 0)")
                    time.sleep(chance.random() / 100)
            reached = max(done[0], done[1])
    assert reached > len(lost)
    record_property("kills that cost no step, and one", (lost[1:].count(0), lost.count(1)))
