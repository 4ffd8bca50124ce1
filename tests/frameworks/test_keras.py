"""The life of a fit under epochd.keras.BackupAndRestore, with each Keras."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import importlib
import math
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import await_condition
from keras_fits import Crash, bound, kit, weights_of

import epochd


def test_a_fit_that_raised_is_retried_with_the_same_objects(kit, node):
    def callbacks():
        return [kit.keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)]

    unbroken = kit.fit(*callbacks(), model=kit.model(optimizer="adam"))
    model, same = kit.model(optimizer="adam"), [kit.Backup("backup"), *callbacks()]
    kit.crash(*same, at=(2, 1), model=model)
    assert (node.directory / "backup").is_dir()
    kit.fit(*same, model=model)
    assert model.history.history["loss"] == unbroken.history.history["loss"][2:]
    assert weights_of(model) == weights_of(unbroken)

    assert node.report("show", node.directory / "backup")["state"] == "finished"
    assert not (node.directory / "backup").exists()
    assert kit.fit(model=model).history.epoch == [0, 1, 2, 3]


def test_the_global_random_states_come_back(kit):
    def draw():
        drawn.append((np.random.random(), random.random()))

    drawn = []
    kit.crash(kit.before((0, 0), draw), kit.before((1, 0), draw), kit.Backup("b"), at=(1, 1))
    kit.fit(kit.before((1, 0), draw), kit.Backup("b"), epochs=2)
    assert drawn[0] != drawn[1] == drawn[2]


def test_backups_by_batch_resume_within_the_epoch(kit, node):
    kit.crash(kit.Backup(job="job", save_freq=2, keep=None), at=(1, 3))
    await_condition(lambda: len(node.epochs()) == 3)
    positions = [(row["epoch"], row["step"]) for row in node.report("ls", "job")]
    assert positions == [(0, 1), (0, None), (1, 1)]

    resumed, unbroken = kit.fit(kit.Backup(job="job", save_freq=2), epochs=2), kit.fit(epochs=2)
    assert resumed.history.history["loss"] == unbroken.history.history["loss"][1:]
    assert weights_of(resumed) == weights_of(unbroken)


def test_with_another_batch_size_the_same_share_of_the_epoch_is_left(kit):
    kit.crash(kit.Backup(job="job", save_freq=2), at=(0, 3))
    model, rows = kit.model(), np.ones((8, 3))
    model.fit(rows, rows[:, 0], 1, verbose=0, callbacks=[kit.Backup(job="job")])
    assert int(model.optimizer.iterations) == 2 + 4


def test_the_backup_stays_if_the_original_arguments_say_so(kit):
    flags = (False,) if kit.is_legacy else (True, False)
    backup = kit.Backup("backup", "epoch", *flags)
    model = kit.fit(backup, epochs=2)
    assert kit.fit(backup, model=model, epochs=2).history.epoch == []
    assert kit.fit(model=model, epochs=1).history.epoch == [0]
    assert kit.fit(backup, epochs=3).history.epoch == [2]


@pytest.mark.parametrize("limit", [2, 4])
def test_a_time_limit_keeps_a_backup_of_that_moment_and_counts_anew(kit, limit):
    class Limit(kit.keras.callbacks.Callback):
        used = 0

        def on_train_batch_end(self, batch, logs=None):
            self.used += 1
            self.model.stop_training = self.used >= limit

    steps = []
    for _ in range(2 * kit.STEPS // limit):
        model = kit.fit(kit.Backup(job="job", save_freq=False), Limit(), epochs=2)
        steps.append(int(model.optimizer.iterations))
    assert steps == [*range(limit, 2 * kit.STEPS + 1, limit)]
    assert weights_of(model) == weights_of(kit.fit(epochs=2))


def test_a_stopped_fit_that_the_program_trains_on_from_is_a_stage(kit):
    model = kit.model()
    good_enough = kit.before((1, 1), lambda: setattr(model, "stop_training", True))
    kit.fit(kit.Backup(job="job"), good_enough, model=model)
    model.compile("adam", "mse", run_eagerly=True, jit_compile=False)
    assert kit.fit(kit.Backup(job="job"), model=model, epochs=2).history.epoch == [0, 1]


def test_early_stopping_goes_on_counting_and_then_ends_the_stage(kit, node):
    def callbacks(**options):
        stopping = kit.keras.callbacks.EarlyStopping(
            "score", min_delta=0.5, patience=3, mode="min", restore_best_weights=True
        )
        return kit.Backup(job="job", **options), kit.scores(5, 1, 2, 0.9, 3, 4), stopping

    unbroken = kit.fit(*callbacks()[1:], epochs=6)
    kit.crash(*callbacks(), at=(3, 0), epochs=6)
    resumed = kit.fit(*callbacks(delete_checkpoint=False), epochs=6)
    assert resumed.history.epoch == [3, 4]

    ended = []
    note = kit.keras.callbacks.LambdaCallback(on_train_end=lambda logs: ended.append(logs["score"]))
    again = kit.fit(*callbacks(), note, epochs=6)
    assert (again.history.epoch, ended) == ([], [3])
    assert again.history.history == unbroken.history.history
    assert weights_of(again) == weights_of(resumed) == weights_of(unbroken)
    assert node.report("show", "job")["state"] == "finished"


@pytest.mark.parametrize("terminates", [False, True])
def test_a_diverged_fit_keeps_the_backup_from_before(kit, node, terminates):
    model = kit.model()
    diverge = kit.before((1, 0), lambda: model.weights[1].assign([math.nan]))
    more = [kit.keras.callbacks.TerminateOnNaN()] * terminates
    kit.fit(diverge, kit.Backup(job="job"), *more, model=model)
    assert node.epochs() == [0]
    assert weights_of(kit.fit(kit.Backup(job="job"), model=model)) == weights_of(kit.fit())


def test_another_experiment_is_refused_by_name(kit):
    keras = kit.keras
    kit.crash(kit.Backup(job="job"), at=(1, 0))
    wider = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    wider.compile("sgd", "mse")
    for model, words in [
        (lambda: wider, "model"),
        (lambda: kit.model(seed=2), "seed"),
        (lambda: kit.model(loss="mae"), "loss was mean_squared_error"),
        (lambda: kit.model(optimizer="adam"), "optimizer"),
        (lambda: kit.model(optimizer=keras.optimizers.SGD(0.5)), "learning_rate"),
    ]:
        with pytest.raises(epochd.Mismatch, match=words):
            kit.fit(kit.Backup(job="job"), model=model())
    waived = kit.fit(kit.Backup(job="job", resume="any"), model=kit.model(seed=2))
    assert waived.history.epoch == [1, 2, 3]


def test_a_loss_in_another_form_is_the_same_experiment(kit):
    losses = kit.keras.losses
    kit.crash(kit.Backup(job="job"), at=(1, 0))
    for loss in (losses.MeanSquaredError(), [losses.get("mse")]):
        backup = kit.Backup(job="job", delete_checkpoint=False)
        assert kit.fit(backup, model=kit.model(loss=loss), epochs=1).history.epoch == []


def test_a_schedule_may_grow_with_the_planned_length(kit):
    def model(steps):
        schedule = kit.keras.optimizers.schedules.CosineDecay(0.1, steps)
        return kit.model(optimizer=kit.keras.optimizers.SGD(schedule))

    kit.crash(kit.Backup(job="job"), at=(1, 0), model=model(8), epochs=2)
    assert kit.fit(kit.Backup(job="job"), model=model(12), epochs=3).history.epoch == [1, 2]


def test_a_later_model_that_the_program_has_loaded_wins(kit, caplog):
    kit.crash(kit.Backup(job="job"), at=(1, 0))
    model = kit.fit(kit.Backup(job="job"), initial_epoch=3)
    assert int(model.optimizer.iterations) == kit.STEPS
    assert "initial_epoch=3" in caplog.text


def test_callbacks_of_any_form_and_logs_of_any_kind_are_backed_up(kit, node):
    keras = kit.keras
    odd = {"text": "warm", "ragged": [[1], []], "object": object(), "m" * 200: 1, "nan": math.nan}
    odd |= {f"class {number}": 0.5 for number in range(300)}
    add = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(odd))
    model, rows = kit.model(), np.ones((4, 3))
    forms = {
        "alone": lambda backup: backup,
        "nested": lambda backup: [[add], (backup,)],
        "listed": lambda backup: keras.callbacks.CallbackList([backup, add], model=model),
    }
    for job, form in forms.items():
        callbacks = form(kit.Backup(job=job, save_freq=2, delete_checkpoint=False))
        for _ in range(2):
            model.fit(rows, rows[:, 0], 1, verbose=0, callbacks=callbacks)
        assert [row["step"] for row in node.report("ls", job)] == [1, None]
    assert int(model.optimizer.iterations) == 4 * len(forms)


def test_a_loop_of_the_programs_own_keeps_its_backup_if_it_raises(kit, node):
    callbacks = kit.keras.callbacks.CallbackList([kit.Backup(job="job")], model=kit.model())
    callbacks.on_train_begin()
    callbacks.on_epoch_begin(0)
    callbacks.on_epoch_end(0)
    try:
        raise Crash
    except Crash:
        callbacks.on_train_end()
    assert node.epochs() == [0]


def stop(kit, node, ask, **options):
    """Checks that the fit exits, and that its one backup has every step."""
    model, backup = kit.model(), kit.Backup(job="job", save_freq=False, **options)
    with pytest.raises(SystemExit) as stopped:
        kit.fit(kit.before((1, 1), ask), backup, model=model, epochs=1000)
    assert stopped.value.code == os.EX_TEMPFAIL
    (row,) = node.report("ls", "job")
    steps = kit.STEPS if row["step"] is None else row["step"] + 1
    assert int(model.optimizer.iterations) == row["epoch"] * kit.STEPS + steps


def test_epochctl_stops_a_fit(kit, node):
    with ThreadPoolExecutor() as pool:
        asked = []
        stop(kit, node, lambda: asked.append(pool.submit(node.ctl, "stop", "job")))
        assert asked[0].result().returncode == 0


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGTERM, {"save_before_preemption": True}),
        (signal.SIGUSR1, {"stop_on": [signal.SIGUSR1]}),
    ],
)
def test_a_signal_stops_a_fit(kit, node, number, options):
    # If the callback does not catch it, this test fails rather than the whole run.
    previous = signal.signal(number, lambda *_: pytest.fail("the signal was not caught"))
    try:
        stop(kit, node, lambda: signal.raise_signal(number), **options)
    finally:
        signal.signal(number, previous)


def test_failed_saves_warn_until_there_are_too_many(kit, caplog):
    def callbacks():
        """A backup reads the log."""
        own, log = kit.keras.callbacks, Path("log.csv")
        remove = own.LambdaCallback(on_epoch_end=lambda *_: log.unlink(missing_ok=True))
        return own.CSVLogger(str(log)), remove, kit.Backup(job="job")

    with pytest.raises(epochd.Unavailable, match=r"log\.csv"):
        kit.fit(*callbacks())
    assert caplog.text.count("a save failed") == 3
    assert kit.fit(*callbacks(), epochs=2).history.epoch == [0, 1]


@pytest.mark.parametrize("writer", ["keras._contents", "keras._checkpoint_records"])
def test_what_a_newer_release_saved_is_refused(kit, monkeypatch, writer):
    def callbacks():
        return kit.scores(1, 2, 3, 4), kit.checkpoint(), kit.Backup(job="job")

    with monkeypatch.context() as patch:
        patch.setattr(f"epochd.{writer}.FORMAT_VERSION", 99)
        kit.crash(*callbacks(), at=(1, 0))
    with pytest.raises(epochd.Invalid, match="is in format 99"):
        kit.fit(*callbacks())
    kit.fit(kit.Backup(job="job", fresh=True), epochs=1)


def test_a_daemon_that_is_gone_does_not_cost_the_trained_model(kit, node, caplog):
    kit.fit(kit.before((1, 0), node.kill), kit.Backup(job="job", timeout=3), epochs=2)
    assert "at the end of training" in caplog.text
    node.start()


def test_bad_input_is_named(kit):
    other = importlib.import_module("keras" if kit.is_legacy else "tf_keras")
    for action, kind, words in [
        (kit.Backup, ValueError, "give backup_dir or job"),
        (lambda: kit.Backup("b", "batch"), ValueError, "save_freq"),
        (lambda: kit.checkpoint(keep=0), Exception, "keep is 0"),
        (lambda: kit.Checkpoint("ram://out/model.keras", keep=1), Exception, "local path"),
        (lambda: kit.fit(kit.Backup(job="a"), kit.checkpoint(job="b")), Exception, "share a job"),
        (lambda: kit.fit(kit.Backup("a"), kit.Backup("b")), Exception, "one BackupAndRestore"),
        (lambda: kit.fit(kit.checkpoint("{typo}.weights.h5", job="job")), KeyError, "typo"),
        (lambda: kit.Backup("b").set_model(other.Sequential()), Exception, "TF_USE_LEGACY_KERAS"),
        (lambda: kit.Backup("b").on_train_begin(), Exception, "CallbackList"),
    ]:
        with pytest.raises(epochd.Invalid, match=words) as raised:
            action()
        assert isinstance(raised.value, kind)
    kit.fit(kit.Backup(job="job"), epochs=1)
