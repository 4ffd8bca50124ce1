"""How pip builds the repository's root (PEP 517): client/python, with the programs inside it.

With the setting `toolchain`, which `./bootstrap wheel` gives, the wheel also carries the libraries
that they need. Without it, it is for the machine that builds it.
"""

import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NoReturn

import manylinux
import programs
from programs import SOURCE

ADDED_TO_PROJECT = """
[project.scripts]
epochd = "epochd._native:epochd"
epochctl = "epochd._native:epochctl"
"""


class UnsupportedOperation(Exception):
    """PEP 517 gives it this name."""


def build_sdist(sdist_directory: str, config_settings: object = None) -> NoReturn:
    raise UnsupportedOperation("`make dist` makes the source tarball, and pip can install that")


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory(prefix="epochd-") as scratch:
        project, build = Path(scratch, "project"), Path(scratch, "build")
        native = copy_project(project)
        if toolchain := (config_settings or {}).get("toolchain"):
            manylinux.compile_into(native, build, Path(toolchain))
            platform = manylinux.PLATFORM
        else:
            programs.compile_into(native, build)
            platform = sysconfig.get_platform()
        return Path(shutil.copy(pack(project, platform), wheel_directory)).name


def copy_project(project: Path) -> Path:
    """Gives the directory for the programs."""
    python = SOURCE / "client/python"
    shutil.copytree(python / "epochd", project / "epochd")
    description = (python / "pyproject.toml").read_text()
    (project / "pyproject.toml").write_text(description + ADDED_TO_PROJECT)
    native = project / "epochd/_native"
    native.mkdir()
    shutil.copy(SOURCE / "packaging/launch.py", native / "__init__.py")
    return native


def pack(project: Path, platform: str) -> Path:
    (project / "setup.cfg").write_text(f"[bdist_wheel]\nplat_name = {platform}\n")
    code = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    programs.run(sys.executable, "-c", code, cwd=project)
    (wheel,) = project.glob("dist/*.whl")
    return wheel
