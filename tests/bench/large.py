"""10 GiB over four ranks, or as much as fits in memory beside its slots."""

import os

from harness import Node, scratch_directory, together
from measure import (
    GIB,
    THREADS,
    huge_pages,
    interleaved,
    make_state,
    plain_copy,
    raw_write,
    report,
    timed,
)

RANKS = 4


def main():
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    share = min(10, int(memory * 0.35 / GIB)) * GIB // RANKS
    states = [make_state(share) for _ in range(RANKS)]
    target = huge_pages(share)
    with scratch_directory() as scratch, Node(scratch, flags=("--snapshot-memory", "11G")) as node:
        jobs = node.join_all(RANKS)

        def save():
            stall = timed(
                together, jobs, lambda job: job.snapshot(0, {}, shard=states[job.rank][1])
            )
            result = {
                "stall": stall,
                "durable": stall + timed(together, jobs, lambda job: job.wait()),
            }
            together(jobs, lambda job: job.delete_backup())
            os.sync()
            return result

        found = interleaved(
            3,
            ours=save,
            copy=lambda: sum(plain_copy(whole, target, THREADS) for whole, _ in states),
            write=lambda: raw_write(target, *(scratch / str(rank) for rank in range(RANKS))),
        )
    size = f"{share * RANKS // GIB} GiB on {RANKS} ranks"
    report(f"stall, {size}", found["ours"]["stall"], "a copy", found["copy"], 1.1)
    report(
        "until durable",
        found["ours"]["durable"],
        "copy and raw write",
        found["copy"] + found["write"],
        1.5,
    )
