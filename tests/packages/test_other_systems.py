"""Builds in fresh roots, with no more than the build asks for. Only `soak` runs these."""

import contextlib
import json
import re

import pytest
from harness import BUILD, SOURCE, scratch_directory
from machine import Container, bootstrap, in_memory, succeed

pytestmark = pytest.mark.root

DEBIAN_12, DEBIAN_13 = "bookworm", "trixie"
INSTALL = "DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends"
# Optimizing would take most of the time. The wheel's build does that with gcc 14.
CONFIGURE = "cd /srv/source; ./configure --enable-werror CFLAGS=-O0"


@contextlib.contextmanager
def debian(release, *packages):
    """With an empty /srv/source."""
    with in_memory() as roots, scratch_directory() as disk:
        bootstrap(roots / release, *packages, release=release)
        (disk / "source").mkdir()
        with Container(roots / release, f"--bind={disk}:/srv") as container:
            container.source = disk / "source"
            yield container


def packages_asked_for(container, script, user="root", **environment):
    refusal = container.attempt(script, user, **environment).stderr
    asked = re.search(r"On Debian: apt install (.*)", refusal)
    assert asked, refusal
    return asked[1].split()


def unpack_tarball(container):
    succeed("make", "-C", BUILD, "dist", env={"MAKEFLAGS": ""})
    (tarball,) = BUILD.glob("epochd-*.tar.gz")
    succeed("tar", "-C", container.source, "--strip-components=1", "-xf", tarball)


@pytest.mark.parametrize("release", [DEBIAN_12, DEBIAN_13])
def test_the_tarball_builds_with_what_configure_asks_for(release):
    with debian(release, "gcc", "libc6-dev") as container:
        unpack_tarball(container)
        container.run(f"{INSTALL} {' '.join(packages_asked_for(container, CONFIGURE))}")
        for generator in "protoc", "protoc-gen-c", "protoc-gen-nanopb", "lowdown", "autoconf":
            assert container.attempt(f"command -v {generator}").returncode != 0
        container.run(f"{CONFIGURE}; make -j$(nproc) install")
        assert container.path("/usr/local/share/man/man8/epochd.8").exists()
        demo = container.run("cd /srv/source; client/examples/demo.sh . README.md")
        assert "equal, bit for bit" in demo


def test_pip_builds_a_checkout_with_what_it_asks_for():
    with debian(DEBIAN_13, "git", "python3-venv", "python3-setuptools") as container:
        succeed("git", "clone", SOURCE, container.source)
        container.run("python3 -m venv --system-site-packages /srv/venv; chown -R alice /srv")
        pip = "/srv/venv/bin/pip install --no-index --no-build-isolation git+file:///srv/source"
        # First for what it takes to run configure, and then for the rest.
        for _ in range(2):
            container.run(f"{INSTALL} {' '.join(packages_asked_for(container, pip, 'alice'))}")
        container.run(pip, "alice", CFLAGS="-O0")

        save = "import epochd\nwith epochd.join('job') as job, job.backup(3): pass"
        container.run(f'/srv/venv/bin/python -c "{save}"', "alice")
        (checkpoint,) = container.report("ls job", "alice", PATH="/srv/venv/bin:/usr/bin")
        assert checkpoint["epoch"] == 3


def test_it_is_cross_compiled_for_aarch64_and_runs_there():
    tools = ("gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "make", "qemu-user")
    configure = f"{CONFIGURE} --host=aarch64-linux-gnu"
    with debian(DEBIAN_12, *tools) as container:
        unpack_tarball(container)
        packages = (*packages_asked_for(container, configure), "check")
        foreign = (name if name == "uthash-dev" else f"{name}:arm64" for name in packages)
        container.run("dpkg --add-architecture arm64; apt-get -qq update")
        container.run(f"{INSTALL} {' '.join(foreign)}")
        container.run(f"""
            {configure}
            make -j$(nproc) all; make -j$(nproc) test_client test_daemon
            CK_TIMEOUT_MULTIPLIER=10 qemu-aarch64 ./test_client
            CK_TIMEOUT_MULTIPLIER=10 qemu-aarch64 ./test_daemon
        """)
        # The demo would give up on three emulated workers.
        container.run(
            """
            cd /srv/source
            qemu-aarch64 ./epochd --state-dir /srv/state --socket $EPOCHD_ADDRESS 2>log &
            until qemu-aarch64 ./epochctl ping; do kill -0 $!; done
            qemu-aarch64 ./charmodel job README.md /srv/model
            qemu-aarch64 ./epochctl verify job --json >verified
            kill $!; wait $!
            """,
            EPOCHD_ADDRESS="/srv/socket",
        )
        assert {row["ok"] for row in json.loads((container.source / "verified").read_text())} == {
            True
        }
