"""A program that was written against a release finds all that it names."""

from pathlib import Path

import names
import pytest
from harness import BUILD, run, scratch_directory


@pytest.fixture(scope="module")
def offered():
    with scratch_directory() as scratch:
        return names.offered(scratch)


def test_all_names_are_still_there_and_ask_for_nothing_more(release, offered):
    promised = set((release / "names.txt").read_text().splitlines())
    gone = {line for line in promised - offered if " requires " not in line}
    demanded = {line for line in offered - promised if line.partition(" requires ")[0] in promised}
    assert (sorted(gone), sorted(demanded)) == ([], [])


def test_the_abi_has_only_grown(release, scratch):
    names.describe_abi(scratch / "abi")
    done = run(
        *("abidiff", "--no-default-suppression", "--no-added-syms"),
        *("--suppressions", Path(__file__).with_name("growth.abignore")),
        *(release / "libepochd.abi", scratch / "abi"),
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_setting_means_what_it_did(release):
    settings = release / "epochd.conf"
    in_force = names.output_of(BUILD / "epochd", "--config", settings, "--check-config")
    assert set(settings.read_text().splitlines()) <= set(in_force.splitlines())
