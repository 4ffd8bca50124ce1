"""
The daemon's CPU time for one more commit, with 10,000 checkpoints kept against 1,000. A round has
enough commits to hold two rewrites of the whole index, at either size.
"""

import contextlib
import itertools
import logging
from functools import partial

from bulk_records import multiply_checkpoint
from growth import BARE, CALM, Meter
from harness import Node, save, scratch_directory
from measure import interleaved, report

ROUNDS = 3
COMMITS = 320
TARGET = 1.5
USUAL = 1000
MODEL = "0123456789abcdef" * 2


@contextlib.contextmanager
def job_that_keeps(count):
    with scratch_directory("/dev/shm") as scratch, Node(scratch, flags=CALM, command=BARE) as node:
        with node.join(fingerprint=MODEL) as job:
            job.series("all", keep=None).snapshot(0, {})
        node.stop()
        multiply_checkpoint(node, count)
        node.start()
        with node.join(fingerprint=MODEL) as job:
            yield node, job


def cost(commit, epochs, node, job):
    meter = Meter(node)
    with meter.step("commit", times=COMMITS):
        for _ in range(COMMITS):
            commit(job, next(epochs))
    return meter.figures["commit"]


def add_to_series(job, epoch, **policy):
    job.series("all", **policy).snapshot(epoch, {})
    job.wait()


def cost_of_nodes(node, _):
    meter = Meter(node)
    with meter.step("nodes", times=10):
        for _ in range(10):
            node.report("nodes")
    return meter.figures["nodes"]


def compare(figure, action):
    with job_that_keeps(USUAL) as usual, job_that_keeps(10 * USUAL) as tenfold:
        found = interleaved(
            ROUNDS, usual=partial(action, *usual), tenfold=partial(action, *tenfold)
        )
    figure = f"with {10 * USUAL:,} kept, {figure}"
    report(figure, found["tenfold"], f"{USUAL:,}", found["usual"], TARGET)


COMMIT_KINDS = {
    "a backup that prunes one": save,
    "to the series that keeps all": partial(add_to_series, keep=None),
    "to it, where each is a milestone": partial(add_to_series, keep=2, keep_every_epochs=1),
}


def main():
    # Each join would warn that the store is in memory.
    logging.getLogger("epochd").setLevel(logging.ERROR)
    for name, commit in COMMIT_KINDS.items():
        compare(f"one more commit: {name}", partial(cost, commit, itertools.count(100 * USUAL)))
    compare("epochctl nodes, after the first", cost_of_nodes)
