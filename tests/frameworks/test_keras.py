"""epochd.keras: the example killed with SIGKILL, and then the callbacks with each Keras."""

import contextlib
import importlib
import json
import math
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from cluster import Cluster
from harness import PATIENCE, SOURCE, await_condition

import epochd

QUIET = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow"}
ENDLESS = 10**6


def tf_configs(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}
    return [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        for index in range(count)
    ]


def backups(node):
    return node.report("ls", "broken", "--series=backup")


class Example:
    """One launch, with a worker on each of these nodes. Several are tf-keras, one is Keras 3."""

    def __init__(self, nodes, job, epochs):
        self.outputs = [node.directory / job for node in nodes]
        self._logs = [node.directory / f"{job}.log" for node in nodes]
        self._processes = []
        configs = tf_configs(len(nodes))
        example = (sys.executable, "-u", SOURCE / "client/examples/keras_digits.py")
        for rank, node in enumerate(nodes):
            place = {"EPOCHD_ADDRESS": str(node.socket), "TF_USE_LEGACY_KERAS": "0"}
            if len(nodes) > 1:
                place |= {"TF_CONFIG": configs[rank], "TF_USE_LEGACY_KERAS": "1"}
            with self._logs[rank].open("w") as log:
                process = subprocess.Popen(
                    [*example, f"--job={job}", f"--epochs={epochs}", f"--output={job}"],
                    cwd=node.directory,
                    env=os.environ | QUIET | place,
                    stdout=log,
                )
            self._processes.append(process)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            process.kill()
            process.wait()

    def epochs(self):
        """Those that the chief has begun, counted from 1."""
        return [int(epoch) for epoch in re.findall(r"Epoch (\d+)/", self._logs[0].read_text())]

    def await_backup(self, node):
        def is_there():
            assert all(process.poll() is None for process in self._processes)
            return len(self.epochs()) > 1 and backups(node)

        await_condition(is_there)

    def final_weights(self):
        for process in self._processes:
            assert process.wait(2 * PATIENCE) == 0
        with h5py.File(self.outputs[0] / f"{self.epochs()[-1]:02}.weights.h5") as file:
            names = []
            file.visit(names.append)
            arrays = (name for name in names if isinstance(file[name], h5py.Dataset))
            return {name: file[name][()].tobytes() for name in arrays}


def kill_and_compare(nodes, meanwhile=lambda: None):
    with Example(nodes, "broken", ENDLESS) as killed:
        killed.await_backup(nodes[0])
    meanwhile()
    epochs = killed.epochs()[-1] + 1
    with (
        Example(nodes, "broken", epochs) as resumed,
        Example(nodes, "unbroken", epochs) as unbroken,
    ):
        weights = resumed.final_weights()
        assert weights == unbroken.final_weights()
    assert any(name.startswith("optimizer") for name in weights)
    assert resumed.epochs()[0] > 1
    assert not any(output.exists() for output in resumed.outputs[1:])
    assert nodes[0].report("show", "broken")["state"] == "finished"
    assert not backups(nodes[0])


def test_two_tf_keras_workers_outlive_a_kill_and_the_chiefs_disk(scratch):
    with Cluster(scratch, size=2) as cluster:
        head, other = cluster

        def wipe():
            cluster.replace(other)
            shutil.rmtree(other.directory / "broken")

        kill_and_compare([other, head], wipe)


def test_keras_3_outlives_a_kill(node):
    kill_and_compare([node])


class Crash(Exception):
    pass


class Kit:
    """One Keras, with the callbacks that are bound to it, and a tiny problem."""

    STEPS = 4

    def __init__(self, name):
        self.is_legacy = name == "tf_keras"
        self.keras = importlib.import_module(name)
        if self.is_legacy:
            self.keras.backend.experimental.enable_tf_random_generator()
        bound = importlib.import_module("epochd.keras")
        self.Backup, self.Checkpoint = bound.BackupAndRestore, bound.ModelCheckpoint
        self.tf = importlib.import_module("tensorflow")
        inputs = np.linspace(-1, 1, 24, dtype="float32").reshape(self.STEPS, -1, 3)
        self._batches = self.tf.data.Dataset.from_tensor_slices((inputs, inputs[..., :1]))

    def model(self, seed=1, optimizer="sgd"):
        keras = self.keras
        keras.utils.set_random_seed(seed)
        model = keras.Sequential(
            [keras.Input([3]), keras.layers.Dropout(0.3), keras.layers.Dense(1)]
        )
        model.compile(optimizer, "mse", run_eagerly=True, jit_compile=False)
        return model

    def fit(self, *callbacks, model=None, epochs=4):
        """Gives the model, whose history says which epochs were run."""
        model = model or self.model()
        model.fit(self._batches, epochs=epochs, callbacks=[*callbacks], shuffle=False, verbose=0)
        return model

    def crash(self, *callbacks, at, **options):
        def fail():
            raise Crash

        with pytest.raises(Crash):
            self.fit(*callbacks, self.before(at, fail), **options)

    def before(self, position, action):
        """A callback that acts before that epoch and batch."""

        class Before(self.keras.callbacks.Callback):
            def on_epoch_begin(self, epoch, logs=None):
                self.epoch = epoch

            def on_train_batch_begin(self, batch, logs=None):
                if (self.epoch, batch) == position:
                    action()

        return Before()

    def scores(self, *values):
        """A callback that adds a metric to each epoch's logs, or with None does not."""

        def add(epoch, logs):
            logs.update({} if values[epoch] is None else {"score": values[epoch]})

        return self.keras.callbacks.LambdaCallback(on_epoch_end=add)

    def checkpoint(self, name="{epoch}.weights.h5", **options):
        defaults = {"monitor": "score", "mode": "min", "save_weights_only": True}
        return self.Checkpoint(f"out/{name}", **(defaults | options))


