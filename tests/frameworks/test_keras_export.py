"""epochd.keras.export, with each Keras."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from harness import TEST_TIMEOUT
from keras_fits import bound, kit, read_weights, tf_keras_in_soak, weights_of

import epochd


def compiled(kit, *more, optimizer="adam"):
    """With a shared layer and a nested model. No Dropout, as Keras's files have no random state."""
    keras = kit.keras
    keras.utils.set_random_seed(1)
    shared, inputs = keras.layers.Dense(3), keras.Input([3])
    nested = keras.Sequential([keras.Input([3]), *more, keras.layers.BatchNormalization()])
    hidden = shared(nested(shared(inputs)))
    model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
    model.compile(optimizer, "mean_squared_error", run_eagerly=True, jit_compile=False)
    return model


def backed_up(kit, model, *callbacks):
    kit.fit(*callbacks, kit.Backup(job="job", delete_checkpoint=False), model=model, epochs=2)
    return epochd.latest("job")


def learned(path):
    """Without the sums of the last epoch's metrics."""
    if path.endswith(".keras"):
        path = zipfile.ZipFile(path).extract("model.weights.h5", f"{path}.parts")
    return {name: data for name, data in read_weights(path).items() if "metrics/" not in name}


@tf_keras_in_soak
def test_stock_keras_trains_on_from_an_export_to_the_same_weights(kit):
    # tf-keras's own files have no learning rate for an optimizer that was given by its name.
    model = compiled(kit, optimizer=kit.keras.optimizers.Adam())
    halve = kit.keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    with backed_up(kit, model, halve) as saved:
        for name in ("m.keras", "m.weights.h5"):
            kit.export(saved, f"out/{name}")
    model.save("own.keras")
    assert learned("out/m.keras") == learned("out/m.weights.h5") == learned("own.keras")

    script = Path(__file__).with_name("scripts") / "keras_stock.py"
    command = [sys.executable, script, kit.keras.__name__, "out/m.keras", "out/m.weights.h5"]
    output = subprocess.check_output(command, text=True, timeout=TEST_TIMEOUT)
    kit.fit(model=model, epochs=1)
    expected = [each.numpy().tolist() for each in (*model.weights, *model.optimizer.variables)]
    assert [*map(json.loads, output.splitlines())] == [expected, expected]


def test_a_model_with_the_programs_own_layer_must_be_given_and_must_fit(kit):
    class Own(kit.keras.layers.Dense):
        pass

    model = compiled(kit, Own(3))
    saved = backed_up(kit, model)
    model.save_weights("own.weights.h5")
    for given, kind, words in [
        (None, epochd.Invalid, "cannot be made from it alone; give model="),
        (compiled(kit), epochd.Mismatch, "the model of checkpoint"),
        (compiled(kit, Own(3), optimizer="sgd"), epochd.Mismatch, "is Adam, and not SGD"),
        (kit.keras.Sequential(), epochd.Invalid, "give a built model"),
    ]:
        with pytest.raises(kind, match=words):
            kit.export(saved, "out/m.weights.h5", model=given)
    assert not any(Path("out").iterdir())
    kit.export(saved, "out/m.weights.h5", model=compiled(kit, Own(3)))
    assert learned("out/m.weights.h5") == learned("own.weights.h5")


def test_no_model_is_made_without_its_vocabulary_or_its_loss(kit):
    def own_loss(wanted, found):
        return (wanted - found) ** 2

    keras, words = kit.keras, np.array([[7], [9]])
    lookup = keras.layers.IntegerLookup(output_mode="multi_hot")
    lookup.adapt(words)
    inputs = keras.Input([1], dtype="int64")
    with_words = keras.Model(inputs, keras.layers.Dense(1)(lookup(inputs)))
    with_loss = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    for job, model, loss in [("words", with_words, "mse"), ("loss", with_loss, own_loss)]:
        model.compile("sgd", loss, run_eagerly=True, jit_compile=False)
        backup = kit.Backup(job=job, delete_checkpoint=False)
        kit.fit(backup, model=model, epochs=1, x=words, y=words / 9)
    with pytest.raises(epochd.Invalid, match="from it alone"):
        kit.export(epochd.latest("words"), "m.keras")
    with pytest.raises(epochd.Invalid, match=r"(?s)own_loss.*give model="):
        kit.export(epochd.latest("loss"), "m.keras")
    with keras.utils.custom_object_scope({"own_loss": own_loss}):
        kit.export(epochd.latest("loss"), "m.keras")
        assert weights_of(keras.models.load_model("m.keras")) == weights_of(with_loss)


def test_an_import_is_exported_through_a_model_and_bad_input_is_named(kit, node):
    kit.fit(model=compiled(kit), epochs=1).save("own.keras")
    node.report("import", "job", Path("own.keras").absolute(), "--epoch=0")
    saved = epochd.latest("job")
    for arguments, words in [
        ((saved, "m.keras"), "give model="),
        ((saved, "m.h5"), r"end it with \.keras or \.weights\.h5"),
        ((saved, "own.keras"), "replaces nothing"),
        ((None, "m.keras"), "give a checkpoint"),
    ]:
        with pytest.raises(epochd.Invalid, match=words):
            kit.export(*arguments)
    kit.export(saved, "m.keras", model=compiled(kit))
    assert learned("m.keras") == learned("own.keras")
