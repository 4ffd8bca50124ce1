"""The last release's daemon and library, built from this repository's history."""

import fcntl
import os
import shutil

import pytest
from harness import BUILD, SOURCE, TEST_TIMEOUT, run, succeed

VERSION = "0.1.0"
COMMIT = "058720c0d9807c3885fe6e6909bc3c908a1530c6"
# Holds its source, and what is built from that.
DIRECTORY = BUILD / "releases" / VERSION
# The same for benchmarks.
OPTIMIZED = DIRECTORY.with_name(f"{VERSION}-optimized")
RULE = "tested: ; $(MAKE) $(BUILT_SOURCES) && $(MAKE) epochd libepochd.la"


def require_history():
    if not shutil.which("git") or run("git", "-C", SOURCE, "cat-file", "-e", COMMIT).returncode:
        pytest.skip(
            f"this test builds epochd {VERSION} from commit {COMMIT[:7]}, so it needs git and a "
            "full clone; in a shallow one, run `git fetch --unshallow`"
        )


def compile_source(directory):
    """Only what the tests run, and for them without optimization, which takes most of the time."""
    level = "-O2" if directory == OPTIMIZED else "-O0"
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "m4").mkdir(parents=True)
    succeed("git", "-C", SOURCE, "archive", f"--output={directory}/source.tar", COMMIT)
    for command in (
        ("tar", "-xf", "source.tar"),
        ("autoreconf", "--install"),
        ("./configure", "--disable-dependency-tracking", f"CFLAGS={level}"),
        ("make", f"-j{os.cpu_count()}", f"--eval={RULE}", "tested"),
    ):
        # The variables that our own make was given are not for this one.
        succeed(*command, cwd=directory, env={"MAKEFLAGS": ""}, timeout=10 * TEST_TIMEOUT)


def build(directory=DIRECTORY):
    """Once for each build directory, however many test processes ask."""
    directory.parent.mkdir(exist_ok=True)
    with (directory.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "built").exists():
            require_history()
            compile_source(directory)
            (directory / "built").touch()
