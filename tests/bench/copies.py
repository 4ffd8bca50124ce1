"""1 GiB between two daemons, which here share the cores and the disk."""

import itertools
import os
import subprocess
from pathlib import Path

import numpy as np
from cluster import Cluster
from harness import BUILD, await_condition, outcomes, scratch_directory
from measure import (
    GIB,
    MIB,
    THREADS,
    huge_pages,
    interleaved,
    make_state,
    report,
    timed,
    unwatched,
    write_directly,
)

import epochd

ROUNDS = 5


def loopback_bytes():
    """By the kernel's count, with all headers."""
    (line,) = (line for line in Path("/proc/net/dev").read_text().splitlines() if " lo:" in line)
    return int(line.split(":")[1].split()[0])


def bare_cipher(data, paths, streams):
    """Plain TCP with AES-GCM at both ends, beside a raw write to each path."""
    command = [BUILD / "bench_native", "cipher", str(streams)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"

        def send():
            os.write(process.stdin.fileno(), b"\n")
            assert process.stdout.readline()

        writes = (lambda path=path: write_directly(data, path) for path in paths)
        milliseconds = timed(outcomes, send, *writes)
    for path in paths:
        path.unlink()
    os.sync()
    return milliseconds


def time_copies(scratch, whole, arrays, data, *, with_changes):
    seeds = itertools.count()
    with Cluster(scratch, 0) as cluster:
        alpha, beta = (cluster.add(command=unwatched()) for _ in range(2))
        job = alpha.join(copies=2, keep=3)
        with alpha.join("remote") as saver:
            saver.snapshot(0, arrays)

        def commit(epoch, state):
            job.snapshot(epoch, state)
            return timed(job.wait)

        def changes():
            whole[:] += 1
            found = {"all changed": commit(1, arrays)}
            chance = np.random.default_rng(next(seeds))
            changed = chance.choice([*arrays], len(arrays) // 20, replace=False)
            for name in changed:
                arrays[name] += 1
            before = loopback_bytes()
            # A new tensor in front moves all the others.
            found["some changed"] = commit(2, {"history": np.ones(101)} | arrays)
            found["sent"] = (loopback_bytes() - before) / MIB
            found["changed"] = sum(arrays[name].nbytes for name in changed) / MIB
            return found

        def commits():
            found = {"first": commit(0, arrays)} | (changes() if with_changes else {})
            job.delete_backup()
            return settled(found)

        def fetch():
            return settled(timed(lambda: epochd.latest("remote", address=beta.socket).close()))

        def settled(result):
            await_condition(lambda: not beta.stored())
            os.sync()
            return result

        def baseline(writes):
            paths = [scratch / str(number) for number in range(writes)]
            return lambda: min(bare_cipher(data, paths, streams) for streams in (1, THREADS))

        return interleaved(
            ROUNDS, commits=commits, fetch=fetch, bare=baseline(0), one=baseline(1), two=baseline(2)
        )


def report_times(found, place):
    figure, ours = f"commit with a second copy, {place}", found["commits"]["first"]
    report(figure, ours, "TCP with the bare cipher", found["bare"], 1.25)
    report(figure, ours, "that beside two raw writes", found["two"], 1.25)
    report(f"fetch from a peer, {place}", found["fetch"], "that beside one", found["one"], 1.25)


def main():
    (whole, arrays), data = make_state(GIB), huge_pages(GIB)
    with scratch_directory() as scratch:
        found = time_copies(scratch, whole, arrays, data, with_changes=True)
    report_times(found, "on the disk")
    commits = found["commits"]
    report("all has changed", commits["all changed"], "no older copy", commits["first"], 1.1)
    report("sent when a twentieth has changed", commits["sent"], "all", GIB / MIB, 0.1, "MiB")
    print(f"  {commits['changed']:.1f} MiB had changed; it took {commits['some changed']:.0f} ms")
    # More checkpoints would here time how the machine hands out memory that it has never used.
    with scratch_directory("/dev/shm") as scratch:
        report_times(time_copies(scratch, whole, arrays, data, with_changes=False), "on tmpfs")
