"""1 GiB between two daemons, which here share the cores and the disk."""

import os
import time

from cluster import Cluster
from harness import await_condition, outcomes, scratch_directory
from measure import (
    GIB,
    THREADS,
    huge_pages,
    interleaved,
    make_state,
    native,
    raw_write,
    report,
    timed,
)

import epochd


def main():
    arrays, data = make_state(GIB)[1], huge_pages(GIB)
    with scratch_directory() as scratch, Cluster(scratch, 2) as cluster:
        alpha, beta = cluster
        job = alpha.join(copies=2)
        with alpha.join("remote") as saver:
            saver.snapshot(0, arrays)

        def commit():
            job.snapshot(0, arrays)
            milliseconds = timed(job.wait)
            job.delete_backup()
            return settled(milliseconds)

        def fetch():
            return settled(timed(lambda: epochd.latest("remote", address=beta.socket).close()))

        def settled(milliseconds):
            await_condition(lambda: not beta.stored())
            os.sync()
            return milliseconds

        def disk(files):
            start = time.process_time()
            wall = raw_write(data, *(scratch / str(number) for number in range(files)))
            return {"wall": wall, "cpu": (time.process_time() - start) * 1000}

        found = interleaved(
            3,
            both=lambda: timed(outcomes, lambda: native("tls"), lambda: disk(1)),
            all=lambda: timed(outcomes, lambda: native("tls"), lambda: disk(2)),
            commit=commit,
            fetch=fetch,
            tls=lambda: dict(zip(("wall", "cpu"), native("tls"), strict=True)),
            one=lambda: disk(1),
            two=lambda: disk(2),
        )
    tls = found["tls"]
    print(f"raw TLS with one raw write: {found['both']:.0f} ms; with two: {found['all']:.0f}")
    for figure, ours, raw in (
        ("commit with a second copy", "commit", "two"),
        ("fetch from a peer", "fetch", "one"),
    ):
        limits = {
            "TLS": tls["wall"],
            "disk": found[raw]["wall"],
            "CPU": (tls["cpu"] + found[raw]["cpu"]) / THREADS,
        }
        named = ", ".join(f"{name} {value:.0f}" for name, value in limits.items())
        report(figure, found[ours], f"the slowest of {named}", max(limits.values()), 1 / 0.7)
