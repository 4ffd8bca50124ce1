"""What makes saves quick must not make them wrong: overlap, blocks, caps and the GPU's path."""

import itertools
import os
import time
from ctypes import c_char_p
from pathlib import Path

import numpy as np
import pytest
from cluster import Cluster
from harness import BUILD, Node, await_condition, flip_a_bit, outcomes, save, together

import epochd

MIB = 1 << 20


def noise(nbytes):
    return np.random.default_rng(nbytes).integers(256, size=nbytes, dtype=np.uint8)


def test_an_overlapped_snapshot_is_of_the_moment_before_the_fence(node):
    jobs = node.join_all(2)
    together(jobs, lambda job: job.reserve(64 * MIB))

    def train(job):
        weights = np.zeros(64 * MIB, np.uint8)
        for step in range(3):
            job.snapshot(0, {}, shard={"w": weights}, step=step, overlap=True)
            job.fence()
            weights[-1] += 1
            job.wait()
            assert job.restore().shard_tensors()["w"][-1] == step

    together(jobs, train)
    assert node.slots() == 2


def test_only_the_arrays_that_overlap_names_need_a_fence(node):
    job = node.join()
    arrays = {name: np.zeros(32 * MIB, np.uint8) for name in ("fenced", "free", "own")}
    fenced, free, own = arrays.values()
    job.snapshot(0, {"fenced": fenced, "free": free}, shard={"own": own}, overlap={"fenced"})
    own[-1] = free[-1] = 1
    job.fence()
    fenced[-1] = 1
    job.restore().read_into({"fenced": fenced, "free": free}, shard={"own": own})
    assert not any(array[-1] for array in arrays.values())


def test_the_time_that_a_snapshot_took_to_prepare_counts_as_overhead(node):
    job = node.join()
    job.series("backup", overhead=0.999, flush_seconds=600)
    job.snapshot(0, {"w": np.zeros(1)}, step=0, preparation_seconds=10_000_000)
    assert not any(job.should_save(0, step) for step in range(1, 2000))
    job.snapshot(0, {"w": np.zeros(1)}, step=2000)
    steps = itertools.count(2001)
    await_condition(lambda: job.should_save(0, next(steps)))
    with pytest.raises(epochd.Invalid, match="preparation_seconds is -"):
        job.snapshot(1, {}, preparation_seconds=-1)


def test_an_overlapped_snapshot_needs_no_further_call_nor_the_programs_reference(node):
    job = node.join()
    job.snapshot(1, {"w": noise(40 * MIB)}, overlap=True)
    await_condition(lambda: node.epochs() == [1])
    job.snapshot(2, {"w": noise(41 * MIB)}, overlap=True)
    job.close()
    assert np.array_equal(node.join().restore().tensors()["w"], noise(41 * MIB))


def test_an_overlapped_snapshot_borrows_only_its_tensors(node, monkeypatch):
    job, state = node.join(), np.ones(2000, np.uint8)

    def lend_state(options, *_):
        """As a C program does, which may then reuse the memory."""
        options.state, options.state_bytes = c_char_p(state.ctypes.data), state.nbytes

    monkeypatch.setattr(epochd._api.series, "add_extras", lend_state)
    job.snapshot(0, {"w": noise(64 * MIB)}, overlap=True)
    state[:] = 2
    assert job.restore().state() == bytes([1]) * 2000


def test_tensors_that_change_before_the_fence_are_never_committed_torn(node):
    job, tensors = node.join(), {"first": noise(64 * MIB), "last": np.zeros(8, np.uint8)}
    job.snapshot(0, tensors, overlap=True)
    tensors["last"] += 1
    (outcome,) = outcomes(job.wait)
    if isinstance(outcome, epochd.Invalid):
        assert ("call fence" in str(outcome), node.epochs()) == (True, [])
    else:  # the copy won the race
        assert not job.restore().tensors()["last"].any()


def test_a_restart_under_an_overlapped_snapshot_fails_at_most_that(node):
    job, tensors = node.join(), {"w": noise(64 * MIB)}
    node.hold_disk()
    job.snapshot(0, tensors, overlap=True)
    node.kill()
    node.clear_fault()
    node.start()
    with pytest.raises(epochd.Unavailable):
        job.wait()
    job.restore()
    job.snapshot(1, tensors, overlap=True)
    assert np.array_equal(job.restore().tensors()["w"], tensors["w"])


def test_reserving_more_than_there_is_earns_a_warning_or_a_refusal(scratch, caplog):
    with Node(scratch, flags=("--snapshot-memory", "1M")) as node:
        job = node.join()
        job.reserve(2**21)
        assert "snapshot-memory" in caplog.text
        with pytest.raises(epochd.NoSpace, match="does not fit on node alpha"):
            job.reserve(2**60)


@pytest.mark.parametrize("offset", [0, 4 * MIB - 1, 4 * MIB, 9 * MIB, -1])
def test_damage_in_any_block_is_found_and_mended_from_a_copy(scratch, offset, caplog):
    data = noise(13 * MIB + 5)
    with Cluster(scratch, 2) as cluster:
        alpha, _ = cluster
        job = alpha.join(copies=2)
        with job.backup(0) as backup:
            data.tofile(backup.path / "model")
        job.wait()
        flip_a_bit(alpha.path_of(0) / "chief/model", offset)
        assert (job.restore().path / "model").read_bytes() == data.tobytes()
        assert "wrong checksum" in caplog.text


def test_a_write_that_fails_in_any_thread_fails_the_save(node):
    job = node.join()
    node.set_fault(5, "write", "state.safetensors", skip=3)
    job.snapshot(0, {"w": noise(30 * MIB)})
    with pytest.raises(epochd.Unavailable, match="Input/output"):
        job.wait()
    assert node.epochs() == []


