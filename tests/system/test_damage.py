"""Checkpoints, catalogs and stores that are not as they were left."""

import contextlib
import errno
import itertools
import shutil
import sqlite3

import pytest
from harness import (
    BUILD,
    Node,
    assert_all_fail,
    await_condition,
    flip_a_bit,
    hand_over,
    on_all,
    restore,
    run,
    save,
    together,
)

import epochd


def truncate(path):
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-1])


def remove(path):
    path.unlink()


def replace_with_link(path):
    path.rename(path.with_name("elsewhere"))
    path.symlink_to("elsewhere")


@pytest.mark.parametrize("harm", [flip_a_bit, truncate, remove, replace_with_link])
@pytest.mark.parametrize("victim", ["chief/model", "shard-1/rng", "chief.manifest"])
def test_all_ranks_fall_back_from_damage_and_are_told(node, caplog, harm, victim):
    node.fill([3, 4], world_size=2)
    harm(node.path_of(4) / victim)
    assert node.ctl("verify", "job").returncode == 4
    assert node.restored(2) == 3
    assert caplog.text.count("at epoch 4 is damaged") == 2
    assert victim in caplog.text
    assert [row["state"] for row in node.report("ls", "job", "--all")] == ["committed", "damaged"]


def test_a_part_of_another_checkpoint_is_not_mistaken_for_this_one(node):
    node.fill([3, 4])
    older, newer = node.path_of(3), node.path_of(4)
    shutil.rmtree(newer)
    shutil.copytree(older, newer)
    saved = node.join().restore()
    assert (saved.epoch, saved.path.parent) == (3, older)


def test_with_nothing_usable_a_job_is_lost_and_not_fresh(node):
    node.fill([3, 4], world_size=2)
    for epoch in (3, 4):
        shutil.rmtree(node.path_of(epoch))
    for _ in range(2):
        node.end_workers()
        node.restart()
        jobs = node.join_all(2)
        assert_all_fail(on_all(jobs, restore), epochd.Lost, "fresh=True")
        assert_all_fail(on_all(jobs, lambda job: save(job, 0)), epochd.Invalid, "not restored")


def test_a_repaired_checkpoint_is_used_again(node):
    node.fill([3, 4])
    model = node.path_of(4) / "chief/model"
    flip_a_bit(model)
    assert node.restored() == 3
    flip_a_bit(model)
    assert node.restored() == 4
    assert node.epochs() == [3, 4]


def test_a_damaged_checkpoint_does_not_push_out_a_good_one(node):
    node.fill([3, 4])
    flip_a_bit(node.path_of(4) / "chief/model")
    job = node.join()
    save(job, restore(job) + 2)
    assert node.epochs() == [3, 5]


def test_a_passing_read_error_is_no_reason_to_fall_back(node):
    node.fill([3, 4])
    job = node.join()
    node.set_fault(errno.ENOMEM, "read", "chief/model")
    with pytest.raises(epochd.Unavailable):
        job.restore()
    assert restore(job) == 4


def test_an_error_in_the_background_is_raised_by_the_next_call(node):
    job = node.join(keep=None)
    node.set_fault(errno.EIO, "sync", "chief/model")
    hand_over(job, 0)
    await_condition(lambda: node.fault_was_hit() and not node.report("status")["saves_in_flight"])
    with pytest.raises(epochd.Unavailable, match=r"epoch 0.*Input/output error"):
        hand_over(job, 1)
    job.wait()
    assert node.epochs() == [1]
    assert job.saved_epoch == 1


@pytest.mark.parametrize(
    ("errnum", "kind"), [(errno.EIO, epochd.Unavailable), (errno.ENOSPC, epochd.NoSpace)]
)
def test_each_storage_call_of_a_save_fails_in_turn(node, errnum, kind):
    jobs = node.join_all(2, keep=None)
    together(jobs, lambda job: save(job, 0))
    failures = 0
    for epoch in itertools.count(1):
        node.set_fault(errnum, "*", node.state, skip=epoch - 1)
        results = on_all(jobs, lambda job, epoch=epoch: save(job, epoch))
        if not node.fault_was_hit():
            break
        node.clear_fault()
        if any(results):
            failures += 1
            # After a failed sync of the catalog, nobody can say whether it has the commit.
            in_doubt = "could not be confirmed" in str(results[0])
            assert_all_fail(results, epochd.Error if in_doubt else kind)
            assert in_doubt or epoch not in node.epochs()
            together(jobs, lambda job, epoch=epoch: save(job, epoch))
        assert together(jobs, restore) == [epoch, epoch]
    assert failures > 20
    node.clear_fault()
    node.restart()
    node.await_cleanup()
    assert node.ctl("verify", "job").returncode == 0


@pytest.mark.parametrize("old_copy", [False, True])
def test_a_lost_or_outdated_catalog_neither_prunes_nor_starts_afresh(node, scratch, old_copy):
    catalog = node.state / "catalog.db"
    node.fill([1])
    shutil.copy(catalog, scratch / "old")
    with node.join() as job:
        save(job, restore(job) + 1)
    stored = node.stored()
    node.stop()
    catalog.rename(scratch / "real")
    if old_copy:
        shutil.copy(scratch / "old", catalog)
    node.start()
    assert node.restored() == 2
    assert node.stored() == stored
    node.stop()
    (scratch / "real").rename(catalog)
    node.start()
    assert node.restored() == 2


def test_a_damaged_record_is_rebuilt_and_prunes_nothing(node):
    node.fill([1, 2])
    stored = node.stored()
    node.stop()
    with sqlite3.connect(node.state / "catalog.db") as catalog:
        catalog.execute("DELETE FROM entries WHERE CAST(key AS TEXT) LIKE '%/series/%2'")
    node.start()
    assert node.restored() == 2
    assert node.stored() == stored


def make_store_newer(state):
    identity = state / "epochd.store"
    identity.write_text("format 99\n" + identity.read_text().split("\n", 1)[1])


def make_catalog_newer(state):
    with sqlite3.connect(state / "catalog.db") as catalog:
        catalog.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize("upgrade", [make_store_newer, make_catalog_newer])
def test_a_newer_format_is_refused_untouched(node, upgrade):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in node.state.rglob("*")}

    node.fill([1])
    node.stop()
    upgrade(node.state)
    before = contents()
    result = run(BUILD / "epochd", "--state-dir", node.state, "--socket", node.socket)
    assert result.returncode == 1
    assert "format 99" in result.stderr
    assert contents() == before


def test_a_store_can_be_copied_elsewhere(node, scratch):
    node.fill([1, 2], world_size=2)
    node.stop()
    shutil.copytree(node.state, scratch / "copy")
    shutil.rmtree(node.state)
    with Node(scratch, state=scratch / "copy") as moved:
        assert moved.restored(2) == 2


def test_a_damaged_key_in_the_membership_sets_the_catalog_aside(node):
    node.stop()
    with contextlib.closing(sqlite3.connect(node.state / "catalog.db")) as catalog, catalog:
        catalog.execute(
            "UPDATE entries SET key = CAST(key || '0' AS BLOB) "
            "WHERE CAST(key AS TEXT) LIKE 'cluster/nodes/%'"
        )
    node.start()
    assert node.report("jobs") == []
    assert (node.state / "catalog.db.damaged").exists()
