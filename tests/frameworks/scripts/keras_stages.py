"""JOB [EPOCH]: trains until its own rule stops it, then fine-tunes, killed before that epoch."""

import os
import signal
import sys

import keras
import numpy as np

import epochd.keras

job, *fatal_epochs = sys.argv[1:]
X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


def fit(optimizer, **hooks):
    model.compile(optimizer, "mse", jit_compile=False)
    callbacks = [epochd.keras.BackupAndRestore(job=job), keras.callbacks.LambdaCallback(**hooks)]
    print("epochs", model.fit(X, X[:, 0], 4, 4, verbose=0, callbacks=callbacks).epoch, flush=True)


def stop(epoch, logs):
    model.stop_training = epoch >= 1


def kill(epoch, logs):
    if str(epoch) in fatal_epochs:
        os.kill(os.getpid(), signal.SIGKILL)


keras.utils.set_random_seed(1)
model = keras.Sequential([keras.Input([3]), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
fit("sgd", on_epoch_end=stop)
fit("adam", on_epoch_begin=kill)
print("weights", [array.tolist() for array in model.get_weights()])
