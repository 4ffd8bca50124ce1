"""Runs training scripts as real processes, and kills them at random moments."""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from harness import TEST_TIMEOUT, await_condition
from repeats import SEED, rounds


class Launch:
    def __init__(self, launcher, pid, log):
        self.pid = pid
        self._launcher = launcher
        self._log = log
        self._status = None

    @property
    def output(self):
        return self._log.read_text() if self._log.exists() else ""

    def poll(self):
        """The exit status, minus the signal that ended it, or None while it runs."""
        if self._status is None:
            self._status = self._launcher.ask(poll=self.pid)
        return self._status

    def wait(self):
        await_condition(lambda: self.poll() is not None)
        return self._status

    def kill(self):
        """With its data loaders. Gives the exit status, which is its own if it had ended."""
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        return self.wait()


class Launcher:
    """Imports `modules` once, since that takes longer than the scripts' training."""

    def __init__(self, directory, *modules, **environment):
        self._directory = directory
        self._launches = []
        self._server = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("preloaded.py"), *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for launch in self._launches:
            launch.kill()
        self._server.communicate(timeout=TEST_TIMEOUT)

    def ask(self, **request):
        print(json.dumps(request, default=str), file=self._server.stdin, flush=True)
        return json.loads(self._server.stdout.readline())

    def start(self, node, *command, **environment):
        log = self._directory / f"launch-{self._server.pid}-{len(self._launches)}.log"
        environment = {"EPOCHD_ADDRESS": node.socket} | environment
        pid = self.ask(
            command=[str(word) for word in command],
            environment={name: str(value) for name, value in environment.items()},
            log=log,
        )
        self._launches.append(Launch(self, pid, log))
        return self._launches[-1]

    def run(self, node, *command, status=0, **environment):
        """Gives what it printed."""
        launch = self.start(node, *command, **environment)
        assert launch.wait() == status, launch.output
        return launch.output


def _has_ended(node, job):
    """A kill can also come after the library has reported a clean exit."""
    return any(row["name"] == job and row["run_ended"] for row in node.report("jobs"))


def survive_kills(launcher, node, script, read_results, *arguments, quick=6):
    """Kills `script JOB DIRECTORY ARGUMENT...` at any moment, and relaunches it until it ends.

    Given an empty JOB, the script must train without epochd. Each run must leave what that one
    does, as `read_results(DIRECTORY)` sees it. Gives the number of kills and of runs.
    """

    def directory_for(name):
        (directory := node.directory / f"out-{name}").mkdir()
        return directory

    launcher.run(node, script, "", plain := directory_for("plain"), *arguments)
    expected = read_results(plain)
    began = time.monotonic()
    launcher.run(node, script, "unbroken", unbroken := directory_for("unbroken"), *arguments)
    duration = time.monotonic() - began
    assert read_results(unbroken) == expected

    chance, wanted, kills = random.Random(SEED), rounds(quick, 200), 0
    for runs in itertools.count(1):
        job, moments, output = f"killed-{runs}", [], ""
        directory = directory_for(job)
        while not _has_ended(node, job):
            launch = launcher.start(node, script, job, directory, *arguments)
            if kills < wanted:
                moments.append(chance.uniform(0, duration))
                time.sleep(moments[-1])
                launch.kill()
            status = launch.wait()
            output += launch.output
            assert status in (0, -signal.SIGKILL), output
            kills += status != 0
            node.await_workers(0)
            assert status != 0 or _has_ended(node, job), output
        assert read_results(directory) == expected, f"after kills at {moments} s:\n{output}"
        if kills >= wanted:
            return kills, runs
    raise AssertionError
