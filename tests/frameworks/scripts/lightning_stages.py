"""Trains and then fine-tunes, as a user's script does: lightning_stages.py JOB DIRECTORY [STRATEGY]

With a JOB, it backs up every few steps. KILL_AT names a place at which the process kills itself.
"""

import os
import signal
import sys
import threading
from pathlib import Path

import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader

from epochd.lightning import BackupAndRestore

ROWS = torch.linspace(-1, 1, 96).reshape(24, 4).sin()
# Each stage's best is not its last, and the first stops early.
SCORES = [3.0, 1.0, 2.0, 2.5, 0.5, 0.1]


def reach(place):
    print(f"reached {place}.\n", end="", flush=True)
    if place == os.environ.get("KILL_AT"):
        target = int(os.environ["PROGRAM"]) if "KILL_PARENT" in os.environ else os.getpid()
        os.kill(target, getattr(signal, os.environ.get("KILL_WITH", "SIGKILL")))


def save_in_two_parts(checkpoint, file, save=torch.save):
    """Only the writes in the background are on another thread."""
    if threading.current_thread() is not threading.main_thread():
        file.write(b"cut short")
        file.flush()
        reach(f"write {checkpoint['global_step']}")
        file.seek(0)
    save(checkpoint, file)


class Seen(pl.Callback):
    """Its state differs from rank to rank, and ends up in the weights."""

    total = 0.0

    def on_train_batch_end(self, trainer, model, outputs, batch, index):
        self.total += float(batch.sum())

    def on_train_batch_start(self, trainer, model, batch, index):
        model.shift = self.total / 100
        # Each rank finds it, though the chief writes it in the background.
        assert Path(trainer.checkpoint_callback.best_model_path).exists()

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


class Model(pl.LightningModule):
    stage = 0

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1)
        )

    def training_step(self, batch):
        if self.global_rank == self.trainer.world_size - 1:
            reach(f"step {self.stage} {self.global_step}")
        loss = (self.layers(batch) - self.shift).square().mean()
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch):
        self.log("score", SCORES[self.current_epoch], sync_dist=True)

    def on_train_end(self):
        reach(f"on_train_end {self.stage}")
        self.layers[0].bias.data += 1

    def on_fit_end(self):
        reach(f"on_fit_end {self.stage}")

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.1 / (1 + self.stage))
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


def main(job, directory, strategy="auto"):
    os.environ["PROGRAM"] = str(os.getpid())
    torch.save = save_in_two_parts
    directory = Path(directory)
    pl.seed_everything(0, verbose=False)
    model, results = Model(), {}
    # PyTorch cannot send a generator to a spawned process.
    generator = None if strategy == "ddp_spawn" else torch.Generator().manual_seed(1)
    loader = DataLoader(ROWS, 4, shuffle=True, generator=generator)
    for model.stage, epochs in enumerate([6, 3]):
        # The first goes where the logger says, and the second to a place of its own.
        place = {"dirpath": directory / "tuned", "save_last": True} if model.stage else {}
        best = ModelCheckpoint(monitor="score", save_top_k=1 + model.stage, **place)
        callbacks = [best, EarlyStopping("score", patience=2), Seen()]
        trainer = pl.Trainer(
            callbacks=callbacks + [BackupAndRestore(job, policy={"every_steps": 5})] * bool(job),
            accelerator="cpu",
            strategy=strategy,
            devices=1 if strategy == "auto" else 2,
            max_epochs=epochs,
            default_root_dir=directory,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(model, loader, DataLoader(ROWS, 12))
        reach(f"after {model.stage}")
        results[f"best {model.stage}"] = torch.load(best.best_model_path)["state_dict"]
        results[f"name {model.stage}"] = Path(best.best_model_path).name
        results[f"metrics {model.stage}"] = dict(trainer.callback_metrics)
    if trainer.is_global_zero:
        torch.save(results | {"last": model.state_dict()}, directory / "results.pt")


if __name__ == "__main__":
    main(*sys.argv[1:])
