"""What one user may take of a node, the reserve of free space, and abandoned jobs."""

import os
import shutil

import numpy as np
import pytest
from cluster import Cluster
from harness import (
    Node,
    assert_all_fail,
    await_condition,
    mounted,
    on_all,
    restore,
    save,
    together,
)

import epochd

MIB = 1 << 20


def state(mebibytes):
    return {"w": np.ones(mebibytes * MIB, np.uint8)}


def snapshot(job, epoch, mebibytes):
    job.snapshot(epoch, state(mebibytes))
    job.wait()


def backup(job, epoch, mebibytes):
    with job.backup(epoch) as files:
        (files.path / "model").write_bytes(bytes(mebibytes * MIB))
    job.wait()


@pytest.mark.parametrize("saver", [snapshot, backup])
def test_a_save_past_the_quota_is_refused_and_works_once_there_is_room(scratch, saver):
    with Node(scratch, flags=("--user-disk", "10M")) as node:
        with node.join("other") as other:
            saver(other, 0, 4)
        job = node.join(keep=1)
        saver(job, 0, 4)
        # A slow machine may remove the files as they are written, which is the next test.
        with pytest.raises((epochd.NoSpace, NotADirectoryError)):
            saver(job, 1, 4)
        assert node.epochs() == [0]
        assert node.ctl("rm", "other").returncode == 0
        for epoch in range(1, 4):
            saver(job, epoch, 4)
        assert node.epochs() == [3]


def test_files_that_pass_the_quota_are_removed_and_none_of_them_is_committed(scratch):
    with Node(scratch, flags=("--user-disk", "2M")) as node:
        job = node.join()
        with pytest.raises(epochd.NoSpace, match="user-disk"), job.backup(0) as files:
            (files.path / "large").write_bytes(b"x" * 3 * MIB)
            await_condition(lambda: not (files.path / "large").exists())
            with pytest.raises(NotADirectoryError):
                (files.path / "more/small").mkdir(parents=True)
        assert node.epochs() == []
        save(job, 0)
        node.await_cleanup()


def test_tiny_files_count_for_the_blocks_that_they_take(scratch):
    with Node(scratch, flags=("--user-disk", "1M")) as node:
        job = node.join()
        with pytest.raises((epochd.NoSpace, NotADirectoryError)):
            with job.backup(0) as files:
                for number in range(300):
                    (files.path / str(number)).touch()
            job.wait()


def test_a_snapshot_that_cannot_fit_is_refused_on_all_ranks_before_it_is_copied(scratch):
    with Node(scratch, flags=("--user-disk", "2M")) as node:
        jobs = node.join_all(2)
        with pytest.raises(epochd.NoSpace, match=r"needs 3\.0 MiB.* quota of 2\.0 MiB"):
            jobs[0].snapshot(0, state(3))
        assert node.slots() == 0
        assert_all_fail(on_all(jobs[1:], lambda job: snapshot(job, 0, 3)), epochd.NoSpace, "rank 0")
        together(jobs, lambda job: snapshot(job, 0, 1))


@pytest.mark.parametrize("slow", [0, 1], ids=["the writer", "its copier"])
def test_saves_in_a_row_are_not_refused_for_what_is_about_to_be_pruned(scratch, slow):
    with Cluster(scratch, 2, flags=("--user-disk", "9M")) as cluster:
        job = cluster.nodes[0].join(copies=2)
        # Unlike those of the backup, its snapshots queue up and are all written.
        series = job.series("all", keep=1)
        cluster.nodes[slow].set_fault("slow", "any", "marks")
        for epoch in range(3):
            series.snapshot(epoch, state(4))
        job.wait()
        assert cluster.epochs() == [2]


@pytest.mark.parametrize("bound", [("--user-disk", "10M"), ("--disk-reserve", "1%")])
def test_a_sparse_file_is_not_copied_past_the_bounds(scratch, bound):
    with (
        Node(scratch, flags=bound) as node,
        pytest.raises(epochd.NoSpace, match=bound[0][2:]),
        node.join().backup(0) as files,
    ):
        (files.path / "sparse").touch()
        os.truncate(files.path / "sparse", shutil.disk_usage(scratch).total)
        (files.path / "link").hardlink_to(files.path / "sparse")


def test_saves_that_wait_for_another_rank_count_against_the_quota(scratch):
    with Node(scratch, flags=("--user-disk", "5M")) as node:
        chief, _ = node.join_all(2)

        def hand_over(epoch):
            with chief.backup(epoch) as files:
                (files.path / "model").write_bytes(bytes(2 * MIB))

        hand_over(0)
        hand_over(1)
        with pytest.raises(epochd.NoSpace, match=r"already takes 4\.0 MiB"):
            hand_over(2)


