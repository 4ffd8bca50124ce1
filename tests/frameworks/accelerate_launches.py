"""Launches a loop under Accelerate within this process, and cuts it off with an exception."""

import functools
import gc
import itertools

import pytest
import torch

import epochd
from epochd._adapter import stages
from epochd.accelerate import epochs

EACH_STEP = {"every_steps": 1, "every_epochs": 1, "flush_seconds": 600}
NEW_PROGRAM = epochd.detach_run("none")

variation = functools.partial(pytest.param, marks=pytest.mark.soak)

# Each launch goes through the heap, which is mostly these imports.
gc.freeze()
torch.set_num_threads(1)


class Crash(Exception):
    pass


def crash():
    raise Crash


class Ticks:
    """Counts batches, and does something before one of them."""

    def __init__(self, at=None, action=crash):
        self._counter, self._at, self._action = itertools.count(), at, action

    def __call__(self):
        if next(self._counter) == self._at:
            self._action()

    def total(self):
        return next(self._counter)


def unbroken(program):
    return program(lambda _, count: range(count), Ticks())


def launch(node, program, tick=None, kind=epochs, job="job", **options):
    """As a process of its own would, in which no stage has ended yet."""
    node.await_workers(0)
    epochd.attach_run(job, NEW_PROGRAM, address=node.socket)
    stages.returned_early.clear()
    options = {"policy": EACH_STEP, "address": node.socket} | options
    options["ignore"] = ["tick", *options.get("ignore", ())]
    return program(lambda each, count: kind(each, job, count, **options), tick or Ticks())


def crashing(node, program, at, **options):
    with pytest.raises(Crash):
        launch(node, program, Ticks(at), **options)
