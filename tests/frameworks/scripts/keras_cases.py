"""JOB RESULTS CASE [MOMENT]: one kind of model on one kind of data, killed at that moment if any.

A moment is "EPOCH,BATCH", before that batch, or "end", after fit. With no JOB, epochd is not used,
and the job "staged" stages its backups.
"""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import epochd.keras

IS_LEGACY = os.environ["TF_USE_LEGACY_KERAS"] == "1"
keras = tf.keras
layers = keras.layers
BACKEND = keras.backend.backend()

BATCH, STEPS = 4, 5
X = np.random.default_rng(0).normal(size=(BATCH * STEPS, 3)).astype("float32")
Y = X.sum(1, keepdims=True)


def network(*more):
    return keras.Sequential(
        [keras.Input([3]), layers.Dense(4), *more, layers.Dropout(0.3), layers.Dense(1)]
    )


def compiled(model, optimizer="adam", **options):
    model.compile(optimizer, "mse", metrics=["mae"], jit_compile=BACKEND == "jax", **options)
    return model


class Jitter(keras.callbacks.Callback):
    """A program's own callback, whose every attribute bears on the weights."""

    def __init__(self):
        super().__init__()
        self.chance = np.random.default_rng(3)
        self.losses = []
        self.average = np.zeros(1, "float32")

    def on_epoch_end(self, epoch, logs):
        self.losses.append(logs["loss"])
        self.average += self.chance.normal() / len(self.losses) / 10
        self.model.layers[-1].bias.assign(self.average)


def arrays():
    more = {} if IS_LEGACY else {"gradient_accumulation_steps": 3}
    optimizer = keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.5, **more)
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.9),
        keras.callbacks.ReduceLROnPlateau(patience=2, min_delta=100),
        Jitter(),
    ]
    model = compiled(network(layers.BatchNormalization()), optimizer)
    return model, {"x": X, "y": Y, "batch_size": BATCH, "validation_data": (X, Y)}, callbacks


class Reshuffled(keras.utils.Sequence):
    def __init__(self):
        super().__init__()
        self.order = np.arange(len(X))
        self.chance = np.random.default_rng(2)

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        rows = self.order[index * BATCH :][:BATCH]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)
        self.chance.shuffle(self.order)


def py_dataset():
    model = network()
    if not IS_LEGACY:
        model.layers[0].enable_lora(2)
    scaled = keras.mixed_precision.LossScaleOptimizer(
        keras.optimizers.Adam(0.05), initial_scale=2.0, dynamic_growth_steps=3
    )
    draw = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: np.random.random())
    return compiled(model, scaled), {"x": Reshuffled()}, [draw]


def shuffled_rows():
    return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(len(X))


def unknown_length():
    return compiled(network()), {"x": shuffled_rows().filter(lambda *_: True).batch(BATCH)}, []


def repeated():
    data = {"x": shuffled_rows().repeat().batch(BATCH), "steps_per_epoch": 6}
    # Keras 3.10 has only single steps on PyTorch.
    return compiled(network(), steps_per_execution=1 if BACKEND == "torch" else 2), data, []


def loader():
    import torch

    rows = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    own = torch.Generator().manual_seed(4)
    batches = torch.utils.data.DataLoader(rows, BATCH, shuffle=True, generator=own)
    more = [layers.TorchModuleWrapper(torch.nn.BatchNorm1d(4))] if BACKEND == "torch" else []
    data = {"x": batches, "steps_per_epoch": STEPS, "validation_data": (X, Y)}
    return compiled(network(*more)), data, []


class Unbuilt(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.drop, self.last = layers.Dense(4), layers.Dropout(0.3), layers.Dense(1)

    def call(self, inputs, training=False):
        return self.last(self.drop(self.hidden(inputs), training=training))


def generator():
    # TensorFlow reads ahead in a thread, which would race for the global generator.
    chance = np.random.default_rng(5) if BACKEND == "tensorflow" else np.random

    def batches():
        while True:
            for rows in chance.permutation(len(X)).reshape(STEPS, BATCH):
                yield X[rows], Y[rows]

    return compiled(Unbuilt()), {"x": batches(), "steps_per_epoch": 7}, []


def unbuilt():
    return compiled(Unbuilt()), {"x": X, "y": Y, "batch_size": BATCH}, []


class Pair(keras.Model):
    """As a GAN, it has two optimizers, which its first step builds."""

    def __init__(self):
        super().__init__()
        self.parts = [network(), network()]
        self.first, self.second = keras.optimizers.Adam(0.1), keras.optimizers.RMSprop(0.1)

    def call(self, inputs):
        return self.parts[0](inputs)

    def train_step(self, data):
        for part, optimizer in zip(self.parts, (self.first, self.second), strict=True):
            error = (part(data[0], training=True) - data[1])[0, 0]
            error = error.detach() if BACKEND == "torch" else error
            weights = part.trainable_weights[::-1]
            optimizer.apply_gradients([(weight * 0 + error, weight) for weight in weights])
        return {"loss": error}


def two_optimizers():
    model = Pair()
    model(X)
    model.compile(jit_compile=False)
    return model, {"x": X, "y": Y, "batch_size": BATCH}, []


def kill_at(moment):
    def check(now):
        if now == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    epochs = []

    class Kill(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            epochs.append(epoch)

        def on_train_batch_begin(self, batch, logs=None):
            print(f"trains {epochs[-1]},{batch}", flush=True)
            check(f"{epochs[-1]},{batch}")

        def on_epoch_end(self, epoch, logs=None):
            check(f"{epoch},end")

    return Kill(), check


def main(job, results, case, moment=None):
    if IS_LEGACY:
        keras.backend.experimental.enable_tf_random_generator()
    keras.utils.set_random_seed(1)
    model, data, callbacks = globals()[case]()
    killer, check = kill_at(moment)
    options = {"job": job, "copies": 1, "policy": {"flush_seconds": 600} if job == "staged" else {}}
    backup = [epochd.keras.BackupAndRestore(save_freq=1, **options)] if job else []
    history = model.fit(**data, epochs=4, verbose=0, callbacks=[*backup, *callbacks, killer])
    check("end")
    found = [*model.get_weights(), *(each.numpy() for each in model.optimizer.variables)]
    digests = [hashlib.sha256(array.tobytes()).hexdigest()[:8] for array in found]
    logs = {name: [*map(float, values)] for name, values in history.history.items()}
    Path(results).write_text(json.dumps({"variables": digests, "history": logs}))


main(*sys.argv[1:])
