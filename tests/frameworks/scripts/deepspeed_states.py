"""some|more DIRECTORY: on two ranks, a DeepSpeed engine's states against its own files."""

import io
import sys
from pathlib import Path

import deepspeed
import deepspeed_on_cpu
import pytest
import torch
from accelerate_loops import names_in
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

import epochd
from epochd._torch_common import deepspeed_engine

BF16 = {"bf16": {"enabled": True}}
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 18, "loss_scale_window": 2}}
OFFLOAD = {"offload_optimizer": {"device": "cpu"}}
CASES = [(2, {}), (3, BF16)]
MORE_CASES = [
    *[(0, {}), (0, BF16), (0, FP16), (1, {}), (1, BF16)],
    *[(2, BF16), (2, FP16), (3, {}), (3, FP16)],
    (2, {"zero_optimization": OFFLOAD | {"round_robin_gradients": True}}),
    (3, {"zero_optimization": OFFLOAD | {"offload_param": {"device": "cpu"}}}),
    (3, {"zero_optimization": {"sub_group_size": 16}}),
]
# The oldest cannot save this one itself.
if not deepspeed_on_cpu.IS_OLDEST:
    MORE_CASES.append((1, BF16 | {"data_types": {"grad_accum_dtype": "fp32"}}))


class Centered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(5))

    def forward(self, x):
        self.mean += (x.detach().mean(0) - self.mean) / 2
        return x - self.mean.to(x.dtype)


def make_engine(stage, settings, seed):
    """It has a tied weight, a frozen one, buffers, and sizes that two ranks do not divide."""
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


def owns_of_all(states):
    torch.distributed.all_gather_object(gathered := [None, None], states)
    return [unpickled(each)[1] for each in gathered]


def check_resumes(case, directory):
    engine = make_engine(*case, seed=0)
    expected = train(engine, 0, 6)
    engine = make_engine(*case, seed=0)
    if case == (0, BF16) and deepspeed_on_cpu.IS_OLDEST:
        with pytest.raises(epochd.Invalid, match="bf16 without ZeRO"):
            deepspeed_engine.check_supported(engine)
        return
    deepspeed_engine.check_supported(engine)
    midway = train(engine, 0, 4)
    states = pickled(deepspeed_engine.get_states(engine))
    assert train(engine, 4, 6) == expected, "getting the states changes nothing"

    engine = make_engine(*case, seed=1)
    deepspeed_engine.load(engine, *unpickled(states))
    assert weights_of(engine) == midway, case
    engine.save_checkpoint(directory / "stock", client_state={"mine": 1})
    assert train(engine, 4, 6) == expected, case

    shared, own = unpickled(states)
    deepspeed_engine.write_checkpoint(shared, [own], directory / "each", client_state={"mine": 1})
    owns = owns_of_all(states)
    engine = make_engine(*case, seed=1)
    assert engine.load_checkpoint(directory / "each")[1]["mine"] == 1
    # DeepSpeed's files have only the first rank's buffers.
    engine.module[-1].mean.copy_(own["buffers"]["4.mean"])
    assert train(engine, 4, 6) == expected, case

    if engine.global_rank == 0:
        assert listed(deepspeed_engine.whole_weights(shared, owns)) == midway, case
        deepspeed_engine.write_checkpoint(shared, owns, directory / "all")
        assert names_in(directory / "all") == names_in(directory / "stock"), case
    if engine.global_rank == 0 and case[0] and "data_types" not in case[1]:
        ours, stock = (directory / "all", directory / "stock")
        merged = map(get_fp32_state_dict_from_zero_checkpoint, (ours, stock))
        assert listed(next(merged)) == listed(next(merged)), case


def check_a_part_of_the_model():
    """Frozen weights are left out, and those that the optimizer was not given are not."""

    def make(seed):
        torch.manual_seed(0)
        model = torch.nn.Sequential(*(torch.nn.Linear(5, 5) for _ in range(3)))
        model[0].requires_grad_(False)
        torch.manual_seed(seed)
        model[1].reset_parameters()
        return deepspeed.initialize(
            model=model,
            optimizer=torch.optim.AdamW(model[2].parameters(), 0.01),
            config=deepspeed_on_cpu.config(3, train_micro_batch_size_per_gpu=4),
        )[0]

    engine = make(seed=0)
    expected = weights_of(engine)
    states = pickled(deepspeed_engine.get_states(engine, exclude_frozen=True))
    deepspeed_engine.load(engine := make(seed=1), *unpickled(states))
    assert weights_of(engine) == expected
    whole = deepspeed_engine.whole_weights(unpickled(states)[0], owns_of_all(states))
    assert listed(whole) == {name: each for name, each in expected.items() if name[0] != "0"}


def check_refusals():
    states = pickled(deepspeed_engine.get_states(make_engine(3, {}, seed=0)))
    for case, message in [
        ((2, {}), "the ZeRO stage was 3, and is now 2"),
        ((3, BF16), "the precision was torch.float32, and is now torch.bfloat16"),
        ((3, {"zero_optimization": {"sub_group_size": 1}}), "the order and groups of what trains"),
    ]:
        engine = make_engine(*case, seed=1)
        before = weights_of(engine)
        with pytest.raises(epochd.Invalid, match=message):
            deepspeed_engine.load(engine, *unpickled(states))
        assert weights_of(engine) == before
    elastic = make_engine(2, {"zero_optimization": {"elastic_checkpoint": True}}, seed=0)
    with pytest.raises(epochd.Invalid, match="with elastic_checkpoint"):
        deepspeed_engine.check_supported(elastic)


for index, each in enumerate(CASES if sys.argv[1] == "some" else MORE_CASES):
    check_resumes(each, Path(sys.argv[2], str(index)))
(check_refusals if sys.argv[1] == "some" else check_a_part_of_the_model)()
