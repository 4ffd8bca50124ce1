"""1,000 ranks on 32 daemons against 100 on 4, all on this machine."""

import itertools
import resource

import numpy as np
from cluster import Cluster
from harness import scratch_directory, together
from measure import interleaved, profiled, report

import epochd


def launch(cluster, ranks, numbers):
    name, jobs = f"job {next(numbers)}", []
    placement = [cluster.nodes[rank * len(cluster.nodes) // ranks] for rank in range(ranks)]
    join = profiled(cluster, lambda: jobs.extend(cluster.join_all(placement, name)))

    def commit():
        for job in jobs:
            job.snapshot(0, {"w": np.ones(1)}, shard={"own": np.ones(1)})
        for job in jobs:
            job.wait()

    commit()
    result = {"join": join, "tiny commit": profiled(cluster, commit)}
    together(jobs, epochd.Job.close)
    return result


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    numbers, flags = itertools.count(), ("--failure-timeout", 30)
    with (
        scratch_directory() as first,
        scratch_directory() as second,
        Cluster(first, 4, flags=flags) as few,
        Cluster(second, 32, flags=flags) as many,
    ):
        found = interleaved(
            3, few=lambda: launch(few, 100, numbers), many=lambda: launch(many, 1000, numbers)
        )
    for figure, value in found["many"].items():
        report(
            f"{figure}, 1,000 ranks", value["wall"], "100 ranks", found["few"][figure]["wall"], 12
        )
        for where in ("workers", "daemons"):
            print(
                f"  CPU in the {where}: {value[where]:.0f} and {found['few'][figure][where]:.0f} ms"
            )
