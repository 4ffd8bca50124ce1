"""The fast path, and the memory behind it."""

import numpy as np
import pytest
from harness import Node, assert_all_fail, await_condition, hand_over, on_all, together

import epochd

MIB = 1 << 20


def assert_equal(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].dtype.name, found[name].shape) == (array.dtype.name, array.shape)
        assert np.array_equal(found[name], array)


def awkward_tensors():
    names = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 complex64"
    return {name: np.arange(7).astype(name) for name in names.split()} | {
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 3)),
        "strided": np.arange(24).reshape(4, 6).T[::2],
        "big-endian": np.arange(5, dtype=">i4"),
        'large/"名"': np.random.default_rng(0).random(3 * MIB // 8 + 1),
    }


@pytest.mark.parametrize("budget", ["64M", "0"])
def test_tensors_come_back_through_slots_or_files(scratch, budget):
    tensors = awkward_tensors()
    with Node(scratch, flags=("--snapshot-memory", budget)) as node:
        jobs = node.join_all(2)
        together(jobs, lambda job: job.snapshot(0, tensors, shard={"rank": np.array(job.rank)}))
        assert node.slots() == (0 if budget == "0" else 2)
        for rank, saved in enumerate(together(jobs, epochd.Job.restore)):
            assert_equal(saved.tensors(), tensors)
            assert saved.shard_tensors() == {"rank": rank}
            assert saved.shard_tensors(1 - rank) == {"rank": 1 - rank}
            saved.read_shard_into(other := {"rank": np.array(-1)}, 1 - rank)
            assert other == {"rank": 1 - rank}
        together(jobs, epochd.Job.close)
        node.await_cleanup()


def test_read_into_fills_all_or_nothing(node):
    job = node.join()
    job.snapshot(0, {"a": np.arange(6).reshape(2, 3), "b": np.ones(2)})
    saved = job.restore()
    into = {"a": np.zeros((3, 2), int).T, "b": np.zeros(3)}
    with pytest.raises(epochd.Mismatch, match=r"F64\[2\], not F64\[3\]"):
        saved.read_into(into)
    assert not into["a"].any()
    into["b"] = np.zeros(2)
    saved.read_into(into)
    assert_equal(into, saved.tensors())


def test_a_snapshot_is_of_the_moment_of_the_call(node):
    job, weights = node.join(), np.zeros(MIB)
    node.set_fault("hold", "mkdir", "jobs")
    job.snapshot(0, {"weights": weights})
    weights += 1
    node.clear_fault()
    assert not job.restore().tensors()["weights"].any()


def test_one_slot_serves_every_save_while_the_disk_keeps_up(node):
    job = node.join()
    for epoch in range(5):
        job.snapshot(epoch, {"weights": np.full(MIB, epoch, np.uint8)})
        job.wait()
    assert node.slots() == 1
    assert MIB < node.report("status")["snapshot_bytes"] < 2 * MIB


def test_a_slot_grows_with_the_state(node):
    job = node.join()
    for epoch, size in enumerate([10, MIB, 10]):
        job.snapshot(epoch, {"weights": np.arange(size)})
        assert_equal(job.restore().tensors(), {"weights": np.arange(size)})
    assert node.slots() == 1


def test_newer_snapshots_replace_waiting_ones_but_never_a_backup(node):
    job = node.join(keep=None)
    node.hold_disk()
    job.snapshot(0, {"epoch": np.array(0)})
    await_condition(node.fault_was_hit)
    hand_over(job, 1)
    for epoch in range(2, 10):
        job.snapshot(epoch, {"epoch": np.array(epoch)})
    node.clear_fault()
    job.wait()
    assert node.epochs() == [0, 1, 9]
    assert job.restore().tensors() == {"epoch": 9}


def test_a_killed_workers_snapshot_is_committed_and_its_memory_goes(node):
    (worker,) = node.workers(1)
    node.hold_disk()
    worker.run("import numpy; job.snapshot(3, {'weights': numpy.arange(100_000)})")
    worker.kill()
    node.clear_fault()
    await_condition(lambda: node.epochs() == [3])
    node.await_cleanup()
    assert_equal(node.join().restore().tensors(), {"weights": np.arange(100_000)})


def test_a_bad_tensor_on_one_rank_fails_the_save_on_all(node):
    def snapshot(job, value):
        job.snapshot(0, {}, shard={"x": value if job.rank else np.zeros(1)})
        job.wait()

    jobs = node.join_all(2)
    assert_all_fail(on_all(jobs, lambda job: snapshot(job, "text")), epochd.Error, "'x'")
    together(jobs, lambda job: snapshot(job, np.ones(1)))
    assert node.epochs() == [0]