@pytest.mark.parametrize("cap", ["--save-bandwidth", "--copy-bandwidth"])
def test_a_cap_slows_a_save_and_is_no_time_out(scratch, cap):
    with Cluster(scratch, 2, flags=(cap, "8M")) as cluster:
        job = cluster.nodes[0].join(copies=2)
        start = time.monotonic()
        job.snapshot(0, {"w": noise(12 * MIB)})
        job.wait()
        assert time.monotonic() - start > 1


def test_a_small_save_passes_another_jobs_many_parts_which_give_way(node):
    jobs = node.join_all(40, "wide")
    node.set_fault("jam", "sync", "wide-")
    together(jobs, lambda job: job.snapshot(0, {}, shard={"w": noise(10)}))
    await_condition(node.fault_was_hit)
    save(node.join(), 0)
    assert node.epochs("wide") == []
    node.clear_fault()
    threads = Path(f"/proc/{node.process.pid}/task").iterdir()
    draining = [
        int(task.name) for task in threads if (task / "comm").read_text() == "epochd-save\n"
    ]
    assert max(os.getpriority(os.PRIO_PROCESS, tid) for tid in draining) > os.nice(0)


ON_A_GPU = """
import ctypes, numpy as np
from epochd._binding import native
from epochd._binding.arrays import Tensors
driver = ctypes.CDLL("{library}")
driver.mock_upload.restype = ctypes.c_void_p
on_gpu = np.arange(1_000_000)
address = driver.mock_upload(on_gpu.tobytes(), ctypes.c_size_t(on_gpu.nbytes))
take = Tensors._take_array

def take_from_gpu(self, name, value):
    if value is not on_gpu:
        return take(self, name, value)
    self._gpu.device, self._gpu.stream = 0, native.CudaStream(0, None)
    return value, address

Tensors._take_array = take_from_gpu
job.snapshot(0, dict(cpu=np.ones(3), gpu=on_gpu), shard=dict(gpu=on_gpu), overlap={overlap})
saved = job.restore()
[array.sum() for array in (*saved.tensors().values(), saved.shard_tensors()["gpu"])]
"""


@pytest.mark.parametrize(
    ("budget", "overlap"),
    [("64M", False), ("64M", True), ("64M", {"cpu"}), ("64M", {"gpu"}), ("0", True)],
)
def test_the_calls_to_a_stand_in_for_cudas_driver(scratch, budget, overlap):
    with Node(scratch, flags=("--snapshot-memory", budget)) as node:
        (worker,) = node.workers(1)
        found = worker.run(ON_A_GPU.format(library=BUILD / ".libs/libcuda.so.1", overlap=overlap))
        assert sorted(found) == [3, 499999500000, 499999500000]
        with pytest.raises(epochd.Unavailable, match="cuPointerGetAttribute failed with error 700"):
            worker.run("driver.mock_fail_pointers(700); job.snapshot(1, dict(gpu=on_gpu))")
        worker.run("driver.mock_fail_pointers(0)")
        with pytest.raises(epochd.Unavailable, match="cuStreamSynchronize failed with error 700"):
            worker.run("driver.mock_fail(700); job.snapshot(1, dict(gpu=on_gpu))")
        assert (worker.run("job.close(); driver.mock_pinned()"), node.epochs()) == (0, [0])


@pytest.mark.parametrize("reserves", [False, True])
def test_a_slot_is_pinned_in_the_background_and_a_failure_is_told_once(node, reserves):
    (worker,) = node.workers(1)
    worker.run(ON_A_GPU.format(library=BUILD / ".libs/libcuda.so.1", overlap=False))
    save = "job.snapshot(1, dict(gpu=on_gpu)); job.wait()"
    worker.run("job.reserve(on_gpu.nbytes)" if reserves else save)
    worker.run("await_condition(lambda: driver.mock_pinned() == 1)")
    worker.run(f"""
import logging.handlers
logging.getLogger("epochd").addHandler(told := logging.handlers.BufferingHandler(99))
driver.mock_fail_pins(2)
job.reserve(2 * on_gpu.nbytes)
for _ in range(3): {save}
""")
    (warning,) = worker.run("[record.getMessage() for record in told.buffer]")
    assert "cannot pin" in warning
    assert "cuMemHostRegister_v2 failed with error 2" in warning


STILL_BEING_WRITTEN = """
host = np.zeros(1000, np.uint8)
driver.mock_write_later(ctypes.c_void_p(host.ctypes.data), ctypes.c_size_t(host.nbytes), {kind})
job.snapshot(1, dict(host=host, gpu=on_gpu), overlap={overlap})
job.restore().tensors()["host"].sum()
"""


@pytest.mark.parametrize(("budget", "overlap"), [("64M", False), ("64M", True), ("0", False)])
def test_host_memory_is_read_only_once_the_stream_has_written_it(scratch, budget, overlap):
    pinned, managed = 1, 4
    with Node(scratch, flags=("--snapshot-memory", budget)) as node:
        (worker,) = node.workers(1)
        worker.run(ON_A_GPU.format(library=BUILD / ".libs/libcuda.so.1", overlap=overlap))
        for kind in (pinned, managed):
            assert worker.run(STILL_BEING_WRITTEN.format(kind=kind, overlap=overlap)) == 1000


def test_a_header_is_not_reused_for_other_names_types_or_shapes(node):
    job = node.join()
    for name, dtype, shape in [
        ("a", "i4", (2, 3)),
        ("b", "i4", (2, 3)),
        ("b", "f4", (2, 3)),
        ("b", "f4", (3, 2)),
    ]:
        job.snapshot(0, {name: np.ones(shape, dtype)})
        found = job.restore().tensors()[name]
        assert (found.dtype, found.shape) == (dtype, shape)
