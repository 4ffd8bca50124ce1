"""Programs with several fits under one job: folds, sweeps and fine-tuning, with each Keras."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import math

import numpy as np
import pytest
from keras_fits import bound, kit, read_weights, relaunch, tf_keras_in_soak, weights_of

import epochd

pytestmark = tf_keras_in_soak


def stop_after(kit, model, epoch):
    def stop(now, logs):
        model.stop_training = now >= epoch

    return kit.keras.callbacks.LambdaCallback(on_epoch_end=stop)


def rows(fold):
    inputs = np.full((4, 3), fold + 1.0, "float32")
    return {"x": inputs, "y": inputs[:, 0], "batch_size": 2}


def test_after_a_stopped_fit_other_data_is_the_next_stage(kit):
    def fit(fold):
        model = kit.model()
        kit.fit(kit.Backup(job="job"), stop_after(kit, model, 0), model=model, **rows(fold))
        return model.history.epoch

    assert [fit(0), fit(0), fit(1)] == [[0], [1], [0]]


@pytest.mark.parametrize("diverges_in", [None, 0, 1])
def test_a_sweep_goes_on_after_a_trial_that_stopped_or_diverged(kit, diverges_in):
    def trials():
        first = kit.model()
        diverge = kit.before((diverges_in, 0), lambda: first.weights[1].assign([math.nan]))
        kit.fit(kit.Backup(job="job"), diverge, stop_after(kit, first, 1), model=first)
        return {"model": kit.model(optimizer="adam"), "epochs": 2}

    kit.crash(kit.Backup(job="job"), at=(1, 0), **trials())
    with pytest.raises(epochd.Mismatch):
        kit.fit(kit.Backup(job="job"))
    relaunch("job")
    assert kit.fit(kit.Backup(job="job"), **trials()).history.epoch == [1]


@pytest.mark.parametrize("told_by", ["data", "path"])
def test_a_loop_that_skips_a_finished_fold_resumes_the_right_one(kit, told_by):
    def fold(number):
        if told_by == "data":
            return [kit.Backup(job="job")], rows(number)
        path = f"{number}.weights.h5"
        stock = kit.keras.callbacks.ModelCheckpoint(path, save_weights_only=True)
        return [kit.Backup(job="job"), stock], rows(0)

    (first, its_data), (second, data) = fold(0), fold(1)
    kit.fit(*first, epochs=2, **its_data)
    kit.crash(*second, at=(1, 0), epochs=2, **data)
    relaunch("job")
    resumed = kit.fit(*second, epochs=2, **data)
    assert resumed.history.epoch == [1]
    assert weights_of(resumed) == weights_of(kit.fit(epochs=2, **data))


def test_a_finished_stage_tells_the_next_how_long_it_was(kit):
    def first():
        return kit.fit(kit.Backup(job="job"), initial_epoch=1, epochs=3).history.epoch

    first()
    relaunch("job")
    epochs = first()
    assert (epochs, epochs[-1]) == ([], 2)
    kit.crash(kit.Backup(job="job"), at=(1, 0))
    relaunch("job")
    assert first() == [1, 2]


@pytest.mark.parametrize("save_best_only", [True, False])
def test_each_stage_finds_its_own_file_at_a_shared_path(kit, save_best_only):
    def stage(seed, run=kit.fit, **options):
        checkpoint = kit.checkpoint("m.weights.h5", save_best_only=save_best_only)
        callbacks = kit.scores(1, 2), checkpoint, kit.Backup(job="job")
        run(*callbacks, model=kit.model(seed), epochs=2, **options)
        return read_weights("out/m.weights.h5")

    first, so_far = stage(1), stage(2, kit.crash, at=(1, 0))
    relaunch("job")
    assert stage(1) == first
    second = stage(2)
    assert second != first
    assert (second == so_far) == save_best_only
    relaunch("job")
    assert [stage(1), stage(2)] == [first, second]
