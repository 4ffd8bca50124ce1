"""JOB DIRECTORY SHARDING: a small Llama, with the Trainer's own checkpoints and a best model.

KILL_AT is the step in which the last rank kills itself, and RESUME_FROM and PRETRAINED are
checkpoints.
"""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import deepspeed_on_cpu
import fsdp_on_cpu  # noqa: F401
import torch
import transformers
from accelerate import DistributedType, PartialState
from deepspeed.runtime.zero import GatheredParameters
from torch.distributed.tensor import DTensor
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

job, directory, sharding = sys.argv[1:]
rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
results = {"steps": []}


def whole(weight):
    with GatheredParameters(weight):
        return (weight.full_tensor() if isinstance(weight, DTensor) else weight).detach().clone()


def digest(model):
    weights = torch.cat([whole(weight).flatten() for weight in model.parameters()])
    return hashlib.sha256(weights.numpy().tobytes()).hexdigest()


class Watcher(TrainerCallback):
    def on_step_begin(self, args, state, control, model, **_):
        results.setdefault("first", digest(model))
        results["steps"].append(state.global_step)
        if rank == world_size - 1 and str(state.global_step) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)

    def on_step_end(self, args, state, control, model, optimizer, **_):
        results[f"after {state.global_step}"] = digest(model)
        weight = model.get_decoder().layers[0].mlp.down_proj.weight
        local = getattr(weight, "ds_tensor", getattr(weight, "_local_tensor", weight))
        results["share of weights"] = local.numel() / whole(weight).numel()
        inner = getattr(trainer.model_wrapped, "basic_optimizer", optimizer)
        moments = (state["exp_avg"] for state in inner.state.values())
        held = sum(getattr(each, "_local_tensor", each).numel() for each in moments)
        results["share of moments"] = held / size


is_loaded_sharded = sharding in ("loaded-tp", "loaded-fsdp")
# The Trainer itself cannot resume such a model, and so writes no checkpoint of it.
options = {"save_strategy": "no"}
if not is_loaded_sharded:
    options = {"save_steps": 2, "save_total_limit": 2, "load_best_model_at_end": True}
if sharding.startswith("fsdp"):
    kind = "SHARDED_STATE_DICT" if sharding == "fsdp-dcp" else "FULL_STATE_DICT"
    settings = {"version": 2, "state_dict_type": kind, "sync_module_states": False}
    options |= {"fsdp": True, "fsdp_config": settings}
    # Transformers 4 has these only from `accelerate launch`.
    os.environ.update(
        FSDP_VERSION="2", FSDP_STATE_DICT_TYPE=kind, FSDP_RESHARD_AFTER_FORWARD="true"
    )
elif sharding.startswith("zero"):
    sizes = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping")
    options |= {
        "deepspeed": deepspeed_on_cpu.config(int(sharding[4]), **dict.fromkeys(sizes, "auto"))
    }
args = TrainingArguments(
    directory,
    num_train_epochs=2,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    learning_rate=1e-2,
    optim="adamw_torch",
    eval_strategy="steps",
    eval_steps=2,
    metric_for_best_model="distance",
    greater_is_better=False,
    use_cpu=True,
    report_to="none",
    disable_tqdm=True,
    **options,
)
if sharding.startswith(("fsdp", "loaded-tp")):
    # Accelerate shards only on accelerators, though PyTorch does so on CPUs too.
    PartialState._shared_state["distributed_type"] = DistributedType.MULTI_GPU

transformers.set_seed(0)
shapes = {"vocab_size": 32, "hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
config = LlamaConfig(**shapes, num_hidden_layers=1, attention_dropout=0.1, tie_word_embeddings=True)
model = LlamaForCausalLM(config)
if pretrained := os.environ.get("PRETRAINED"):
    model = transformers.AutoModelForCausalLM.from_pretrained(pretrained)
size = sum(weight.numel() for weight in model.parameters())
if sharding == "fsdp-lora":
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["up_proj"]))
if is_loaded_sharded:
    model.save_pretrained(base := f"{directory}-base")
    torch.distributed.barrier()
    distributed = transformers.DistributedConfig(
        **{f"{sharding.removeprefix('loaded-')}_size": world_size}
    )
    model = LlamaForCausalLM.from_pretrained(base, distributed_config=distributed)
rows = [dict.fromkeys(("input_ids", "labels"), (torch.arange(6) + row) % 32) for row in range(32)]
trainer = Trainer(
    model,
    args,
    train_dataset=rows,
    eval_dataset=rows[:4],
    compute_metrics=lambda _: {"distance": abs(trainer.state.global_step - 2)},
    callbacks=[Watcher],
)
torch.manual_seed(rank)
if job:
    import epochd.transformers

    epochd.transformers.attach(trainer, job, policy={"every_steps": 1, "flush_seconds": 600})
results["loss"] = trainer.train(os.environ.get("RESUME_FROM")).training_loss
results["best"] = args.load_best_model_at_end and digest(trainer.model)
if rank == 0:
    Path(directory, "results.json").write_text(json.dumps(results))
