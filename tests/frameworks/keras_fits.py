"""Each Keras in this process, with the callbacks that are bound to it, and a tiny problem."""

import gc
import importlib
import sys

import h5py
import numpy as np
import pytest

import epochd

QUIET = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow"}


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
        self.export = bound.export
        self.tf = importlib.import_module("tensorflow")
        inputs = np.linspace(-1, 1, 24, dtype="float32").reshape(self.STEPS, -1, 3)
        self.batches = self.tf.data.Dataset.from_tensor_slices((inputs, inputs[..., :1]))

    def model(self, seed=1, optimizer="sgd", loss="mse"):
        keras = self.keras
        keras.utils.set_random_seed(seed)
        model = keras.Sequential(
            [keras.Input([3]), keras.layers.Dropout(0.3), keras.layers.Dense(1)]
        )
        model.compile(optimizer, loss, run_eagerly=True, jit_compile=False)
        return model

    def fit(self, *callbacks, model=None, epochs=4, **options):
        """Gives the model, whose history says which epochs were run."""
        model = model or self.model()
        options |= {"epochs": epochs, "callbacks": [*callbacks], "shuffle": False, "verbose": 0}
        model.fit(**{"x": self.batches} | options)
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
        for name in [name for name in sys.modules if name.startswith("epochd.keras")]:
            del sys.modules[name]
        vars(epochd).pop("keras", None)
        yield Kit(request.param)


# For slow tests of code that both share.
tf_keras_in_soak = pytest.mark.parametrize(
    "bound", ["keras", pytest.param("tf_keras", marks=pytest.mark.soak)], indirect=True
)


@pytest.fixture
def kit(bound, node, monkeypatch):
    monkeypatch.setenv("EPOCHD_ADDRESS", str(node.socket))
    monkeypatch.chdir(node.directory)
    # TensorFlow can take a minute to destroy what earlier tests have left.
    gc.freeze()
    # Each test is a program of its own.
    monkeypatch.setattr("epochd._adapter.stages.returned_early", set())
    yield bound
    # Every test ends with a fit that has left its job, whatever the earlier ones did.
    node.await_workers(0)


def relaunch(job):
    """Has this process count that job's stages from 0 again, as the next would after a kill."""
    if fit_that_raised := sys.modules["epochd.keras._fit"].Fit._joined.get(job):
        fit_that_raised.close()
    epochd.attach_run(job, epochd.detach_run("never joined"))
    epochd._adapter.stages.returned_early.discard(job)


def weights_of(model):
    return [variable.numpy().tobytes() for variable in (*model.weights, *model.optimizer.variables)]


def written(node):
    return sorted(path.name.removesuffix(".weights.h5") for path in node.directory.glob("out/*"))


def read_weights(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        arrays = (name for name in names if isinstance(file[name], h5py.Dataset))
        return {name: file[name][()].tobytes() for name in arrays}
