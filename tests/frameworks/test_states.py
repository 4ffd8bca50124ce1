"""The snapshots that the Trainer, Lightning and Accelerate adapters share."""

import argparse
import threading

import pytest
import torch
import torch.distributed as dist
from harness import Node
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._pytree import tree_map_only
from torch_ranks import launch

import epochd
from epochd._torch_common.file_copies import FileCopies, restore_files
from epochd._torch_common.saved_states import SavedStates
from epochd._torch_common.snapshots import Snapshots


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_what_torch_save_carries_comes_back(node):
    weight = nn.Parameter(torch.randn(3, 4))
    tensors = {
        "weight": weight,
        "tied": weight.detach(),
        "strided": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "complex": torch.randn(2, dtype=torch.complex128),
        "sparse": torch.eye(3).to_sparse(),
        "empty": torch.zeros(0, 2),
        1: [torch.ones(())] * 100,
    }
    job = node.join()
    options = argparse.Namespace(scale=torch.ones(2))
    Snapshots(job).save(0, None, lambda: ({"tensors": tensors, "options": options}, [weight]))
    states = SavedStates.of(job.restore())
    found = states.shared()
    assert_same(found["tensors"], tensors)
    assert_same([found["options"].scale, *states.own(0)], [options.scale, weight])
    assert found["tensors"]["tied"].data_ptr() == found["tensors"]["weight"].data_ptr()
    assert found["tensors"]["strided"].stride() == tensors["strided"].stride()
    assert "tensors/weight" in states.checkpoint.tensors()
    job.snapshot(1, {"weight": weight})
    assert SavedStates.of(job.restore()) is None


def test_a_held_snapshot_outlasts_training_later_snapshots_and_the_job(node):
    job, state = node.join(), {"w": torch.ones(1 << 20), "empty": torch.zeros(0)}
    job.series("backup", overhead=0.999, flush_seconds=600)
    snapshots = Snapshots(job)
    held = snapshots.save(0, 0, lambda: (state, None), hold=True)
    frozen = held.freeze([state["w"], state["empty"], other := torch.ones(2)])
    assert not any(job.should_save(0, step) for step in range(1, 2000))
    other += 1
    for step in range(2000, 2004):
        state["w"] += 1
        snapshots.save(0, step, lambda: (state, None))
    job.close()
    found = frozen()
    del held, frozen
    assert_same(found, [torch.ones(1 << 20), torch.zeros(0), torch.ones(2)])


def test_a_snapshot_that_went_to_files_cannot_be_held(scratch):
    with Node(scratch, flags=("--snapshot-memory", "1M")) as node, node.join() as job:
        assert not Snapshots(job).save(0, 0, lambda: (torch.ones(1 << 20), None), hold=True)


def test_the_next_save_waits_for_a_write_in_the_background_and_raises_its_error(node):
    job, may_fail = node.join(), threading.Event()
    snapshots = Snapshots(job)
    held = snapshots.save(0, 0, lambda: (torch.ones(1), None), hold=True)
    snapshots.background.start(lambda: may_fail.wait() / 0, held)
    snapshots.background.poll()
    may_fail.set()
    with pytest.raises(ZeroDivisionError):
        snapshots.save(0, 1, lambda: (torch.ones(1), None))
    snapshots.close()


def test_only_a_steady_optimizers_state_is_left_to_the_background(node, monkeypatch):
    job, model, fenced = node.join(), nn.Linear(2, 2, bias=False), []
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    monkeypatch.setattr(job, "snapshot", lambda *_, overlap, **__: fenced.append(overlap))
    with Snapshots(job) as snapshots:
        for step in range(3):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
            states = [model.state_dict(), optimizer.state_dict()], None
            snapshots.save(0, step, lambda states=states: states, steady=[optimizer])
    assert fenced == [set(), set(), {"1/state/0/momentum_buffer"}]
    assert not optimizer._optimizer_step_pre_hooks


def test_files_come_back_as_they_were_at_the_save(node, scratch):
    job, copies = node.join(), FileCopies()
    paths = {"best/model": scratch / "model", "best/in/empty": scratch / "empty"}
    paths["best/in/empty"].touch()
    for epoch, text in enumerate(("old", "newer")):
        paths["best/model"].write_text(text)
        Snapshots(job).save(epoch, None, lambda: (0, 0), get_files=lambda: copies.read(paths))
    paths["best/model"].write_text("wrong")
    restore_files(SavedStates.of(job.restore()).files("best/"), scratch)
    assert [(scratch / name).read_text() for name in ("model", "in/empty")] == ["newer", ""]


def train_sharded(mesh_shape, steps):
    """Uneven and empty chunks, chunks of columns, and a fused weight, whose shard has gaps."""
    dist.init_process_group("gloo")
    torch.manual_seed(steps)
    model = nn.Sequential(nn.Linear(5, 13), nn.Linear(13, 1))
    plain = {"columns": torch.randn(3, 7), "fused": torch.randn(12, 2)}
    if mesh_shape:
        mesh = init_device_mesh("cpu", mesh_shape, mesh_dim_names=("copies", "shards"))
        fully_shard(model, mesh=mesh)
        index, count = mesh.get_coordinate()[1], mesh_shape[1]
        local = torch.cat([part.chunk(count)[index] for part in plain["fused"].chunk(2)])
        strided = [Replicate(), _StridedShard(0, split_factor=2)]
        others = {
            "columns": distribute_tensor(plain["columns"], mesh, [Replicate(), Shard(1)]),
            "fused": DTensor.from_local(local, mesh, strided),
        }
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        model(torch.randn(4, 5)).square().sum().backward()
        optimizer.step()
    return model, optimizer, others if mesh_shape else plain, plain


def gathered(model, optimizer):
    states = [model.state_dict(), optimizer.state_dict()["state"]]
    whole = tree_map_only(DTensor, DTensor.full_tensor, states)
    return tree_map_only(torch.Tensor, torch.Tensor.tolist, whole)


def save_sharded(mesh_shape):
    model, optimizer, others, plain = train_sharded(mesh_shape, 2)
    with epochd.join("job") as job:
        shared = [model.state_dict(), optimizer.state_dict(), others]
        Snapshots(job).save(0, None, lambda: (shared, None))
        shard = job.restore().shard_tensors(where=lambda name: name.startswith("pieces/"))
    expected = gathered(model, optimizer), {name: each.tolist() for name, each in plain.items()}
    return expected, sum(each.size for each in shard.values())


def load_sharded(mesh_shape):
    model, optimizer, *_ = train_sharded(mesh_shape, 0)
    with epochd.join("job") as job:
        states = SavedStates.of(job.restore())
        weights, moments, others = states.shared()
        model.load_state_dict(states.fit_weights(weights, model))
        optimizer.load_state_dict(states.fit_optimizer(moments, optimizer))
        others = {name: each.tolist() for name, each in states.whole(others).items()}
    return gathered(model, optimizer), others


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((2, 2), (1, 3)),
        pytest.param((1, 3), (1, 2), marks=pytest.mark.soak),
        pytest.param((1, 2), None, marks=pytest.mark.soak),
        (None, (1, 2)),
    ],
)
def test_a_sharded_state_is_stored_once_and_fits_another_mesh(node, before, after):
    def run(function, shape):
        return launch([node] * (shape[0] * shape[1] if shape else 1), function, shape)

    expected, sizes = zip(*run(save_sharded, before), strict=True)
    assert sum(sizes) == (3 * (6 * 13 + 14) + 21 + 24 if before else 0)
    assert all(found == expected[0] for found in run(load_sharded, after))
