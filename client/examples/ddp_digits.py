"""PyTorch DDP on scikit-learn's digits, which resumes exactly where it was killed.

    torchrun --nproc-per-node 2 --max-restarts 5 ddp_digits.py --output final.pt

Model and optimizer are the same on all ranks, so the chief's are kept. Each rank's random state,
which drives its dropout, goes in its shard. The order of the data follows from the position.
SIGTERM to any rank has all of them save after the same step, and stop.
"""

import argparse
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.distributed import PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous
from torch.nn.parallel import DistributedDataParallel

import epochd
import epochd.torch

BATCH = 32
SAVE_EVERY_STEPS = 5


def connect_ranks(job: epochd.Job) -> None:
    """torchrun's store outlives a restart, and the last launch's addresses must not be reused."""
    store, _, _ = next(rendezvous("env://"))
    launch = PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    dist.init_process_group("gloo", store=launch, rank=job.rank, world_size=job.world_size)


class Trainer:
    def __init__(self, job: epochd.Job) -> None:
        self.job = job
        digits = load_digits()
        self.images = torch.tensor(digits.data, dtype=torch.float32) / 16
        self.labels = torch.tensor(digits.target)
        torch.manual_seed(job.rank)
        self.model = nn.Sequential(
            nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.2), nn.Linear(256, 10)
        )
        self.parallel = DistributedDataParallel(self.model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-3)

    def batches(self, epoch: int) -> tuple[torch.Tensor, ...]:
        order = torch.randperm(len(self.labels), generator=torch.Generator().manual_seed(epoch))
        share = len(order) // self.job.world_size
        return torch.split(order[self.job.rank * share :][:share], BATCH)

    def learn(self, batch: torch.Tensor) -> float:
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.parallel(self.images[batch]), self.labels[batch])
        torch.autograd.backward(loss)
        self.optimizer.step()
        return loss.item()


class ThroughFiles:
    """The framework writes files of its own."""

    def __init__(self, job: epochd.Job, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.job, self.model, self.optimizer = job, model, optimizer

    def restore(self) -> None:
        if saved := self.job.restore():
            self.model.load_state_dict(torch.load(saved.path / "model.pt"))
            self.optimizer.load_state_dict(torch.load(saved.path / "optimizer.pt"))
            torch.set_rng_state(torch.load(saved.shard() / "rng.pt"))

    def save(self, epoch: int, step: int, metrics: dict[str, float]) -> None:
        with self.job.backup(epoch, step=step, metrics=metrics) as backup:
            torch.save(self.model.state_dict(), backup.path / "model.pt")
            torch.save(self.optimizer.state_dict(), backup.path / "optimizer.pt")
            torch.save(torch.get_rng_state(), backup.shard() / "rng.pt")


def train(job: epochd.Job, arguments: argparse.Namespace) -> None:
    trainer = Trainer(job)
    # A Checkpointer copies the tensors into shared memory, and the daemon writes them.
    way = ThroughFiles if arguments.save == "backup" else epochd.torch.Checkpointer
    checkpointer = way(job, model=trainer.model, optimizer=trainer.optimizer)
    job.series("backup", every_steps=SAVE_EVERY_STEPS)
    job.stop_on(signal.SIGTERM)
    checkpointer.restore()
    start = job.resume_at
    print(f"rank {job.rank} is pid {os.getpid()}, and starts at {tuple(start)}", flush=True)

    for epoch in range(start.epoch, arguments.epochs):
        batches = trainer.batches(epoch)
        for step, batch in enumerate(batches):
            if (epoch, step) < start:
                continue
            loss = trainer.learn(batch)
            is_last = (epoch + 1, step + 1) == (arguments.epochs, len(batches))
            if job.should_save(epoch, step, last=is_last):
                checkpointer.save(epoch, step, {"loss": loss})
            if job.should_stop:
                print(f"rank {job.rank} stops after {(epoch, step)}", flush=True)
                return
            if step == 0 and job.is_chief:
                print(f"epoch {epoch}: loss {loss:.4f}", flush=True)

    # Until this program has exited cleanly, a relaunch trains nothing and goes on from here.
    job.finish()
    with job.output(arguments.output) as path:
        torch.save(trainer.model.state_dict(), path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on handwritten digits.")
    parser.add_argument("--job", default="digits")
    parser.add_argument("--save", choices=["backup", "snapshot"], default="snapshot")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()

    with epochd.join(arguments.job) as job:
        connect_ranks(job)
        train(job, arguments)
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
