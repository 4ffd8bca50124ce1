"""What a Checkpointer's restore hands to the parts, what it refuses, and what it imports."""

import copy
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import epochd
from epochd._torch_common.random_state import get_random_state, set_random_state
from epochd.torch import Checkpointer


class Histogram:
    def __init__(self, *counts):
        self.counts = torch.tensor(counts)

    def state_dict(self):
        return {"counts": self.counts}

    def load_state_dict(self, state):
        self.counts.zero_()
        self.counts += state["counts"]


def trained(width=2, lr=0.1):
    model = nn.Sequential(nn.Linear(2, width), nn.BatchNorm1d(width))
    optimizer = torch.optim.Adam(model.parameters(), lr)
    model(torch.randn(4, 2)).square().sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer}


def states_of(parts):
    return repr(
        {name: getattr(part, "state_dict", part.__repr__)() for name, part in parts.items()}
    )


def test_load_state_dict_is_never_handed_its_own_tensor(node):
    job, second = node.join(), Histogram(0, 0)
    Checkpointer(job, histogram=Histogram(1, 2)).save(0)
    Checkpointer(job, histogram=second).restore()
    assert second.counts.tolist() == [1, 2]


@pytest.mark.parametrize(
    "change",
    [
        lambda parts: parts.update(last=Histogram(7, 8, 9)),
        lambda parts: parts.update(model=trained(width=3)["model"]),
        lambda parts: parts.update(optimizer=torch.optim.Adam(nn.Linear(1, 1).parameters())),
        lambda parts: parts.update(absent={}),
    ],
    ids=["own code", "shapes", "groups", "a missing part"],
)
@pytest.mark.parametrize("place", ["shared", "per_rank"])
def test_a_restore_that_does_not_fit_changes_nothing(node, change, place):
    def checkpointer(parts):
        shared = {"best": parts["best"]} if place == "per_rank" else parts
        own = {name: part for name, part in parts.items() if name not in shared}
        return Checkpointer(job, per_rank=own, **shared)

    job = node.join(resume="any")
    first, second = (
        {"best": {"loss": torch.rand(2)}, **trained(), "last": Histogram(count, 2)}
        for count in (1, 5)
    )
    checkpointer(first).save(0)
    change(second)
    before = states_of(second), torch.get_rng_state().tolist()
    with pytest.raises(epochd.Mismatch):
        checkpointer(second).restore()
    assert (states_of(second), torch.get_rng_state().tolist()) == before


def test_a_ranks_own_dict_is_not_read_into_the_model(node):
    job, model = node.join(), nn.Linear(1, 1, bias=False)
    best, weight = {"weight": torch.tensor([[7.0]])}, model.weight.item()
    checkpointer = Checkpointer(job, model=model, per_rank={"best": best})
    checkpointer.save(0)
    best.update(model.state_dict())
    checkpointer.restore()
    assert (best["weight"].item(), model.weight.item()) == (7, weight)


def test_a_wrapper_or_a_lazy_module_may_come_and_go(node):
    job, model = node.join(), nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    Checkpointer(job, model=nn.DataParallel(model)).save(0)
    lazy = nn.Sequential(nn.LazyLinear(2), nn.BatchNorm1d(2))
    Checkpointer(job, model=lazy).restore()
    assert repr(lazy.state_dict()) == repr(model.state_dict())


@pytest.mark.parametrize(
    ("other", "words"),
    [({"seed": 2}, "seed was 1"), ({"lr": 0.2}, "optimizer lr was 0.1"), ({"width": 3}, "model")],
)
def test_another_experiment_is_refused_but_only_by_the_backup(node, other, words):
    def start(saver, seed=1, **settings):
        torch.manual_seed(seed)
        return Checkpointer(saver, **trained(**settings))

    with node.join() as job:
        start(job).save(0)
        start(job.series("best")).save(0)
    job = node.join()
    with pytest.raises(epochd.Mismatch, match=words):
        start(job.series("backup"), **other).restore()
    assert start(job).restore()
    assert start(job.series("best"), seed=2, lr=0.2).restore()


def test_a_seed_that_was_not_chosen_marks_nothing(node):
    job = node.join()
    for epoch, reseed in enumerate([torch.seed, lambda: torch.manual_seed(int(time.time()))]):
        reseed()
        Checkpointer(job, **trained()).save(epoch)
        job.close()
        job = node.join()
        torch.manual_seed(1)
        assert Checkpointer(job, **trained()).restore()
        job.close()
        job = node.join()
        job.restore()


LAYOUTS = {
    "by name": lambda states: {"last.pt": states | {"epoch": 3}},
    "as in the tutorials": lambda states: {
        "last.tar": {f"{name}_state_dict": state for name, state in states.items()}
    },
    "a file each": lambda states: {f"{name}.pt": state for name, state in states.items()},
}


