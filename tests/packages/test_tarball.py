"""The tarball, and the packages that are built from it."""

import re
import tarfile

from harness import BUILD, SOURCE, run
from machine import succeed

# The licence is for the project's owner to choose.
ABOUT_THE_LICENCE = {"copyright-without-copyright-notice", "no-dep5-copyright"}


def files_in_tarball():
    (tarball,) = BUILD.glob("epochd-*.tar.gz")
    with tarfile.open(tarball) as archive:
        return {member.name.partition("/")[2] for member in archive if member.isfile()}


def test_the_tarball_has_the_whole_source_and_nothing_that_was_built(packages):
    tracked = set(succeed("git", "-C", SOURCE, "ls-files").splitlines())
    assert tracked - files_in_tarball() == {".ci/run", ".gitignore"}
    added = {name.partition("/")[0] for name in files_in_tarball() - tracked}
    autotools = {"Makefile.in", "aclocal.m4", "build-aux", "config.h.in", "configure", "m4"}
    assert added == autotools | {"generated"}


def test_the_tarball_needs_generators_only_once_a_schema_has_changed(packages, scratch):
    (tarball,) = BUILD.glob("epochd-*.tar.gz")
    succeed("tar", "-C", scratch, "--strip-components=1", "-xf", tarball)
    broken = (f"{name}=/bin/false" for name in ("PROTOC", "PROTOC_C", "PROTOC_NANOPB", "LOWDOWN"))
    configure = ("./configure", "--config-cache", "--disable-dependency-tracking", *broken)
    succeed(*configure, cwd=scratch)
    succeed("make", "messages", "man/epochd.8", cwd=scratch, env={"MAKEFLAGS": ""})
    for name in "proto/wire.pb.c", "proto/peer.pb-c.h", "man/epochd.8":
        assert (scratch / name).read_text() == (BUILD / name).read_text()

    with (scratch / "proto/wire.proto").open("a") as schema:
        schema.write("message Added {}\n")
    refusal = run(*configure, cwd=scratch).stderr
    assert "apt install protobuf-compiler protobuf-c-compiler nanopb lowdown\n" in refusal


def test_distclean_leaves_nothing_of_the_build(packages):
    (build,) = packages.glob("epochd-*/build/debian")
    succeed("make", "-C", build, "distclean", env={"MAKEFLAGS": ""})
    assert [path for path in build.rglob("*") if not path.is_dir()] == []


def test_lintian_objects_only_to_the_licence(packages):
    (changes,) = packages.glob("*.changes")
    report = succeed("lintian", "--allow-root", "--display-info", "--fail-on=none", changes)
    assert set(re.findall(r"^\w: [^:]+: (\S+)", report, re.MULTILINE)) <= ABOUT_THE_LICENCE, report


def test_all_parts_have_one_version(packages):
    version = succeed(BUILD / "epochd", "--version").split()[1]
    names = ("epochd", "libepochd0", "libepochd-dev", "python3-epochd")
    built = {tuple(path.name.split("_")[:2]) for path in packages.glob("*.deb")}
    assert {(name, version) for name in names} <= built
    assert f'\nversion = "{version}"\n' in (SOURCE / "client/python/pyproject.toml").read_text()
