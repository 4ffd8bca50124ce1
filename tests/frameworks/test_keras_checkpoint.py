"""epochd.keras.ModelCheckpoint, with each Keras."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import math
import shutil
from pathlib import Path

import pytest
from keras_fits import bound, kit, read_weights, written

pytestmark = pytest.mark.filterwarnings("ignore:.*single number")


def test_the_last_and_the_best_files_stay_across_a_restart(kit, node):
    def callbacks():
        scores = kit.scores(5, 1, math.nan, None, 2, 3, 4)
        return scores, kit.checkpoint(keep=2, keep_best=2), kit.Backup(job="job")

    kit.crash(*callbacks(), at=(4, 0), epochs=7)
    assert written(node) == ["1", "2", "3", "4"]
    kit.fit(*callbacks(), epochs=7)
    assert written(node) == ["2", "5", "6", "7"]
    assert [job["name"] for job in node.report("jobs")] == ["job"]


def test_the_best_comes_back_even_if_it_is_newer_than_the_backup(kit, node):
    def callbacks(*scores):
        best = kit.checkpoint("{score:.0f}.weights.h5", save_best_only=True, mode="max")
        return kit.scores(*scores), kit.Backup(job="job", save_freq=3 * kit.STEPS), best

    kit.crash(*callbacks(math.nan, 2, 1, 7), at=(4, 0), epochs=5)
    kit.fit(*callbacks(0, 0, 0, 5, 8), epochs=5)
    assert written(node) == ["2", "7", "8"]

    # Another run owes nothing to that one, even if it is cut short before its first file.
    kit.crash(*callbacks(*[math.nan] * 3), at=(3, 0))
    kit.fit(*callbacks(0, 0, 0, 1))
    assert written(node) == ["1", "2", "7", "8"]


@pytest.mark.parametrize("change", [{"monitor": "loss"}, {"mode": "max"}])
def test_another_metric_or_mode_starts_anew(kit, node, change):
    def callbacks(*scores, **change):
        watch = {"monitor": "score", "mode": "min"} | change
        stopping = kit.keras.callbacks.EarlyStopping(patience=9, **watch)
        best = kit.checkpoint(save_best_only=True, **watch)
        return kit.scores(*scores), kit.Backup(job="job"), stopping, best

    kit.crash(*callbacks(-1), at=(1, 0))
    *_, stopping, best = resumed = callbacks(0, -2, **change)
    history = kit.fit(*resumed, epochs=2).history.history
    assert [stopping.best] == [best.best] == history[best.monitor]
    assert written(node) == ["1", "2"]


def test_a_later_stage_does_not_take_an_earlier_ones_best(kit, node):
    def callbacks(*scores):
        best = kit.checkpoint("{score:.0f}.weights.h5", save_best_only=True)
        return kit.scores(*scores), best, kit.Backup(job="job")

    model = kit.fit(*callbacks(1), epochs=1)
    kit.fit(*callbacks(0, 5), model=model, initial_epoch=1, epochs=2)
    assert written(node) == ["1", "5"]


def test_the_best_file_outlives_the_chiefs_disk(kit, node):
    def callbacks():
        best = kit.checkpoint("best.weights.h5", save_best_only=True)
        return kit.scores(3, 1, 2, 4), best, kit.Backup(job="job")

    kit.crash(*callbacks(), at=(3, 0))
    best = read_weights("out/best.weights.h5")
    shutil.rmtree("out")
    kit.fit(*callbacks())
    assert read_weights("out/best.weights.h5") == best


@pytest.mark.parametrize("bound", ["keras"], indirect=True)
def test_a_model_without_a_score_is_saved_but_never_over_the_best(kit):
    def fit(*scores):
        best = kit.checkpoint("best.weights.h5", save_best_only=True)
        with pytest.warns(UserWarning, match="score"):
            kit.fit(kit.scores(*scores), best, epochs=len(scores))
        return read_weights("out/best.weights.h5")

    assert fit([1, 2]) == fit(1, None) != fit(None, None)


def test_only_its_own_files_are_removed(kit, node):
    out = node.directory / "out"
    out.mkdir()
    (out / "0.weights.h5").write_text("older")
    replace = kit.before((1, 0), lambda: (out / "1.weights.h5").write_text("somebody's"))
    kit.fit(replace, kit.checkpoint(keep=1))
    assert written(node) == ["0", "1", "4"]
    kit.fit(kit.checkpoint(keep=1), epochs=1)
    kit.fit(kit.checkpoint("same.weights.h5", keep=1), epochs=2)
    assert written(node) == ["0", "1", "4", "same"]


def test_a_file_is_whole_or_as_it_was(kit, node, monkeypatch):
    def tear(model, path):
        Path(path).write_text("torn")
        raise OSError("no ink")

    checkpoint = kit.Checkpoint(node.directory / "out/model.keras")
    saved = kit.fit(checkpoint, epochs=1)
    monkeypatch.setattr(kit.keras.Model, "save", tear)
    with pytest.raises(OSError, match="no ink"):
        kit.fit(checkpoint, epochs=1)
    assert written(node) == ["model.keras"]
    loaded = kit.keras.models.load_model("out/model.keras")
    assert loaded.get_weights()[0].tobytes() == saved.get_weights()[0].tobytes()


def test_a_last_file_that_cannot_be_written_is_left_to_the_next_launch(kit, node, caplog):
    Path("out").touch()
    with pytest.raises(OSError, match="out"):
        kit.fit(kit.checkpoint(), kit.Backup(job="job"), epochs=2)
    assert caplog.text.count("a save failed") == 2
    Path("out").unlink()
    assert kit.fit(kit.checkpoint(), kit.Backup(job="job"), epochs=2).history.epoch == [1]
    assert written(node) == ["2"]


def test_a_url_is_written_as_by_the_original(kit):
    url = f"ram://{kit.keras.__name__}/model.keras"
    kit.fit(kit.Checkpoint(url), kit.Backup("ram://backup"), epochs=1)
    kit.tf.io.gfile.copy(url, "model.keras")
    assert kit.keras.models.load_model("model.keras").optimizer.iterations.numpy() == kit.STEPS


def test_files_by_batch_and_of_several_parts_rotate(kit, node):
    kit.fit(kit.checkpoint("{epoch}-{batch:02d}.weights.h5", save_freq=3, keep=2), epochs=3)
    assert written(node) == ["3-01", "3-04"]
    if kit.is_legacy:
        shutil.rmtree("out")
        kit.fit(kit.checkpoint("w{epoch}", keep=1, period=2))
        kit.fit(kit.checkpoint("m{epoch}", keep=1, save_weights_only=False), epochs=2)
        assert written(node) == ["checkpoint", "m2", "w4.data-00000-of-00001", "w4.index"]
