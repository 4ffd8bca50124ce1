"""What `make install` gives a user, and the demo."""

import re

import pytest
from harness import BUILD, SOURCE, run, scratch_directory

PROGRAM = """
#include <epochd.h>
#include <stdio.h>
int main(void)
{
    epochd_job *job;
    epochd_join_options options = EPOCHD_JOIN_OPTIONS_INIT;
    if (epochd_join("job", &options, &job) || epochd_snapshot(job, 7, NULL, 0, NULL, 0, NULL))
        return puts(epochd_last_error());
    return epochd_close(job);
}
"""


@pytest.fixture(scope="module")
def root():
    with scratch_directory() as path:
        result = run("make", "-C", BUILD, "install", f"DESTDIR={path}", env={"MAKEFLAGS": ""})
        assert result.returncode == 0, result.stderr
        yield path


def test_a_program_builds_with_pkg_config_alone(root, node, scratch):
    (description,) = root.rglob("epochd.pc")
    search = {"PKG_CONFIG_PATH": str(description.parent), "PKG_CONFIG_SYSROOT_DIR": str(root)}
    flags = run("pkg-config", "--cflags", "--libs", "epochd", env=search).stdout.split()
    (scratch / "main.c").write_text(PROGRAM)
    strict = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
    built = run("cc", *strict, scratch / "main.c", "-o", scratch / "main", *flags)
    assert built.returncode == 0, built.stderr
    place = {"LD_LIBRARY_PATH": str(description.parent.parent), "EPOCHD_ADDRESS": str(node.socket)}
    assert run(scratch / "main", env=place).returncode == 0
    assert node.epochs() == [7]


def test_the_library_exports_its_header_and_nothing_else(root):
    (library,) = root.rglob("libepochd.so")
    (header,) = root.rglob("epochd.h")
    symbols = run("nm", "-D", "--defined-only", library).stdout
    exported = set(re.findall(r" [TDBR] (\w+)", symbols))
    assert exported == set(re.findall(r"\b(epochd_\w+)\(", header.read_text()))
    assert "libuv" not in run("readelf", "-d", library).stdout


def test_the_demo_ends_with_equal_weights():
    result = run(SOURCE / "client/examples/demo.sh", BUILD, SOURCE / "README.md")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "equal, bit for bit" in result.stdout


@pytest.mark.root
def test_systemd_accepts_the_unit(root):
    (unit,) = root.rglob("epochd.service")
    unit.write_text(unit.read_text().replace("ExecStart=", f"ExecStart={root}"))
    result = run("systemd-analyze", "verify", unit)
    assert (result.returncode, result.stderr) == (0, "")
