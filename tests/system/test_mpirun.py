"""The MPI example, built as a user would, under the real mpirun."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (
    BUILD,
    SOURCE,
    TEST_TIMEOUT,
    await_condition,
    native_environment,
    run,
    scratch_directory,
    succeed,
)

RANKS = 3
ENDLESS = 10**12
# Shared memory only, and whatever the user and the number of cores.
MPIRUN = (
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", RANKS),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"),
    *("--mca", "mpi_yield_when_idle", "1", "--mca", "odls_base_sigkill_timeout", "0"),
)


@pytest.fixture(scope="module")
def program():
    if not (shutil.which("mpirun") and shutil.which("mpicc")):
        pytest.skip("this test needs Open MPI")
    with scratch_directory() as root:
        succeed("make", "-C", BUILD, "install", f"DESTDIR={root}", env={"MAKEFLAGS": ""})
        (description,) = root.rglob("epochd.pc")
        search = {"PKG_CONFIG_PATH": str(description.parent), "PKG_CONFIG_SYSROOT_DIR": str(root)}
        flags = run("pkg-config", "--cflags", "--libs", "epochd", env=search).stdout.split()
        source = shutil.copy(SOURCE / "client/examples/mpi_ring.c", root)
        strict = ("-Wall", "-Wextra", "-Werror", f"-Wl,-rpath,{description.parent.parent}")
        succeed("mpicc", *strict, source, "-o", root / "ring", *flags)
        yield root / "ring"


@contextlib.contextmanager
def launched(program, node, steps, result):
    environment = native_environment(
        EPOCHD_ADDRESS=str(node.socket),
        # What killed ranks leave behind goes with the node's directory.
        TMPDIR=str(node.directory),
        OMPI_MCA_btl_vader_backing_directory=str(node.directory),
        # Open MPI leaks.
        LSAN_OPTIONS="detect_leaks=0",
    )
    command = [str(word) for word in (*MPIRUN, program, steps, result)]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as mpirun:
        try:
            yield mpirun
        finally:
            mpirun.terminate()


def finish(program, node, steps, result):
    """Gives the step at which all ranks started."""
    with launched(program, node, steps, result) as mpirun:
        output, _ = mpirun.communicate(timeout=TEST_TIMEOUT)
    assert mpirun.returncode == 0
    starts = dict(re.findall(r"rank (\d+) starts at step (\d+)", output))
    assert sorted(starts) == [str(rank) for rank in range(RANKS)]
    (start,) = set(starts.values())
    return int(start)


def saved_step(node):
    rows = node.report("ls", "ring") if node.report("jobs") else []
    return rows[-1]["step"] if rows else -1


def test_a_killed_and_a_stopped_ring_ends_as_an_unbroken_one(program, node, scratch):
    # These launches cannot end by themselves, so no signal comes too late.
    with launched(program, node, ENDLESS, scratch / "broken") as mpirun:
        await_condition(lambda: saved_step(node) > 0)
        ranks = Path(f"/proc/{mpirun.pid}/task/{mpirun.pid}/children").read_text().split()
        os.kill(int(ranks[-1]), signal.SIGKILL)
        assert mpirun.wait(TEST_TIMEOUT) != 0
    node.await_cleanup()
    killed_at = saved_step(node)

    with launched(program, node, ENDLESS, scratch / "broken") as mpirun:
        await_condition(lambda: saved_step(node) > killed_at)
        mpirun.send_signal(signal.SIGUSR1)
        assert mpirun.wait(TEST_TIMEOUT) == os.EX_TEMPFAIL
    start = saved_step(node) + 1
    assert not (scratch / "broken").exists()

    assert finish(program, node, start + 50, scratch / "broken") == start
    assert finish(program, node, start + 50, scratch / "unbroken") == 0
    assert (scratch / "broken").read_bytes() == (scratch / "unbroken").read_bytes()
    node.await_cleanup()
    assert node.report("jobs")[0]["run_ended"]
