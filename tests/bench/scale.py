"""1,000 ranks on 32 daemons against 100 on 4, all on this machine."""

import itertools
import resource

from cluster import Cluster
from harness import scratch_directory
from measure import interleaved, native, report


def launch(cluster, ranks, numbers):
    sockets = (node.socket for node in cluster)
    times = native("launch", f"job {next(numbers)}", ranks, *sockets)
    names = ("join", "join's CPU in the workers", "tiny commit", "its CPU in the workers")
    return dict(zip(names, times, strict=True))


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
            5, few=lambda: launch(few, 100, numbers), many=lambda: launch(many, 1000, numbers)
        )
    for figure, value in found["many"].items():
        if "CPU" in figure:
            print(f"  {figure}: {value:.0f} and {found['few'][figure]:.0f} ms")
        else:
            report(f"{figure}, 1,000 ranks", value, "100 ranks", found["few"][figure], 12)
