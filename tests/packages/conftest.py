"""One build of each kind and one machine serve all these tests, so they run in one process."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, SOURCE, scratch_directory
from machine import TOOLS, Machine, apt_before_boot, bootstrap, in_memory, succeed
from repeats import SOAKING

collect_ignore = [] if SOAKING else ["test_other_systems.py"]


def build(*command):
    """The full check has done that beforehand."""
    if not os.environ.get("EPOCHD_TEST_PREBUILT"):
        succeed(*command, env={"MAKEFLAGS": ""})


@pytest.fixture(scope="session")
def packages():
    """The directory that they are in."""
    build("make", "-C", BUILD, "packages")
    return BUILD / "packages"


@pytest.fixture(scope="session")
def wheel():
    build(SOURCE / "bootstrap", "wheel")
    (path,) = SOURCE.glob("build/wheel/*.whl")
    return path


@pytest.fixture(scope="session")
def roots():
    """A future: a directory with the root "python", which has only that, and "machine"."""

    def make(directory):
        bootstrap(directory / "python", "python3-venv")
        succeed("cp", "--archive", directory / "python", directory / "machine")
        apt_before_boot(directory / "machine", "install", *TOOLS)
        return directory

    with in_memory() as directory, ThreadPoolExecutor() as pool:
        yield pool.submit(make, directory)


@pytest.fixture(scope="session")
def booted(roots, packages):
    # O_DIRECT needs a disk.
    with (
        scratch_directory() as disk,
        Machine(roots.result() / "machine", disk, packages.glob("*.deb")) as machine,
    ):
        machine.install()
        yield machine


@pytest.fixture
def machine(booted):
    """As it was when the packages had just been installed."""
    yield booted
    booted.end_workers()
    print(booted.run("journalctl --unit=epochd --cursor-file=/run/shown"))
    booted.run("""
        systemctl stop epochd.socket epochd.service
        rm -rf /etc/epochd/* /etc/systemd/system/epochd.service.d /var/lib/epochd /srv/* /home/*/*
        systemctl daemon-reload
    """)
    booted.configure((SOURCE / "systemd/epochd.conf").read_text())
