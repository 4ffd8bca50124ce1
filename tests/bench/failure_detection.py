"""How long after a failure the other ranks' save ends with an error that names it.

Three daemons with the default settings run one rank each.
"""

import statistics
import time

from cluster import Cluster
from harness import assert_all_fail, on_all, run_on_all, scratch_directory

import epochd

ROUNDS = 5
FAILURE_TIMEOUT = 5

# Each is given the victim's node and worker. The last number is the target, in seconds.
FAILURES = {
    "a worker is killed": (2, lambda node, worker: worker.kill(), 1),
    "a daemon is killed": (2, lambda node, worker: node.kill(), FAILURE_TIMEOUT + 1),
    "a daemon freezes": (2, lambda node, worker: node.suspend(), FAILURE_TIMEOUT + 1),
    "the coordinator is killed": (0, lambda node, worker: node.kill(), FAILURE_TIMEOUT + 1),
    "the coordinator freezes": (0, lambda node, worker: node.suspend(), FAILURE_TIMEOUT + 1),
}


def measure(rank, strike):
    flags = ("--failure-timeout", FAILURE_TIMEOUT)
    with scratch_directory() as scratch, Cluster(scratch, flags=flags) as cluster:
        placement = cluster.nodes[::-1] if rank == 0 else cluster.nodes
        workers = cluster.workers(placement)
        run_on_all(workers, "save(job, 0)")
        start = time.perf_counter()
        strike(placement[rank], workers.pop(rank))
        results = on_all(workers, lambda worker: worker.run("save(job, 1)"))
        seconds = time.perf_counter() - start
        assert_all_fail(results, epochd.PeerLost, f"node {placement[rank].name}")
        return seconds


def main():
    print(f"Seconds until all other ranks know; {ROUNDS} rounds")
    print("failure                    median  longest  target")
    for name, (rank, strike, target) in FAILURES.items():
        times = [measure(rank, strike) for _ in range(ROUNDS)]
        print(f"{name:25}  {statistics.median(times):6.3f}  {max(times):7.3f}  {target:6}")
