"""A save of 1 GiB and of 1 MiB, by epochd and its peers, and what the machine could do at best."""

import contextlib
import os
import time
from pathlib import Path

from harness import Node, scratch_directory
from measure import (
    GIB,
    MIB,
    THREADS,
    daemon_cpu,
    huge_pages,
    interleaved,
    make_state,
    plain_copy,
    raw_write,
    report,
    timed,
)
from peers import clean_up_after_dlrover

ROUNDS = 3
DCP = ("DcpThread", "DcpProcess")
PEERS = (*DCP, "Dlrover", "Orbax", "Safetensors", "Torch", "TensorFlow")


@contextlib.contextmanager
def running_peers(node, names, nbytes, **environment):
    """Gives a function that has one of them take a measurement."""
    path = os.pathsep.join((os.environ["PYTHONPATH"], str(Path(__file__).parent)))
    workers = {name: node.worker(PYTHONPATH=path, **environment) for name in names}
    for name, worker in workers.items():
        worker.run(f"import peers; peer = peers.{name}(Path('{node.directory / name}'), {nbytes})")
    try:
        yield (
            lambda name, method, *arguments: (
                lambda: workers[name].run(f"peer.{method}(*{arguments})")
            )
        )
    finally:
        # So that they end the processes which they have started.
        for worker in workers.values():
            worker.process.stdin.close()
            worker.process.wait()
        clean_up_after_dlrover(node.directory)


def against_the_machine(node):
    whole, arrays = make_state(GIB)
    target = huge_pages(GIB)
    job = node.join()

    def snapshot(job, overlap=False):
        whole.__iadd__(1)
        stall = timed(job.snapshot, 0, arrays, overlap=overlap)
        # Forward and backward, on one core.
        until = time.perf_counter() + 0.3 * overlap
        while time.perf_counter() < until:
            pass
        stall += timed(job.fence)
        result = {"stall": stall, "durable": stall + timed(job.wait)}
        job.delete_backup()
        os.sync()
        return result

    def first(reserves):
        with node.join("first") as fresh:
            if reserves:
                fresh.reserve(GIB)
                # The first steps of training.
                time.sleep(3)
            return snapshot(fresh)["stall"]

    found = interleaved(
        2 * ROUNDS + 1,
        copy=lambda: plain_copy(whole, target, THREADS),
        ours=lambda: snapshot(job),
        overlap=lambda: snapshot(job, overlap=True)["stall"],
        write=lambda: raw_write(target, node.directory / "raw"),
    )
    found |= interleaved(3, reserved=lambda: first(True), cold=lambda: first(False))
    copy, stall = found["copy"], found["ours"]["stall"]
    report("stall", stall, f"a copy with {THREADS} threads", copy, 1.1)
    report("stall with overlap", found["overlap"], "that copy", copy, 0.1)
    report("first save after reserve", found["reserved"], "the steady stall", stall, 2)
    print(f"first save without: {found['cold']:.0f} ms")
    report(
        "until durable", found["ours"]["durable"], "copy and raw write", copy + found["write"], 1.5
    )


def against_the_peers(node):
    names = ("Machine", "Epochd", *PEERS)
    with running_peers(node, names, GIB) as ask:
        idle = interleaved(ROUNDS, **{name: ask(name, "when_idle") for name in names})
        lost = interleaved(ROUNDS, **{name: ask(name, "when_busy") for name in names})
        before = daemon_cpu(node)
        ask("Epochd", "when_busy")()
        print(f"CPU in the daemon, for one save: {daemon_cpu(node) - before:.0f} ms")
    for name in names:
        print(
            f"{name:12} stall {idle[name]['stall']:6.0f}  durable {idle[name]['durable']:6.0f}  "
            f"compute lost {lost[name]:6.0f} ms"
        )
    report(
        "until durable",
        idle["Epochd"]["durable"],
        "the best DCP",
        min(idle[name]["durable"] for name in DCP),
        1 / 3,
    )
    report("compute lost", lost["Epochd"], "the best DCP", min(lost[name] for name in DCP), 0.2)
    report("compute lost", lost["Epochd"], "the best peer", min(lost[name] for name in PEERS), 1)


def with_a_small_state(node):
    with running_peers(node, ("Epochd", *DCP), MIB) as ask:
        idle = interleaved(
            3 * ROUNDS, **{name: ask(name, "when_idle") for name in ("Epochd", *DCP)}
        )
    report(
        "stall, 1 MiB",
        idle["Epochd"]["stall"],
        "the best DCP",
        min(idle[name]["stall"] for name in DCP),
        0.1,
    )


def main():
    for part in (against_the_machine, with_a_small_state, against_the_peers):
        with scratch_directory() as scratch, Node(scratch) as node:
            part(node)
