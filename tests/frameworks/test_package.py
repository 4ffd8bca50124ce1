"""The Python package, as pip installs it."""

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
