"""The Keras adapter on a model of distilgpt2's size with AdamW, against Keras without it.

    adapter_keras.py [--steps N] [--rounds N] [KERAS...]

Each Keras runs in a process of its own, since a process has one backend.
"""

import argparse
import logging
import os
import statistics
import time

import numpy as np
from harness import Node, scratch_directory
from measure import (
    THREADS,
    huge_pages,
    in_new_process,
    interleaved,
    plain_copy,
    report,
    timed,
    unwatched,
)

KERASES = ("torch", "jax", "tensorflow", "tf_keras")
WORDS, WIDTH, BLOCKS, LENGTH = 50257, 768, 6, 16


def make_model(keras):
    """Half of distilgpt2's embedding is the input's here, and half the output's."""
    layers = keras.layers
    inputs = keras.Input([LENGTH], dtype="int32")
    hidden = layers.Embedding(WORDS // 2 + 1024, WIDTH)(inputs)
    for _ in range(BLOCKS):
        normal = layers.LayerNormalization()(hidden)
        hidden += layers.MultiHeadAttention(12, WIDTH // 12)(normal, normal)
        wide = layers.Dense(4 * WIDTH, "gelu")(layers.LayerNormalization()(hidden))
        hidden += layers.Dense(WIDTH)(wide)
    model = keras.Model(inputs, layers.Dense(WORDS // 2)(layers.LayerNormalization()(hidden)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(1e-4), loss)
    return model


class Bench:
    def __init__(self, name, node):
        is_legacy = name == "tf_keras"
        os.environ["KERAS_BACKEND"] = "tensorflow" if is_legacy else name
        os.environ["TF_USE_LEGACY_KERAS"] = str(int(is_legacy))
        import epochd.keras

        self.keras = epochd.keras._base.keras
        self.backup = lambda **options: epochd.keras.BackupAndRestore(
            job="bench", address=node.socket, copies=1, **options
        )
        self.node = node
        self.model = make_model(self.keras)
        self.fit(1, 1)

    def fit(self, epochs, steps, *callbacks):
        words = np.random.default_rng(0).integers(WORDS // 2, size=(steps, LENGTH))
        self.model.fit(words, words, 1, epochs, verbose=0, callbacks=[*callbacks])

    def pauses(self, epochs, steps, *callbacks):
        """From the end of each epoch's last step to the start of the next epoch."""
        ends, starts = [], []
        clock = self.keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: ends.append(time.perf_counter()),
            on_epoch_begin=lambda *_: starts.append(time.perf_counter()),
        )
        self.fit(epochs, steps, clock, *callbacks)
        return [(start - end) * 1000 for end, start in zip(ends, starts[1:], strict=False)]

    def stall(self, name, rounds):
        model, directory = self.model, self.node.directory
        ours = self.pauses(rounds + 1, 2, self.backup())
        own = self.pauses(2, 1, self.keras.callbacks.BackupAndRestore(str(directory / "own")))[0]
        nbytes = 4 * sum(
            np.prod(each.shape) for each in (*model.weights, *model.optimizer.variables)
        )
        source, target = huge_pages(int(nbytes)), huge_pages(int(nbytes))
        copy = interleaved(3, copy=lambda: plain_copy(source, target, THREADS))["copy"]
        print(f"{name}: {model.count_params():,} parameters, the first stall {ours[0]:.0f} ms")
        report(f"{name}: stall", statistics.median(ours), "a plain copy", copy, 1.5)
        report(f"{name}: stall", statistics.median(ours), "its BackupAndRestore", own, 0.1)

    def training(self, name, rounds, steps):
        """Whole fits, with the join, and the wait for the last commit."""
        found = {"ours": [], "plain": []}
        for _ in range(rounds):
            found["plain"].append(timed(self.fit, 2, steps))
            found["ours"].append(timed(self.fit, 2, steps, self.backup()))
        ours, plain = map(statistics.median, found.values())
        report(f"{name}: two epochs of {steps} steps", ours, "without the adapter", plain, 1.02)


def measure(name, rounds, steps):
    logging.getLogger("epochd").setLevel(logging.ERROR)
    with scratch_directory() as scratch, Node(scratch, command=unwatched()) as node:
        bench = Bench(name, node)
        if rounds:
            bench.stall(name, rounds)
        if steps:
            bench.training(name, max(rounds, 1), steps)


def main(names=KERASES, rounds=3, steps=100):
    os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="2")
    for name in names:
        in_new_process(measure, name, rounds, steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=KERASES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100, help="in an epoch; 0 for only the stall")
    main(**vars(parser.parse_args()))
