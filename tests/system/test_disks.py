"""Real file systems that fill up."""

import contextlib
import errno
import shutil

import numpy as np
import pytest
from harness import (
    Node,
    assert_all_fail,
    flip_a_bit,
    mounted,
    on_all,
    restore,
    save,
    together,
)

import epochd

pytestmark = pytest.mark.root

MIB = 1 << 20


def fill_up(disk, leave):
    with (disk / "ballast").open("wb", buffering=0) as ballast:
        with contextlib.suppress(OSError):
            while True:
                ballast.write(bytes(4096))
        ballast.truncate(ballast.tell() - leave)


def write_files(job):
    with job.backup(2) as backup:
        (backup.path / "model").write_bytes(bytes(MIB if job.is_chief else 0))
    job.wait()


def write_tensors(job):
    job.snapshot(2, {"weights": np.zeros(MIB, np.uint8)})
    job.wait()


def write_only_a_manifest(job):
    with job.backup(2):
        pass
    job.wait()


@pytest.mark.parametrize(
    ("write", "free"),
    [(write_files, MIB // 2), (write_tensors, MIB // 2), (write_only_a_manifest, 0)],
)
def test_a_full_disk_fails_all_ranks_and_the_epoch_can_be_saved_again(scratch, write, free):
    with (
        mounted(scratch / "disk", "-t", "tmpfs", "-o", "size=8M", "tmpfs") as disk,
        Node(scratch, state=disk / "state") as node,
    ):
        jobs = node.join_all(2, keep=1)
        together(jobs, lambda job: save(job, 1))
        fill_up(disk, leave=free)
        results = on_all(jobs, write)
        assert_all_fail(results, epochd.NoSpace)
        assert results[0].errno == errno.ENOSPC
        assert together(jobs, restore) == [1, 1]
        (disk / "ballast").unlink()
        together(jobs, write)
        assert node.epochs() == [2]


def test_small_temp_space_does_not_matter(node, scratch):
    shrink = f"mount -t tmpfs -o size=64M shm /dev/shm && mount -t tmpfs -o size=4k tmp {scratch}/t"
    (scratch / "t").mkdir()
    prefix = ("unshare", "--mount", "sh", "-c", shrink + ' && exec "$@"', "sh")
    worker = node.worker(prefix, TMPDIR=str(scratch / "t"))
    worker.run("""
import numpy
state = numpy.ones(128 << 20, numpy.uint8)
with epochd.join("job") as job:
    job.snapshot(0, {"state": state})
    with job.backup(1) as backup:
        state.tofile(backup.path / "state")
""")
    assert [row["bytes"] // MIB for row in node.report("verify", "job")] == [128, 128]


def test_a_worker_that_cannot_see_the_store_is_told_what_to_mount(node):
    hide = f'mount -t tmpfs empty {node.state} && exec "$@"'
    worker = node.worker(("unshare", "--mount", "sh", "-c", hide, "sh"))
    with pytest.raises(epochd.Unavailable, match=f"mount {node.state}"):
        worker.run("epochd.join('job')")


def save_mebibytes(job, epoch, count):
    with job.backup(epoch) as backup:
        (backup.path / "model").write_bytes(bytes(count * MIB))


@contextlib.contextmanager
def node_with_disk(scratch, size, *flags):
    with (
        mounted(scratch / "disk", "-t", "tmpfs", "-o", f"size={size}", "tmpfs") as disk,
        Node(scratch, state=disk / "state", flags=flags) as node,
    ):
        yield node


def test_a_damaged_checkpoint_makes_room(scratch):
    with node_with_disk(scratch, "28M", "--disk-reserve", "1M", "--keep-in-memory", "off") as node:
        job = node.join(keep=2)

        def snapshot(epoch):
            job.snapshot(epoch, {"weights": np.zeros(8 * MIB, np.uint8)})
            job.wait()

        snapshot(1)
        snapshot(2)
        flip_a_bit(node.path_of(2) / "chief/state.safetensors", MIB)
        assert job.restore().epoch == 1
        for epoch in range(2, 6):
            snapshot(epoch)
        assert node.epochs() == [4, 5]


def test_backups_that_outrun_the_disk_leave_room_for_a_neighbour(scratch):
    with node_with_disk(scratch, "48M", "--disk-reserve", "8M") as node:
        hasty, neighbour = node.join(keep=2), node.join("neighbour")
        node.set_fault("slow", "sync", "jobs/job-")
        for epoch in range(30):
            save_mebibytes(hasty, epoch, 4)
            save(neighbour, epoch)
            assert shutil.disk_usage(node.state).free >= 4 * MIB
        hasty.wait()
        assert node.epochs()[-1] == 29
