"""How long a snapshot of 1 GiB blocks its caller, against a plain copy into touched memory.

Run it with `./bootstrap bench`, on a machine that is otherwise idle.
"""

import statistics
import sys
import time

import numpy as np
from harness import Node, scratch_directory

TOTAL_BYTES = 1 << 30
ROUNDS = 15
TARGET = 1.5


def milliseconds(action, *arguments, **options):
    start = time.perf_counter()
    action(*arguments, **options)
    return (time.perf_counter() - start) * 1000


def split(state, count):
    """Views of mixed sizes that together are the whole state."""
    shares = np.random.default_rng(0).lognormal(sigma=1.5, size=count).cumsum()
    ends = (shares / shares[-1] * state.size).astype(int)[:-1]
    return {f"layer.{index}.weight": view for index, view in enumerate(np.split(state, ends))}


def measure(job, state, tensors):
    """The baseline is one copy of the whole state, which is the quickest way to copy it."""
    touched = np.ones_like(state)
    copies, stalls = [], []
    for step in range(ROUNDS + 1):
        state += 1
        copies.append(milliseconds(np.copyto, touched, state))
        state += 1
        stalls.append(milliseconds(job.snapshot, 0, tensors, step=step))
        job.wait()

    restored = job.restore().tensors()
    assert all(np.array_equal(restored[name], tensor) for name, tensor in tensors.items())
    return stalls[0], statistics.median(stalls[1:]), statistics.median(copies[1:])


def main():
    state = np.arange(TOTAL_BYTES // 4, dtype=np.float32)
    print(f"1 GiB from Python; medians of {ROUNDS} interleaved rounds; target {TARGET}")
    print("tensors  plain copy  snapshot  ratio  first snapshot")
    ratios = []
    with scratch_directory() as scratch, Node(scratch) as node:
        for count in (1, 300):
            with node.join(f"bench-{count}", keep=1) as job:
                first, stall, copy = measure(job, state, split(state, count))
                job.delete_backup()
            ratios.append(stall / copy)
            print(
                f"{count:7}  {copy:7.1f} ms  {stall:5.1f} ms  {ratios[-1]:5.2f}  {first:11.0f} ms"
            )
    return 0 if max(ratios) <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
