"""epochd.keras resumes from what Keras itself wrote, and from backups in format 1."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import json
import random
from pathlib import Path

import numpy as np
import pytest
from keras_fits import bound, kit, weights_of

import epochd

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model", "ignore:Skipping")


def plain(kit, *widths):
    """Keras's own files have no random state, so it has no Dropout."""
    keras = kit.keras
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input([3]), *map(keras.layers.Dense, (*widths, 1))])
    model.compile("adam", "mean_squared_error", run_eagerly=True, jit_compile=False)
    return model


def write_all(kit):
    """Gives the paths of Keras's own checkpoints, each of a model after its second epoch."""
    callbacks = kit.keras.callbacks
    names = {"m.keras": False, "m.h5": False, "m.weights.h5": True}
    names |= {"prefix/model": True} if kit.is_legacy else {}
    writers = [
        callbacks.ModelCheckpoint(name, save_weights_only=only) for name, only in names.items()
    ]
    kit.crash(*writers, callbacks.BackupAndRestore("backup"), at=(2, 0), model=plain(kit))
    return [Path(name.removesuffix("/model")).absolute() for name in (*names, "backup")]


def test_a_fit_resumes_from_each_of_kerass_own_files(kit, node):
    unbroken = weights_of(kit.fit(model=plain(kit), epochs=3))
    for path in write_all(kit):
        node.report("import", path.name, path, "--epoch=1")
        for widths in ([2], [1]):
            with pytest.raises(epochd.Mismatch, match="does not load into this model"):
                kit.fit(kit.Backup(job=path.name), model=plain(kit, *widths))
        resumed = kit.fit(kit.Backup(job=path.name), model=plain(kit), epochs=3)
        assert resumed.history.epoch == [2]
        assert weights_of(resumed) == unbroken, path.name


@pytest.mark.parametrize("save_freq", ["epoch", 2, 4])
def test_the_originals_backup_directory_is_resumed_once(kit, save_freq):
    """With 4, the backup is of an epoch's last batch, and has no logs for the file's name."""
    original = kit.keras.callbacks.BackupAndRestore("backup", save_freq)
    kit.crash(original, at=(1, 3), model=plain(kit))
    checkpoint = kit.checkpoint("{loss:.2f}.weights.h5")
    resumed = kit.fit(kit.Backup("backup", save_freq), checkpoint, model=plain(kit), epochs=2)
    assert resumed.history.epoch == [1]
    assert weights_of(resumed) == weights_of(kit.fit(model=plain(kit), epochs=2))
    assert not Path("backup").exists()


def test_an_unreadable_backup_directory_is_named_and_fresh_passes_it_by(kit):
    kit.crash(kit.keras.callbacks.BackupAndRestore("backup"), at=(1, 0), model=plain(kit))
    for path in (*Path("backup").glob("*.h5"), *Path("backup").glob("chief/*.index")):
        path.write_text("torn")
    with pytest.raises(epochd.Invalid, match="own backup in backup cannot be read"):
        kit.fit(kit.Backup("backup"), model=plain(kit))
    assert kit.fit(kit.Backup("backup", fresh=True), epochs=1).history.epoch == [0]


def test_an_import_at_the_last_batch_of_data_without_a_length_gets_logs(kit, node):
    kit.crash(kit.keras.callbacks.BackupAndRestore("backup", 4), at=(1, 0), model=plain(kit))
    node.report("import", "job", Path("backup").absolute())
    callbacks = kit.Backup(job="job"), kit.checkpoint("{loss:.2f}.weights.h5")
    data = kit.batches.filter(lambda *_: True)
    assert kit.fit(*callbacks, model=plain(kit), x=data, epochs=2).history.epoch == [0, 1]


def test_a_checkpoint_of_something_else_is_refused(kit):
    with epochd.join("job") as job, job.backup(0) as backup:
        (backup.path / "model.pt").write_text("PyTorch's")
    with pytest.raises(epochd.Mismatch, match=r"model\.pt"):
        kit.fit(kit.Backup(job="job"))


def test_a_backup_in_format_1_resumes_within_its_epoch(kit):
    def back_up():
        layer = model.layers[0]
        source = layer._random_generator._generator if kit.is_legacy else layer.seed_generator
        state = {
            "version": 1,
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "layers": [source.state.numpy()],
        }
        encoded = json.dumps(state, default=lambda array: array.tolist()).encode()
        with epochd.join("job") as job, job.backup(1, step=1, state=encoded) as backup:
            if kit.is_legacy:
                root = kit.tf.train.Checkpoint(model=model, train_counter=model._train_counter)
                root.write(str(backup.path / "model"))
            else:
                model.save_weights(backup.path / "model.weights.h5")

    model = kit.model(optimizer="adam")
    kit.fit(kit.before((1, 2), back_up), model=model, epochs=3)
    resumed = kit.fit(kit.Backup(job="job"), model=kit.model(2, "adam"), epochs=3)
    assert weights_of(resumed) == weights_of(model)


@pytest.mark.parametrize("bound", ["keras"], indirect=True)
def test_lora_goes_on_learning_after_an_import(kit, node):
    def adapted():
        model = plain(kit)
        model.layers[0].enable_lora(2)
        return model

    kit.fit(model=adapted(), epochs=1).save_weights("m.weights.h5")
    node.report("import", "job", Path("m.weights.h5").absolute(), "--epoch=0")
    model = adapted()
    model.compile("sgd", "mse", run_eagerly=True, jit_compile=False)
    with pytest.warns(UserWarning, match="optimizer"):
        kit.fit(kit.Backup(job="job"), model=model, epochs=2)
    assert model.layers[0].lora_kernel_b.numpy().any()
