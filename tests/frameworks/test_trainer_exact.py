"""A resumed Trainer ends as one that never had epochd: weights, logs, loss and random state."""

import os
import random
import shutil

import numpy as np
import pytest
import torch
import trainer_helpers
from trainer_helpers import JUDGED, ROWS, adapted, every, outcome
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, default_data_collator
from transformers.trainer_callback import ExportableState

import epochd

make = trainer_helpers.make


@pytest.mark.parametrize(
    ("backup", "crashes", "goes_on_at", "arguments"),
    [
        (every(epochs=1), [10], 6, {"eval_strategy": "epoch", "logging_strategy": "epoch"}),
        (every(steps=1), [1, 6, 8, 9], 9, {"eval_strategy": "steps", "eval_on_start": True}),
        (every(steps=1), [1, 2, 3], 3, {"gradient_accumulation_steps": 4, "logging_steps": 2}),
        (every(steps=1), [9], 9, JUDGED | {"lr_scheduler_type": "reduce_lr_on_plateau"}),
    ],
)
def test_at_any_step(make, backup, crashes, goes_on_at, arguments):
    assert make.check_resumes(crashes, backup, **arguments).steps[0] == goes_on_at


class ReportsNan(Trainer):
    def training_step(self, *arguments):
        loss = super().training_step(*arguments)
        return loss * torch.nan if self.state.global_step == 5 else loss


@pytest.mark.parametrize("crashes", [[1, 2, 3, 4, 6, 7], [5]])
def test_the_losses_between_two_logs_add_up_to_the_last_bit(make, crashes):
    make.check_resumes(crashes, kind=ReportsNan, gradient_accumulation_steps=2, logging_steps=8)


class NoisyRows(torch.utils.data.Dataset):
    def __init__(self):
        self.generator = np.random.default_rng(1)

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        noise = random.random() + np.random.rand() + torch.rand(()) + self.generator.random()
        return ROWS[index] | {"x": ROWS[index]["x"] + noise}


class NoisyCollator:
    """Makes its generator at the first call, as the one for masked language models does."""

    generator = None

    def __call__(self, rows):
        self.generator = self.generator or torch.Generator().manual_seed(2)
        batch = default_data_collator(rows)
        return batch | {"x": batch["x"] + torch.rand((), generator=self.generator)}


class ShuffledStream(torch.utils.data.IterableDataset):
    """Its buffer draws from the generator that dropout uses."""

    def __iter__(self):
        buffer = []
        for row in ROWS + ROWS[:2]:
            buffer.append(row)
            if len(buffer) > 4:
                yield buffer.pop(torch.randint(len(buffer), ()))
        yield from buffer


class OwnLoader(Trainer):
    def get_train_dataloader(self):
        generator = torch.Generator().manual_seed(3)
        return torch.utils.data.DataLoader(ROWS, batch_size=2, shuffle=True, generator=generator)


class OwnSkip(Trainer):
    """Newer releases call this, and its dataset then starts further on."""

    def get_resumed_dataloader(self, loader, batches):
        self.train_dataset.start = 2 * batches
        return loader


class Seekable(torch.utils.data.IterableDataset):
    start = 0

    def __iter__(self):
        return iter((ROWS * 3)[self.start :])


class SharedShuffle(Trainer):
    """As with `group_by_length`, the order comes from the process's own generator."""

    def _get_train_sampler(self, *_):
        return torch.utils.data.SubsetRandomSampler(range(len(ROWS)))


def noisy():
    return {"train_dataset": NoisyRows(), "data_collator": NoisyCollator()}


def stream():
    return {"train_dataset": ShuffledStream()}


@pytest.fixture
def workers_end_in_order(monkeypatch):
    """Left to the collector, a crashed trainer's loaders would close their pipes twice."""

    def keep(loader):
        iterators.append(start(loader))
        return iterators[-1]

    iterators, start = [], torch.utils.data.DataLoader._get_iterator
    monkeypatch.setattr(torch.utils.data.DataLoader, "_get_iterator", keep)
    yield
    for iterator in iterators:
        getattr(iterator, "_shutdown_workers", bool)()


WORKERS = {"dataloader_num_workers": 2}
PERSISTENT = WORKERS | {"dataloader_persistent_workers": True, "eval_strategy": "epoch"}


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"parts": noisy}, id="noise"),
        pytest.param({"parts": noisy, **WORKERS}, id="noise in workers"),
        pytest.param({"parts": noisy, **PERSISTENT}, id="noise in persistent workers"),
        pytest.param({"kind": SharedShuffle}, id="shared shuffle"),
        pytest.param({"kind": SharedShuffle, **PERSISTENT}, id="shared shuffle, persistent"),
        pytest.param({"kind": OwnLoader}, id="own loader"),
        pytest.param({"parts": stream, "max_steps": 18}, id="stream"),
        pytest.param(
            {"parts": stream, "max_steps": 13, "gradient_accumulation_steps": 2},
            id="stream that ends in mid-step",
        ),
    ],
)
@pytest.mark.usefixtures("workers_end_in_order")
def test_with_random_data(make, options):
    make.check_resumes([4, 6, 10], **options)


