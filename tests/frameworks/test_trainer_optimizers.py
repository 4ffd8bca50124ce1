"""Frozen layers, groups and schedules that a callback or a relaunch changes, under the Trainer."""

import pytest
import torch
import trainer_helpers
from trainer_helpers import Crash, Net, crash, every, weights
from transformers import TrainerCallback

import epochd

make = trainer_helpers.make


def freeze(model, _):
    model.layers[0].requires_grad_(False)


def thaw(model, optimizer):
    model.layers[0].requires_grad_(True)
    optimizer.add_param_group({"params": model.layers[0].parameters(), "lr": 0.01})


def changing(change, hook):
    def once(self, args, state, control, model, optimizer, **_):
        if hook == "on_train_begin" or int(state.epoch) == 1:
            change(model, optimizer)

    def parts():
        (model := Net()).layers[0].requires_grad_(change is freeze)
        optimizer = torch.optim.Adam(each for each in model.parameters() if each.requires_grad)
        # Most schedulers take no new group.
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        callback = type("Change", (TrainerCallback,), {hook: once})()
        return {"model": model, "optimizers": (optimizer, scheduler), "callbacks": [callback]}

    return parts


@pytest.mark.parametrize(
    ("change", "hook"),
    [
        (freeze, "on_epoch_end"),
        (thaw, "on_epoch_end"),
        (thaw, "on_epoch_begin"),
        (thaw, "on_train_begin"),
    ],
)
def test_a_callback_changes_what_trains(make, change, hook):
    make.check_resumes([8, 12], parts=changing(change, hook))


@pytest.mark.parametrize("hook", ["on_step_begin", "on_pre_optimizer_step"])
def test_no_callback_runs_beside_a_copy_that_it_could_tear(make, monkeypatch, hook):
    is_copying, seen = [False], []
    snapshot, fence = epochd.Job.snapshot, epochd.Job.fence

    def noting_snapshot(*arguments, overlap, **named):
        is_copying.append(bool(overlap))
        snapshot(*arguments, overlap=overlap, **named)

    monkeypatch.setattr(epochd.Job, "snapshot", noting_snapshot)
    monkeypatch.setattr(epochd.Job, "fence", lambda job: (fence(job), is_copying.append(False)))
    look = type("Look", (TrainerCallback,), {hook: lambda *_, **__: seen.append(is_copying[-1])})
    make(every(steps=1), parts=lambda: {"callbacks": [look()]}, max_steps=6).train()
    assert seen == [False] * 6
    assert any(is_copying) == (hook == "on_pre_optimizer_step")


def test_a_retry_resumes_although_a_callback_has_frozen_layers(make):
    parts = changing(freeze, "on_epoch_end")
    (unbroken := make(None, parts=parts)).train()
    trainer = make(every(steps=4), {10: crash}, parts=parts)
    with pytest.raises(Crash):
        trainer.train()
    trainer.train()
    assert weights(trainer) == weights(unbroken)


def frozen():
    freeze(model := Net(), None)
    return {"model": model}


@pytest.mark.parametrize(
    ("change", "trait"),
    [
        ({"lr_scheduler_type": "cosine"}, "lr_scheduler_type"),
        ({"warmup_steps": 4}, "warm-up"),
        ({"parts": frozen}, "what trains"),
    ],
)
def test_another_schedule_or_other_layers_are_another_experiment(make, change, trait):
    make.crashing(every(steps=4), 5)
    with pytest.raises(epochd.Mismatch, match=trait):
        make(every(steps=4), **change).train()


def test_a_warm_up_may_follow_the_planned_length(make):
    make.crashing(every(steps=4), 5, num_train_epochs=1, warmup_steps=2)
    (trainer := make(every(steps=4), num_train_epochs=2, warmup_steps=4)).train()
    assert trainer.steps == [*range(4, 12)]


def test_a_schedule_lasts_for_the_new_plan(make):
    def plan(epochs):
        optimizer = torch.optim.Adam((model := Net()).parameters())
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=6 * epochs)
        parts = {"model": model, "optimizers": (optimizer, scheduler)}
        return {"num_train_epochs": epochs, "parts": lambda: parts}

    make.crashing(every(steps=4), 5, **plan(1))
    (trainer := make(every(steps=4), **plan(2))).train()
    assert trainer.steps == [*range(4, 12)]
