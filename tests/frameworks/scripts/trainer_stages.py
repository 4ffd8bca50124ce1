"""JOB DIRECTORY [NAME]: trains until early stopping, fine-tunes the best model, and saves it.

With NAME, both stages keep their checkpoints under that one name.
"""

import json
import random
import sys
from pathlib import Path

import torch
from torch import nn
from transformers import (
    EarlyStoppingCallback,
    Trainer,
    TrainingArguments,
    default_data_collator,
    set_seed,
)

import epochd.transformers

job, directory = sys.argv[1], Path(sys.argv[2])
ROWS = [{"x": torch.arange(3.0) * i / 24, "labels": torch.tensor([i % 5 / 4])} for i in range(24)]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 1))

    def forward(self, x, labels):
        y = self.layers(x)
        return {"loss": (y - labels).pow(2).mean(), "logits": y}


def add_noise(rows):
    batch = default_data_collator(rows)
    return batch | {"x": batch["x"] + random.random() / 10}


def train(model, name, callbacks, **arguments):
    args = TrainingArguments(
        str(directory / (sys.argv[3] if sys.argv[3:] else name)),
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        load_best_model_at_end=True,
        logging_steps=4,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        **arguments,
    )
    trainer = Trainer(model, args, add_noise, ROWS, ROWS[:4], callbacks=callbacks)
    if job:
        epochd.transformers.attach(trainer, job, policy={"every_steps": 3})
    output = trainer.train()
    best = Path(trainer.state.best_model_checkpoint).name
    return trainer, [output.global_step, round(output.training_loss, 5), best]


set_seed(0)
by_steps = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2, "save_total_limit": 2}
first, results = train(
    Net(), "first", [EarlyStoppingCallback(4)], learning_rate=0.05, num_train_epochs=9, **by_steps
)
by_epochs = {"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1}
second, more = train(first.model, "second", [], learning_rate=0.01, num_train_epochs=2, **by_epochs)
second.save_model(str(directory / "model"))
(directory / "results.json").write_text(json.dumps([results, more]))
