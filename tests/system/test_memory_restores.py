"""After a crash, a restore takes the last snapshot from memory, or finds it in the page cache."""

import ctypes
import mmap
import os
import re
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, Node, await_condition, flip_a_bit, together, warnings_in

import epochd

MIB = 1 << 20


def state(epoch, part=0):
    return {"w": np.random.default_rng([epoch, part]).integers(256, size=5 * MIB, dtype=np.uint8)}


def crash_after(node, epochs, world_size=1, name="job"):
    def train(job):
        for epoch in epochs:
            job.snapshot(epoch, state(epoch), shard=state(epoch, job.rank + 1), state=b"own")
            job.wait()

    jobs = node.join_all(world_size, name)
    together(jobs, train)
    for job in jobs:
        job.__exit__(Exception, Exception(), None)
    await_condition(lambda: not node.report("status")["workers"])


def resident_bytes(node):
    return node.report("status")["resident_bytes"]


def bytes_read(*pids):
    """With read(), from a disk or its cache."""
    texts = (Path(f"/proc/{pid}/io").read_text() for pid in pids)
    return sum(int(re.search(r"rchar: (\d+)", text)[1]) for text in texts)


def mapped_here():
    return Path("/proc/self/maps").read_text().count("memfd:epochd")


def assert_is(saved, epoch, rank=0):
    assert saved.epoch == epoch
    assert (saved.tensors()["w"] == state(epoch)["w"]).all()
    assert (saved.shard_tensors(rank)["w"] == state(epoch, rank + 1)["w"]).all()


def rot(path):
    """As a disk would: the file's time stays."""
    before = path.stat()
    flip_a_bit(path, MIB)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_restart_reads_no_file_and_the_memory_then_goes(node):
    crash_after(node, range(2), 2)
    mapped, before = mapped_here(), bytes_read(node.process.pid, os.getpid())
    jobs = node.join_all(2)
    restored = together(jobs, epochd.Job.restore)
    for saved in restored:
        assert_is(saved, 1, 0)
        assert_is(saved, 1, 1)
        assert saved.state() == b"own"
    assert bytes_read(node.process.pid, os.getpid()) - before < MIB
    assert 15 * MIB < resident_bytes(node) < 16 * MIB
    for saved in restored:
        saved.close()
    await_condition(lambda: not node.slots())
    assert mapped_here() == mapped


def test_a_worker_that_lives_restores_from_its_own_slot(node):
    job = node.join()
    for epoch in range(2):
        job.snapshot(epoch, state(epoch), shard=state(epoch, 1))
        job.wait()
        before = bytes_read(node.process.pid, os.getpid())
        assert_is(job.restore(), epoch)
        assert bytes_read(node.process.pid, os.getpid()) - before < MIB


def test_a_checkpoint_that_stays_open_reads_its_file_after_the_next_save(node):
    crash_after(node, [0])
    job = node.join()
    saved = job.restore()
    job.snapshot(1, state(1))
    job.wait()
    await_condition(lambda: node.slots() == 1)
    assert_is(saved, 0)


def test_memory_that_has_changed_is_not_restored(node):
    (worker,) = node.workers(1)
    worker.run("import numpy; job.snapshot(0, {'w': numpy.ones(9999)}); job.wait()")
    maps = Path(f"/proc/{worker.pid}/maps").read_text().splitlines()
    start = int(next(line for line in maps if "memfd:epochd" in line).split("-")[0], 16)
    worker.run(f"""
import ctypes
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p({start}), 8192, 3) == 0
ctypes.memset({start} + 5000, 1, 1)
""")
    worker.kill()
    assert (node.join().restore().tensors()["w"] == 1).all()
    assert "wrong checksum" in node.log


@pytest.mark.parametrize("part", ["chief", "shard-0"])
def test_a_path_is_verified_on_the_disk_and_repaired_from_memory(node, part, caplog):
    crash_after(node, [0])
    file = node.path_of(0) / part / "state.safetensors"
    intact = file.read_bytes()
    rot(file)
    saved = node.join().restore()
    assert_is(saved, 0)
    assert file.read_bytes() != intact
    directory = saved.path if part == "chief" else saved.shard()
    assert (directory / file.name).read_bytes() == intact
    assert "another copy was used" in warnings_in(caplog)[0]


