"""The Trainer's own checkpoints, from the background and from an export, against the stock ones."""

import itertools
import json
import threading
from concurrent.futures import Future
from pathlib import Path

import pytest
import torch
import trainer_helpers
import transformers
from harness import TEST_TIMEOUT
from safetensors.torch import load_file
from test_trainer_features import Odd, WithOwnFiles
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from trainer_helpers import JUDGED, Crash, adapted, crash, every, outcome, weights
from transformers import (
    AutoModelForCausalLM,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
    Trainer,
    TrainerCallback,
    default_data_collator,
)

import epochd
from epochd.transformers import export

make = trainer_helpers.make


def pretrained():
    config = GPT2Config(vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(4) + i) for i in range(12)]
    return {"model": GPT2LMHeadModel(config), "train_dataset": rows, "eval_dataset": rows[:2]}


def with_changing_config():
    parts, calls = pretrained(), itertools.count()
    parts["model"].register_forward_pre_hook(
        lambda model, _: model.config.update({"calls": next(calls)})
    )
    return parts


def with_tokenizer():
    """Its settings differ from batch to batch, and are part of its file."""
    words = Tokenizer(WordLevel({"a": 0}, "a"))
    tokenizer, lengths = PreTrainedTokenizerFast(tokenizer_object=words), itertools.count(1)

    def collate(rows):
        tokenizer("a", truncation=True, max_length=next(lengths))
        return default_data_collator(rows)

    return {"processing_class": tokenizer, "data_collator": collate}


def without_callbacks(trainer):
    trainer.remove_callback(trainer_helpers.Events)
    return trainer


def read(path):
    """What is in a file, less the times and the directory."""
    if path.suffix in (".pt", ".pth"):
        with torch._tensor_str.printoptions(precision=12, profile="full"):
            return repr(torch.load(path, weights_only=False))
    if path.name == "trainer_state.json":
        state = json.loads(path.read_text())
        state["log_history"] = [entry.get("loss") for entry in state["log_history"]]
        state["stateful_callbacks"]["TrainerControl"]["args"].pop("should_save")
        return state | {"best_model_checkpoint": Path(state["best_model_checkpoint"] or "").name}
    return path.is_file() and path.name != "training_args.bin" and path.read_bytes()


def contents(directory):
    return {str(path.relative_to(directory)): read(path) for path in Path(directory).rglob("*")}


class Writes:
    """Notes for each model that is written whether that is in the background."""

    def __init__(self, monkeypatch):
        self.in_background, self.before = [], lambda: None
        save = Trainer._save

        def note(*arguments, **named):
            self.in_background.append(threading.current_thread() is not threading.main_thread())
            self.before()
            save(*arguments, **named)

        monkeypatch.setattr(Trainer, "_save", note)


@pytest.fixture
def writes(monkeypatch):
    return Writes(monkeypatch)


