"""save|check ADDRESS: for tf-keras, in a process of its own, since a program has only one Keras."""

import sys

import numpy as np
import tf_keras as keras

import epochd.keras

WEIGHTS = [[0.25, -2.0]]


def fit(epochs, **hooks):
    backup = epochd.keras.BackupAndRestore(job="job", address=address, delete_checkpoint=False)
    callbacks = [keras.callbacks.LambdaCallback(**hooks), backup]
    model.fit(np.ones((1, 1)), np.ones((1, 2)), epochs=epochs, callbacks=callbacks, verbose=0)


def settle(*_):
    for each in variables():
        each.assign(WEIGHTS)


def variables():
    """The weights and their momentum."""
    return [*model.weights, model.optimizer.variables[-1]]


def look(epoch, _):
    values = [each.numpy().tolist() for each in variables()]
    found.append((epoch, int(model.optimizer.iterations), values))


action, address = sys.argv[1:]
model, found = keras.Sequential([keras.Input([1]), keras.layers.Dense(2, use_bias=False)]), []
model.compile(keras.optimizers.SGD(momentum=0.5), "mse", run_eagerly=True)
if action == "save":
    fit(1, on_epoch_end=settle)
else:
    fit(2, on_epoch_begin=look)
    assert found == [(1, 1, [WEIGHTS, WEIGHTS])], found
