"""The traits by which a launch knows its own run."""

import pytest
import torch
from torch import nn

from epochd._torch_common.identity import model_traits, optimizer_traits


def step(optimizer):
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = torch.ones_like(parameter)
    optimizer.step()


def agree(one, other):
    return all(one[name] == other[name] for name in one.keys() & other.keys())


def test_a_model_is_the_same_under_any_wrapper():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    traits = model_traits(model)
    assert model_traits(nn.DataParallel(torch.compile(model))) == traits
    assert not agree(traits, model_traits(nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4))))
    assert not agree(traits, model_traits(model.double()))


def test_a_lazy_model_is_known_by_its_names_until_it_is_built():
    model = nn.LazyLinear(4)
    before = model_traits(model)
    model(torch.ones(3))
    assert agree(before, model_traits(model))
    assert model_traits(model) == model_traits(nn.Linear(3, 4))
    assert not agree(before, model_traits(nn.Linear(3, 4, bias=False)))


SCHEDULERS = {
    "step": lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 1).step,
    "one cycle": lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, 9).step,
    "by hand": lambda optimizer: lambda: optimizer.param_groups[0].update(lr=7, weight_decay=7),
}


@pytest.mark.parametrize("schedule", SCHEDULERS.values(), ids=SCHEDULERS)
@pytest.mark.parametrize("rate", [float, torch.tensor])
@pytest.mark.parametrize("asked_before", [False, True])
def test_an_optimizer_keeps_its_initial_settings(schedule, rate, asked_before):
    new, used = (torch.optim.Adam(nn.Linear(1, 1).parameters(), rate(0.5)) for _ in range(2))
    schedule(new)
    advance = schedule(used)
    if asked_before:
        optimizer_traits([used])
    for _ in range(3):
        step(used)
        advance()
    assert agree(optimizer_traits([new]), optimizer_traits([used]))
    assert optimizer_traits([used])["optimizer"] == "Adam"


def test_each_setting_counts_and_so_do_those_of_groups():
    def traits(lr=0.1, decay=0.0, **options):
        weight, bias = nn.Linear(1, 1).parameters()
        groups = [{"params": [weight], "weight_decay": decay}, {"params": [bias]}]
        return optimizer_traits([torch.optim.AdamW(groups, lr, **options)])

    assert traits()["optimizer lr"] == "0.1"
    assert traits() == traits(foreach=True)
    for other in (traits(lr=0.2), traits(decay=0.3), traits(betas=(0.5, 0.9))):
        assert not agree(traits(), other)


def test_the_traits_are_few_however_many_optimizers_there_are():
    optimizers = [
        torch.optim.Optimizer(nn.Linear(1, 1).parameters(), {f"a{index}": 1, "hook": object()})
        for index in range(100)
    ]
    traits = optimizer_traits(optimizers)
    assert 30 < len(traits) < 40
    assert "optimizer hook" not in traits
