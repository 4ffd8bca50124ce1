"""JOB DIRECTORY [NAME]: trains until early stopping, fine-tunes the best model, and saves it.

With NAME, both stages keep their checkpoints under that one name. With STOP_AT in the
environment, a flag ends the first stage at that step. KILL_AT kills the second at a step.
"""

import json
import os
import random
import signal
import sys
from pathlib import Path

import torch
from torch import nn
from transformers import (
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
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


class Stop(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop |= str(state.global_step) == os.environ.get("STOP_AT")


class Kill(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if str(state.global_step) == os.environ.get("KILL_AT"):
            signal.raise_signal(signal.SIGKILL)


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
    Net(),
    "first",
    [EarlyStoppingCallback(4), Stop],
    learning_rate=0.05,
    num_train_epochs=9,
    **by_steps,
)
by_epochs = {"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1}
second, more = train(
    first.model, "second", [Kill], learning_rate=0.01, num_train_epochs=2, **by_epochs
)
second.save_model(str(directory / "model"))
(directory / "results.json").write_text(json.dumps([results, more]))
