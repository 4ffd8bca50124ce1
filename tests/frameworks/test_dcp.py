"""torch.distributed.checkpoint on epochd, with real FSDP over gloo."""

import collections
import inspect
import json
import pickle

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch import nn
from torch.distributed.checkpoint.format_utils import _EmptyStateDictLoadPlanner
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.utils._pytree import tree_map_only
from torch_ranks import launch, run_example

import epochd
from epochd.torch import Checkpointer, StorageReader, StorageWriter

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")

Cursor = collections.namedtuple("Cursor", "file row")


def where_taken(function, **options):
    """Older releases of PyTorch lack some."""
    known = inspect.signature(function).parameters
    return {name: value for name, value in options.items() if name in known}


def sharded_state(seed):
    """Uneven chunks, empty ones, chunks of columns, and things that all ranks have alike."""
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    torch.manual_seed(seed)
    model = fully_shard(nn.Sequential(nn.Linear(5, 13), nn.Linear(13, 2)), mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01 * seed)
    for _ in range(seed):
        model(torch.randn(4, 5)).square().sum().backward()
        optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    return {
        "model": weights,
        "optimizer": moments,
        "columns": distribute_tensor(torch.randn(3, 10).bfloat16(), mesh, [Shard(1)]),
        "replicated": torch.randn(3),
        "position": (seed, "text"),
    }


def whole(state):
    state = tree_map_only(DTensor, DTensor.full_tensor, state)
    return tree_map_only(torch.Tensor, lambda tensor: (tensor.dtype, tensor.tolist()), state)


def save_sharded(options):
    with epochd.join("job") as job:
        state = sharded_state(seed=2)
        dcp.save(state, storage_writer=StorageWriter(job).at(3, 7, {"loss": 0.5}), **options)
        return whole(state)


def load_sharded():
    with epochd.join("job") as job:
        state, saved = sharded_state(seed=1), job.restore()
        assert (saved.epoch, saved.step, saved.metrics) == (3, 7, {"loss": 0.5})
        dcp.load(state, storage_reader=StorageReader(saved))
        return whole(state)


def test_four_ranks_state_loads_on_two_and_on_three_of_other_nodes(cluster):
    alpha, beta, gamma = cluster.nodes
    expected, *_ = launch([alpha, alpha, beta, beta], save_sharded, {})
    assert expected["position"] == (2, "text")
    assert launch([gamma, alpha], load_sharded) == [expected] * 2
    assert launch([beta, gamma, alpha], load_sharded) == [expected] * 3


def test_a_save_without_collectives_loads_on_another_number_of_ranks(node):
    expected, _ = launch([node] * 2, save_sharded, where_taken(dcp.save, use_collectives=False))
    assert launch([node] * 3, load_sharded) == [expected] * 3 != [None] * 3


def test_the_example_goes_on_with_fewer_ranks(node):
    for world_size, stop_after in [(3, 2), (2, 3)]:
        arguments = ("fsdp_reshard.py", "--job=job", f"--stop-after={stop_after}")
        assert launch([node] * world_size, run_example, *arguments) == ["ended"] * world_size
    assert node.epochs() == [1, 2]
    with epochd.latest("job", address=node.socket) as saved:
        state = {"optimizer": {"state": {"0.weight": {"step": torch.zeros(())}}}}
        dcp.load(state, storage_reader=StorageReader(saved))
    assert state["optimizer"]["state"]["0.weight"]["step"] == 15
    assert launch([node], run_example, "fsdp_reshard.py", "--job=job") == ["ended"]
    assert node.report("show", "job")["state"] == "finished"


def fail_once(culprit):
    with epochd.join("job", copies=1) as job:
        dist.init_process_group("gloo")
        writer = StorageWriter(job)
        state = {f"of{job.rank}": print if job.rank == culprit else 1}
        with pytest.raises(dcp.CheckpointException, match=f"cannot store 'of{culprit}'"):
            dcp.save(state, storage_writer=writer.at(0))
        with pytest.raises(dcp.CheckpointException, match=r"covers 1 of the job's 2|is rank 0"):
            dcp.state_dict_saver._save_state_dict(state, writer.at(0), no_dist=True)
        dcp.save({f"of{job.rank}": torch.ones(2)}, storage_writer=writer.at(1))
        try:
            job.wait()
        except epochd.PeerLost:
            assert job.rank != culprit

        state = {f"of{job.rank}": torch.ones(3 if job.rank == culprit else 2)}
        with pytest.raises(dcp.CheckpointException, match="Size mismatch"):
            dcp.load(state, storage_reader=StorageReader(job.restore()))
        return job.saved_epoch


@pytest.mark.parametrize("culprit", [0, 1])
def test_a_failure_on_one_rank_reaches_all_and_the_next_save_works(node, culprit):
    assert launch([node] * 2, fail_once, culprit) == [1, 1]
    assert node.epochs() == [1]


