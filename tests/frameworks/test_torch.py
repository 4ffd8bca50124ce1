"""epochd.torch.Checkpointer, and PyTorch's tensors in a plain snapshot."""

import collections
import json
import random
import re
import textwrap
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cluster import Cluster
from harness import on_all, together
from safetensors.torch import load_file
from torch import nn
from torch.optim import lr_scheduler

import epochd
from epochd._binding.arrays import DTYPE_CODES, Gpu, Tensors
from epochd.torch import Checkpointer, load

OUTLINE = "__epochd_outline__"
Cursor = collections.namedtuple("Cursor", "file row")


def exactly(value):
    """Equal only for values of the same types, order and bits."""
    if isinstance(value, torch.Tensor):
        dense = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach())
        return value.dtype, value.shape, dense.reshape(-1).view(torch.uint8).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        extras = [getattr(value, name, None) for name in ("_metadata", "default_factory")]
        return type(value), exactly(list(value.items())), exactly(extras)
    if type(value) in (list, tuple):
        return type(value), [exactly(item) for item in value]
    return repr(value)


def round_trip(node, state, into=None):
    job, into = node.join(), {} if into is None else into
    Checkpointer(job, state=state).save(0)
    Checkpointer(job, state=into).restore()
    return into


class Training:
    def __init__(self, job, seed):
        # A seed of PyTorch's own size marks no experiment.
        random.seed(seed), np.random.seed(seed), torch.manual_seed(2**60 + seed)
        self.model = nn.Sequential(
            nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 4)
        )
        self.model[3].weight = self.model[0].weight
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.parts = {
            "model": self.model,
            "optimizer": self.optimizer,
            "steps": lr_scheduler.MultiStepLR(self.optimizer, [2, 4]),
            "plateau": lr_scheduler.ReduceLROnPlateau(self.optimizer, patience=0),
            "scaler": torch.amp.GradScaler("cpu", growth_interval=2),
        }
        self.data, self.order = {"row": 0}, torch.Generator().manual_seed(seed)
        own = {"data": self.data, "order": self.order}
        self.checkpointer = Checkpointer(job, per_rank=own, **self.parts)

    def learn(self, steps):
        for _ in range(steps):
            self.data["row"] += 1
            noise = random.gauss(0, 1) + np.random.normal() + self.data["row"]
            self.optimizer.zero_grad()
            loss = self.model(torch.randn(8, 4, generator=self.order) * noise).square().mean()
            self.parts["scaler"].scale(loss).backward()
            self.parts["scaler"].step(self.optimizer)
            self.parts["scaler"].update()
            self.parts["steps"].step()
            self.parts["plateau"].step(loss.item())
        return exactly({name: part.state_dict() for name, part in self.parts.items()})


def test_training_goes_on_bitwise_equal_in_fresh_objects(node):
    job = node.join()
    first = Training(job, seed=1)
    assert first.checkpointer.restore() is None
    first.learn(3)
    first.checkpointer.save(0, step=2, metrics={"loss": torch.tensor(0.5)})
    expected = first.learn(3)

    second = Training(job, seed=2)
    saved = second.checkpointer.restore()
    assert (job.resume_at, saved.metrics) == ((0, 3), {"loss": 0.5})
    assert second.learn(3) == expected
    names = load_file(saved.path / "state.safetensors").keys()
    assert {"model/0.weight", "optimizer/state/0/exp_avg"} <= names
    assert "model/3.weight" not in names
    weights = load(saved)["model"]
    assert weights["3.weight"] is weights["0.weight"]


def test_a_restore_reads_into_the_tensors_that_are_there(node, monkeypatch):
    training = Training(node.join(), seed=1)
    expected = training.learn(1)
    training.checkpointer.save(0)
    training.learn(1)
    with monkeypatch.context() as patched:
        patched.delattr(torch, "empty")
        training.checkpointer.restore()
    assert training.learn(0) == expected


