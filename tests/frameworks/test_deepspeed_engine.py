"""A DeepSpeed engine's state as values, against the engine's own files."""

import io
import multiprocessing
import os
import re

import deepspeed_on_cpu  # isort: skip

import deepspeed
import pytest
import torch
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from torch_ranks import launch

import epochd
from epochd._torch_common import deepspeed_engine

multiprocessing.set_forkserver_preload(["pytest", "deepspeed"])

BF16 = {"bf16": {"enabled": True}}
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 18, "loss_scale_window": 2}}
OFFLOAD = {"offload_optimizer": {"device": "cpu"}}
CASES = [(0, {}), (1, BF16), (2, {}), (3, BF16)]
MORE_CASES = [
    *[(0, BF16), (0, FP16), (1, {}), (2, BF16), (2, FP16), (3, {}), (3, FP16)],
    (1, BF16 | {"data_types": {"grad_accum_dtype": "fp32"}}),
    (2, {"zero_optimization": OFFLOAD | {"round_robin_gradients": True}}),
    (3, {"zero_optimization": OFFLOAD | {"offload_param": {"device": "cpu"}}}),
    (3, {"zero_optimization": {"sub_group_size": 16}}),
]


class Centered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(5))

    def forward(self, x):
        self.mean += (x.detach().mean(0) - self.mean) / 2
        return x - self.mean.to(x.dtype)


def make_engine(stage, settings, seed):
    """It has a tied weight, a frozen one, buffers, and sizes that two ranks do not divide."""
    os.environ["LOCAL_RANK"] = "0"
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(5, 5) for _ in range(4)]
    layers[2].weight = layers[0].weight
    layers[1].requires_grad_(False)
    model = torch.nn.Sequential(*layers, Centered())
    trained = [each for each in model.parameters() if each.requires_grad]
    groups = [{"params": trained[:2]}, {"params": trained[2:], "weight_decay": 0}]
    settings = settings | {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2}
    return deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(groups, 0.01),
        lr_scheduler=lambda optimizer: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9),
        config=deepspeed_on_cpu.config(stage, **settings),
    )[0]


def train(engine, start, stop):
    for batch in range(2 * start, 2 * stop):
        assert deepspeed_engine.is_between_steps(engine) == (batch % 2 == 0)
        generator = torch.Generator().manual_seed(2 * batch + engine.global_rank)
        x, y = torch.rand(2, 4, 5, generator=generator).to(engine.get_data_types()[0])
        engine.backward((engine(x) - y).float().pow(2).mean())
        engine.step()
    return weights_of(engine)


def listed(state_dict):
    return {name: (each.dtype, each.tolist()) for name, each in state_dict.items()}


def weights_of(engine):
    with deepspeed.zero.GatheredParameters(list(engine.module.parameters())):
        return listed(engine.module.state_dict())


def pickled(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def unpickled(data):
    return torch.load(io.BytesIO(data), weights_only=False)


def resume_in_each_way(cases, directory):
    results = []
    for index, case in enumerate(cases):
        expected = train(make_engine(*case, seed=0), 0, 6)
        engine = make_engine(*case, seed=0)
        deepspeed_engine.check_supported(engine)
        midway = train(engine, 0, 4)
        states = pickled(deepspeed_engine.get_states(engine))
        assert train(engine, 4, 6) == expected, "getting the states changes nothing"

        engine = make_engine(*case, seed=1)
        deepspeed_engine.load(engine, *unpickled(states))
        assert weights_of(engine) == midway, case
        engine.save_checkpoint(directory / f"stock-{index}", client_state={"mine": 1})
        assert train(engine, 4, 6) == expected, case

        shared, own = unpickled(states)
        ours = directory / f"ours-{index}"
        deepspeed_engine.write_checkpoint(shared, [own], ours, client_state={"mine": 1})
        torch.distributed.barrier()
        engine = make_engine(*case, seed=1)
        assert engine.load_checkpoint(ours)[1]["mine"] == 1
        # DeepSpeed's files have only the first rank's buffers.
        engine.module[-1].mean.copy_(own["buffers"]["4.mean"])
        assert train(engine, 4, 6) == expected, case
        results.append((states, midway))
    return results


def names_in(directory):
    return sorted(path.relative_to(directory) for path in directory.rglob("*"))


@pytest.mark.parametrize("cases", [CASES, pytest.param(MORE_CASES, marks=pytest.mark.soak)])
def test_states_resume_exactly_and_give_the_engines_own_files(node, scratch, cases):
    results = launch([node] * 2, resume_in_each_way, cases, scratch)
    assert all(results)
    for index, ((first, weights), (second, _)) in enumerate(zip(*results, strict=True)):
        (shared, own), (_, other) = unpickled(first), unpickled(second)
        assert listed(deepspeed_engine.whole_weights(shared, [own, other])) == weights
        ours, stock = scratch / f"all-{index}", scratch / f"stock-{index}"
        deepspeed_engine.write_checkpoint(shared, [own, other], ours)
        assert names_in(ours) == names_in(stock)
        if cases[index][0] and "data_types" not in cases[index][1]:
            merged = map(get_fp32_state_dict_from_zero_checkpoint, (ours, stock))
            assert listed(next(merged)) == listed(next(merged))


def save_from(stage):
    return pickled(deepspeed_engine.get_states(make_engine(stage, {}, seed=0)))


def resume_a_part_of_the_model():
    def make(seed):
        os.environ["LOCAL_RANK"] = "0"
        torch.manual_seed(0)
        model = torch.nn.Sequential(*(torch.nn.Linear(5, 5) for _ in range(3)))
        model[0].requires_grad_(False)
        torch.manual_seed(seed)
        model[1].reset_parameters()
        settings = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2}
        return deepspeed.initialize(
            model=model,
            optimizer=torch.optim.AdamW(model[2].parameters(), 0.01),
            config=deepspeed_on_cpu.config(3, **settings),
        )[0]

    engine = make(seed=0)
    expected = weights_of(engine)
    states = pickled(deepspeed_engine.get_states(engine, exclude_frozen=True))
    deepspeed_engine.load(engine := make(seed=1), *unpickled(states))
    assert weights_of(engine) == expected
    return states, expected


@pytest.mark.soak
def test_frozen_weights_can_be_left_out_and_those_outside_the_optimizer_stay(node):
    (first, expected), (second, _) = launch([node] * 2, resume_a_part_of_the_model)
    (shared, own), (_, other) = unpickled(first), unpickled(second)
    whole = deepspeed_engine.whole_weights(shared, [own, other])
    assert listed(whole) == {name: each for name, each in expected.items() if name[0] != "0"}


def refuse(states):
    messages = []
    for case in [(2, {}), (3, BF16), (3, {})]:
        engine = make_engine(*case, seed=1)
        before = weights_of(engine)
        with pytest.raises(epochd.Invalid) as refusal:
            deepspeed_engine.load(engine, *unpickled(states))
        assert weights_of(engine) == before
        messages.append(re.search(r"backup: (.*)\. Launch", str(refusal.value))[1])
    with pytest.raises(epochd.Invalid, match="with elastic_checkpoint"):
        elastic = {"zero_optimization": {"elastic_checkpoint": True}}
        deepspeed_engine.check_supported(make_engine(2, elastic, seed=0))
    return messages


def test_another_layout_is_refused_before_anything_is_loaded(node):
    states, _ = launch([node] * 2, save_from, 3)
    assert launch([node], refuse, states) == [
        [
            "the ZeRO stage was 3, and is now 2",
            "the precision was torch.float32, and is now torch.bfloat16",
            "the number of ranks was 2, and is now 1",
        ]
    ]
