"""A job with so many checkpoints that a commit writes only the changes to its index."""

import contextlib
import itertools
import shutil
import signal

import pytest
from bulk_records import multiply_checkpoint
from harness import await_condition, flip_a_bit, restore, save
from records import catalog_in

import epochd

# After a whole index, a node then writes changes for up to three entries.
COUNT = 200


@pytest.fixture
def node(node):
    with node.join() as job:
        job.series("all", keep=None).snapshot(0, {})
    node.stop()
    multiply_checkpoint(node, COUNT)
    node.start()
    return node


def bases(node):
    return list(node.state.glob("marks/*/*.base"))


def save_until_changes(node, job, epochs):
    """Gives the last epoch."""
    for epoch in itertools.islice(epochs, 10):
        save(job, epoch)
        if bases(node):
            return epoch
    raise AssertionError("each commit has written the whole index")


def lose_catalog(node):
    for path in node.state.glob("catalog.db*"):
        path.unlink()
    node.end_workers()
    node.start()
    await_condition(lambda: node.ctl("ls", "job").returncode == 0)


def listed(node, series):
    return node.report("ls", "job", "--series", series, "--all")


def test_a_rebuild_does_not_bring_back_what_the_changes_have_pruned(node, scratch):
    node.fill([1000])
    job = node.join(keep=1)
    job.restore().close()
    path = node.path_of(1000)
    shutil.copytree(path, scratch / "pruned")
    save(job, 1001)
    assert bases(node)
    assert not path.exists()

    node.kill()
    shutil.copytree(scratch / "pruned", path)
    lose_catalog(node)
    assert [row["epoch"] for row in listed(node, "backup")] == [1001]
    assert len(listed(node, "all")) == COUNT


def test_an_index_that_is_damaged_under_a_running_job_is_written_whole(node):
    job, epochs = node.join(), itertools.count(1000)
    save(job, next(epochs))
    (base,) = bases(node)
    index = base.with_suffix("")
    flip_a_bit(index)
    save(job, next(epochs))
    assert not base.exists()
    assert index.stat().st_size > 20 * COUNT


def save_until_killed(node, epochs, call):
    """Gives the epochs that may be the newest afterwards, or None if the daemon lives."""
    job = node.join(keep=1, timeout=0.5)
    job.restore()
    possible = [save_until_changes(node, job, epochs)]
    node.set_fault("kill", "*", "marks", skip=call)
    with contextlib.suppress(epochd.Error):
        for epoch in itertools.islice(epochs, 2):
            possible.append(epoch)
            save(job, epoch)
            possible = [epoch]
    if not node.fault_was_hit():
        return None
    node.await_exit(-signal.SIGKILL)
    node.clear_fault()
    return possible


def test_a_crash_at_any_call_leaves_an_index_to_rebuild_from(node, scratch):
    deleted = node.path_of(7)
    shutil.copytree(deleted, scratch / "deleted")
    node.report("rm", "job", 7)
    epochs = itertools.count(1000)
    for call in itertools.count():
        if not (possible := save_until_killed(node, epochs, call)):
            break
        shutil.copytree(scratch / "deleted", deleted)
        lose_catalog(node)
        assert [row["id"] for row in listed(node, "all")] == [
            number for number in range(1, COUNT + 1) if number != 7
        ]
        with node.join(keep=1) as job:
            assert restore(job) in possible
        await_condition(lambda: not deleted.exists())
    # A write, a sync and a rename of the whole index, of the base and of the changes.
    assert call >= 9


def test_nodes_reads_only_the_jobs_that_have_changed(node):
    def parts():
        return node.report("nodes")[0]["parts"]

    # The daemon reads each job once when it starts, and would rebuild one that it found damaged.
    await_condition(lambda: "'name': 'job'" in str(node.report("status")["users"]))
    before = parts()
    assert before >= COUNT
    # Behind the daemon's back, so a job that was read again would be damaged, and not counted.
    with catalog_in(node.state) as catalog:
        (row,) = catalog.execute("SELECT * FROM entries ORDER BY key DESC LIMIT 1")
        catalog.execute("DELETE FROM entries WHERE key = ?", row[:1])
    node.fill([0], name="other")
    assert parts() == before + 2

    with catalog_in(node.state) as catalog:
        catalog.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", row)
    node.report("rm", "job")
    assert parts() == 2