@pytest.fixture(scope="module", params=["keras", "tf_keras"])
def bound(request):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in QUIET.items():
            patch.setenv(name, value)
        importlib.import_module("keras")
        patch.setenv("TF_USE_LEGACY_KERAS", str(int(request.param == "tf_keras")))
        # A program binds once, on import.
        for name in [name for name in sys.modules if re.match(r"epochd\._?keras", name)]:
            del sys.modules[name]
            delattr(epochd, name.removeprefix("epochd."))
        yield Kit(request.param)


@pytest.fixture
def kit(bound, node, monkeypatch):
    monkeypatch.setenv("EPOCHD_ADDRESS", str(node.socket))
    monkeypatch.chdir(node.directory)
    yield bound
    # Every test ends with a fit that has left its job, whatever the earlier ones did.
    node.await_workers(0)


def weights_of(model):
    return [variable.numpy().tobytes() for variable in (*model.weights, *model.optimizer.variables)]


def written(node):
    return sorted(path.name.removesuffix(".weights.h5") for path in node.directory.glob("out/*"))


def test_a_fit_that_raised_resumes_exactly_and_then_deletes_its_backup(kit, node):
    unbroken = kit.fit(model=kit.model(optimizer="adam"))
    kit.crash(kit.Backup("backup"), at=(2, 1), model=kit.model(optimizer="adam"))
    resumed = kit.fit(kit.Backup("backup"), model=kit.model(seed=2, optimizer="adam"))
    assert resumed.history.history["loss"] == unbroken.history.history["loss"][2:]
    assert weights_of(resumed) == weights_of(unbroken)

    assert node.report("show", node.directory / "backup")["state"] == "finished"
    assert not (node.directory / "backup").exists()
    assert kit.fit(model=resumed).history.epoch == [0, 1, 2, 3]


def test_the_global_random_states_come_back(kit):
    def draw():
        drawn.append((np.random.random(), random.random()))

    drawn = []
    kit.crash(kit.before((0, 0), draw), kit.before((1, 0), draw), kit.Backup("b"), at=(1, 1))
    kit.fit(kit.before((1, 0), draw), kit.Backup("b"), model=kit.model(seed=2), epochs=2)
    assert drawn[0] != drawn[1] == drawn[2]


def test_backups_by_batch_resume_within_the_epoch_where_keras_can(kit, node):
    kit.crash(kit.Backup(job="job", save_freq=2, keep=None), at=(1, 3))
    await_condition(lambda: len(node.epochs()) == 3)
    positions = [(row["epoch"], row["step"]) for row in node.report("ls", "job")]
    assert positions == [(0, 1), (0, None), (1, 1)]

    resumed = kit.fit(kit.Backup(job="job", save_freq=2), epochs=2)
    assert resumed.history.epoch == [1]
    if kit.is_legacy:
        assert weights_of(resumed) == weights_of(kit.fit(epochs=2))
    else:
        assert int(resumed.optimizer.iterations) == 6 + kit.STEPS


def test_the_backup_stays_if_the_original_arguments_say_so(kit):
    flags = (False,) if kit.is_legacy else (True, False)
    backup = kit.Backup("backup", "epoch", *flags)
    model = kit.fit(backup, epochs=2)
    assert kit.fit(backup, model=model, epochs=2).history.epoch == []
    assert kit.fit(model=model, epochs=1).history.epoch == [0]
    assert kit.fit(backup, epochs=3).history.epoch == [2]


def test_the_backup_stays_unless_the_fit_ends_well(kit, node):
    model = kit.model()
    diverge = kit.before((1, 0), lambda: model.weights[1].assign([math.nan]))
    kit.fit(diverge, kit.Backup(job="diverged"), model=model, epochs=2)
    assert node.epochs("diverged") == [0, 1]

    backup = kit.Backup(job="job")
    kit.crash(backup, at=(3, 0))
    try:
        raise Crash
    except Crash:
        backup.on_train_end()
        assert node.epochs() == [1, 2]
        kit.fit(backup)
    assert node.epochs() == []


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


def test_failed_saves_warn_until_there_are_too_many(kit, node, caplog, monkeypatch):
    def fail(*arguments, **options):
        raise OSError("no ink")

    monkeypatch.setattr(kit.keras.Model, "save_weights", fail)
    monkeypatch.setattr(kit.tf.train.Checkpoint, "write", fail)
    for callback in (kit.Backup(job="job"), kit.checkpoint(job="job")):
        caplog.clear()
        with pytest.raises(epochd.Unavailable, match="no ink"):
            kit.fit(callback)
        assert caplog.text.count("a save failed") == 3
        assert kit.fit(callback, epochs=3).history.epoch == [0, 1, 2]
    assert written(node) == []


