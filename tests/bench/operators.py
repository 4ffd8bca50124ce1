"""What an operator's commands cost with 10,000 jobs on record, against 1,000."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

from browser import Web
from growth import CALM
from harness import BUILD, Node, save, scratch_directory
from measure import in_threads, interleaved, report, timed, unwatched

import epochd

ROUNDS = 5
TARGET = 12
HEARTBEAT_MS = 1000


def fail_twice(node, name):
    for epoch in range(2):
        with (
            contextlib.suppress(ZeroDivisionError),
            epochd.join(name, address=node.socket, copies=1) as job,
        ):
            job.restore()
            save(job, epoch)
            raise ZeroDivisionError


def command(node, *words):
    line = (BUILD / "epochctl", "--address", node.socket, *words)
    return lambda: subprocess.run(line, stdout=subprocess.DEVNULL, check=True)


def load_page(node):
    """From a new server, which has no answer to share."""
    with Web(node) as web:
        web.document("overview")


def longest_wait(job, action):
    """Of a worker's smallest request, which waits for the daemon's loop as a heartbeat does."""
    with ThreadPoolExecutor(1) as pool:
        running, waits = pool.submit(action), []
        while not running.done():
            waits.append(timed(job.reserve, 0))
            with contextlib.suppress(TimeoutError):
                running.result(0.002)
    return max(waits)


def measure(count):
    with (
        scratch_directory("/dev/shm") as scratch,
        Node(scratch, flags=CALM, command=unwatched()) as node,
    ):
        job = node.join("watcher")
        in_threads(4, lambda number: fail_twice(node, f"job {number}"), range(1, count))
        actions = {name: command(node, name) for name in ("report", "jobs")}
        actions["the page"] = lambda: load_page(node)
        times = {name: lambda each=each: timed(each) for name, each in actions.items()}
        waits = {name: lambda each=each: longest_wait(job, each) for name, each in actions.items()}
        return interleaved(ROUNDS, **times), interleaved(ROUNDS, **waits)


def main():
    (usual, _), (tenfold, waits) = measure(1000), measure(10_000)
    for name in usual:
        report(f"{name}, 10,000 jobs", tenfold[name], "1,000", usual[name], TARGET)
        report(f"{name}: a worker's longest wait", waits[name], "a heartbeat", HEARTBEAT_MS, 0.1)
