"""What `make install` gives a user, and the demo."""

import re
import shutil

import pytest
from harness import BUILD, SOURCE, run, scratch_directory, settings_of, succeed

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


def make(root, target):
    succeed("make", "-C", BUILD, target, f"DESTDIR={root}", env={"MAKEFLAGS": ""})


@pytest.fixture(scope="module")
def root():
    with scratch_directory() as path:
        make(path, "install")
        yield path


def test_a_program_builds_with_pkg_config_alone(root, node, scratch):
    (description,) = root.rglob("epochd.pc")
    search = {"PKG_CONFIG_PATH": str(description.parent), "PKG_CONFIG_SYSROOT_DIR": str(root)}
    flags = run("pkg-config", "--cflags", "--libs", "epochd", env=search).stdout.split()
    (scratch / "main.c").write_text(PROGRAM)
    strict = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
    succeed("cc", *strict, scratch / "main.c", "-o", scratch / "main", *flags)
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
    printed = succeed(SOURCE / "client/examples/demo.sh", BUILD, SOURCE / "README.md")
    assert "equal, bit for bit" in printed


@pytest.mark.root
@pytest.mark.parametrize("manager", ["system", "user"])
def test_systemd_accepts_the_units(root, scratch, manager):
    units = [shutil.copy(unit, scratch) for unit in root.rglob(f"systemd/{manager}/epochd.*")]
    service = scratch / "epochd.service"
    service.write_text(re.sub(r"(?m)^(Exec\w+=)/", rf"\1{root}/", service.read_text()))
    (pages,) = root.rglob("share/man")
    place = {"MANPATH": str(pages), "XDG_RUNTIME_DIR": str(scratch)}
    result = run("systemd-analyze", f"--{manager}", "verify", *units, env=place)
    assert (len(units), result.returncode, result.stdout + result.stderr) == (2, 0, "")


@pytest.mark.root
def test_systemd_rates_the_sandbox_well(root):
    (unit,) = root.rglob("systemd/system/epochd.service")
    succeed("systemd-analyze", "security", "--offline=yes", "--threshold=25", unit)


def test_the_sample_settings_change_nothing_and_each_is_valid(root, scratch):
    (sample,) = root.rglob("doc/epochd/epochd.conf")
    check = (BUILD / "epochd", "--check-config")
    assert run(*check, "--config", sample).stdout == run(*check).stdout != ""
    (scratch / "all").write_text(re.sub(r"(?m)^#(?=\w)", "", sample.read_text()))
    printed = settings_of(run(*check, "--config", scratch / "all"))
    assert "state-dir = /nvme/epochd" in printed


def read_page(root, name):
    (pages,) = root.rglob("share/man")
    place = {"MANPATH": str(pages), "MANWIDTH": "100", "LC_ALL": "C.UTF-8"}
    result = run("man", "--warnings", name, env=place)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def terms_in(root, name):
    """The words that the page defines, and does not just mention."""
    (page,) = root.rglob(f"man?/{name}")
    tags = " ".join(re.findall(r"(?m)^\.TP\n(.*)", page.read_text()))
    return set(re.findall(r"[\w-]+", re.sub(r"\\f.|\\", "", tags)))


def test_the_pages_have_every_setting_and_flag_of_the_daemon(root):
    flags = set(re.findall(r"--[a-z][\w-]+", run(BUILD / "epochd", "--help").stdout))
    settings = {f"--{term}" for term in terms_in(root, "epochd.conf.5")}
    assert "--state-dir" in flags
    assert flags - settings - terms_in(root, "epochd.8") == set()


def test_the_page_has_every_command_and_flag_of_epochctl(root):
    usage = run(BUILD / "epochctl", "--help").stdout
    commands = set(re.findall(r"(?m)^  ([a-z][\w-]+)", usage))
    usage += "".join(run(BUILD / "epochctl", command, "--help").stdout for command in commands)
    words = commands | set(re.findall(r"--[a-z][\w-]+", usage))
    assert {"delete-backup", "--json", "--forget"} <= words
    assert words - terms_in(root, "epochctl.1") == set()


@pytest.mark.parametrize("name", ["epochd.8", "epochd.conf.5", "epochctl.1", "libepochd.3"])
def test_no_markdown_shows_in_a_page(root, name):
    assert re.findall(r"``|\]\(|\|---|\*\*\w+\*\*|\\_", read_page(root, name)) == []


def test_each_function_leads_to_a_page_with_the_whole_header(root):
    (header,) = root.rglob("epochd.h")
    functions = set(re.findall(r"\b(epochd_\w+)\(", header.read_text()))
    assert {path.stem for path in root.rglob("man3/epochd_*.3")} == functions
    body = re.sub(r"(?m)^#(if|endif|include|define EPOCHD_H$).*|^extern.*", "", header.read_text())
    page = read_page(root, "epochd_join").lower()
    assert set(re.findall(r"\w+", body.lower())) - set(re.findall(r"\w+", page)) == set()


def test_uninstalling_leaves_no_file(scratch):
    make(scratch, "install")
    make(scratch, "uninstall")
    assert [path for path in scratch.rglob("*") if not path.is_dir()] == []