def test_no_pickle_is_stored_and_values_come_back(node):
    job = node.join()
    values = {"cursor": Cursor("a", 3), "betas": (0.9, float("inf")), "order": np.arange(3)}
    dcp.save(values | {"w": torch.ones(2)}, storage_writer=StorageWriter(job).at(0))
    saved = job.restore()
    (index,) = saved.tensors().values()
    assert json.loads(index.tobytes())["values"] == dict.fromkeys(values, 0)
    shard = load_file(saved.shard() / "state.safetensors")
    assert shard.keys() == {"w", "order", "__epochd_outline__"}

    state = dict.fromkeys(values)
    dcp.load(state, storage_reader=StorageReader(saved))
    assert (state["cursor"].row, state["betas"]) == (3, values["betas"])
    assert state["order"].tolist() == [0, 1, 2]


def test_a_value_that_is_a_pickle_stays_bytes(node):
    job, payload = node.join(), pickle.dumps(slice(1))
    dcp.save({"value": payload}, storage_writer=StorageWriter(job).at(0))
    state = {"value": None}
    dcp.load(state, storage_reader=StorageReader(job.restore()))
    assert state == {"value": payload}


def test_cached_plans_async_saves_and_loading_without_a_model(node):
    job = node.join()
    writer = StorageWriter(job)
    for epoch in range(2):
        planner = dcp.DefaultSavePlanner(
            **where_taken(dcp.DefaultSavePlanner, enable_plan_caching=True)
        )
        state = {"a": {"b": [torch.full((2,), epoch)]}, "c[0]": torch.ones(1), "epoch": epoch}
        dcp.async_save(state, storage_writer=writer.at(epoch), planner=planner).result()
    state = {}
    dcp.state_dict_loader._load_state_dict(
        state, StorageReader(job.restore()), planner=_EmptyStateDictLoadPlanner(), no_dist=True
    )
    assert (state["a"]["b"][0].tolist(), state["c[0]"], state["epoch"]) == ([1, 1], 1, 1)


def test_a_native_directory_loads_and_a_load_that_matches_nothing_is_an_error(node, scratch):
    state = {"model": {"w": torch.ones(2)}, "cursor": (1, "a")}
    dcp.save(state, checkpoint_id=scratch / "theirs")
    node.report("import", "job", scratch / "theirs", "--epoch=3")
    job = node.join()
    for epoch in (4, 5):
        reader, into = StorageReader(job.restore()), {"model": {"w": torch.zeros(2)}, "cursor": 0}
        dcp.load(into, storage_reader=reader)
        assert repr(into) == repr(state)
        lenient = dcp.DefaultLoadPlanner(allow_partial_load=True)
        with pytest.raises(dcp.CheckpointException, match="nothing in the state matches"):
            dcp.load({"net": torch.zeros(2)}, storage_reader=reader, planner=lenient)
        dcp.save(state, storage_writer=StorageWriter(job).at(epoch))


def test_another_experiment_is_refused_before_or_after_the_restore(node):
    def writer(lr):
        model = nn.Linear(1, 1)
        return StorageWriter(job, model=model, optimizer=torch.optim.SGD(model.parameters(), lr))

    with node.join() as job:
        dcp.save({"a": 1}, storage_writer=writer(0.1).at(0))
    job = node.join()
    job.restore()
    for step in (lambda: writer(0.2), job.restore):
        with pytest.raises(epochd.Mismatch, match=r"optimizer lr was 0\.1"):
            step()
    writer(0.1)
    assert job.restore()


def test_misuse_is_named(node):
    job = node.join()
    with pytest.raises(epochd.Invalid, match="nothing is saved"):
        StorageReader(job.restore())
    with pytest.raises(dcp.CheckpointException, match=r"writer\.at\(epoch\)"):
        dcp.save({"a": 1}, storage_writer=StorageWriter(job))
    with pytest.raises(epochd.Invalid, match="no checkpoint_id"):
        dcp.save({"a": 1}, storage_writer=StorageWriter(job).at(0), checkpoint_id="path")
    Checkpointer(job, a={}).save(0)
    with pytest.raises(dcp.CheckpointException, match="not saved by a StorageWriter"):
        dcp.load({"a": 1}, storage_reader=StorageReader(job.restore()))


def save_dtensor_plainly():
    with epochd.join("job") as job, pytest.raises(epochd.Invalid) as caught:
        Checkpointer(job, state=sharded_state(seed=1)).save(0)
    return str(caught.value)


def test_a_checkpointer_points_sharded_state_to_the_writer(node):
    (message,) = launch([node], save_dtensor_plainly)
    assert "'state/model/0.weight' is a DTensor" in message
    assert "StorageWriter" in message
