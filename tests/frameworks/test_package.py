"""The Python package, as pip installs it."""

import re
import shutil
import sys

import pytest
from harness import SOURCE, run, succeed

OFFLINE = ("--no-index", "--no-build-isolation")


def as_wheel(project, scratch):
    succeed(
        sys.executable, "-m", "pip", "wheel", *OFFLINE, "-w", scratch, project / "client/python"
    )
    (wheel,) = scratch.glob("epochd-*-py3-none-any.whl")
    return wheel


def as_git_url(project, scratch):
    git = ("git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
        succeed(*git, *arguments)
    return f"git+{project.as_uri()}#subdirectory=client/python"


@pytest.mark.parametrize("offer", [as_wheel, as_git_url])
def test_the_installed_package_needs_only_the_standard_library(node, scratch, offer):
    source, project, site = SOURCE / "client/python", scratch / "project", scratch / "site"
    shutil.copytree(source, project / "client/python")
    requirement = offer(project, scratch)
    succeed(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", site, requirement)
    for path in (*source.glob("epochd/**/*.py"), source / "epochd/py.typed"):
        assert (site / path.relative_to(source)).exists()

    program = "import epochd\nwith epochd.join('job') as job, job.backup(3): pass"
    place = {"PYTHONPATH": str(site), "EPOCHD_ADDRESS": str(node.socket)}
    succeed(sys.executable, "-S", "-c", program, env=place)
    assert node.epochs() == [3]

    absent = {"EPOCHD_LIBRARY": str(scratch / "absent.so")}
    result = run(sys.executable, "-S", "-c", program, env=place | absent)
    assert "Unavailable: cannot load libepochd" in result.stderr


def test_a_build_from_the_root_names_all_that_it_lacks(scratch):
    build = (sys.executable, "-m", "pip", "wheel", *OFFLINE, "-w", scratch, SOURCE)
    result = run(*build, env={"PKG_CONFIG_LIBDIR": str(scratch), "PKG_CONFIG_PATH": ""})
    assert result.returncode != 0
    assert re.search(r"the build lacks jansson >= 2.11, .*libuv", result.stderr)
    assert re.search(r"apt install libjansson-dev .*libuv1-dev", result.stderr)


def test_a_command_on_the_path_leaves_no_trace_of_python(scratch):
    shutil.copy(SOURCE / "packaging/launch.py", scratch)
    (scratch / "epochctl").symlink_to("/bin/sh")
    launcher = (sys.executable, "-c", "import launch; launch.epochctl()")
    # With no locale, Python sets LC_CTYPE.
    start = ("env", "--ignore-environment", "--ignore-signal=HUP", "GIVEN=a=b")
    report = ("-c", "grep SigIgn /proc/$$/status; env")
    direct = succeed(*start, "/bin/sh", *report, cwd=scratch)
    assert succeed(*start, *launcher, *report, cwd=scratch) == direct
