"""A signal that reaches a worker's data loaders too."""

import contextlib
import os
import signal

import pytest
from harness import SOURCE, await_condition
from launches import Launcher
from runs import descendants
from training import Events


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    with Launcher(tmp_path_factory.mktemp("logs"), "torch") as running:
        yield running


@pytest.mark.parametrize(
    "method", ["fork", "spawn", pytest.param("forkserver", marks=pytest.mark.soak)]
)
def test_the_job_saves_and_its_loaders_end_with_it(launcher, node, scratch, method):
    command = (SOURCE / "tests/training.py", scratch, "--every=1000", "--stop-on-sigterm")
    events = Events(scratch)
    launch = launcher.start(node, *command, f"--loader={method}")
    await_condition(lambda: events.all_have("training"))
    # The loaders first, and the worker only once it has gone on without their dying.
    for pid in descendants(launch.pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    later = len(events.of("progress")) + 2
    await_condition(lambda: events.all_have("progress", later) or launch.poll() is not None)
    os.kill(launch.pid, signal.SIGTERM)
    assert launch.wait() == 0, launch.output
    launcher.run(node, *command)
    events.assert_stop_has_lost_nothing()
