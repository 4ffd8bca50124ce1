"""torch.distributed.checkpoint on epochd, with real FSDP over gloo."""

import collections
import inspect
import io
import ipaddress
import operator
import os
import pickle
import time

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness import SOURCE, save
from launches import Launcher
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
from epochd.torch import Checkpointer, StorageReader, StorageWriter, export

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")

STOCK = SOURCE / "tests/frameworks/scripts/torch_stock.py"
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


@pytest.mark.soak
def test_four_ranks_state_loads_on_three_of_other_nodes_and_without_epochd(cluster, scratch):
    alpha, beta, gamma = cluster.nodes
    with Launcher(scratch, "torch.distributed.checkpoint", GLOO_SOCKET_IFNAME="lo") as stock:
        expected, *_ = launch([alpha, alpha, beta, beta], save_sharded, {})
        assert expected["position"] == (2, "text")
        assert launch([beta, gamma, alpha], load_sharded) == [expected] * 3

        with epochd.latest("job", address=gamma.socket) as saved:
            export(saved, scratch / "dcp")
            export(saved, scratch / "dcp.safetensors")
        model = nn.Linear(2, 1)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(2)).backward()
        optimizer.step()
        job = gamma.join("plain")
        Checkpointer(job, model=model, optimizer=optimizer).save(0)
        export(job.restore(), scratch / "plain.pt")
        plain = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        (scratch / "expected").write_bytes(pickle.dumps((expected, whole(plain))))
        ranks = [stock.start(gamma, STOCK, scratch, rank, 2) for rank in range(2)]
        assert [rank.wait() for rank in ranks] == [0, 0], [rank.output for rank in ranks]


def test_a_checkpointers_export_has_a_ranks_own_states_or_only_tensors(node, scratch):
    job, tied = node.join(), torch.ones(2)
    state = {"a": tied, "b": tied, "text": "c"}
    Checkpointer(job, state=state, per_rank={"data": {"row": 5}}, rng=False).save(0)
    export(job.restore(), scratch / "own.pt", rank=0)
    export(job.restore(), scratch / "a.safetensors")
    assert torch.load(scratch / "own.pt") == {"data": {"row": 5}}
    assert whole(load_file(scratch / "a.safetensors")) == whole({"state.a": tied, "state.b": tied})

    Checkpointer(job, state={"a": torch.eye(2).to_sparse()}).save(1)
    with pytest.raises(epochd.Invalid, match="such as a sparse tensor"):
        export(job.restore(), scratch / "b.safetensors")
    save(job, 2)
    with pytest.raises(epochd.Mismatch, match="epochctl export"):
        export(job.restore(), scratch / "b")
    with pytest.raises(epochd.Invalid, match="nothing is saved"):
        export(None, scratch / "b")
    assert not [*scratch.glob("b*")]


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
        state = {f"of{job.rank}": (lambda: 0) if job.rank == culprit else 1}
        with pytest.raises(dcp.CheckpointException, match="local object"):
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


class Rebuilt:
    """Unpickling it calls a function."""

    def __reduce__(self):
        return sorted, ([3, 1, 2],)


class Subclass(torch.Tensor):
    pass


def odd_values():
    cycle, deep = [], []
    cycle.append(cycle)
    for _ in range(100):
        deep = (deep,)
    return {
        "cursor": Cursor("a", 3),
        "array": np.arange(3),
        "pickle": pickle.dumps(slice(1)),
        "file": io.BytesIO(b"text"),
        "functions": (print, os.path.join, operator.methodcaller("strip")),
        "library": (ipaddress.ip_address("127.0.0.1"), time.gmtime(0), ValueError("a")),
        "rebuilt": Rebuilt(),
        "cycle": (cycle,),
        "deep": deep,
        "tensors": (torch.eye(2).to_sparse(), torch.ones(2, device="meta")),
        "w[0]": None,
        "\n__": 1,
    }


def odd_tensors(number):
    plain = torch.arange(6.0).reshape(2, 3) + number
    tagged = plain.clone()
    tagged.note = lambda: None
    kinds = (torch.bool, torch.uint16, torch.float8_e4m3fnuz, torch.complex128)
    return {
        **{str(kind): plain.to(kind) for kind in kinds},
        "w": nn.Parameter(plain.clone()),
        "tagged": tagged,
        "subclass": plain.clone().as_subclass(Subclass),
        "views": [plain.clone().T, plain.clone()[:, 1], (plain * 1j).conj()],
        "small": [torch.tensor(number), torch.ones(0, 3)],
    }