def test_what_was_stored_before_a_restart_still_counts(scratch):
    with Node(scratch, flags=("--user-disk", "6M")) as node:
        with node.join() as job:
            snapshot(job, 0, 4)
        node.restart()
        job = node.join()
        job.restore()
        with pytest.raises(epochd.NoSpace, match=r"already takes 4\.0 MiB"):
            snapshot(job, 1, 4)


def test_copies_go_where_the_quota_has_room_but_a_restore_is_never_refused(scratch):
    with Cluster(scratch, 2) as cluster:
        small = cluster.add("--user-disk", "1M")
        with cluster.nodes[0].join(copies=3) as job, pytest.raises(epochd.NoSpace, match="gamma"):
            snapshot(job, 0, 2)
        with cluster.nodes[0].join(copies=2) as job:
            snapshot(job, 0, 2)
        assert sorted(cluster.checkpoints()[0]["nodes"]) == ["alpha", "beta"]
        assert small.join().restore().tensors()["w"].sum() == 2 * MIB


def test_past_a_users_snapshot_memory_the_same_call_writes_files(scratch):
    with Node(scratch, flags=("--user-snapshot-memory", "3M")) as node:
        first, second = node.join("first"), node.join("second")
        snapshot(first, 0, 2)
        snapshot(second, 0, 2)
        assert node.slots() == 1
        assert second.restore().tensors()["w"].sum() == 2 * MIB
        first.close()
        await_condition(lambda: node.slots() == 0)
        snapshot(second, 1, 2)
        assert node.slots() == 1


@pytest.mark.root
@pytest.mark.parametrize("saver", [snapshot, backup])
def test_the_reserve_stays_free_and_a_restore_needs_none_of_it(scratch, saver):
    with (
        mounted(scratch / "disk", "-t", "tmpfs", "-o", "size=32M", "tmpfs") as disk,
        Node(scratch, state=disk / "state", flags=("--disk-reserve", "50%")) as node,
    ):
        job = node.join()
        saver(job, 0, 10)
        with pytest.raises(epochd.NoSpace, match=r"disk-reserve is 16\.0 MiB"):
            saver(job, 1, 10)
        await_condition(lambda: shutil.disk_usage(disk).free > 16 * MIB)
        (disk / "other").write_bytes(bytes(10 * MIB))
        assert job.restore().epoch == 0
        (disk / "other").unlink()
        saver(job, 1, 1)


EXPIRING = ("--expire-after", "500ms", "--repair-after", "500ms", "--failure-timeout", "500ms")


def test_an_abandoned_job_expires_and_is_then_lost_and_not_fresh(scratch):
    with Node(scratch, flags=EXPIRING) as node:
        running = node.join("running")
        save(running, 0)
        with node.join("finished") as finished:
            finished.series("best").snapshot(0, state(1))
            finished.delete_backup()
        with node.join("pinned") as pinned:
            save(pinned, 0)
            save(pinned, 1)
            assert node.ctl("pin", "pinned", 1).returncode == 0
        node.fill(range(2))

        await_condition(lambda: node.epochs() == [] and node.epochs("pinned") == [0])
        await_condition(lambda: len(node.stored()) == 3)
        assert node.epochs("running") == node.epochs("finished") == [0]
        assert restore(running) == node.restored(name="pinned") == 0
        with node.join() as job, pytest.raises(epochd.Lost, match="expired"):
            job.restore()
        assert node.ctl("rebuild").returncode == 0
        with node.join() as job, pytest.raises(epochd.Lost, match="expired"):
            job.restore()
        assert node.join(fresh=True).restore() is None


@pytest.mark.parametrize("restarts", [False, True])
def test_nothing_expires_on_a_jump_of_the_clock(scratch, restarts):
    with Node(scratch, flags=(*EXPIRING[2:], "--expire-after", "30d")) as node:
        node.fill([0])
        node.set_clock_ahead()
        if restarts:
            node.restart()
        # Jobs could expire after the two time-outs, and are looked at within another.
        await_condition(lambda: node.report("status")["uptime_seconds"] >= 3)
        assert node.restored() == 0


def test_a_job_does_not_expire_while_its_coordinator_is_out_of_reach(scratch):
    with Cluster(scratch, 2) as cluster:
        head, chief = cluster
        save(chief.join(copies=2), 0)
        head.fill([0], name="abandoned")
        chief.suspend()
        head.flags += EXPIRING
        head.restart()
        await_condition(lambda: head.epochs("abandoned") == [])
        mentions = head.log.count("expire-after")
        head.fill([0], name="later")
        await_condition(lambda: head.log.count("expire-after") > mentions)
        assert head.epochs() == [0]


def test_a_job_whose_end_was_not_seen_has_its_full_time(scratch):
    with Node(scratch, flags=EXPIRING) as node:
        save(node.join(), 0)
        node.kill()
        node.end_workers()
        node.start()
        await_condition(lambda: node.epochs() == [])
        *_, end = node.report("show", "job")["events"]
        assert "while epochd on node alpha was not running" in end["cause"]
