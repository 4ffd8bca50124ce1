"""One set of packages and one machine serve all these tests, so they run in one process."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, SOURCE, mounted, scratch_directory
from machine import Machine, bootstrap, succeed


@pytest.fixture(scope="session")
def packages():
    """The directory that they are in."""
    succeed("make", "-C", BUILD, "packages", env={"MAKEFLAGS": ""})
    return BUILD / "packages"


@pytest.fixture(scope="session")
def booted(request):
    # Unpacking and removing a system on a disk takes a minute more. O_DIRECT needs one, though.
    with (
        scratch_directory() as scratch,
        scratch_directory() as disk,
        mounted(scratch / "root", "-t", "tmpfs", "-o", "mode=755,size=2G", "tmpfs") as root,
    ):
        with ThreadPoolExecutor() as pool:
            bootstrapping = pool.submit(bootstrap, root)
            packages = request.getfixturevalue("packages")
            bootstrapping.result()
        with Machine(root, disk, packages.glob("*.deb")) as machine:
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
