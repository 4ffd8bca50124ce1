"""Trains in child processes until a stop flag, and then fine-tunes the same model.

Usage: lightning_children.py JOB, where an empty JOB trains without epochd.
"""

import sys

import lightning.pytorch as pl
import torch
from torch.utils.data import DataLoader

from epochd.lightning import BackupAndRestore


class Counter(pl.LightningModule):
    """Each step adds one to its weight."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return -self.weight

    def on_train_epoch_end(self):
        if self.weight == 2:
            self.trainer.should_stop = True

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


model = Counter()
for epochs in (9, 3):
    trainer = pl.Trainer(
        accelerator="cpu",
        strategy="ddp_fork",
        devices=1,
        max_epochs=epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        callbacks=[BackupAndRestore(sys.argv[1])] if sys.argv[1] else [],
    )
    trainer.fit(model, DataLoader([0]))
print(f"{model.weight.item():.0f} steps in all")