@pytest.mark.parametrize(
    "options",
    [
        JUDGED | {"save_total_limit": 2, "parts": with_changing_config},
        {"save_strategy": "epoch", "save_only_model": True},
        {"save_strategy": "steps", "save_steps": 3, "parts": with_tokenizer},
    ],
)
def test_they_are_the_same_files_though_training_has_gone_on(make, writes, options):
    expected = outcome(make(None, **options))
    writes.in_background.clear()
    has_stepped = threading.Event()
    writes.before = lambda: len(writes.in_background) > 1 or has_stepped.wait(TEST_TIMEOUT)
    first = options.get("save_steps", 6)
    trainer = without_callbacks(make({}, **options))
    trainer.model.register_forward_pre_hook(
        lambda *_: has_stepped.set() if trainer.state.global_step > first else None
    )
    assert outcome(trainer) == expected
    assert contents(make.output) == contents(f"{make.output}-plain")
    assert writes.in_background == [True] * (18 // first - 1) + [False]


@pytest.mark.parametrize("event", ["on_step_begin", "on_log"])
def test_a_callback_finds_the_checkpoints_as_it_would_without_epochd(make, monkeypatch, event):
    """The thread goes on only once somebody waits for it."""
    writes, may_write, wait, seen = (
        Writes(monkeypatch),
        threading.Semaphore(0),
        Future.exception,
        [],
    )

    def look(_, args, state, control, **__):
        seen.append(Path(args.output_dir, f"checkpoint-{state.global_step - 1}").exists())
        seen.append(Path(state.best_model_checkpoint or ".").exists())

    options = JUDGED | {"logging_steps": 1, "num_train_epochs": 1}
    options["parts"] = lambda: {"callbacks": [type("Reader", (TrainerCallback,), {event: look})]}
    make(None, **options).train()
    expected, seen[:] = seen.copy(), []
    monkeypatch.setattr(Future, "exception", lambda self: may_write.release() or wait(self))
    writes.before = lambda: writes.in_background[-1] and may_write.acquire(timeout=TEST_TIMEOUT)
    without_callbacks(make({}, **options)).train()
    assert any(writes.in_background)
    assert seen == expected


class Uploader(TrainerCallback):
    def on_save(self, args, state, control, **_):
        assert Path(args.output_dir, f"checkpoint-{state.global_step}/optimizer.pt").exists()


class Averager(TrainerCallback):
    def on_epoch_end(self, args, state, control, model, **_):
        model.layers[0].weight.data *= 0.5


@pytest.mark.parametrize(
    ("backup", "options"),
    [
        ({}, {"parts": lambda: {"callbacks": [Uploader]}}),
        ({}, {"parts": lambda: {"callbacks": [Averager]}}),
        ({}, {"parts": adapted}),
        (every(steps=4), {}),
    ],
)
def test_the_trainer_writes_those_that_cannot_wait(make, writes, backup, options):
    for each in (None, backup):
        make(each, save_strategy="steps", save_steps=6, **options).train()
    assert contents(make.output) == contents(f"{make.output}-plain")
    assert not any(writes.in_background)


@pytest.mark.parametrize("step", [8, 10])
def test_one_that_fails_raises_and_the_resume_writes_it(make, writes, step):
    """The first is the best, and the second would delete an older one."""
    options = JUDGED | {"save_total_limit": 9 if step == 8 else 2}
    expected = outcome(make(None, **options))
    writes.in_background.clear()
    writes.before = lambda: len(writes.in_background) == step // 2 and crash()
    with pytest.raises(Crash):
        make({}, **options).train()
    assert not (make.output / f"checkpoint-{step}").exists()
    assert outcome(resumed := make({}, **options)) == expected
    assert resumed.steps[0] == step
    assert contents(make.output) == contents(f"{make.output}-plain")


def export_newest(node, path):
    with epochd.latest("job", address=node.socket) as saved:
        export(saved, path)
    return path


@pytest.mark.parametrize(
    "options",
    [
        {"parts": pretrained},
        {"parts": adapted},
        {"parts": lambda: {"model": Odd()}},
        {"kind": WithOwnFiles},
    ],
)
def test_the_stock_trainer_resumes_from_an_export(node, make, scratch, options):
    def trained(trainer, *path):
        trainer.train(*path)
        return {name: each for name, each in weights(trainer).items() if "layers.1" not in name}

    # Transformers 4 resumes exactly only between epochs.
    step = 12 if transformers.__version__.startswith("4.") else 8
    expected = trained(make(None, **options))
    make.crashing(every(steps=step), step + 1, **options)
    exported = export_newest(node, scratch / f"new/checkpoint-{step}")
    assert trained(resumed := make(None, **options), str(exported)) == expected
    assert resumed.steps[0] == step


def test_an_export_is_what_the_trainer_writes_and_replaces_nothing(node, make, scratch):
    make.crashing(None, 9, save_strategy="steps", save_steps=8, parts=pretrained)
    make.crashing(every(steps=8), 9, parts=pretrained)
    exported = export_newest(node, scratch / "exported")
    found, expected = contents(exported), contents(f"{make.output}-plain/checkpoint-8")
    assert found.keys() == expected.keys()
    for name in found.keys() - {"trainer_state.json"}:
        assert found[name] == expected[name], name
    model = AutoModelForCausalLM.from_pretrained(exported)
    assert model.lm_head.weight.equal(
        load_file(exported / "model.safetensors")["transformer.wte.weight"]
    )
    with pytest.raises(epochd.Invalid, match="replaces nothing"):
        export_newest(node, exported)
    with pytest.raises(epochd.Invalid, match="takes a checkpoint"):
        export(None, scratch / "other")