def test_a_directory_that_goes_under_a_save_costs_only_that_save(kit, caplog, monkeypatch):
    """As when the daemon restarts."""

    def write(_, path):
        shutil.rmtree(Path(path).parent)
        (kit.tf.io.gfile.GFile if kit.is_legacy else open)(path, "w").write("weights")

    monkeypatch.setattr(kit.keras.Model, "save_weights", write)
    monkeypatch.setattr(kit.tf.train.Checkpoint, "write", write)
    assert kit.fit(kit.Backup(job="job"), epochs=2).history.epoch == [0, 1]
    assert "a save failed" in caplog.text


@pytest.mark.parametrize("bound", ["keras"], indirect=True)
def test_nothing_is_saved_while_the_next_batch_trains(kit, node, monkeypatch):
    """Keras 3 calls a callback that is not in a list from other threads, where it can."""
    monkeypatch.setattr("keras.src.backend.IS_THREAD_SAFE", True)
    backup = kit.Backup(job="job", save_freq=1)
    with pytest.raises(epochd.Invalid, match="callbacks as a list"):
        kit.model().fit(np.ones((4, 3)), np.ones(4), batch_size=1, callbacks=backup, verbose=0)
    assert node.epochs() == []
    kit.fit(backup, epochs=1)


@pytest.mark.parametrize("writer", ["_keras_state", "keras"])
def test_what_a_newer_release_saved_is_refused(kit, monkeypatch, writer):
    def callbacks():
        return kit.scores(1, 2, 3, 4), kit.checkpoint(), kit.Backup(job="job")

    with monkeypatch.context() as patch:
        patch.setattr(f"epochd.{writer}.FORMAT_VERSION", 2)
        kit.crash(*callbacks(), at=(1, 0))
    with pytest.raises(epochd.Invalid, match="is in format 2"):
        kit.fit(*callbacks())
    kit.fit(kit.Backup(job="job", fresh=True), epochs=1)


def test_a_daemon_that_is_gone_does_not_cost_the_trained_model(kit, node, caplog):
    kit.fit(kit.before((1, 0), node.kill), kit.Backup(job="job", timeout=3), epochs=2)
    assert "a save failed" in caplog.text
    node.start()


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
        best = kit.checkpoint("{score}.weights.h5", save_best_only=True, mode="max")
        return kit.scores(*scores), kit.Backup(job="job", save_freq=3 * kit.STEPS), best

    kit.crash(*callbacks(math.nan, None, 2, 7), at=(4, 0), epochs=5)
    kit.fit(*callbacks(0, 0, 0, 5, 8), epochs=5)
    assert written(node) == ["2", "7", "8"]

    # Another run owes nothing to that one, even if it is cut short before its first file.
    kit.crash(*callbacks(None, None, None), at=(3, 0))
    kit.fit(*callbacks(0, 0, 0, 1))
    assert written(node) == ["1", "2", "7", "8"]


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
    kit.fit(checkpoint, epochs=1)
    assert written(node) == ["model.keras"]
    loaded = kit.keras.models.load_model("out/model.keras")
    assert loaded.get_weights()[0].tobytes() == saved.get_weights()[0].tobytes()


def test_files_by_batch_and_of_several_parts_rotate(kit, node):
    kit.fit(kit.checkpoint("{epoch}-{batch:02d}.weights.h5", save_freq=3, keep=2), epochs=3)
    assert written(node) == ["3-01", "3-04"]
    if kit.is_legacy:
        shutil.rmtree("out")
        kit.fit(kit.checkpoint("w{epoch}", keep=1, period=2))
        kit.fit(kit.checkpoint("m{epoch}", keep=1, save_weights_only=False), epochs=2)
        assert written(node) == ["checkpoint", "m2", "w4.data-00000-of-00001", "w4.index"]


def test_bad_input_is_named(kit):
    other = importlib.import_module("keras" if kit.is_legacy else "tf_keras")
    for action, words in [
        (kit.Backup, "give backup_dir or job"),
        (lambda: kit.Backup("b", "batch"), "save_freq"),
        (lambda: kit.checkpoint(keep=0), "keep is 0"),
        (lambda: kit.Checkpoint("s3://bucket/model.keras"), "local path"),
        (lambda: kit.fit(kit.Backup(job="a"), kit.checkpoint(job="b")), "share a job"),
        (lambda: kit.fit(kit.Backup("a"), kit.Backup("b")), "one BackupAndRestore"),
        (lambda: kit.fit(kit.checkpoint("{typo}.weights.h5", job="job")), "typo"),
        (lambda: kit.Backup("b").set_model(other.Sequential()), "TF_USE_LEGACY_KERAS"),
    ]:
        with pytest.raises(epochd.Invalid, match=words):
            action()
    kit.fit(kit.Backup(job="job"), epochs=1)
