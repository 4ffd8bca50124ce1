"""Launches that are forked from a process which has their imports, and end with SIGKILL."""

import logging
import os
import pickle
import signal

import peers
import torch
from measure import GIB, make_state, timed

import epochd

logging.getLogger("epochd").setLevel(logging.ERROR)
SIZES = {name: array.size for name, array in make_state(GIB)[1].items()}


def with_epochd(directory, tensors, step):
    job = epochd.join(str(directory), copies=1)
    milliseconds = timed(lambda: (saved := job.restore()) and saved.read_into(tensors))
    yield milliseconds
    job.snapshot(step, tensors)
    job.wait()
    yield


def with_dlrover(directory, tensors, step):
    checkpointer, storage = peers.dlrover_checkpointer(directory)

    def restore():
        for name, tensor in checkpointer.load_checkpoint().items():
            tensors[name].copy_(tensor)

    yield timed(restore)
    checkpointer.save_checkpoint(step, tensors, "", storage.MEMORY)
    yield


def launch(kind, directory, step):
    """Restores what the last one saved, and saves. Gives the time of the restore."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            tensors = {name: torch.zeros(size) for name, size in SIZES.items()}
            stages = kind(directory, tensors, step)
            milliseconds = next(stages)
            for tensor in tensors.values():
                assert (tensor[:: max(len(tensor) - 1, 1)] == step - 1).all()
                tensor.fill_(step)
            next(stages)
            os.write(writing, pickle.dumps(milliseconds))
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.close(writing)
    os.waitpid(pid, 0)
    with os.fdopen(reading, "rb") as pipe:
        return pickle.load(pipe)
