import os
from pathlib import Path

import pytest
from cluster import Cluster
from harness import Node, scratch_directory
from repeats import SOAKING
from runs import Runs, skip_if_there_is_a_service

LAUNCHER_PREFIXES = ("SLURM_", "OMPI_", "PMI", "TORCHELASTIC_")
OWN_NAMES = (
    "RANK",
    "WORLD_SIZE",
    "LAUNCH_ID",
    "ADDRESS",
    "KEY_FILE",
    "RESUME",
    "RUN_ID",
    "RUN_SOCKET",
)
LAUNCHER_NAMES = {
    "RANK",
    "WORLD_SIZE",
    "TF_CONFIG",
    "JOB_COMPLETION_INDEX",
    "KUBERNETES_SERVICE_HOST",
} | {f"EPOCHD_{name}" for name in OWN_NAMES}
# For the verdict of `./bootstrap check`. The processes that tests start must not add to it.
COUNTS_FILE = os.environ.pop("EPOCHD_TEST_COUNTS", None)


def pytest_configure(config):
    config.addinivalue_line("markers", "root: mounts file systems or becomes other users")
    config.addinivalue_line("markers", "soak: runs its full count with EPOCHD_TEST_SOAK")
    # The tests may themselves be running under a launcher, or with the keys to a real store.
    for name in list(os.environ):
        if name in LAUNCHER_NAMES or name.startswith((*LAUNCHER_PREFIXES, "AWS_")):
            del os.environ[name]
    # So that no test starts a daemon on the store of the user who runs it.
    os.environ["XDG_STATE_HOME"] = "/dev/null/state"


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed") if SOAKING else ():
        for name, value in report.user_properties:
            terminalreporter.write_line(f"{report.head_line}: {name}: {value}")
    if COUNTS_FILE:
        passed, failed, errors, skipped = (
            len(terminalreporter.stats.get(outcome, ()))
            for outcome in ("passed", "failed", "error", "skipped")
        )
        with Path(COUNTS_FILE).open("a") as file:
            print(passed, failed + errors, skipped, file=file)


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("this test needs root")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI. {report.longrepr[-1]}"


@pytest.fixture
def scratch():
    with scratch_directory() as path:
        yield path


@pytest.fixture
def node(scratch):
    with Node(scratch) as running:
        yield running


@pytest.fixture
def runs(scratch):
    skip_if_there_is_a_service()
    with Runs(scratch) as starter:
        yield starter


@pytest.fixture
def cluster(scratch):
    with Cluster(scratch) as running:
        yield running
