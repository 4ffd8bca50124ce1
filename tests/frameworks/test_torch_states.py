"""Whatever torch.save and load_state_dict carry, a Checkpointer carries."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import io
import json
import math
import pathlib
import random
import re
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.optim import lr_scheduler
from torch.testing._internal.two_tensor import TwoTensor
from torch_ranks import launch

import epochd
from epochd.torch import Checkpointer, StorageReader, StorageWriter, load

pytestmark = pytest.mark.filterwarnings("ignore")

Cursor = collections.namedtuple("Cursor", "file row")


class Phase(enum.Enum):
    WARM = 1


@dataclasses.dataclass(slots=True)
class Projector:
    basis: object
    phase: Phase = Phase.WARM

    def project(self):
        return self.phase


class Marked(torch.Tensor):
    pass


class Logs(dict):
    pass


def marked():
    tensor = torch.arange(3.0).as_subclass(Marked)
    tensor.mark = "kept"
    return tensor


def halve(step):
    return 0.5**step


VALUES = {
    "coo": lambda: torch.eye(3).to_sparse(),
    "csr": lambda: torch.eye(3).to_sparse_csr(),
    "quantized": lambda: torch.quantize_per_tensor(torch.rand(3), 0.1, 2, torch.quint8),
    "by channel": lambda: torch.quantize_per_channel(
        torch.rand(2, 2), torch.tensor([0.1, 0.2]), torch.tensor([0, 1]), 0, torch.qint8
    ),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
    "meta": lambda: torch.ones(2, device="meta"),
    "subclass": marked,
    "wrapper subclass": lambda: TwoTensor(torch.ones(2), torch.zeros(2)),
    "parameter": lambda: nn.Parameter(torch.ones(2)),
    "uninitialized": nn.UninitializedParameter,
    "constants": lambda: [torch.strided, torch.channels_last, torch.per_tensor_affine],
    "objects": lambda: Projector(torch.ones(2)),
    "functions": lambda: [halve, math.cos, torch.tanh, np.exp, functools.partial(halve, 2), Phase],
    "standard": lambda: [
        *(argparse.Namespace(lr=1), pathlib.Path("a"), datetime.date(2020, 1, 2), range(3)),
        *(decimal.Decimal("0.1"), bytearray(b"a"), slice(1), re.compile("a"), Logs(a=1)),
        collections.defaultdict(collections.Counter),
    ],
    "numpy": lambda: [
        *(np.array([None, "a"]), np.ma.masked_array([1, 2], [0, 1]), np.dtype("f2")),
        np.ones(2, [("a", "i4"), ("b", "f4")]),
    ],
}


@pytest.fixture
def round_trip(node):
    def carry(value):
        job, state, into = node.join(), Logs(), Logs()
        checkpointer = Checkpointer(job, state=state)
        state["value"] = value
        checkpointer.save(0)
        Checkpointer(job, state=into).restore()
        return into["value"]

    return carry


def test_values_of_every_kind_come_back(round_trip):
    values = {name: make() for name, make in VALUES.items()}
    found = round_trip(values)
    for name, value in values.items():
        assert (type(found[name]), repr(found[name])) == (type(value), repr(value))
    assert (found["subclass"].mark, type(found["standard"][-2])) == ("kept", Logs)


def test_generators_strides_classes_and_cycles_come_back(round_trip):
    loop = Projector(None)
    loop.basis = [loop, loop.project]
    generators = [random.Random(1), np.random.default_rng(1), np.random.RandomState(1)]
    image = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    found = round_trip(
        [loop.basis[1], image, Cursor(1, 2), torch.Generator().manual_seed(9), *generators]
    )
    assert found[0].__self__.basis == [found[0].__self__, found[0]]
    assert (found[1].stride(), found[1].tolist()) == (image.stride(), image.tolist())
    assert (type(found[2]), found[3].initial_seed()) == (Cursor, 9)
    assert [each.random() for each in found[4:]] == [each.random() for each in generators]


class Scaled(nn.Linear):
    blob = b""

    def get_extra_state(self):
        return io.BytesIO(self.blob)

    def set_extra_state(self, state):
        self.blob = state.getvalue()


def test_extra_state_comes_back_by_either_way(node):
    job, first, second = node.join(), Scaled(2, 2), Scaled(2, 2)
    first.blob = b"scales"
    Checkpointer(job, model=first).save(0)
    Checkpointer(job, model=second).restore()
    dcp.save(first.state_dict(), storage_writer=StorageWriter(job).at(1))
    dcp.load(state := Scaled(2, 2).state_dict(), storage_reader=StorageReader(job.restore()))
    assert second.blob == state["_extra_state"].getvalue() == b"scales"


class Warmup(lr_scheduler.LRScheduler):
    """As several packages have it: its state holds a function, a method and another scheduler."""

    def __init__(self, optimizer):
        self.shape, self.rates = halve, self.warm_rates
        self.after = lr_scheduler.ExponentialLR(optimizer, 0.9)
        super().__init__(optimizer)

    def warm_rates(self):
        return [rate * self.shape(2 - self.last_epoch) for rate in self.base_lrs]

    def get_lr(self):
        if self.last_epoch < 3:
            return self.rates()
        self.after.step()
        return self.after.get_last_lr()


def test_a_scheduler_that_holds_objects_goes_on_with_the_live_optimizer(node):
    def start(job):
        optimizer = torch.optim.SGD(nn.Linear(1, 1).parameters(), 1.0)
        scheduler = Warmup(optimizer)
        checkpointer = Checkpointer(job, optimizer=optimizer, scheduler=scheduler)
        return checkpointer, lambda: scheduler.step() or optimizer.param_groups[0]["lr"]

    job = node.join()
    (first, step_first), (second, step_second) = start(job), start(job)
    step_first()
    first.save(0)
    second.restore()
    assert [step_second() for _ in range(4)] == [step_first() for _ in range(4)]
    assert load(job.restore())["scheduler"]["after"].optimizer is None


def train_with_zero(steps):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1)
    with epochd.join("job" if steps else "unbroken") as job:
        checkpointer = Checkpointer(job, model=model, optimizer=optimizer)
        checkpointer.restore()
        for step in range(job.resume_at.epoch, steps or 4):
            optimizer.zero_grad()
            model(torch.ones(3)).square().sum().backward()
            optimizer.step()
            checkpointer.save(step)
    return [parameter.tolist() for parameter in model.parameters()]


@pytest.mark.soak
def test_a_zero_redundancy_optimizer_needs_no_line_of_its_own(node):
    launch([node] * 2, train_with_zero, 2)
    resumed = launch([node] * 2, train_with_zero, 4)
    assert resumed == launch([node] * 2, train_with_zero, None) != [None] * 2


class RunsOnLoad:
    def __reduce__(self):
        return halve, (1,)


def test_what_would_not_resume_is_refused_before_training(node):
    job = node.join()
    with pytest.raises(epochd.Invalid, match=r"'state/hook'.*top of a module"):
        Checkpointer(job, state={"hook": lambda: 0}).restore()
    checkpointer = Checkpointer(job, per_rank={"state": (state := {"odd": RunsOnLoad()})})
    with pytest.raises(epochd.Invalid, match=r"halve called.*add_safe_globals"):
        checkpointer.restore()
    with torch.serialization.safe_globals([halve]):
        checkpointer.save(0)
        checkpointer.restore()
    assert state == {"odd": 0.5}


def test_loading_calls_and_imports_nothing_that_a_checkpoint_names(node, scratch):
    def sequence(*items):
        return ["tuple", items, None]

    def call(name, *arguments):
        return ["object", [["name", name], sequence(*arguments)], [None] * 3, 0]

    job, path = node.join(), str(scratch / "made")
    rebuild = "torch._tensor:_rebuild_from_type_v2"
    for root in [
        call("os:mkdir", path),
        call("torch:os.mkdir", path),
        call("torch:save", 1, path),
        call(rebuild, ["name", "torch:save"], None, sequence(1, path), None),
        call("functools:partial", ["name", "os:mkdir"], path),
        ["name", "this:s"],
    ]:
        outline = json.dumps({"version": 2, "arrays": {}, "root": root}).encode()
        job.snapshot(0, {"__epochd_outline__": np.frombuffer(outline, np.uint8)})
        with pytest.raises(epochd.Error, match=r"may not|import or define"):
            load(job.restore())
    assert not (scratch / "made").exists()
    assert "this" not in sys.modules
