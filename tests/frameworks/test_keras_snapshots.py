"""A Keras fit's backups as snapshots: staging, overlap and reserved memory, with each Keras."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import gc
import weakref

import numpy as np
import pytest
from harness import await_condition
from keras_fits import bound, kit, weights_of

import epochd

only_tf_keras = pytest.mark.parametrize("bound", ["tf_keras"], indirect=True)


def spy_on(monkeypatch, name, note):
    method = getattr(epochd.Job, name)

    def call(job, *arguments, **options):
        note(*arguments, **options)
        method(job, *arguments, **options)

    monkeypatch.setattr(epochd.Job, name, call)


def test_staged_backups_are_committed_only_when_the_fit_is_left(kit, node):
    def backup():
        return kit.Backup(job="job", save_freq=1, policy={"flush_seconds": 600}, keep=None)

    def positions():
        return [(row["epoch"], row["step"]) for row in node.report("ls", "job")]

    kit.crash(backup(), at=(1, 2), model=kit.model(optimizer="adam"), epochs=2)
    assert positions() == []
    seen = []
    look = kit.before((1, 3), lambda: seen.extend(positions()))
    resumed = kit.fit(backup(), look, model=kit.model(optimizer="adam"), epochs=2)
    assert seen == [(1, 1)]
    assert weights_of(resumed) == weights_of(kit.fit(model=kit.model(optimizer="adam"), epochs=2))
    assert node.report("show", "job")["state"] == "finished"


def test_a_staged_fit_that_diverges_resumes_from_the_step_before(kit, node):
    model = kit.model()
    diverge = kit.before((0, 2), lambda: model.weights[1].assign([np.nan]))
    staged = {"job": "job", "save_freq": 1, "policy": {"flush_seconds": 600}}
    kit.fit(diverge, kit.Backup(**staged), model=model, epochs=1)
    assert [row["step"] for row in node.report("ls", "job")] == [1]
    resumed = kit.fit(kit.Backup(**staged), model=model, epochs=1)
    assert weights_of(resumed) == weights_of(kit.fit(epochs=1))


def test_weights_whose_sum_overflows_have_not_diverged(kit, node):
    def enlarge(*_):
        model.weights[0].assign(np.full((3, 1), 3e38, "float32"))

    model, backup = kit.model(), kit.Backup(job="job", delete_checkpoint=False)
    kit.fit(kit.keras.callbacks.LambdaCallback(on_epoch_end=enlarge), backup, model=model, epochs=1)
    assert node.epochs() == [0]


def test_overlap_leaves_out_arrays_and_lets_go_of_variables_during_the_step(kit, monkeypatch):
    class Counts(kit.keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.counts = np.zeros(7)

        def on_epoch_begin(self, epoch, logs=None):
            self.counts += 1

    def note(epoch, tensors, *, overlap, **_):
        assert not any(tensors[name] is counts.counts for name in overlap)
        assert any(data is counts.counts for data in tensors.values())
        held.extend(weakref.ref(tensors[name]) for name in overlap)

    def await_release():
        assert held
        await_condition(lambda: not any(reference() is not None for reference in held))

    counts, held = Counts(), []
    spy_on(monkeypatch, "snapshot", note)
    kit.fit(counts, kit.Backup(job="job"), kit.before((1, 1), await_release), epochs=2)


def test_later_steps_leave_what_is_copied_with_overlap_as_it_was(kit, monkeypatch):
    """As if no copy began before the end of training. An embedding's updates are sparse."""

    def note(epoch, tensors, *, overlap, **_):
        given.extend((tensors[name], tensors[name].tobytes()) for name in overlap)

    keras, given, words = kit.keras, [], np.arange(4).reshape(2, 2)
    layers = [keras.Input([2]), keras.layers.Embedding(4, 3), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile("sgd", "mse", jit_compile=False)
    spy_on(monkeypatch, "snapshot", note)
    kit.fit(kit.Backup(job="job"), model=model, epochs=3, x=words, y=words[..., None] / 4)
    assert len({then for data, then in given if data.shape == (4, 3)}) >= 3
    assert all(data.tobytes() == then for data, then in given)


def test_memory_is_reserved_for_the_optimizer_and_the_best_weights(kit, monkeypatch):
    keras, reserved, saved = kit.keras, [], []
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(50_000), keras.layers.Dense(1)])
    model.compile("adam", "mse", run_eagerly=True, jit_compile=False)

    def note(epoch, tensors, **_):
        saved.append((sum(data.nbytes for data in tensors.values()), reserved[-1]))

    spy_on(monkeypatch, "reserve", reserved.append)
    spy_on(monkeypatch, "snapshot", note)
    stopping = keras.callbacks.EarlyStopping("loss", restore_best_weights=True)
    kit.fit(stopping, kit.Backup(job="job"), model=model, epochs=1)
    ((nbytes, ready),) = saved
    assert ready == pytest.approx(nbytes, rel=0.01) == 4 * 4 * model.count_params()


