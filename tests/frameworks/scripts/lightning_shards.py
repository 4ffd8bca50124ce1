"""One rank of a fit with a sharded model: lightning_shards.py STRATEGY JOB DIRECTORY

An empty JOB trains with no way to import epochd. At the end, Lightning's own checkpoint goes to
DIRECTORY/end.ckpt. OPTIONS, in JSON, changes the defaults below.
"""

import json
import os
import signal
import sys
import types

import deepspeed_on_cpu
import fsdp_on_cpu  # noqa: F401
import lightning.pytorch as pl
import torch
from lightning.pytorch import strategies
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.distributed import fsdp
from torch.distributed.tensor import parallel
from torch.utils.data import DataLoader

Fsdp = fsdp.FullyShardedDataParallel

ROWS = torch.linspace(-9, 9, 64).reshape(16, 4).sin()
DEFAULTS = {
    "kill_at": None,
    "stop_at": None,
    "epochs": 3,
    "policy": {"every_steps": 1, "flush_seconds": 600},
    "ckpt_path": None,
    "best": False,
    "accumulate": 1,
    "manual": False,
    # All ranks have the same data and no dropout, so that their number changes next to nothing.
    "alike": False,
}
OPTIONS = types.SimpleNamespace(**DEFAULTS | json.loads(os.environ.get("OPTIONS", "{}")))


class CpuFsdp(strategies.FSDPStrategy):
    """Lightning lets only a subclass have CPUs, and would give FSDP the index of a GPU."""

    def _setup_model(self, model):
        return Fsdp(model, device_id=self.root_device, **self.kwargs)

    def lightning_module_state_dict(self):
        """PyTorch 2.6 frees the weights when it is to move them from a CPU to a CPU."""
        config = fsdp.FullStateDictConfig(offload_to_cpu=False, rank0_only=True)
        with Fsdp.state_dict_type(self.model, fsdp.StateDictType.FULL_STATE_DICT, config):
            return self.model.state_dict()

    def optimizer_state(self, optimizer):
        """Lightning's own fails on flat parameters, and on a CPU mixes up Adam's two moments."""
        config = {"optim_state_dict_config": fsdp.FullOptimStateDictConfig(offload_to_cpu=False)}
        with Fsdp.state_dict_type(self.model, fsdp.StateDictType.FULL_STATE_DICT, **config):
            state = Fsdp.optim_state_dict(self.model, optimizer)
        if not self.kwargs["use_orig_params"]:
            return state
        return Fsdp.rekey_optim_state_dict(state, fsdp.OptimStateKeyType.PARAM_ID, self.model)


class CpuDeepSpeed(strategies.DeepSpeedStrategy):
    """Without the checks for GPUs."""

    def setup_environment(self):
        strategies.DDPStrategy.setup_environment(self)

    def setup_distributed(self):
        self.set_world_ranks()
        self._init_deepspeed_distributed()

    def _setup_model_and_optimizer(self, model, optimizer, lr_scheduler=None):
        parts = {"model": model, "optimizer": optimizer, "lr_scheduler": lr_scheduler}
        return deepspeed_on_cpu.deepspeed.initialize(config=self.config, **parts)[:2]


def make_strategy(kind, ranks):
    if kind.startswith("zero"):
        config = deepspeed_on_cpu.config(int(kind[-1]), train_micro_batch_size_per_gpu=2)
        return CpuDeepSpeed(config=config)
    if kind.startswith("fsdp1"):
        return CpuFsdp(auto_wrap_policy={nn.Sequential}, use_orig_params=kind == "fsdp1")
    mesh = (1, ranks) if kind == "tensor" else (ranks, 1)
    return strategies.ModelParallelStrategy(*mesh, save_distributed_checkpoint=OPTIONS.best)


def local_size(parameter):
    return (parameter.to_local() if hasattr(parameter, "to_local") else parameter).numel()


