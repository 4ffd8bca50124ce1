"""The small costs: of a call, of a worker, and of another job's large save."""

import resource
from concurrent.futures import ThreadPoolExecutor

from harness import Node, save, scratch_directory, together
from measure import GIB, interleaved, make_state, memory_of, native, report, timed

import epochd

WORKERS = 500


def calls(node):
    job, data = node.join(), bytes(1000)

    def through_backup():
        with job.backup(0) as backup:
            (backup.path / "model").write_bytes(data)

    def ours():
        job.wait()
        return timed(through_backup)

    def plain():
        job.wait()
        (node.directory / "model").unlink(missing_ok=True)
        return timed((node.directory / "model").write_bytes, data)

    found = interleaved(201, ours=ours, plain=plain)
    report("added by backup", found["ours"] - found["plain"], "allowed", 1, 1)
    report("should_save in C", native("should_save", node.socket)[0], "allowed", 1000, 1, "ns")


def memory(node):
    node.fill([0])
    idle = memory_of(node)
    report("daemon memory, idle", idle / 1024, "allowed", 15, 1, "MiB")
    jobs = node.join_all(WORKERS, "many")
    report("for each worker", (memory_of(node) - idle) / WORKERS, "allowed", 16, 1, "KiB")
    together(jobs, epochd.Job.close)


def neighbours(node):
    large, small = node.join("large"), node.join("small")

    def drain(nbytes):
        """Gives the most memory that the daemon had, and the times of small commits meanwhile."""
        large.snapshot(0, make_state(nbytes)[1])
        peak, times = 0, []
        with ThreadPoolExecutor(1) as pool:
            draining = pool.submit(timed, large.wait)
            while not draining.done():
                times.append(timed(save, small, 0))
                peak = max(peak, memory_of(node, "RssAnon"))
        return peak, times, draining.result()

    lesser, (greater, times, whole) = drain(GIB // 4)[0], drain(4 * GIB)
    print(f"heap while draining 256 MiB and 4 GiB: {lesser} and {greater} KiB")
    print(
        f"{len(times)} small commits during a drain of {whole:.0f} ms: "
        f"median {sorted(times)[len(times) // 2]:.0f}, longest {max(times):.0f} ms"
    )


def heartbeats(node):
    """A launch gets Busy only for as long as no heartbeat of the running one is overdue."""
    job = node.join()
    job.snapshot(0, make_state(4 * GIB)[1])
    refusals = 0
    while job.saved_epoch < 0:
        try:
            node.join()
        except epochd.Busy:
            refusals += 1
    print(
        f"with a failure-timeout of 500 ms, "
        f"the worker was heard at all {refusals} checks during that drain"
    )
    job.wait()


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for part in (calls, memory, neighbours, heartbeats):
        with (
            scratch_directory() as scratch,
            Node(scratch, flags=("--failure-timeout", "500ms") * (part is heartbeats)) as node,
        ):
            part(node)