def test_a_subclass_may_find_its_own_place(make):
    kind = OwnSkip if hasattr(Trainer, "get_resumed_dataloader") else Trainer
    options = {"kind": kind, "parts": lambda: {"train_dataset": Seekable()}, "max_steps": 12}
    make.check_resumes([4, 7], **options)


def test_batches_are_not_read_again_where_skipping_them_is_exact(make):
    class Counted(list):
        def __getitem__(self, index):
            read.append(index)
            return super().__getitem__(index)

    read = []
    options = {"parts": lambda: {"train_dataset": Counted(ROWS * 4)}, "num_train_epochs": 1}
    make.crashing(every(steps=20), 21, **options)
    read.clear()
    make(every(steps=20), **options).train()
    assert len(read) == 2 * (2 + 4)


class Counter(TrainerCallback, ExportableState):
    """Cuts each epoch short, by a count that it resets when it hears that one begins."""

    def __init__(self, limit=4):
        self.limit, self.count = limit, 0

    def state(self):
        return {"args": {"limit": self.limit}, "attributes": {"count": self.count}}

    def on_epoch_begin(self, *_, **__):
        self.count = 0

    def on_step_end(self, args, state, control, **_):
        self.count += 1
        control.should_epoch_stop = self.count == self.limit


def test_callbacks_come_back_in_place(make):
    make.check_resumes([2, 4, 7], parts=lambda: {"callbacks": [Counter()]})


def test_a_relaunch_may_give_a_callback_other_arguments(make):
    make.crashing(every(steps=1), 2, parts=lambda: {"callbacks": [Counter(4)]})
    (trainer := make(every(steps=1), parts=lambda: {"callbacks": [Counter(3)]})).train()
    assert trainer.state.global_step == 9


def test_early_stopping_keeps_its_count(make):
    parts = {"parts": lambda: {"callbacks": [EarlyStoppingCallback(3)]}}
    assert make.check_resumes([11, 13], **parts, **JUDGED).state.global_step == 14


def lose_the_directory(best):
    shutil.rmtree(best.parent)


def cut_short(best):
    (best / "model.safetensors").write_bytes(b"")


@pytest.mark.parametrize("damage", [lose_the_directory, cut_short])
def test_the_best_model_is_the_true_best(make, damage):
    expected = outcome(make(None, save_total_limit=1, **JUDGED))
    make.crashing(every(steps=1), 13, save_total_limit=1, **JUDGED)
    damage(make.output / "checkpoint-8")
    assert outcome(trainer := make(every(steps=1), save_total_limit=1, **JUDGED)) == expected
    assert trainer.state.best_model_checkpoint == str(make.output / "checkpoint-8")


def test_the_best_model_follows_the_output_directory(make, scratch):
    expected = outcome(make(None, **JUDGED))
    make.crashing(every(steps=1), 13, **JUDGED)
    shutil.rmtree(make.output)
    assert outcome(make(every(steps=1), output_dir=str(scratch / "new"), **JUDGED)) == expected
    assert not make.output.exists()


def test_a_half_deleted_checkpoint_does_not_outlive_a_whole_one(make):
    options = {"save_strategy": "steps", "save_steps": 2, "save_total_limit": 2, "max_steps": 6}
    make.crashing(every(steps=1), 5, **options)
    os.utime(make.output / "checkpoint-2", (2**32, 2**32))
    make(every(steps=1), **options).train()
    assert sorted(path.name for path in make.output.iterdir()) == ["checkpoint-4", "checkpoint-6"]


def test_an_adapted_model_keeps_its_buffers_and_leaves_out_its_base(node, make):
    make.check_resumes([9], parts=adapted)
    with epochd.latest("job", "epochd.final", node.socket) as saved:
        stored = saved.tensors()
    assert "model/base_model.model.layers.1.running_mean" in stored
    assert not any("base_layer" in name for name in stored)


@pytest.mark.parametrize(("length", "end"), [({}, 8 + 2 + 3), ({"max_steps": 18}, 18)])
def test_with_another_batch_size_the_planned_epochs_or_steps_remain(make, length, end):
    make.crashing(every(steps=1), 8, **length)
    make.crashing(every(steps=1), 11, per_device_train_batch_size=4, **length)
    (trainer := make(every(steps=1), per_device_train_batch_size=4, **length)).train()
    assert trainer.steps == list(range(11, end))
