"""PyTorch DDP on scikit-learn's digits, which resumes exactly where it was killed.

    torchrun --nproc-per-node 2 --max-restarts 5 ddp_digits.py --save snapshot --output final.pt

Model and optimizer are the same on all ranks, so the chief's are kept. Each rank's random state,
which drives its dropout, goes in its shard. The order of the data follows from the position.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.distributed import PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous
from torch.nn.parallel import DistributedDataParallel

import epochd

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

    def state(self) -> dict[str, torch.Tensor]:
        state = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            state |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        return state

    def load_state(self, state: dict[str, torch.Tensor]) -> None:
        model, optimizer = {}, self.optimizer.state_dict()
        for key, value in state.items():
            match key.split("/"):
                case ["model", name]:
                    model[name] = value
                case ["optimizer", index, name]:
                    optimizer["state"].setdefault(int(index), {})[name] = value
        self.model.load_state_dict(model)
        self.optimizer.load_state_dict(optimizer)


class ThroughFiles:
    """The framework writes files of its own."""

    @staticmethod
    def save(trainer: Trainer, epoch: int, step: int, loss: float) -> None:
        with trainer.job.backup(epoch, step=step, metrics={"loss": loss}) as backup:
            torch.save(trainer.state(), backup.path / "state.pt")
            torch.save(torch.get_rng_state(), backup.shard() / "rng.pt")

    @staticmethod
    def load(trainer: Trainer, saved: epochd.Checkpoint) -> None:
        trainer.load_state(torch.load(saved.path / "state.pt"))
        torch.set_rng_state(torch.load(saved.shard() / "rng.pt"))


class ThroughSnapshots:
    """The tensors are copied into shared memory, and the daemon writes them."""

    @staticmethod
    def save(trainer: Trainer, epoch: int, step: int, loss: float) -> None:
        shard = {"rng": torch.get_rng_state()}
        trainer.job.snapshot(epoch, trainer.state(), shard=shard, step=step, metrics={"loss": loss})

    @staticmethod
    def load(trainer: Trainer, saved: epochd.Checkpoint) -> None:
        trainer.load_state({name: torch.tensor(array) for name, array in saved.tensors().items()})
        torch.set_rng_state(torch.tensor(saved.shard_tensors()["rng"]))


def train(job: epochd.Job, arguments: argparse.Namespace) -> None:
    way = ThroughFiles() if arguments.save == "backup" else ThroughSnapshots()
    trainer = Trainer(job)
    if saved := job.restore():
        way.load(trainer, saved)
    start = job.resume_at
    print(f"rank {job.rank} is pid {os.getpid()}, and starts at {tuple(start)}", flush=True)

    for epoch in range(start.epoch, arguments.epochs):
        for step, batch in enumerate(trainer.batches(epoch)):
            if (epoch, step) < start:
                continue
            loss = trainer.learn(batch)
            if step % SAVE_EVERY_STEPS == 0:
                way.save(trainer, epoch, step, loss)
            if step == 0 and job.is_chief:
                print(f"epoch {epoch}: loss {loss:.4f}", flush=True)

    if job.is_chief:
        torch.save(trainer.model.state_dict(), arguments.output)
    job.delete_backup()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on handwritten digits.")
    parser.add_argument("--job", default="digits")
    parser.add_argument("--save", choices=["backup", "snapshot"], default="backup")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()

    with epochd.join(arguments.job) as job:
        # A rank may have been killed after the very end.
        if job.finished:
            print(f"the job {arguments.job} has already finished; choose another --job")
            return
        connect_ranks(job)
        train(job, arguments)
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
