"""Where a job goes on from, and which checkpoints it keeps."""

import math
import os

import pytest
from harness import (
    assert_all_fail,
    await_condition,
    hand_over,
    on_all,
    restore,
    run_on_all,
    save,
    together,
)

import epochd


def test_fresh_saved_and_finished_are_told_apart(node):
    with node.join() as job:
        assert job.restore() is None
        assert (job.saved_epoch, job.resume_at, job.finished) == (-1, (0, 0), False)
        save(job, 0)
        assert job.saved_epoch == 0
    with node.join() as job:
        assert restore(job) == 0
        assert (job.saved_epoch, job.resume_at, job.finished) == (0, (1, 0), False)
        job.delete_backup()
        job.delete_backup()
        assert job.saved_epoch == -1
        assert not node.stored()
    node.restart()
    with node.join() as job:
        assert job.restore() is None
        assert job.finished
        save(job, 0)
        assert not job.finished


def test_each_epoch_is_applied_once_when_killed_after_each_backup(node):
    for _ in range(5):
        (worker,) = node.workers(1)
        worker.run("""
saved = job.restore()
applied = (saved.path / "applied").read_text() if saved else ""
with job.backup(job.resume_at.epoch) as backup:
    (backup.path / "applied").write_text(applied + str(job.resume_at.epoch))
""")
        worker.kill()
    assert (node.join().restore().path / "applied").read_text() == "01234"


def test_a_save_in_mid_epoch_resumes_at_the_next_step(node):
    with node.join() as job:
        save(job, 0, step=20)
    job = node.join()
    assert job.restore().step == 20
    assert job.resume_at == (0, 21)


def test_only_the_chiefs_part_and_metrics_and_every_shard_are_kept(node):
    def write(job):
        with job.backup(0, metrics={"val/loss": job.rank, "mAP@0.5": math.nan}) as backup:
            (backup.path / "who").write_text(str(job.rank))
            (backup.shard() / "who").write_text(str(job.rank))
        job.wait()

    jobs = node.join_all(3)
    together(jobs, write)
    assert not node.temporary()
    for rank, saved in enumerate(together(jobs, epochd.Job.restore)):
        assert (saved.path / "who").read_text() == "0"
        assert (saved.shard() / "who").read_text() == str(rank)
        assert saved.metrics["val/loss"] == 0
        assert math.isnan(saved.metrics["mAP@0.5"])
    parts = {path.name for path in node.path_of(0).iterdir() if path.is_dir()}
    assert parts == {"chief", "shard-0", "shard-1", "shard-2"}


def test_a_file_that_only_a_non_chief_wrote_earns_a_warning(node, caplog):
    def write(job):
        with job.backup(0) as backup:
            (backup.path / f"rng-{job.rank}").touch()
        job.wait()

    together(node.join_all(2), write)
    assert 'rank 1 wrote "rng-1" and the chief did not' in caplog.text


def test_a_single_copy_is_announced_unless_asked_for(node, caplog):
    node.join(copies=1).close()
    assert not caplog.text
    node.join(copies=None).close()
    assert "one copy" in caplog.text
    with pytest.raises(epochd.Unavailable, match="2 copies"):
        node.join(copies=2)


def test_the_chief_can_save_alone(node):
    chief, other = node.join_all(2)
    with chief.backup(7, alone=True) as backup:
        (backup.path / "model").touch()
    chief.wait()
    await_condition(lambda: other.saved_epoch == 7)
    with pytest.raises(epochd.Invalid, match="chief only"), other.backup(8, alone=True):
        pass
    together([chief, other], lambda job: save(job, 8))
    assert node.epochs() == [7, 8]


def test_order_is_that_of_saving_not_of_mtimes_or_epochs(node):
    job = node.join(keep=3)
    for epoch in (400, 600, 800, 1000):
        save(job, epoch)
        os.utime(node.path_of(epoch), (10_000 - epoch, 10_000 - epoch))
    assert node.epochs() == [600, 800, 1000]
    save(job, 5)
    assert node.epochs() == [800, 1000, 5]
    assert restore(job) == 5
    assert len(node.stored()) == 3


def test_keep_none_keeps_all(node):
    node.fill(range(6), keep=None)
    assert node.epochs() == list(range(6))