class Model(pl.LightningModule):
    def __init__(self, kind=None):
        super().__init__()
        self.kind = kind
        self.automatic_optimization = not OPTIONS.manual
        self.block = nn.Sequential(nn.Linear(4, 10), nn.Tanh(), nn.Linear(10, 7))
        self.norm = nn.BatchNorm1d(7)
        self.head = nn.Linear(7, 1)

    def configure_model(self):
        if self.kind == "fsdp2":
            for layer in (self.block, self.norm, self.head):
                fsdp.fully_shard(layer, mesh=self.device_mesh["data_parallel"])
        elif self.kind == "tensor":
            plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
            parallel.parallelize_module(self.block, self.device_mesh["tensor_parallel"], plan)

    def on_train_start(self):
        optimizer = self.trainer.optimizers[0]
        groups = getattr(optimizer, "optimizer", optimizer).param_groups
        trained = [each for group in groups for each in group["params"]]
        trained = getattr(optimizer, "fp32_partitioned_groups_flat", trained)
        print(f"trains {sum(map(local_size, trained))} numbers.", flush=True)
        if not OPTIONS.alike and self.kind != "tensor" and not self.global_step:
            torch.manual_seed(self.global_rank)

    def training_step(self, batch, index):
        count = self.trainer.fit_loop.total_batch_idx
        print(f"batch {count}.", flush=True)
        if count == OPTIONS.kill_at:
            # All have handed over the step before.
            self.trainer.strategy.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        self.trainer.should_stop |= count == OPTIONS.stop_at
        hidden = nn.functional.dropout(self.block(batch), 0.0 if OPTIONS.alike else 0.3)
        # With two rows to a batch, the norm would blow up any rounding.
        normed = self.norm(hidden).tanh() * (not OPTIONS.alike)
        loss = (self.head(normed + hidden) - batch[:, :1]).square().mean()
        if self.automatic_optimization:
            return loss
        self.manual_backward(loss)
        self.optimizers().step()
        if index % 2:
            self.optimizers().zero_grad()
        return None

    def validation_step(self, batch):
        self.head(self.norm(self.block(batch)))
        self.log("score", [3.0, 1.0, 2.0, 4.0][self.current_epoch])

    def configure_optimizers(self):
        # Not in the model's order.
        parameters = [*self.trainer.model.parameters()]
        groups = [{"params": parameters[1::2], "weight_decay": 0}, {"params": parameters[::2]}]
        optimizer = torch.optim.AdamW(groups, 0.01, eps=1e-4)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


def main(kind, job, directory):
    callbacks = [ModelCheckpoint(f"{directory}/best", monitor="score")] if OPTIONS.best else []
    if job:
        from epochd.lightning import BackupAndRestore

        callbacks.append(BackupAndRestore(job, policy=OPTIONS.policy))
    else:
        sys.modules.update({name: None for name in sys.modules if name.startswith("epochd")})
    pl.seed_everything(0, verbose=False)
    ranks = int(os.environ["RANKS"])
    trainer = pl.Trainer(
        callbacks=callbacks,
        accelerator="cpu",
        strategy=make_strategy(kind, ranks),
        devices=ranks,
        max_epochs=OPTIONS.epochs,
        accumulate_grad_batches=OPTIONS.accumulate,
        use_distributed_sampler=not OPTIONS.alike,
        default_root_dir=directory,
        logger=False,
        enable_checkpointing=OPTIONS.best,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    rows = ROWS[:8] if OPTIONS.alike or kind == "tensor" else ROWS
    loaders = DataLoader(rows, 2, shuffle=not OPTIONS.alike), DataLoader(ROWS[:4], 2)
    trainer.fit(Model(kind), *loaders, ckpt_path=OPTIONS.ckpt_path)
    trainer.save_checkpoint(f"{directory}/end.ckpt")
    if OPTIONS.ckpt_path and not kind.startswith("zero"):
        loaded = Model.load_from_checkpoint(OPTIONS.ckpt_path)
        print(f"loaded {sum(map(local_size, loaded.parameters()))} numbers.")


if __name__ == "__main__":
    main(*sys.argv[1:])
