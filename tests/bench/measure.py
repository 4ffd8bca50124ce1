"""Timing, reporting, and the machine's own limits."""

import ctypes
import mmap
import multiprocessing
import os
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import BUILD, run

MIB = 1 << 20
GIB = 1 << 30
# As many as the library uses.
THREADS = min(len(os.sched_getaffinity(0)), 8)


def timed(action, *arguments, **options):
    """In milliseconds."""
    start = time.perf_counter()
    action(*arguments, **options)
    return (time.perf_counter() - start) * 1000


def daemon_cpu(node):
    """In milliseconds, since it started."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(node.process.pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value) * 1000


def memory_of(node, *fields):
    """In KiB. By default all that is resident, without the slots."""
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    return sum(
        int(re.search(rf"{field}:\s+(\d+)", status)[1])
        for field in fields or ("RssAnon", "RssFile")
    )


def interleaved(rounds, **actions):
    """The median of what each gives, a number or a dict of them, after a round to warm up."""
    results = [{name: action() for name, action in actions.items()} for _ in range(rounds + 1)]

    def median(values):
        if isinstance(values[0], dict):
            return {key: median([value[key] for value in values]) for key in values[0]}
        return statistics.median(values)

    return median(results[1:])


def report(figure, ours, against, theirs, at_most, unit="ms"):
    ratio = ours / theirs
    verdict = "met" if ratio <= at_most else "MISSED"
    print(
        f"{figure}: {ours:.4g} {unit}; {against}: {theirs:.4g}; "
        f"ratio {ratio:.3g}, target {at_most:.3g}: {verdict}",
        flush=True,
    )


def make_state(nbytes, count=300):
    """The whole, and views of it with mixed sizes."""
    whole = np.random.default_rng(0).random(nbytes // 4, dtype=np.float32)
    shares = np.random.default_rng(0).lognormal(sigma=1.5, size=count).cumsum()
    ends = (shares / shares[-1] * whole.size).astype(int)[:-1]
    return whole, {f"layer{index}": view for index, view in enumerate(np.split(whole, ends))}


def in_threads(threads, action, items):
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(action, items))


def in_new_process(action, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=action, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def huge_pages(nbytes):
    memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(memory, np.uint8)
    array[:] = np.resize(np.random.default_rng(1).integers(256, size=MIB, dtype=np.uint8), nbytes)
    return array


def copy_in_threads(source, target, threads, skew=0):
    """One memcpy for each. `skew` shifts the target within a page, against the source."""
    share = (source.nbytes - mmap.PAGESIZE) // threads
    start = source.ctypes.data
    to = target.ctypes.data + (start + skew) % mmap.PAGESIZE
    starts = range(0, share * threads, share)
    in_threads(threads, lambda at: ctypes.memmove(to + at, start + at, share), starts)


def plain_copy(source, target, threads):
    """At the better of two offsets within a page, which matter."""
    return min(timed(copy_in_threads, source, target, threads, skew) for skew in (0, 2048))


def write_directly(data, path):
    """With O_DIRECT and fsync, three requests at a time."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    os.posix_fallocate(fd, 0, data.nbytes)
    starts = range(0, data.nbytes, 4 * MIB)
    in_threads(3, lambda at: os.pwrite(fd, data[at : at + 4 * MIB], at), starts)
    os.fsync(fd)
    os.close(fd)


def read_directly(path, data):
    """With O_DIRECT, eight requests at a time."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    starts = range(0, data.nbytes, 4 * MIB)
    in_threads(8, lambda at: os.preadv(fd, [data[at : at + 4 * MIB]], at), starts)
    os.close(fd)


def raw_write(data, *paths):
    milliseconds = timed(in_threads, len(paths), lambda path: write_directly(data, path), paths)
    for path in paths:
        path.unlink()
    os.sync()
    return milliseconds


def native(*arguments):
    """See tests/bench_native.c."""
    result = run(BUILD / "bench_native", *arguments)
    assert result.returncode == 0, result.stderr
    return [float(word) for word in result.stdout.split()]


def unwatched(build=BUILD):
    """A command for a Node without tests/faults.c, which adds to each call to the disk."""
    return ("env", "-u", "LD_PRELOAD", build / "epochd")
