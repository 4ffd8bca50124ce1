"""The last line of `./bootstrap check`, in a tree whose Makefile does next to nothing."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import SOURCE, await_condition, run

SAMPLE_TESTS = """
import pytest
def test_one(): pass
def test_two(): pass
def test_skipped(): pytest.skip()
def test_bad(): assert False
def test_without_its_fixture(missing): pass
"""
PYTEST = f"{sys.executable} -m pytest -q -n 2 -p conftest -p no:cacheprovider ../../test_sample.py"


@pytest.fixture
def bootstrap(scratch):
    """Takes the recipes of some targets, and gives the exit status and the last line."""
    # With these, it finds nothing to install.
    tools = ("dpkg-query", "etcd", "prometheus", "promtool", "minio", "garage", "rclone")
    programs = (*(f"bin/{name}" for name in tools), "configure", "tests/kubernetes/install")
    files = dict.fromkeys(programs, "#!/bin/sh\necho installed\n")
    files |= {"tests/requirements.txt": "", "build/venv/requirements.txt": ""}
    files |= {
        "test_sample.py": SAMPLE_TESTS,
        "build/default/Makefile": "",
        "build/tools/slurm/usr": "",
    }
    for name, text in files.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text)
        (scratch / name).chmod(0o755)
    shutil.copy(SOURCE / "bootstrap", scratch)

    def last_line(arguments, recipes):
        recipes = {
            "all": "true",
            "check-unit": "echo 40 0 0 >>$$EPOCHD_TEST_COUNTS",
            "check-sim": "true",
            "check-system": f"{PYTEST} -k 'one or two or skipped'",
        } | recipes
        rules = (f"{target}:\n\t{recipe}\n" for target, recipe in recipes.items())
        (scratch / "build/default/Makefile").write_text("".join(rules))
        env = {"PATH": f"{scratch}/bin:{os.environ['PATH']}", "CI": "", "MAKEFLAGS": ""}
        result = run(
            "sh", "-c", f"export TOP=$$; exec {scratch}/bootstrap {arguments} 2>&1", env=env
        )
        verdict = re.fullmatch(r"(.*), in \d+ min \d+ s", result.stdout.splitlines()[-1])
        assert verdict, result.stdout
        return result.returncode, verdict[1]

    return last_line


def test_a_check_that_passes_adds_up_all_counts(bootstrap):
    assert bootstrap("check", {}) == (0, "PASSED: 42 passed, 0 failed, 1 skipped")


@pytest.mark.parametrize(
    ("recipes", "step", "counts"),
    [
        ({"all": "false"}, "Building in build/default", "0 passed, 0 failed, 0 skipped"),
        ({"check-sim": "false"}, "Running the simulation", "40 passed, 0 failed, 0 skipped"),
        ({"check-sim": "kill $$TOP"}, "Running the simulation", "40 passed, 0 failed, 0 skipped"),
        ({"check-system": PYTEST}, "Running the system tests", "42 passed, 2 failed, 1 skipped"),
    ],
    ids=["build", "simulation", "interrupted", "tests"],
)
def test_a_check_that_fails_names_the_step(bootstrap, recipes, step, counts):
    status, verdict = bootstrap("check", recipes)
    assert status != 0
    assert verdict == f'FAILED at "{step}": {counts}'


def test_a_full_check_that_fails_stops_what_runs_in_the_background(bootstrap, scratch):
    recipes = {
        "tidy": "echo $$$$ >pid; exec sleep 600",
        "faults.la": "true",
    }
    (scratch / "build/sanitized").mkdir()
    failing = "all:\n\tuntil test -s ../default/pid; do sleep 0.01; done; false\n"
    (scratch / "build/sanitized/Makefile").write_text(failing)
    status, verdict = bootstrap("check --all", recipes)
    assert status != 0
    assert verdict.startswith('FAILED at "Building in build/sanitized"')
    pid = int((scratch / "build/default/pid").read_text())
    await_condition(lambda: not Path(f"/proc/{pid}/cwd").exists())
