"""Small trainers, and what the Trainer's tests compare between two runs."""

import gc
import os

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import peft
import pytest
import torch
from harness import TEST_TIMEOUT
from torch import nn
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed

from epochd.transformers import attach

ROWS = [{"x": torch.arange(3.0) * i / 12, "labels": torch.tensor([i % 5 / 4])} for i in range(12)]
# With these, the model is at its best after 8 steps.
JUDGED = {
    "eval_strategy": "steps",
    "eval_steps": 2,
    "save_strategy": "steps",
    "save_steps": 2,
    "metric_for_best_model": "distance",
    "greater_is_better": False,
    "load_best_model_at_end": True,
}


class Crash(Exception):
    pass


def crash():
    raise Crash


class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.3), nn.Linear(width, 1)
        )

    def forward(self, x, labels):
        y = self.layers(x)
        return {"loss": (y - labels).pow(2).mean(), "logits": y}


def adapted():
    return {"model": peft.get_peft_model(Net(), peft.LoraConfig(target_modules=["layers.0"]))}


class Events(TrainerCallback):
    """`events` maps a count of finished steps to what happens in the next."""

    def __init__(self, events):
        self.events = events
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, **_):
        self.events.pop(state.global_step, bool)()
        self.steps.append(state.global_step)


class Trainers:
    """Makes trainers with six batches an epoch, as each launch of a program would."""

    def __init__(self, node):
        self._node = node
        self.output = node.directory / "out"

    def __call__(self, backup, events=None, *, kind=Trainer, parts=dict, **arguments):
        """`backup=None` leaves it unattached. `parts` gives more arguments of the Trainer."""
        defaults = {
            "output_dir": str(self.output if backup is not None else f"{self.output}-plain"),
            "num_train_epochs": 3,
            "per_device_train_batch_size": 2,
            "learning_rate": 0.05,
            "save_strategy": "no",
            "logging_steps": 4,
            "use_cpu": True,
            "report_to": "none",
            "disable_tqdm": True,
        }
        args = arguments.pop("arguments", TrainingArguments)(**defaults | arguments)
        set_seed(0)
        given = {
            "model": Net(),
            "train_dataset": ROWS,
            "eval_dataset": ROWS[:2],
            "compute_metrics": lambda _: {"distance": abs(trainer.state.global_step - 8)},
        }
        trainer = kind(args=args, **given | parts())
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(recorder := Events(events or {}))
        trainer.steps = recorder.steps
        if backup is not None:
            self.attach(trainer, **backup)
        return trainer

    def attach(self, trainer, job="job", **options):
        attach(trainer, job, address=self._node.socket, timeout=TEST_TIMEOUT, copies=1, **options)

    def crashing(self, backup, step, **options):
        with pytest.raises(Crash):
            self(backup, {step: crash}, **options).train()

    def check_resumes(self, crashes, backup=None, **options):
        """Crashes in each of those steps in turn, and gives the trainer that reaches the end."""
        backup = every(steps=1) if backup is None else backup
        expected = outcome(self(None, **options))
        for step in crashes:
            self.crashing(backup, step, **options)
        resumed = self(backup, **options)
        assert outcome(resumed) == expected
        assert resumed.steps[0] > 0
        return resumed


@pytest.fixture
def make(node):
    # The Trainer runs the collector each time it trains, which would walk all that is imported.
    gc.freeze()
    yield Trainers(node)
    gc.unfreeze()


def every(**rules):
    return {"policy": {f"every_{unit}": count for unit, count in rules.items()}}


def weights(trainer):
    tensors = trainer.model.state_dict().items()
    return {name: value.numpy().tobytes() for name, value in tensors if torch.is_tensor(value)}


def outcome(trainer, *arguments):
    """Trains."""
    output = trainer.train(*arguments)
    assert output.metrics["train_loss"] == output.training_loss
    logs = [
        {
            name: repr(value)
            for name, value in entry.items()
            if not name.endswith(("runtime", "per_second"))
        }
        for entry in trainer.state.log_history
    ]
    return weights(trainer), logs, output.training_loss, torch.rand(()).item()


def positions(node, name="job"):
    return [(row["epoch"], row["step"]) for row in node.report("ls", name)]
