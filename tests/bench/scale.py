"""1,000 ranks on 32 daemons, against 100 on 4 and against the last release, all on this machine."""

import contextlib
import itertools
import resource

from cluster import Cluster
from compat import last_release
from harness import BUILD, await_condition, scratch_directory
from measure import interleaved, native, report, unwatched


@contextlib.contextmanager
def launcher(ranks, nodes, build=BUILD):
    """Gives what times a launch. The ranks have today's library, whatever the daemons are."""
    numbers = itertools.count()
    with (
        scratch_directory() as scratch,
        Cluster(scratch, 0, flags=("--failure-timeout", 30)) as cluster,
    ):
        sockets = [cluster.add(command=unwatched(build), waits=False).socket for _ in range(nodes)]
        for node in cluster:
            await_condition(lambda node=node: len(cluster.membership(node)) == nodes)

        def launch():
            times = native("launch", f"job {next(numbers)}", ranks, *sockets)
            names = ("join", "join's CPU in the workers", "tiny commit", "its CPU in the workers")
            return dict(zip(names, times, strict=True))

        yield launch


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    last_release.build(last_release.OPTIMIZED)
    with (
        launcher(100, 4) as few,
        launcher(1000, 32) as many,
        launcher(1000, 32, last_release.OPTIMIZED) as released,
    ):
        found = interleaved(3, few=few, many=many, released=released)
    for figure, value in found["many"].items():
        if "CPU" in figure:
            print(f"  {figure}: {value:.0f} and {found['few'][figure]:.0f} ms")
        else:
            report(f"{figure}, 1,000 ranks", value, "100 ranks", found["few"][figure], 12)
    ours, theirs = (found[name]["tiny commit"] for name in ("many", "released"))
    report("tiny commit, 1,000 ranks", ours, f"release {last_release.VERSION}", theirs, 0.25)