def loaded(**source):
    state = dict.fromkeys(odd_values()) | odd_tensors(0)
    with torch.serialization.safe_globals([Subclass]):
        dcp.load(state, **source)
    return repr(state | {"file": state["file"].getvalue()})


def test_every_value_comes_back_as_from_dcps_own_storage(node, scratch):
    job, state = node.join(), odd_values() | odd_tensors(1)
    dcp.save(state, checkpoint_id=scratch / "theirs")
    dcp.save(state, storage_writer=StorageWriter(job).at(0))
    export(saved := job.restore(), scratch / "export")
    expected = loaded(checkpoint_id=scratch / "theirs")
    assert "Cursor(file='a', row=3)" in expected
    assert loaded(storage_reader=StorageReader(saved)) == expected
    assert loaded(checkpoint_id=scratch / "export") == expected


class TextSaver(dcp.DefaultSavePlanner):
    def transform_object(self, write_item, value):
        return io.BytesIO(value.encode())


class TextLoader(dcp.DefaultLoadPlanner):
    def load_bytes(self, read_item, value):
        self.original_state_dict[read_item.dest_index.fqn] = value.read().decode()


def test_a_planners_own_bytes_come_back(node):
    job, state = node.join(), {"some": "text", "none": ""}
    dcp.save(state, storage_writer=StorageWriter(job).at(0), planner=TextSaver())
    found = dict.fromkeys(state)
    dcp.load(found, storage_reader=StorageReader(job.restore()), planner=TextLoader())
    assert found == state


def save_from_a_process():
    def begin(state, epoch, **options):
        kind = dcp.state_dict_saver.AsyncCheckpointerType.PROCESS
        at = writer.at(epoch, 7, {"loss": 0.5, "unpicklable": lambda: 0})
        return dcp.async_save(state, storage_writer=at, async_checkpointer_type=kind, **options)

    with epochd.join("job", copies=1) as job:
        state, writer = sharded_state(seed=2), StorageWriter(job, max_failures=0)
        with pytest.raises(dcp.CheckpointException, match=r"Invalid: .*the epoch"):
            begin(state, "first").result()
        failing = dcp.DefaultSavePlanner()
        failing.transform_object = operator.getitem
        with pytest.raises(dcp.CheckpointException, match="not subscriptable"):
            begin({f"of{job.rank}": 1}, 1, planner=failing).result()
        begin(state | {"position": None}, 2).result()
        expected, saving = whole(state), begin(state, 3)
        state["replicated"].zero_()
        saving.result()
        return expected


@pytest.mark.skipif(
    not where_taken(dcp.async_save, async_checkpointer_type=1), reason="it came with PyTorch 2.7"
)
@pytest.mark.parametrize("world_size", [1, pytest.param(2, marks=pytest.mark.soak)])
def test_async_save_works_from_its_own_process(node, world_size):
    expected, *_ = launch([node] * world_size, save_from_a_process)
    assert launch([node], load_sharded) == [expected] != [None]


def test_an_export_reads_a_batch_at_a_time(node, scratch, monkeypatch):
    job, state = node.join(), {str(number): torch.full((100,), number) for number in range(5)}
    dcp.save(state | {"tied": state["0"]}, storage_writer=StorageWriter(job).at(0))
    saved, sizes, read = job.restore(), [], epochd.Checkpoint.read_shard_into

    def note_and_read(self, tensors, rank):
        sizes.append(sum(tensor.nbytes for tensor in tensors.values()))
        read(self, tensors, rank)

    monkeypatch.setattr("epochd.torch._dcp.shards.BATCH_BYTES", 1600)
    monkeypatch.setattr(epochd.Checkpoint, "read_shard_into", note_and_read)
    export(saved, scratch / "directory")
    export(saved, scratch / "a.safetensors")
    assert sizes == [1600] * 6
    found = {name: torch.zeros(100, dtype=int) for name in (*state, "tied")}
    dcp.load(found, checkpoint_id=scratch / "directory")
    expected = whole(state | {"tied": state["0"]})
    assert whole(found) == whole(load_file(scratch / "a.safetensors")) == expected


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
