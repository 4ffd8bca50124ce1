"""Workers and daemons that are killed or stopped in mid-save."""

import itertools
import signal

import numpy as np
import pytest
from harness import await_condition, hand_over, on_all, run_on_all, save, together

import epochd


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("pass", 10),
        ("backup = job.backup(11); (backup.__enter__().path / 'model').write_text('mo')", 10),
        ("hand_over(job, 11)", 11),
    ],
)
def test_a_worker_is_killed_at_each_stage_of_a_save(node, victim, stage, expected):
    workers = node.workers(2)
    survivor = workers[1 - victim]
    run_on_all(workers, "save(job, 10)")
    survivor.run("hand_over(job, 11)")
    workers[victim].run(stage)
    workers[victim].kill()
    with pytest.raises(epochd.PeerLost, match=f"rank {victim}"):
        survivor.run("job.wait(); save(job, 12)")
    survivor.kill()
    assert node.restored(2) == expected
    node.await_cleanup()


def through_memory(job, epoch):
    job.snapshot(epoch, {"model": np.full(2000, epoch)}, shard={"rng": np.array(epoch + job.rank)})
    job.wait()


def restore_either(job):
    saved = job.restore()
    if (saved.path / "model").exists():
        assert (saved.path / "model").read_text() == f"model {saved.epoch}"
        assert (saved.shard() / "rng").read_text() == f"rng {saved.epoch} of {job.rank}"
    else:
        assert (saved.tensors()["model"] == saved.epoch).all()
        assert saved.shard_tensors()["rng"] == saved.epoch + job.rank
    saved.close()
    return saved.epoch


@pytest.mark.parametrize("way", [save, through_memory])
def test_the_daemon_is_killed_at_each_storage_call_of_a_save(node, way):
    jobs = node.join_all(2, keep=1)
    together(jobs, lambda job: way(job, 0))
    epoch, seen = 0, set()
    for calls in itertools.count():
        node.set_fault("kill", "*", node.state, skip=calls)
        results = on_all(jobs, lambda job, epoch=epoch: way(job, epoch + 1))
        if not node.fault_was_hit():
            break
        node.await_exit(-signal.SIGKILL)
        node.clear_fault()
        node.end_workers()
        node.start()
        jobs = node.join_all(2, keep=1)
        (restored,) = set(together(jobs, restore_either))
        assert restored == epoch + 1 or (restored == epoch and all(results))
        seen.add(restored - epoch)
        epoch = restored
        node.await_cleanup()
    node.kill()
    assert results == [None, None]
    assert seen == {0, 1}


def test_what_all_handed_over_is_committed_after_all_are_killed(node):
    workers = node.workers(3)
    node.hold_disk()
    run_on_all(workers, "hand_over(job, 5)")
    await_condition(node.fault_was_hit)
    for worker in workers:
        worker.kill()
    successor = node.worker()
    successor.start("job = epochd.join('job'); restore(job)")
    await_condition(lambda: "is superseded" in node.log)
    node.clear_fault()
    assert successor.result() == 5


def test_a_graceful_stop_commits_what_was_handed_over(node):
    jobs = node.join_all(2)
    node.hold_disk()
    together(jobs, lambda job: hand_over(job, 5))
    node.process.terminate()
    await_condition(lambda: "stopping" in node.log)
    node.clear_fault()
    together(jobs, epochd.Job.wait)
    node.await_exit(0)
    node.end_workers()
    node.start()
    assert node.restored(2) == 5


def test_a_stop_gives_up_on_a_stuck_disk(node):
    node.flags = ("--stop-timeout", "100ms")
    node.restart()
    job = node.join()
    save(job, 4)
    node.hold_disk()
    hand_over(job, 5)
    node.process.terminate()
    node.await_exit(1)
    with pytest.raises(epochd.Unavailable):
        job.wait()
    node.clear_fault()
    node.end_workers()
    node.start()
    assert node.restored() == 4


def test_a_stuck_disk_holds_up_neither_another_job_nor_the_error(node):
    job = node.join(timeout=2)
    node.hold_disk()
    hand_over(job, 0)
    await_condition(node.fault_was_hit)
    save(node.join("other"), 0)
    with pytest.raises(epochd.Timeout, match="node alpha to write"):
        job.wait()
    node.clear_fault()
    node.await_cleanup()


def test_slow_pruning_is_progress_and_no_time_out(node):
    job = node.join(keep=1, timeout=2)
    with job.backup(0) as backup:
        for index in range(100):
            (backup.path / str(index)).touch()
    job.wait()
    node.set_fault("slow", "unlink", "chief")
    save(job, 1)
    assert len(node.stored()) == 1


def test_a_frozen_daemon_is_a_time_out(node):
    job = node.join(timeout=1)
    node.suspend()
    with pytest.raises(epochd.Timeout, match="epochd on node alpha"):
        job.restore()


def test_the_block_runs_even_when_the_daemon_is_gone(node):
    job = node.join(timeout=1)
    node.kill()
    written = []
    with pytest.raises(epochd.Unavailable), job.backup(0) as backup:
        written.append((backup.path / "model").write_text("model"))
    assert written
    assert not backup.path.exists()


def test_temp_directories_go_after_the_daemon_has_crashed(node):
    workers = node.workers(2)
    run_on_all(workers, "backup = job.backup(0); (backup.__enter__().path / 'model').touch()")
    assert len(node.temporary()) == 2
    node.kill()
    (node.state / "notes.txt").touch()
    node.start()
    assert not node.temporary()
    assert (node.state / "notes.txt").exists()