def import_files(node, files):
    (directory := node.directory / "theirs").mkdir()
    for name, content in files.items():
        torch.save(content, directory / name)
    node.report("import", "job", directory / name if len(files) == 1 else directory, "--epoch=3")
    return node.join()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_files_from_torch_save_resume(node, layout):
    theirs, ours = trained(), trained()
    job = import_files(node, layout({name: part.state_dict() for name, part in theirs.items()}))
    assert Checkpointer(job, **ours).restore().epoch == 3
    assert states_of(ours) == states_of(theirs)


def test_a_bare_state_dict_fits_only_a_lone_part_that_matches(node):
    theirs, ours = trained(), trained()
    job = import_files(node, {"weights.pt": theirs["model"].state_dict()})
    with pytest.raises(epochd.Mismatch, match=r"no 'model' from torch\.save"):
        Checkpointer(job, **ours).restore()
    with pytest.raises(epochd.Mismatch, match="'net' does not fit"):
        Checkpointer(job, net=nn.Linear(1, 1)).restore()
    Checkpointer(job, net=ours["model"]).restore()
    assert repr(ours["model"].state_dict()) == repr(theirs["model"].state_dict())


class Cuda:
    """Stands in for torch.cuda. As there, a seed that waits for the start is applied last."""

    def __init__(self, used, *, seed, is_started):
        self.used, self.seed, self.is_started = used, seed, is_started
        self.states = [torch.tensor([seed + device]) for device in range(4)]

    def init(self):
        if not self.is_started:
            self.__init__(self.used, seed=self.seed, is_started=True)

    def set_rng_state(self, state, device=0):
        self.states[device] = state

    def __getattr__(self, name):
        return {
            "is_available": lambda: True,
            "is_initialized": lambda: self.is_started,
            "device_count": lambda: 4,
            "current_device": lambda: 0,
            "memory_reserved": lambda device: device in self.used,
            "get_rng_state_all": lambda: copy.copy(self.states),
        }[name]


@pytest.mark.parametrize(
    ("used", "is_started", "device"), [([3], True, 3), ([], False, 3), ([1], True, 1)]
)
def test_the_generator_of_the_models_device_comes_back(monkeypatch, used, is_started, device):
    monkeypatch.setattr(torch, "cuda", Cuda([3], seed=100, is_started=True))
    state = get_random_state()
    monkeypatch.setattr(torch, "cuda", cuda := Cuda(used, seed=0, is_started=is_started))
    set_random_state(state)
    cuda.init()
    assert cuda.states[device] == 103

    del state["devices"]  # as 0.1.0 stored it
    monkeypatch.setattr(torch, "cuda", cuda := Cuda(used, seed=0, is_started=is_started))
    set_random_state(state)
    cuda.init()
    assert cuda.states[used[0] if used else 0] == 103


def test_a_pinned_tensor_is_read_only_once_the_streams_have_written_it(node, monkeypatch):
    job, pinned, cuda = node.join(), torch.zeros(2), Cuda([3], seed=0, is_started=True)
    cuda.current_stream = lambda device: SimpleNamespace(synchronize=lambda: pinned.fill_(device))
    with monkeypatch.context() as patched:
        patched.setattr(torch, "cuda", cuda)
        patched.setattr(torch.Tensor, "is_pinned", lambda _: True)
        job.snapshot(0, {"pinned": pinned})
    assert job.restore().tensors()["pinned"].tolist() == [3, 3]


def test_what_a_dict_holds_with_a_state_of_its_own_is_restored_in_place(node):
    def make(seed):
        torch.manual_seed(seed)
        model, generator = nn.Linear(1, 1), np.random.default_rng(seed)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        return model, optimizer, generator

    def checkpointer(model, optimizer, generator):
        state = {"nets": [model], "optimizer": optimizer, "more": {"a/b": generator}, "best": 0}
        return state, Checkpointer(job, state=state)

    job = node.join(resume="any")
    model, optimizer, generator = first = make(0)
    state, saver = checkpointer(*first)
    model(torch.ones(1)).sum().backward()
    optimizer.step()
    state["best"] = generator.random()
    saver.save(0)

    again, restorer = checkpointer(*(second := make(1)))
    restorer.restore()
    assert (again["nets"][0], again["optimizer"], again["more"]["a/b"]) == second
    assert again["best"] == state["best"]
    assert torch.equal(second[0].weight, model.weight)
    assert second[1].state[second[0].weight]["momentum_buffer"] == 1
    assert second[2].random() == generator.random()


def test_a_tensor_that_the_program_replaces_is_not_restored_into_what_it_began_as(node):
    job = node.join()
    for launch in range(3):
        data, sums = torch.arange(4.0), torch.zeros(2)
        state = {"centres": data[:2], "sums": sums}
        checkpointer = Checkpointer(job, state=state)
        checkpointer.restore()
        assert data.tolist() == [0, 1, 2, 3]
        assert state["centres"].tolist() == [10 * launch, 10 * launch + 1]
        assert sums.tolist() == [launch, launch]
        state["centres"] = state["centres"] + 10
        sums += 1
        checkpointer.save(launch)
