"""The life of a Trainer's run, in this process: backups, stops, identity and named checkpoints."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
import trainer_helpers
from harness import await_condition
from trainer_helpers import JUDGED, Crash, Net, crash, every, outcome, positions, weights
from transformers import EarlyStoppingCallback, TrainerCallback, TrainingArguments

import epochd
from epochd._torch_common.snapshots import Snapshots
from epochd.transformers import attach

make = trainer_helpers.make
SAVING = {"save_strategy": "steps", "save_steps": 3}


def terminate():
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize(
    ("step", "at_least", "arguments"),
    [(2, 1, {}), (8, 6, {}), (11, 9, SAVING)],
)
def test_without_a_policy_there_are_backups(make, step, at_least, arguments):
    assert make.check_resumes([step], {}, **arguments).steps[0] >= at_least


def test_a_trainer_that_raised_can_train_again(make):
    expected = outcome(make(None))
    trainer = make(every(steps=4), {10: crash})
    with pytest.raises(Crash):
        trainer.train()
    assert outcome(trainer) == expected


def stopping(event, step):
    def stop(self, args, state, control, **_):
        control.should_training_stop |= state.global_step == step

    return {"parts": lambda: {"callbacks": [type("Limit", (TrainerCallback,), {event: stop})]}}


@pytest.mark.parametrize(
    ("event", "step", "goes_on_at"),
    [
        ("on_step_end", 4, 4),
        ("on_step_end", 3, 3),
        ("on_epoch_end", 6, 6),
        ("on_substep_end", 4, 5),
    ],
)
def test_an_early_return_resumes_from_that_moment(make, event, step, goes_on_at):
    options = JUDGED | {"eval_strategy": "epoch", "save_strategy": "epoch"}
    options |= {"gradient_accumulation_steps": 2, "lr_scheduler_type": "reduce_lr_on_plateau"}
    expected = outcome(make(None, **options))
    make(every(epochs=9), **stopping(event, step), **options).train()
    assert outcome(resumed := make(every(epochs=9), **options)) == expected
    assert resumed.steps[0] == goes_on_at


def test_the_trainers_own_stop_at_sigterm_resumes(make):
    """A release without `enable_jit_checkpoint` has only the flag that it sets."""

    def preempt():
        callbacks = trainer.callback_handler.callbacks
        [manager] = (each.jit_manager for each in callbacks if hasattr(each, "jit_manager"))
        manager.kill_wait = 0
        terminate()
        await_condition(lambda: manager.is_checkpoint_requested)

    expected = outcome(make(None))
    if hasattr(TrainingArguments, "enable_jit_checkpoint"):
        trainer = make(every(epochs=9), {7: preempt}, enable_jit_checkpoint=True)
    else:
        trainer = make(every(epochs=9), **stopping("on_step_end", 8))
    trainer.train()
    assert outcome(resumed := make(every(epochs=9)), True) == expected
    assert resumed.steps[0] == 8


class CrashAtTheEnd(TrainerCallback):
    def on_train_end(self, *_, **__):
        crash()


@pytest.mark.parametrize("patience", [2, 99])
def test_a_crash_after_the_best_model_is_loaded_trains_nothing_again(make, patience):
    def options(*more):
        parts = {"parts": lambda: {"callbacks": [EarlyStoppingCallback(patience), *more]}}
        return JUDGED | parts | {"max_steps": 15, "eval_on_start": True}

    expected = outcome(make(None, **options()))
    make.crashing(every(epochs=9), None, **options(CrashAtTheEnd))
    assert outcome(resumed := make(every(epochs=9), **options())) == expected
    assert not resumed.steps


def test_a_longer_plan_goes_on_from_the_last_weights_and_not_the_best(make):
    options = JUDGED | {"lr_scheduler_type": "constant", "metric_for_best_model": "loss"}
    (unbroken := make(None, max_steps=18, **options)).train()
    ending = {"parts": lambda: {"callbacks": [CrashAtTheEnd]}}
    make.crashing(every(epochs=9), None, max_steps=14, **ending, **options)
    (resumed := make(every(epochs=9), max_steps=18, **options)).train()
    assert resumed.steps == [14, 15, 16, 17]
    assert resumed.optimizer.state_dict()["state"][0]["exp_avg"].equal(
        unbroken.optimizer.state_dict()["state"][0]["exp_avg"]
    )


def test_a_signal_saves_exits_and_keeps_the_backup(node, make):
    with pytest.raises(SystemExit, match="75"):
        make(every(epochs=1) | {"stop_on": [signal.SIGTERM]}, {8: terminate}).train()
    assert positions(node) == [(0, None), (1, 8)]


def test_epochctl_stops_a_run(node, make):
    with ThreadPoolExecutor(1) as pool, pytest.raises(SystemExit, match="75"):
        stop = {1: lambda: pool.submit(node.ctl, "stop", "job")}
        make(every(epochs=10**4), stop, max_steps=10**4).train()
    assert len(positions(node)) == 1


def given_optimizer(rate):
    def parts():
        model = Net()
        return {"model": model, "optimizers": (torch.optim.SGD(model.parameters(), rate), None)}

    return {"parts": parts}


def optimizer_class(rate):
    return {"parts": lambda: {"optimizer_cls_and_kwargs": (torch.optim.SGD, {"lr": rate})}}


@pytest.mark.parametrize(
    ("first", "second", "trait"),
    [
        ({}, {"learning_rate": 0.01}, "learning_rate"),
        ({}, {"seed": 7}, "seed"),
        ({}, {"optim": "sgd"}, "optimizer"),
        ({}, {"parts": lambda: {"model": Net(4)}}, "model"),
        (given_optimizer(0.1), given_optimizer(0.2), "optimizer lr"),
        (optimizer_class(0.1), optimizer_class(0.2), "optimizer lr"),
    ],
)
def test_another_experiment_is_refused_untouched(make, first, second, trait):
    make.crashing(every(steps=4), 5, **first)
    before = weights(other := make(every(steps=4), **second))
    with pytest.raises(epochd.Mismatch, match=trait):
        other.train()
    assert weights(other) == before
    (resumed := make(every(steps=4), num_train_epochs=1, **first)).train()
    assert resumed.steps == [4, 5]


@pytest.mark.parametrize(("named", "goes_on_at"), [(3, 4), (9, 9), (True, 9), (99, 4)])
def test_the_one_that_is_further_on_wins(make, caplog, named, goes_on_at):
    expected = outcome(make(None))[0]
    make.crashing(every(steps=4), 5, **SAVING)
    make.crashing(None, 10, output_dir=str(make.output), **SAVING)
    path = named if named is True else make.output / f"checkpoint-{named}"
    assert outcome(resumed := make(every(steps=4)), path)[0] == expected
    assert resumed.steps[0] == goes_on_at
    assert ("checkpoint-9, since" if goes_on_at == 9 else f"and not from {path}") in caplog.text


@pytest.mark.parametrize("lacking", ["trainer_state.json", "optimizer.pt", "rng_state.pth"])
def test_the_newest_own_checkpoint_does_not_win_unless_it_is_whole(make, lacking):
    make.crashing(every(steps=4), 10, **SAVING)
    (make.output / "checkpoint-9" / lacking).write_bytes(b"")
    (resumed := make(every(steps=4))).train(resume_from_checkpoint=True)
    assert resumed.steps[0] == 8


def test_true_needs_no_checkpoint_of_the_trainers_own(make):
    with pytest.raises(Crash):
        make(every(steps=4), {5: crash}).train(resume_from_checkpoint=True)
    trainer = make(every(steps=4))
    shutil.rmtree(make.output)
    trainer.train(resume_from_checkpoint=True)
    assert trainer.steps[0] == 4


def test_a_second_attach_replaces_the_first(node, make):
    make.attach(trainer := make(every(steps=1), {5: crash}), "other", **every(steps=4))
    with pytest.raises(Crash):
        trainer.train()
    assert [row["name"] for row in node.report("jobs")] == ["other"]
    assert positions(node, "other") == [(0, 3)]


def test_failed_saves_warn_up_to_the_limit_but_a_stop_needs_its_save(make, caplog, monkeypatch):
    monkeypatch.setattr(epochd.Job, "snapshot", Mock(side_effect=epochd.NoSpace("full")))
    assert make(every(steps=5)).train().global_step == 18
    assert "a save failed (3 of 3" in caplog.text
    with pytest.raises(epochd.NoSpace):
        make(every(steps=4)).train()
    with pytest.raises(epochd.NoSpace):
        make({"stop_on": [signal.SIGTERM], "max_failures": 99}, {0: terminate}).train()


def test_a_lost_backup_is_not_a_fresh_start(node, make):
    make.crashing(every(epochs=1), 8)
    next(node.path_of(0).rglob("state.safetensors")).unlink()
    with pytest.raises(epochd.Lost):
        make(every(epochs=1)).train()


def test_a_newer_format_is_refused(node, make):
    with node.join() as job:
        Snapshots(job).save(0, None, lambda: ({"trainer_state": {}, "version": 3}, None))
    with pytest.raises(epochd.Invalid, match="upgrade"):
        make({}).train()
    assert positions(node) == [(0, None)]


def test_bad_input_is_named_and_leaves_the_job_free(node, make):
    with pytest.raises(epochd.Invalid, match="a Trainer first"):
        attach("job", make(None))
    with pytest.raises(epochd.Invalid, match="list of signals"):
        make({"stop_on": signal.SIGTERM})
    with pytest.raises(epochd.Invalid, match="every_steps"):
        make(every(steps=-1)).train()
    with pytest.raises(epochd.Invalid, match="elsewhere is not a whole"):
        make({}).train("elsewhere")
    node.join().close()
