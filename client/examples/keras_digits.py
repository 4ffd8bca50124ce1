"""Keras on scikit-learn's digits, which resumes exactly where it was killed.

    python keras_digits.py --output out

With TF_USE_LEGACY_KERAS=1 and a TF_CONFIG, it is one of several tf-keras workers.
"""

import argparse
import os
from pathlib import Path

import tensorflow as tf
from sklearn.datasets import load_digits

from epochd.keras import BackupAndRestore, ModelCheckpoint  # instead of keras.callbacks

keras = tf.keras

BATCH = 256
TRAINING_IMAGES = 6 * BATCH


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on handwritten digits.")
    parser.add_argument("--job", default="digits")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()

    if "TF_CONFIG" in os.environ:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        # By default the random state of tf-keras's layers cannot be saved.
        keras.backend.experimental.enable_tf_random_generator()
    else:
        strategy = tf.distribute.get_strategy()
    keras.utils.set_random_seed(1)
    with strategy.scope():
        model = keras.Sequential(
            [
                keras.Input([64]),
                keras.layers.Dense(64, activation="relu"),
                keras.layers.Dropout(0.2),
                keras.layers.Dense(10, activation="softmax"),
            ]
        )
        model.compile("adam", "sparse_categorical_crossentropy")

    images, labels = load_digits(return_X_y=True)
    digits = tf.data.Dataset.from_tensor_slices((images.astype("float32") / 16, labels))
    model.fit(
        digits.take(TRAINING_IMAGES).shuffle(TRAINING_IMAGES).batch(BATCH),
        validation_data=digits.skip(TRAINING_IMAGES).batch(BATCH, drop_remainder=True),
        epochs=arguments.epochs,
        shuffle=False,
        verbose=2,
        callbacks=[
            ModelCheckpoint(
                arguments.output / "{epoch:02d}.weights.h5", save_weights_only=True, keep_best=2
            ),
            BackupAndRestore(job=arguments.job, save_before_preemption=True),
        ],
    )


if __name__ == "__main__":
    main()
