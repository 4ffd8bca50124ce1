"""What the Trainer accepts resumes under epochd, or is refused before the first step."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import trainer_helpers
import transformers.integrations
from trainer_helpers import ROWS, Crash, Net, crash, every, outcome, weights
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, Trainer

import epochd

make = trainer_helpers.make


class Odd(Net):
    """safetensors takes neither tied weights nor extra state."""

    def __init__(self):
        super().__init__()
        self.tied, self.calls = self.layers[0], 0

    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]

    def forward(self, x, labels):
        self.calls += 1
        return super().forward(x + self.calls / 10, labels)


def numpy_schedule():
    optimizer = torch.optim.SGD((model := Net()).parameters(), 0.05, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.cos(step / 20))
    return {"model": model, "optimizers": (optimizer, schedule)}


def odd_metrics():
    metrics = {"each": np.array([0.5, 0.25]), "pairs": {(0, 1): 2}, "kinds": {1j}}
    return {"compute_metrics": lambda _: dict(metrics)}


class WithOwnFiles(Trainer):
    scale = 1.0

    def training_step(self, *arguments):
        self.scale *= 0.9
        return super().training_step(*arguments) * self.scale

    def _save_checkpoint(self, model, trial):
        super()._save_checkpoint(model, trial)
        checkpoint = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        (checkpoint / "scale").write_text(str(self.scale))

    def _load_from_checkpoint(self, path):
        super()._load_from_checkpoint(path)
        self.scale = float(Path(path, "scale").read_text())


class WithoutArguments(Trainer):
    def train(self):
        return super().train()


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"parts": lambda: {"model": Odd()}}, id="tied weights and extra state"),
        pytest.param({"parts": lambda: {"model": None, "model_init": lambda: Net()}}, id="init"),
        pytest.param({"parts": numpy_schedule}, id="NumPy in a schedule"),
        pytest.param({"parts": odd_metrics, "eval_strategy": "epoch"}, id="odd metrics"),
        pytest.param({"save_only_model": True, "save_strategy": "epoch"}, id="only the model"),
        pytest.param({"kind": Seq2SeqTrainer, "arguments": Seq2SeqTrainingArguments}, id="seq2seq"),
        pytest.param({"kind": WithOwnFiles}, id="a subclass's files"),
        pytest.param({"kind": WithoutArguments}, id="a subclass's train"),
    ],
)
def test_resumes_exactly(make, options):
    make.check_resumes([9], every(steps=4), **options)


def test_a_log_that_cannot_be_pickled_comes_back_as_text(make):
    options = {"parts": lambda: {"compute_metrics": lambda _: {"lock": threading.Lock()}}}
    make.crashing(every(steps=4), 9, eval_strategy="epoch", **options)
    (trainer := make(every(steps=4), eval_strategy="epoch", **options)).train()
    assert "lock object" in trainer.state.log_history[1]["eval_lock"]


def test_a_smaller_batch_size_goes_on_from_the_newest_backup(make):
    def run_out_of_memory():
        raise RuntimeError("CUDA out of memory.")

    options = {"auto_find_batch_size": True, "per_device_train_batch_size": 4}
    options |= {"dataloader_drop_last": True}
    make.crashing(every(steps=1), 2, **options)
    with pytest.raises(Crash):
        make(every(steps=1), {3: run_out_of_memory, 5: crash}, **options).train()
    (trainer := make(every(steps=1), **options)).train()
    assert trainer.steps[0] == 5
    assert trainer.state.train_batch_size < 4
    assert trainer.state.epoch == 3


def test_each_trial_of_a_search_resumes_its_own(make, monkeypatch):
    # It takes a dict only if Ray or W&B is installed.
    monkeypatch.setattr(transformers.integrations, "hp_params", dict)

    def trial(backup, width, events=None):
        parts = {"model": None, "model_init": lambda trial: Net((trial or {}).get("width", 8))}
        trainer = make(backup, events, parts=lambda: parts)
        trainer.train(trial={"width": width})
        return trainer

    for width, step in ((4, 5), (6, 9)):
        with pytest.raises(Crash):
            trial(every(steps=4), width, {step: crash})
    for width, step in ((6, 8), (4, 4), (5, 0)):
        assert weights(resumed := trial(every(steps=4), width)) == weights(trial(None, width))
        assert resumed.steps[0] == step


class WithList(Trainer):
    def get_train_dataloader(self):
        return [transformers.default_data_collator(ROWS)]


class WithOwnLoop(Trainer):
    def train(self):
        self.callback_handler.on_train_begin(self.args, self.state, self.control)


class Locked(transformers.EarlyStoppingCallback):
    def state(self):
        return {"args": {}, "attributes": {"lock": threading.Lock()}}


def unpicklable_schedule():
    parts = numpy_schedule()
    parts["optimizers"][1].lock = threading.Lock()
    return parts


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kind": WithList}, "cannot skip batches of a list"),
        ({"kind": WithOwnLoop}, "loop of its own"),
        ({"parts": lambda: {"callbacks": [Locked()]}}, "state of Locked cannot be pickled"),
        ({"parts": unpicklable_schedule}, "scheduler's state cannot be pickled"),
    ],
)
def test_what_would_not_resume_is_refused_at_the_start(make, options, cause):
    with pytest.raises(epochd.Invalid, match=cause):
        outcome(trainer := make({}, **options))
    assert not trainer.steps
