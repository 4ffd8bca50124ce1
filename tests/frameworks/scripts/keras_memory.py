"""Checks that a fit gives `snapshot` its variables' own memory, and overlaps only what stays."""

import numpy as np
import tensorflow as tf

import epochd
import epochd.keras

keras = tf.keras
SHAPE = (64, 8)
snapshot = epochd.Job.snapshot
overlapped, sizes = [], []


def address_of(data):
    return data.ctypes.data if isinstance(data, np.ndarray) else data.data_ptr()


def address_in(variable):
    backend = keras.backend.backend()
    held = variable if isinstance(variable, tf.Variable) else variable.value
    if backend == "tensorflow":
        return address_of(np.asarray(held.read_value_no_copy()))
    return held.unsafe_buffer_pointer() if backend == "jax" else held.data_ptr()


def check(job, epoch, tensors, *, overlap, **options):
    """The embedding's updates are sparse, after which TensorFlow's usual read is a copy."""
    large = [each for each in (*model.weights, *model.optimizer.variables) if each.shape == SHAPE]
    given = [data for data in tensors.values() if data.shape == SHAPE]
    sizes.append(len(given))
    assert sorted(map(address_of, given)) == sorted(map(address_in, large))
    overlapped.extend((tensors[name], tensors[name].copy()) for name in overlap or ())
    snapshot(job, epoch, tensors, overlap=overlap, **options)


epochd.Job.snapshot = check
words = np.arange(16).reshape(8, 2)
model = keras.Sequential([keras.Input([2]), keras.layers.Embedding(*SHAPE), keras.layers.Dense(1)])
is_tensorflow = keras.backend.backend() == "tensorflow"
for jit_compile in (False, True) if is_tensorflow else ("auto",):
    model.compile("adam", "mse", jit_compile=jit_compile)
    backup = epochd.keras.BackupAndRestore(job="job", save_freq=1, copies=1)
    model.fit(words, words[..., None] / 16, 4, epochs=2, verbose=0, callbacks=[backup])
assert set(sizes) == {3}
assert bool(overlapped) == is_tensorflow
assert all(data.tobytes() == then.tobytes() for data, then in overlapped)
