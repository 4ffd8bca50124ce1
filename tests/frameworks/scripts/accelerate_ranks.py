"""KIND ACTION DIRECTORY [BATCH]: a usual loop under "ddp", "fsdp", "fsdp-full" or "zero-N".

"fsdp-local" has an optimizer whose state is not in DTensors. "apart" is LocalSGD.

The actions: "plain" trains without epochd, and calls save_state after an epoch. "train" has epochd,
and kills itself at BATCH. "export" writes the backup, and "load" calls load_state.
"""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import accelerate_loops as loops
import deepspeed
import deepspeed_on_cpu
import fsdp_on_cpu  # noqa: F401
import torch
from accelerate import (
    DeepSpeedPlugin,
    DistributedType,
    FullyShardedDataParallelPlugin,
    PartialState,
)

kind, action, directory = sys.argv[1], sys.argv[2], Path(sys.argv[3])
fatal_batch = int(sys.argv[4]) if sys.argv[4:] else None
at_first_batch = {}
batches = itertools.count()


def begin():
    if kind.startswith("zero"):
        settings = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2}
        config = deepspeed_on_cpu.config(int(kind[-1]), **settings)
        plugin = DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)
        return loops.begin(deepspeed_plugin=plugin, gradient_accumulation_steps=2)
    accelerator = loops.begin(gradient_accumulation_steps=1 if kind == "apart" else 2)
    if kind.startswith("fsdp"):
        # Accelerate would take DDP on CPUs.
        PartialState().distributed_type = accelerator.state.distributed_type = DistributedType.FSDP
        accelerator.state.fsdp_plugin = FullyShardedDataParallelPlugin(
            fsdp_version=2,
            state_dict_type="FULL_STATE_DICT" if kind == "fsdp-full" else "SHARDED_STATE_DICT",
            cpu_ram_efficient_loading=False,
        )
    return accelerator


def tick():
    if (batch := next(batches)) == 0 and accelerator.num_processes == 1:
        at_first_batch["first"] = describe(accelerator)
    if batch == fatal_batch:
        torch.distributed.barrier()
        os.kill(os.getpid(), signal.SIGKILL)


def describe(accelerator):
    """The whole weights, and this rank's part of everything else."""
    (model,), (optimizer,) = accelerator._models, accelerator._optimizers
    weight = next(model.parameters())
    local = getattr(weight, "ds_tensor", getattr(weight, "_local_tensor", weight))
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        weights = loops.listed(dict(model.named_parameters()))
    inner = getattr(model, "basic_optimizer", optimizer)
    return {
        "share": local.numel() / 24,
        "weights": weights,
        "optimizer": [loops.listed(state) for state in inner.state.values()],
        "others": [each.state_dict() for each in accelerator._schedulers],
        "registered": accelerator._custom_objects[0].average.item(),
        "random": torch.get_rng_state().tolist(),
    }


def report(results):
    assert ("epochd" in sys.modules) == (action == "train")
    print("results", json.dumps(results))
    # PyTorch 2.6 can hang if Gloo is destroyed while its threads still free a tensor.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    sys.exit()


def plain(accelerator, count):
    for epoch in range(count):
        yield epoch
        if epoch == 0 and directory.name:
            accelerator.save_state(directory)


def loading(accelerator, _):
    accelerator.load_state(directory)
    report(describe(accelerator))


def backed_up(accelerator, count):
    import epochd.accelerate

    policy = {"every_steps": 1, "every_epochs": 1, "flush_seconds": 600}
    own = ["batches", "at_first_batch"]
    return epochd.accelerate.epochs(accelerator, "job", count, policy=policy, ignore=own)


if action == "export":
    import epochd.accelerate

    with epochd.latest("job") as saved:
        epochd.accelerate.export(saved, directory)
    sys.exit()

accelerator = begin()
loop = {"plain": plain, "train": backed_up, "load": loading}[action]
optimizer_class = loops.LocalMomentum if kind == "fsdp-local" else torch.optim.AdamW
if kind == "apart":
    report({"outcome": loops.apart(loop, tick, accelerator), "batches": next(batches)})
outcome = loops.usual(loop, tick, accelerator, optimizer_class=optimizer_class)
report(describe(accelerator) | at_first_batch | {"outcome": outcome, "batches": next(batches)})
