"""`epochctl run` as real processes, on nodes that are directories."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, TEST_TIMEOUT, await_condition, native_environment, run
from training import Events

STOPPED, STOPPED_BY_OPERATOR, NOT_ARCHIVED = 75, 76, 74
# A test's Python needs the sanitizer's runtime, which our own programs must not be given.
PYTHON = (
    "env",
    *(f"{name}={os.environ.get(name, '')}" for name in ("LD_PRELOAD", "ASAN_OPTIONS")),
    sys.executable,
)


def skip_if_there_is_a_service():
    probe = run(BUILD / "epochctl", "ping")
    if probe.returncode == 0 or "the system's daemon" in probe.stderr:
        pytest.skip("this machine has an epochd of its own")


def descendants(pid):
    children = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            children += map(int, (task / "children").read_text().split())
    return [*children, *(further for child in children for further in descendants(child))]


def is_alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def own_daemons(directory):
    """Those that have started by themselves, for a home below that directory."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes()
            if b"--on-demand\0" in words and bytes(directory) in words:
                found.append(int(process.name))
    return found


def stop_own_daemons(directory):
    for pid in own_daemons(directory):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    await_condition(lambda: not own_daemons(directory))


class Run:
    def __init__(self, arguments, log, environment):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [str(word) for word in (BUILD / "epochctl", "run", *arguments)],
                env=native_environment(**{name: str(text) for name, text in environment.items()}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def output(self):
        return self._log.read_text()

    @property
    def daemon(self):
        """Its private daemon's pid, or None."""
        for pid in descendants(self.process.pid):
            with contextlib.suppress(OSError):
                if b"--for-run\0serve" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    return pid
        return None

    def ctl(self, *arguments):
        words = Path(f"/proc/{self.daemon}/cmdline").read_text().split("\0")
        return run(BUILD / "epochctl", "--address", words[words.index("--socket") + 1], *arguments)

    def report(self, *arguments):
        return json.loads(self.ctl(*arguments, "--json").stdout)

    def signal_all(self, number):
        """As Slurm does."""
        pids = [self.process.pid, *descendants(self.process.pid)]
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids

    def kill(self):
        """As a power cut does: none of its processes sees another die."""
        if self.process.poll() is None:
            self.signal_all(signal.SIGSTOP)
            pids = self.signal_all(signal.SIGKILL)
            self.process.wait()
            await_condition(lambda: not any(map(is_alive, pids)))

    def expect(self, status, *words):
        assert self.process.wait(TEST_TIMEOUT) == status, self.output
        for word in words:
            assert word in self.output
        return self.output


class Runs:
    """Starts them. A node is a name, with a directory for its temporary files."""

    def __init__(self, directory):
        self.directory = directory
        self.archive = directory / "archive"
        self.environment = {"HOME": directory, "XDG_STATE_HOME": directory / "state"}
        self.config = directory / "config"
        self.config.write_text("failure-timeout = 2s\n")
        self._runs = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for started in self._runs:
            started.kill()
            print(f"--- {started.process.args}\n{started.output}")

    def events(self, world_size=1):
        return Events(self.directory, world_size)

    def training(self, *options):
        return (*PYTHON, SOURCE / "tests/training.py", self.directory, *options)

    def stores(self, node="a"):
        return list((self.directory / node).glob("epochd-*/*/store"))

    def start(self, options, command, node="a", **environment):
        (self.directory / node).mkdir(exist_ok=True)
        log = self.directory / f"run-{len(self._runs)}.log"
        environment = self.environment | {"TMPDIR": self.directory / node} | environment
        self._runs.append(Run([*options, "--", *command], log, environment))
        return self._runs[-1]

    def private(self, command, *options, **environment):
        options = ("--archive", self.archive, "--config", self.config, *options)
        return self.start(options, command, **environment)

    def cluster(self, nodes, command, *options, head="127.0.0.1"):
        """One on each of these nodes, with a rank each."""
        return [
            self.private(
                command,
                *("--nodes", len(nodes), "--node-rank", rank, "--head", head, *options),
                node=node,
                EPOCHD_RANK=rank,
                EPOCHD_WORLD_SIZE=len(nodes),
            )
            for rank, node in enumerate(nodes)
        ]


def expect_all(runs, status):
    return "".join(started.expect(status) for started in runs)
