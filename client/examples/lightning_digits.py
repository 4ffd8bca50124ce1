"""Lightning with DDP on scikit-learn's digits. Kill it and start it again: it resumes exactly.

python lightning_digits.py --devices 2 --output final.pt
"""

import argparse
from pathlib import Path

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from epochd.lightning import BackupAndRestore

Batch = tuple[torch.Tensor, ...]


class Classifier(LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 10)
        )

    def setup(self, stage: str) -> None:
        # Each rank drops other units.
        torch.manual_seed(self.global_rank)

    def train_dataloader(self) -> DataLoader[Batch]:
        digits = load_digits()
        images = torch.tensor(digits.data, dtype=torch.float32) / 16
        return DataLoader(TensorDataset(images, torch.tensor(digits.target)), 64, shuffle=True)

    def training_step(self, batch: Batch) -> torch.Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.layers(images), labels)

    def configure_optimizers(self) -> dict[str, object]:
        optimizer = torch.optim.AdamW(self.parameters(), lr=3e-3)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on handwritten digits.")
    parser.add_argument("--job", default="digits")
    parser.add_argument("--devices", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()

    seed_everything(0)
    model = Classifier()
    backup = BackupAndRestore(arguments.job, policy={"every_steps": 19})
    trainer = Trainer(
        callbacks=[backup],
        accelerator="cpu",
        strategy="ddp",
        devices=arguments.devices,
        max_epochs=arguments.epochs,
        enable_checkpointing=False,
        logger=False,
    )
    trainer.fit(model)
    if trainer.is_global_zero:
        torch.save(model.state_dict(), arguments.output)


if __name__ == "__main__":
    main()
