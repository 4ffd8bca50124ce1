"""
What ten times the files, the checkpoints and the jobs cost the daemon. It counts CPU time and not
the clock's, and keeps the store in memory, so that neither a disk nor a busy machine hides a curve.
"""

import contextlib
import resource
import time
from functools import partial

from bulk_records import multiply_checkpoint
from cluster import Cluster
from harness import BUILD, Node, await_condition, restore, save, scratch_directory
from measure import daemon_cpu, in_threads, interleaved, memory_of, report

import epochd

ROUNDS = 3
TARGET = 15
# No reconciliation, scrub or flood of heartbeats falls into another figure.
QUIET = ("--repair-after", "1h", "--scrub-every", "never", "--disk-reserve", 0)
CALM = (*QUIET, "--failure-timeout", "1min")
# The shim that injects faults would add to each storage call.
BARE = ("env", "--unset=LD_PRELOAD", BUILD / "epochd")


class Meter:
    """The daemons' CPU time for each step, with what it sets off, and the most memory they had."""

    def __init__(self, *nodes):
        self.nodes = nodes
        self.figures = {}
        self.settle()
        self._empty_kib = self._peak_kib = self._memory("VmRSS")

    def _memory(self, field):
        return sum(memory_of(node, field) for node in self.nodes)

    def _cpu(self):
        return sum(daemon_cpu(node) for node in self.nodes if node.process)

    def settle(self):
        def is_quiet():
            before = self._cpu()
            time.sleep(0.2)
            return self._cpu() - before < 4

        await_condition(is_quiet)

    @contextlib.contextmanager
    def step(self, name, *, times=1, settle=True):
        before = self._cpu()
        yield
        if settle:
            self.settle()
        self.figures[name] = (self._cpu() - before) / times
        self._peak_kib = max(self._peak_kib, self._memory("VmHWM"))
        self.figures["peak memory"] = (self._peak_kib - self._empty_kib) / 1024


def ctl(node, *arguments):
    result = node.ctl(*arguments)
    assert result.returncode == 0, result.stderr


def files(scratch, count):
    with Cluster(scratch, 0, flags=CALM) as cluster:
        node = cluster.add(command=BARE)
        cluster.add(command=BARE)
        meter, job = Meter(*cluster), node.join(copies=2)
        with meter.step("save, with a second copy"):
            with job.backup(0) as backup:
                for number in range(count):
                    (backup.path / f"tensor-{number}").write_bytes(b"%d" % number)
            job.wait()
        with meter.step("restore"), job.restore() as saved:
            assert len(list(saved.path.iterdir())) == count
        with meter.step("verify"):
            ctl(node, "verify", "job")
        with meter.step("delete"):
            job.delete_backup()
            await_condition(lambda: not any(each.stored() for each in cluster))
        return meter.figures


def checkpoints(scratch, count):
    with Node(scratch, flags=CALM, command=BARE) as node:
        meter = Meter(node)
        with node.join() as job:
            job.series("all", keep=None).snapshot(0, {})
        node.stop()
        multiply_checkpoint(node, count)
        with meter.step("start and join"):
            node.start()
            job = node.join()
        with meter.step("restore"):
            assert job.series("all", keep=None).restore().id == count
        with meter.step("list"):
            assert len(node.report("ls", "job", "--series", "all")) == count
        job.close()
        meter.settle()
        with meter.step("rebuild"):
            ctl(node, "rebuild")
        with meter.step("delete"):
            ctl(node, "rm", "job")
            await_condition(lambda: not node.stored())
        return meter.figures


def reconciled(node):
    return sum(len(user["jobs"]) for user in node.report("status")["users"])


def jobs(scratch, count):
    names = [f"job {number}" for number in range(count)]
    with Node(scratch, flags=QUIET, command=BARE) as node:
        meter, running = Meter(node), []
        # Heartbeats never end, so these cannot settle.
        with meter.step("a join of each", settle=False):
            in_threads(16, lambda name: running.append(node.join(name)), names)
        with meter.step("a commit of each", settle=False):
            in_threads(16, lambda job: save(job, 0), running)
        with meter.step("a restore of each", settle=False):
            in_threads(16, restore, running)
        with meter.step("a second of heartbeats", times=3, settle=False):
            time.sleep(3)
        with meter.step("list", times=5, settle=False):
            for _ in range(5):
                assert len(node.report("jobs")) == count
        with meter.step("close"):
            in_threads(16, epochd.Job.close, running)
        node.stop()
        with meter.step("start, and reconciling each"):
            node.start()
            await_condition(lambda: meter.settle() or reconciled(node) == count)
        with meter.step("rebuild"):
            ctl(node, "rebuild")
        with meter.step("delete"):
            in_threads(4, partial(ctl, node, "rm"), names)
            await_condition(lambda: not node.stored())
        return meter.figures


def in_memory(scenario, count):
    with scratch_directory("/dev/shm") as scratch:
        return scenario(scratch, count)


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for scenario, usual in ((files, 10_000), (checkpoints, 1000), (jobs, 100)):
        found = interleaved(
            ROUNDS,
            usual=partial(in_memory, scenario, usual),
            tenfold=partial(in_memory, scenario, 10 * usual),
        )
        for figure, value in found["tenfold"].items():
            report(
                f"{10 * usual:,} {scenario.__name__}, {figure}",
                value,
                f"{usual:,}",
                found["usual"][figure],
                TARGET,
                "MiB" if figure == "peak memory" else "ms",
            )
