"""The life of a run under Lightning: early returns, the end, stages and identity."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning_fits import (
    EACH_STEP,
    ROWS,
    Crash,
    Model,
    assert_same_end,
    backup,
    crash,
    fit,
    fit_and_crash,
    make_trainer,
    own_environment,  # noqa: F401
    positions,
    shuffled,
)
from torch.utils.data import DataLoader

import epochd

pytestmark = pytest.mark.filterwarnings("ignore")


def stop(model):
    model.trainer.should_stop = True


def stops_in(hook):
    def in_second_epoch(self, trainer, model):
        trainer.should_stop |= trainer.current_epoch == 1

    return lambda: [type("Stop", (pl.Callback,), {hook: in_second_epoch})()]


@pytest.mark.parametrize(
    ("cause", "position", "options"),
    [
        ({"events": {8: stop}}, (1, 8), {}),
        ({"events": {11: stop}}, (1, 11), {"val_check_interval": 4}),
        ({"events": {8: stop}}, (1, 3), {"accumulate_grad_batches": 2}),
        ({"events": {2: stop}, "min_epochs": 2}, (1, None), {}),
        ({"others": stops_in("on_train_epoch_start")}, (1, 5), {}),
        ({"others": stops_in("on_validation_end")}, (1, 8), {"val_check_interval": 3}),
        ({"others": stops_in("on_train_epoch_end")}, (1, None), {}),
    ],
)
def test_a_stop_flag_backs_that_moment_up(node, cause, position, options):
    unbroken = fit(None, **options)
    first = fit(backup(node), **cause, **options)
    assert positions(node)[-1] == position
    second = fit(backup(node), **options)
    assert first.seen + second.seen == unbroken.seen
    assert_same_end(second, unbroken)


def test_each_launch_with_a_time_limit_gets_further(node):
    def launch(start):
        def use_up_the_time(model):
            timer, *_ = (e for e in model.trainer.callbacks if isinstance(e, callbacks.Timer))
            timer.load_state_dict({"time_elapsed": {"train": 10**6}})

        return fit(backup(node), {start + 7: use_up_the_time}, max_time={"hours": 1})

    unbroken, launches = fit(None), [launch(start) for start in (0, 8, 16)]
    assert [len(model.seen) for model in launches] == [8, 8, 8]
    assert_same_end(launches[-1], unbroken)
    assert not positions(node)


@pytest.mark.parametrize(
    "first", [{"events": {8: stop}}, {"others": stops_in("on_train_epoch_end")}]
)
def test_a_fit_of_the_same_model_after_an_early_return_is_the_next_stage(node, first):
    def launch(make_callback, events):
        epochd.attach_run("job", new_program, address=node.socket)
        model = fit(make_callback(), **first)
        trained, model.events = len(model.seen), events
        make_trainer([make_callback()], max_epochs=2).fit(model)
        return model, trained

    new_program = epochd.detach_run("job", address=node.socket)
    unbroken, _ = launch(lambda: None, {})
    with pytest.raises(Crash):
        launch(lambda: backup(node), {7: crash})
    resumed, trained = launch(lambda: backup(node), {})
    assert (trained, len(resumed.seen)) == (0, 6)
    assert_same_end(resumed, unbroken)


def fails_in(hook):
    return type("Failing", (Model,), {hook: crash})


ENDS = {
    "length": {},
    "steps": {"max_steps": 15},
    "early stopping": {"others": lambda: [callbacks.EarlyStopping("score", patience=1)]},
    "averaging": {"others": lambda: [callbacks.StochasticWeightAveraging(0.05, 1, device=None)]},
    "pruning": {"others": lambda: [callbacks.ModelPruning("l1_unstructured", amount=0.1)]},
}


@pytest.mark.parametrize("end", ENDS)
def test_a_failure_after_the_last_epoch_costs_no_training(node, end):
    unbroken = fit(None, **ENDS[end])
    for hook in ("on_train_end", "on_fit_end"):
        with pytest.raises(Crash):
            fit(backup(node, policy={"every_steps": 7}), kind=fails_in(hook), **ENDS[end])
    resumed = fit(backup(node), **ENDS[end])
    assert not resumed.seen
    assert_same_end(resumed, unbroken)
    assert not positions(node)


class Grows(Model):
    def on_train_start(self):
        super().on_train_start()
        self.teacher = torch.nn.Linear(4, 1)

    def on_train_batch_end(self, output, batch, index):
        past = getattr(self, "past", torch.zeros(0))
        self.register_buffer("past", torch.cat([past, self.teacher(batch).detach()[0]]))


def test_layers_and_buffers_that_training_adds(node):
    fit_and_crash(backup(node, policy=EACH_STEP), 9, kind=Grows)
    with pytest.raises(Crash):
        fit(backup(node), kind=type("Failing", (Grows,), {"on_fit_end": crash}))
    assert_same_end(fit(backup(node), kind=Grows), fit(None, kind=Grows))


def test_a_retry_after_a_failure_at_the_end_is_the_same_stage(node):
    model = fails_in("on_fit_end")()
    with pytest.raises(Crash):
        make_trainer([backup(node)], max_epochs=1).fit(model)
    model.seen.clear()
    model.on_fit_end = lambda: None
    make_trainer([backup(node)], max_epochs=1).fit(model)
    assert not model.seen


def test_a_length_that_has_grown_goes_on_from_the_end(node):
    with pytest.raises(Crash):
        fit(backup(node), kind=fails_in("on_fit_end"), max_epochs=2)
    resumed = fit(backup(node))
    assert len(resumed.seen) == 12
    assert_same_end(resumed, fit(None))


def test_one_trainer_fits_twice(node):
    def fit_twice(callback, events):
        model = fit(callback, max_epochs=2)
        model.events, model.trainer.fit_loop.max_epochs = events, 4
        for _ in events:
            with pytest.raises(Crash):
                model.trainer.fit(model)
        model.events = {}
        model.trainer.fit(model)
        return model

    resumed = fit_twice(backup(node, policy=EACH_STEP), {15: crash})
    assert len(resumed.seen) == 9
    assert_same_end(resumed, fit_twice(None, {}))


class Wider(Model):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.head = torch.nn.Linear(8, 2)


class Tunable(Model):
    lr = 0.2

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


@pytest.mark.parametrize(
    ("change", "trait"),
    [({"seed": 1}, "seed"), ({"kind": Wider}, "model"), ({"kind": Tunable}, "lr")],
)
def test_another_experiment_is_refused(node, change, trait):
    fit_and_crash(backup(node), 8)
    with pytest.raises(epochd.Mismatch, match=trait):
        fit(backup(node), **change)
    assert len(fit(backup(node, resume="any"), seed=1).seen) == 18


def prune_weights():
    options = {"parameter_names": ["weight"], "use_lottery_ticket_hypothesis": False}
    return [callbacks.ModelPruning("l1_unstructured", amount=0.1, **options)]


@pytest.mark.parametrize(("others", "precision"), [(prune_weights, None), (list, "64-true")])
def test_a_retry_resumes_although_training_has_changed_the_model(node, others, precision):
    unbroken = fit(None, kind=Tunable, others=others, precision=precision)
    pl.seed_everything(0)
    model = Tunable({14: crash})
    trainer = make_trainer([backup(node), *others()], precision=precision)
    with pytest.raises(Crash):
        trainer.fit(model)
    model.events = {}
    trainer.fit(model)
    assert len(model.seen) == 12
    assert_same_end(model, unbroken)


def test_a_tuner_leaves_the_backup_alone_and_may_choose_another_rate(node):
    def tune_and_fit(events, rate):
        model = Tunable()
        trainer = make_trainer([backup(node)])
        Tuner(trainer).lr_find(model, num_training=3)
        assert trainer.global_step == 0
        model.events, model.lr = events, rate
        trainer.fit(model)
        return model

    with pytest.raises(Crash):
        tune_and_fit({14: crash}, 0.1)
    assert len(tune_and_fit({}, 0.2).seen) == 12


def terminate(_):
    signal.raise_signal(signal.SIGTERM)


def test_sigterm_saves_and_still_reaches_the_programs_handler(node):
    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    try:
        with pytest.raises(SIGTERMException, match="75"):
            fit(backup(node), {8: terminate})
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard
    assert positions(node) == [(0, None), (1, 8)]


def test_a_named_signal_saves_from_the_time_that_data_loaders_are_forked(node):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="75"):
        fit(backup(node, stop_on=[signal.SIGTERM]), loader=lambda _: terminate(_) or shuffled())
    assert signal.getsignal(signal.SIGTERM) == handler
    assert positions(node) == [(0, 0)]


def test_an_interrupt_keeps_the_last_backup(node):
    def interrupt(_):
        raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(SystemExit):
        fit(backup(node, policy=EACH_STEP), {8: interrupt})
    signal.signal(signal.SIGINT, handler)
    assert len(fit(backup(node)).seen) == 16


def test_epochctl_stops_a_fit(node):
    with ThreadPoolExecutor(1) as pool, pytest.raises(SystemExit, match="75"):
        events = {1: lambda _: pool.submit(node.ctl, "stop", "job")}
        fit(backup(node, policy={"every_epochs": 10**6}), events, max_epochs=10**4)
    assert len(positions(node)) == 1


def test_other_uses_of_a_trainer_leave_the_backup_alone(node):
    fit_and_crash(backup(node), 8)
    model = fit(backup(node), fast_dev_run=True)
    model.trainer.validate(model, verbose=False)
    assert positions(node) == [(0, None)]


@pytest.mark.parametrize(
    "place",
    [
        lambda fold: {"default_root_dir": fold},
        lambda fold: {"logger": CSVLogger("logs", fold)},
        lambda fold: {"others": lambda: [callbacks.ModelCheckpoint(fold)]},
    ],
)
def test_a_program_may_skip_the_folds_that_it_has_saved(node, place):
    options = {"max_epochs": 2, "enable_checkpointing": True}
    new_program = epochd.detach_run("job", address=node.socket)
    fit(backup(node), **place("first"), **options)
    fit_and_crash(backup(node), 8, **place("second"), **options)
    epochd.attach_run("job", new_program, address=node.socket)
    assert len(fit(backup(node), **place("second"), **options).seen) == 6
    assert not [*Path().rglob(".epochd-job-*")]


class Fold(pl.LightningDataModule):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def train_dataloader(self):
        return DataLoader(self.rows, 2)


@pytest.mark.parametrize("give", [Fold, lambda rows: DataLoader(rows, 2)])
def test_after_an_early_return_other_data_is_the_next_stage(node, give):
    def first_batch(rows):
        model = Model(dict.fromkeys([1, 3], lambda it: setattr(it.trainer, "should_stop", True)))
        make_trainer([backup(node)]).fit(model, give(rows))
        return model.seen[0][:2]

    assert [first_batch(rows) for rows in (ROWS, ROWS, -ROWS)] == [(0, 0), (0, 2), (0, 0)]


def test_checkpoints_stay_in_the_first_directory_after_a_validation(node):
    def launch(events):
        options = {"max_epochs": 2, "enable_checkpointing": True, "logger": CSVLogger("logs")}
        trainer, model = make_trainer([backup(node)], **options), Model(events)
        trainer.validate(model, verbose=False)
        trainer.fit(model)

    with pytest.raises(Crash):
        launch({8: crash})
    launch({})
    assert [path.parts[2] for path in Path("logs").rglob("*.ckpt")] == ["version_0"]
