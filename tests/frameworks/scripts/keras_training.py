"""JOB DIRECTORY: an ordinary Keras program, which trains and then fine-tunes.

With no JOB, it has Keras's own ModelCheckpoint and no backup.
"""

import os
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import epochd.keras

keras = tf.keras
job, out = sys.argv[1], Path(sys.argv[2])
X = np.random.default_rng(0).normal(size=(24, 3)).astype("float32")
Y = np.sin(X.sum(1, keepdims=True))


def fit(model, stage, rate, epochs, *more):
    model.compile(keras.optimizers.Adam(rate), "mse", run_eagerly=True, jit_compile=False)
    checkpoint = epochd.keras.ModelCheckpoint if job else keras.callbacks.ModelCheckpoint
    callbacks = [
        *([epochd.keras.BackupAndRestore(job=job, save_freq=2, copies=1)] if job else []),
        checkpoint(f"{out}/{stage}-best.weights.h5", save_best_only=True, save_weights_only=True),
        checkpoint(f"{out}/{stage}-{{epoch}}.weights.h5", save_weights_only=True),
        keras.callbacks.ReduceLROnPlateau(patience=1, factor=0.5),
        keras.callbacks.CSVLogger(f"{out}/{stage}.csv"),
        *more,
    ]
    model.fit(X, Y, 6, epochs, verbose=0, callbacks=callbacks, validation_split=0.25)


if os.environ["TF_USE_LEGACY_KERAS"] == "1":
    keras.backend.experimental.enable_tf_random_generator()
keras.utils.set_random_seed(1)
layers = keras.layers
model = keras.Sequential(
    [keras.Input([3]), layers.Dense(8, "tanh"), layers.Dropout(0.2), layers.Dense(1)]
)
fit(model, "train", 0.3, 50, keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True))
model.layers[0].trainable = False
fit(model, "tune", 0.05, 3)
model.save_weights(out / "final.weights.h5")