def test_a_checkpoint_outlasts_pruning_while_it_is_read(node):
    node.fill([10], world_size=2, keep=1)
    chief, reader = workers = node.workers(2, "keep=1")
    path, _ = run_on_all(workers, "saved = job.restore(); saved.path")
    chief.run("save(job, 20, alone=True); save(job, 30, alone=True)")
    assert node.epochs() == [30]
    assert (path / "model").read_text() == "model 10"
    reader.kill()
    await_condition(lambda: not path.parent.exists())


@pytest.mark.parametrize("world_size", [2, 6])
def test_every_shard_is_offered_to_a_world_of_another_size(node, world_size):
    node.fill([1], world_size=4)
    for saved in together(node.join_all(world_size), epochd.Job.restore):
        assert saved.world_size == 4
        for rank in range(4):
            assert (saved.shard(rank) / "rng").read_text() == f"rng 1 of {rank}"
        with pytest.raises(epochd.Invalid, match="world size of 4"):
            saved.shard(4)
    assert node.ctl("verify", "job").returncode == 0


def test_saving_over_a_backup_that_was_not_restored_is_refused(node):
    node.fill([3])
    job = node.join()
    with pytest.raises(epochd.Invalid, match="not restored"):
        save(job, 0)
    assert restore(job) == 3
    save(job, 4)
    assert node.epochs() == [3, 4]


def test_fresh_starts_over_but_only_once_all_have_joined(node):
    node.fill([3])
    with pytest.raises(epochd.Timeout):
        node.join(rank=0, world_size=2, fresh=True, timeout=0.2)
    assert node.epochs() == [3]
    assert node.join(fresh=True).restore() is None
    node.await_cleanup()
    assert not node.stored()


def test_another_model_under_an_old_name_is_told_how_to_go_on(node):
    node.fill([3], fingerprint="resnet")
    results = on_all(range(2), lambda rank: node.join(rank=rank, world_size=2, fingerprint="vit"))
    assert_all_fail(results, epochd.Mismatch, "resnet", "vit", "fresh=True", "adopt")
    with node.join() as job:
        save(job, restore(job) + 1)
    assert node.restored(fingerprint="vit") == 4


def test_a_rejected_checkpoint_stays_rejected_for_all(node, caplog):
    node.fill([3, 4], world_size=2)
    jobs = node.join_all(2)
    together(jobs, epochd.Job.restore)[1].reject("loss is NaN")
    assert_all_fail(on_all(jobs, lambda job: save(job, 5)), epochd.Invalid, "restore again")
    assert together(jobs, restore) == [3, 3]
    assert "loss is NaN" in caplog.text
    together(jobs, epochd.Job.close)
    node.restart()
    assert node.restored(2) == 3


def test_delete_backup_needs_every_rank(node):
    chief, other = node.join_all(2)
    together([chief, other], lambda job: hand_over(job, 0))
    other.close()
    with pytest.raises(epochd.PeerLost, match="rank 1"):
        chief.delete_backup()
    assert node.epochs() == [0]


def test_private_files_are_committed_and_read_back(node):
    job = node.join()
    with job.backup(0) as backup:
        (backup.path / "inner").mkdir(0o700)
        (backup.path / "empty").mkdir(0o700)
        (backup.path / "inner" / os.fsdecode(b"\xff\n")).write_text("weights")
        (backup.path / "inner" / os.fsdecode(b"\xff\n")).chmod(0o600)
    path = job.restore().path
    assert (path / "empty").is_dir()
    assert (path / "inner" / os.fsdecode(b"\xff\n")).read_text() == "weights"
    assert (path / "inner" / os.fsdecode(b"\xff\n")).stat().st_mode & 0o777 == 0o444


def test_a_second_link_or_an_open_file_cannot_change_a_checkpoint(node, scratch):
    job = node.join()
    (scratch / "outside").write_text("saved")
    with job.backup(0) as backup:
        os.link(scratch / "outside", backup.path / "linked")
        still_open = os.open(backup.path / "open", os.O_WRONLY | os.O_CREAT)
        os.write(still_open, b"saved")
    (scratch / "outside").write_text("changed")
    os.pwrite(still_open, b"changed", 0)
    os.close(still_open)
    path = job.restore().path
    assert (path / "linked").read_text() == (path / "open").read_text() == "saved"