def test_a_damaged_path_is_refused_after_the_job_has_closed(node):
    crash_after(node, [0])
    rot(node.path_of(0) / "chief/state.safetensors")
    with node.join() as job:
        saved = job.restore()
    with pytest.raises(epochd.Error, match=r"state\.safetensors is damaged"):
        saved.path.iterdir()
    with pytest.raises(epochd.Error, match="is damaged"):
        saved.tensors()
    assert saved.shard().exists()


@pytest.mark.parametrize("harm", [flip_a_bit, Path.unlink])
def test_a_restore_repairs_a_file_that_was_changed(node, harm):
    crash_after(node, range(2))
    harm(node.path_of(1) / "chief/state.safetensors")
    assert_is(node.join().restore(), 1)
    assert all(row["ok"] for row in node.report("verify", "job"))


def test_a_forked_child_reads_the_file_and_holds_no_memory(node):
    crash_after(node, [0])
    (worker,) = node.workers(1)
    status = worker.run(f"""
saved = job.restore()
if not (pid := os.fork()):
    is_right = saved.tensors()['w'].sum() == {state(0)["w"].sum()}
    os._exit(not is_right or 'memfd:epochd' in Path('/proc/self/maps').read_text())
os.waitpid(pid, 0)[1]
""")
    assert status == 0


def test_the_memory_goes_to_a_job_that_needs_it(scratch):
    with Node(scratch, flags=("--snapshot-memory", "16M")) as node:
        crash_after(node, [0])
        assert resident_bytes(node)
        other = node.join("other")
        other.snapshot(0, state(0), shard=state(0))
        status = node.report("status")
        assert (status["resident_bytes"], status["snapshot_bytes"] // MIB) == (0, 10)
        assert_is(node.join().restore(), 0)


@pytest.mark.parametrize("setting", ["off", "500ms"])
def test_the_memory_goes_after_keep_in_memory(scratch, setting):
    with Node(scratch, flags=("--keep-in-memory", setting)) as node:
        crash_after(node, [0])
        await_condition(lambda: not node.slots())


def test_the_memory_goes_with_its_checkpoint(node):
    crash_after(node, [0])
    assert resident_bytes(node)
    assert node.ctl("delete-backup", "job", "--yes").returncode == 0
    await_condition(lambda: not node.slots())
    assert node.join().restore() is None


@pytest.mark.root
def test_the_memory_goes_when_the_node_is_short_of_it(scratch):
    meminfo = scratch / "meminfo"
    meminfo.write_text("MemTotal: 1600000 kB\nMemAvailable: 900000 kB\nShmem: 10000 kB\n")
    script = 'mount --bind "$0" /proc/meminfo; exec "$@"'
    command = ("unshare", "--mount", "sh", "-ec", script, meminfo, BUILD / "epochd")
    with Node(scratch, command=command) as node:
        crash_after(node, [0])
        assert resident_bytes(node)
        with meminfo.open("r+") as file:
            file.write("MemTotal: 1600000 kB\nMemAvailable: 100000 kB\n")
        await_condition(lambda: not node.slots())


def cached_share(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        pages = np.zeros(-(-len(mapping) // mmap.PAGESIZE), np.uint8)
        start = ctypes.c_void_p(np.frombuffer(mapping, np.uint8).ctypes.data)
        size, into = ctypes.c_size_t(len(mapping)), ctypes.c_void_p(pages.ctypes.data)
        assert ctypes.CDLL(None).mincore(start, size, into) == 0
    return (pages & 1).mean()


def test_a_job_that_stops_holds_no_memory_and_has_its_files_loaded(node):
    with node.join() as job:
        job.snapshot(0, state(0), shard=state(0, 1))
        job.wait()
        files = [*node.path_of(0).glob("*/state.safetensors")]
        assert [cached_share(file) < 0.5 for file in files] == [True, True]
    await_condition(lambda: not node.slots() and all(cached_share(file) == 1 for file in files))