def test_a_callback_gets_arrays_of_any_type_back(kit):
    def values():
        return [
            np.array(["text"]),
            np.array([(1, 2.5)], [("count", "i4"), ("mean", "f8")]),
            np.float16(0.5),
            np.arange(6).reshape(2, 3).T * 1j,
            kit.tf.constant(1.5, "bfloat16"),
            kit.tf.constant([1.5], "bfloat16"),
        ]

    def fill():
        own.values, own.objects = values(), np.array([object()])

    own = kit.keras.callbacks.Callback()
    kit.crash(own, kit.before((0, 0), fill), kit.Backup(job="job"), at=(1, 0))
    kit.fit(own := kit.keras.callbacks.Callback(), kit.Backup(job="job"), epochs=1)
    assert repr(own.values) == repr(values())
    assert not hasattr(own, "objects")


def test_a_backup_of_the_other_keras_is_refused(kit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("epochd.keras._contents.NAME", "another Keras")
        kit.crash(kit.Backup(job="job"), at=(1, 0))
    with pytest.raises(epochd.Mismatch, match="a backup of another Keras"):
        kit.fit(kit.Backup(job="job"))


@only_tf_keras
def test_tables_generators_and_a_legacy_optimizers_slots_come_back(kit):
    tf = kit.tf

    def fit(run, *callbacks, **options):
        def change(epoch, logs):
            model.table.insert(str(epoch), model.chance.uniform([], 1, 999, tf.int32))

        model = kit.model(optimizer=kit.keras.optimizers.legacy.Adam())
        model.chance = tf.random.Generator.from_seed(1)
        model.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
        changer = kit.keras.callbacks.LambdaCallback(on_epoch_end=change)
        run(changer, *callbacks, model=model, epochs=3, **options)
        found = (*model.weights, *model.optimizer.variables(), model.table.lookup(["0", "1", "2"]))
        return [each.numpy().tolist() for each in found]

    fit(kit.crash, kit.Backup(job="job"), at=(2, 0))
    assert fit(kit.fit, kit.Backup(job="job")) == fit(kit.fit)


@only_tf_keras
def test_an_object_that_is_replaced_in_training_is_saved_and_filled_when_it_is_made(kit):
    def replace(epoch, logs):
        first.chance = kit.tf.random.Generator.from_seed(epoch + 5)

    def in_memory():
        gc.collect()
        return {*kit.tf.io.gfile.glob("ram://epochd-*")}

    first, before = kit.model(), in_memory()
    replacer = kit.keras.callbacks.LambdaCallback(on_epoch_end=replace)
    kit.fit(replacer, kit.Backup(job="job", delete_checkpoint=False), model=first, epochs=2)
    resumed = kit.fit(kit.Backup(job="job"), epochs=2)
    assert in_memory() - before
    resumed.chance = kit.tf.random.Generator.from_seed(0)
    assert resumed.chance.state.numpy().tolist() == [6, 0, 0]
    del resumed
    assert not in_memory() - before