def test_a_dense_tensor_is_not_copied():
    weight = nn.Parameter(torch.ones(3, 2, dtype=torch.bfloat16)[1:])
    tensors = Tensors({"weight": weight})
    (described,) = tensors.described
    assert (described.name, described.data) == (b"weight", weight.data_ptr())
    assert described.shape[: described.ndim] == [2, 2]


def awkward_tensors(dtypes):
    bits = torch.randint(2, (2, 16), dtype=torch.uint8)
    return {name: bits.clone().view(getattr(torch, name)) for name in dtypes} | {
        "scalar": torch.rand(()),
        "empty": torch.zeros(0, 3),
        "other empty": torch.zeros(0, 3),
        "strided": torch.rand(4, 6).bfloat16().T[::2],
        "conjugate": torch.rand(2, dtype=torch.complex64).conj(),
        "negated": torch.rand(1, dtype=torch.complex64).conj().imag,
        "parameter": nn.Parameter(torch.rand(2, 3).T),
    }


def test_the_gpu_is_that_of_the_first_tensor_whichever_is_current(monkeypatch):
    """Only the choice, with stand-ins for the tensors and for each device's stream."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda at: SimpleNamespace(cuda_stream=at * 8)
    )
    first, other = (SimpleNamespace(is_cuda=True, device=torch.device("cuda", at)) for at in (3, 1))
    gpu = Gpu(None)
    assert (gpu.takes(first), gpu.takes(other)) == (True, False)
    assert (gpu.stream.device, gpu.stream.stream) == (3, 24)
    later = Gpu(gpu.device)
    assert (later.takes(other), later.stream) == (False, None)


def test_a_plain_snapshot_takes_and_fills_tensors(node):
    job, tensors, into = node.join(), *(awkward_tensors(DTYPE_CODES) for _ in range(2))
    job.snapshot(0, tensors)
    saved = job.restore()
    saved.read_into(into)
    assert exactly(into) == exactly(tensors)
    # By itself, since older releases of safetensors refuse a file that has complex numbers.
    job.snapshot(1, strided := {"strided": tensors["strided"]})
    assert exactly(load_file(job.restore().path / "state.safetensors")) == exactly(strided)
    with pytest.raises(epochd.Invalid, match=r"'wide' has the dtype torch\.complex128"):
        job.snapshot(1, {"wide": torch.zeros(1, dtype=torch.complex128)})


@pytest.mark.parametrize("in_place", [False, True])
def test_tensors_of_every_dtype_and_layout_come_back(node, in_place):
    def tensors():
        rare = ["complex128", "float8_e4m3fnuz", "float8_e5m2fnuz"]
        return awkward_tensors([*DTYPE_CODES, *rare]) | {
            "expanded": torch.rand(1).expand(3),
            "rare scalar": torch.rand((), dtype=torch.complex128),
            "rare strided": torch.rand(2, 3, dtype=torch.complex128).T.conj(),
        }

    state = tensors()
    assert exactly(round_trip(node, state, tensors() if in_place else {})) == exactly(state)


def test_plain_values_come_back_with_their_types(node):
    state = {
        "keys": {1: "a", "1": "b", (1, None): "c", 0.5: "d", None: "e", False: "f"},
        "numbers": [0, -0.0, 1.0, -(2**128), float("inf"), float("nan"), 1j, True],
        "containers": [(), [], {}, {1}, frozenset([2]), collections.deque([1], 3), Cursor("a", 1)],
        "mappings": [collections.Counter([3, 3]), collections.defaultdict(dict, a={})],
        "text": ["名\0\ud800", b"\0\xff", ["array", "x"]],
        "torch": [torch.bfloat16, torch.device("cpu"), torch.Size([2, 3]), torch.Size()],
        "numpy": [np.float64(0.5), np.bool_(True), np.array(["ab"]), np.arange(3, dtype=">i2")],
        "metadata": nn.BatchNorm1d(1).state_dict(),
        "same paths": {1: torch.ones(1), "1": torch.zeros(1), "\0": torch.ones(2)},
    }
    assert exactly(round_trip(node, state)) == exactly(state)


def test_ties_are_those_that_were_saved(node):
    base, shared = torch.arange(4.0).reshape(2, 2), torch.zeros(2)
    state = {"a": base[0], "b": base[1], "tied": base[0], "whole": base, "transposed": base.T}
    into = round_trip(node, state, {"a": torch.zeros(2), "b": shared, "tied": shared})
    assert exactly(into) == exactly(state)
    assert into["a"] is into["tied"]


def test_two_saved_tensors_are_not_read_into_one(node):
    job, model = node.join(), nn.Linear(1, 1)
    best = {"weight": torch.tensor([[7.0]])}
    checkpointer = Checkpointer(job, best=best, model=model)
    checkpointer.save(0)
    best["weight"] = model.weight
    checkpointer.restore()
    assert best["weight"].item() == 7 != model.weight.item()


def cycle():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: print, "builtin_function"),
        (lambda: {lambda: 0: 1}, "define it at the top of a module"),
        (lambda: collections.defaultdict(lambda: 0), "define it at the top of a module"),
        (threading.Lock, "cannot pickle"),
        (lambda: [0] * 101, "over 100 values"),
        (cycle, "contains itself"),
    ],
)
def test_what_cannot_be_stored_is_named(node, monkeypatch, make, words):
    monkeypatch.setattr("epochd._nest.codec.MAX_VALUES", 100)
    with pytest.raises(epochd.Invalid, match=f"'state/deep/1.*{words}"):
        Checkpointer(node.join(), state={"deep": [0, make()]}).save(0)


def test_a_bad_value_on_one_rank_leaves_the_ranks_in_step(node):
    jobs, data = node.join_all(2), [{"row": 0}, {"row": print}]
    checkpointers = [Checkpointer(job, per_rank={"data": data[job.rank]}) for job in jobs]
    _, error = on_all(jobs, lambda job: checkpointers[job.rank].save(0))
    assert "'data/row'" in str(error)
    data[1]["row"] = 1
    together(jobs, lambda job: checkpointers[job.rank].save(1))
    on_all(jobs, epochd.Job.wait)
    assert node.epochs() == [1]

    data[0]["row"] = data[1]["row"] = None
    together(jobs, lambda job: checkpointers[job.rank].restore())
    assert data == [{"row": 0}, {"row": 1}]


def test_another_world_size_restores_only_what_is_shared(node, caplog):
    jobs = node.join_all(2)
    together(jobs, lambda job: Checkpointer(job, a={0: 1}, per_rank={"b": {0: job.rank}}).save(0))
    together(jobs, epochd.Job.close)
    shared, own = {}, {}
    saved = Checkpointer(node.join(), a=shared, per_rank={"b": own}).restore()
    assert (shared, own, load(saved, rank=1)["b"]) == ({0: 1}, {}, {0: 1})
    assert "not restored: b, rng" in caplog.text


def test_metrics_of_any_type_and_number_never_fail_a_save(node):
    job = node.join()
    odd = {"text": "high", "rows": torch.ones(2), "none": None, "": 1, "a\n": 1, "x" * 200: 1}
    numbers = {7: True, "tensor": torch.ones(1, requires_grad=True), "array": np.ones((1, 1))}
    Checkpointer(job, max_failures=0).save(0, metrics=odd | numbers)
    assert job.restore().metrics == {"7": 1, "tensor": 1, "array": 1}
    series = job.series("best", keep_best=1, metric="m998", mode="min")
    Checkpointer(series, max_failures=0).save(1, metrics={f"m{index}": 1 for index in range(999)})
    kept = series.restore(best=True).metrics
    assert (len(kept), kept["m998"]) == (256, 1)


def test_a_series_restores_its_best(node):
    series, state = node.join().series("best", keep_best=1, metric="loss", mode="min"), {}
    checkpointer = Checkpointer(series, state=state)
    for epoch, loss in enumerate([2, 1, 3]):
        state["epoch"] = epoch
        checkpointer.save(epoch, metrics={"loss": loss})
    assert checkpointer.restore(best=True).epoch == state["epoch"] == 1


def test_failed_saves_warn_up_to_a_limit(node, caplog):
    checkpointer = Checkpointer(node.join(), max_failures=2)
    for epoch in range(2):
        checkpointer.save(epoch, metrics="high")
    assert caplog.text.count("a save failed") == 2
    with pytest.raises(epochd.Invalid, match="metrics"):
        checkpointer.save(2, metrics="high")


def test_parts_that_do_not_fit_are_named(node):
    job = node.join(resume="any")
    with pytest.raises(epochd.Invalid, match="'step' is a int"):
        Checkpointer(job, step=3)
    Checkpointer(job, model=nn.Linear(2, 2)).save(0)
    with pytest.raises(epochd.Mismatch, match=r"has no 'net'; it has \['model'\]"):
        Checkpointer(job, net=nn.Linear(2, 2)).restore()
    with pytest.raises(epochd.Mismatch, match=r"(?s)'model' does not fit.*size mismatch"):
        Checkpointer(job, model=nn.Linear(2, 3)).restore()
    job.snapshot(1, {"model": np.ones(1)})
    with pytest.raises(epochd.Mismatch, match="not saved by a Checkpointer"):
        Checkpointer(job, model=nn.Linear(2, 2)).restore()


@pytest.mark.parametrize(
    ("outline", "words"),
    [
        ({"version": 3}, "format 3.*upgrade"),
        ([], "malformed"),
        ({"root": ["eval", [], None, []]}, "malformed"),
        ({"root": ["defaultdict", [], "exit", []]}, "malformed"),
        ({"root": ["torch.dtype", "load"]}, "dtype 'load'"),
        ({"root": ["array", "x"], "arrays": {"x": ["numpy", "object", [8], []]}}, "malformed"),
    ],
)
def test_an_outline_that_is_newer_or_malformed_is_refused(node, outline, words):
    job, text = node.join(), json.dumps(outline and {"version": 1, "arrays": {}} | outline)
    job.snapshot(0, {OUTLINE: np.frombuffer(text.encode(), np.uint8), "x": np.ones(8, np.uint8)})
    with pytest.raises(epochd.Invalid, match=words):
        load(job.restore())


def test_each_import_waits_until_it_is_needed(node):
    code = """
        import sys, epochd, epochd.tree
        assert not {"torch", "jax"} & {*sys.modules}
        import torch, epochd.torch
        with epochd.join("job") as job:
            checkpointer = epochd.torch.Checkpointer(job, a={0: torch.ones(1).bfloat16()})
            checkpointer.save(0)
            checkpointer.restore()
        assert not {"ml_dtypes", "jax", "torch.distributed.checkpoint"} & {*sys.modules}
    """
    node.worker().run(textwrap.dedent(code))


def test_a_frozen_base_crosses_the_network_once(scratch):
    """The history changes the header's length, and moves the tensors behind it."""
    base = nn.Sequential(*(nn.Linear(512, 512) for _ in range(20))).requires_grad_(False)
    head, log = nn.Linear(512, 16), {}
    optimizer = torch.optim.AdamW(head.parameters())
    with Cluster(scratch, 2, flags=("--log-level", "debug")) as cluster:
        alpha, beta = cluster
        job = alpha.join(copies=2)
        checkpointer = Checkpointer(job, log=log, head=head, base=base, optimizer=optimizer)
        for epoch in range(3):
            head(base(torch.randn(4, 512))).sum().backward()
            optimizer.step()
            log[f"loss {epoch}"] = torch.rand(7**epoch, dtype=torch.float64)
            checkpointer.save(epoch)
            job.wait()
        sends = re.findall(r"fetched chief .* for which (\d+) bytes were sent", beta.log)
    first, *later = map(int, sends)
    assert len(later) == 2
    assert max(later) < first / 20
