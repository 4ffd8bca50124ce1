"""A program that was written against a release finds all that it names."""

from xml.etree import ElementTree

import names
import pytest
from harness import BUILD, run, scratch_directory, settings_of, succeed


@pytest.fixture(scope="module")
def offered():
    with scratch_directory() as scratch:
        return names.offered(scratch)


def test_all_names_are_still_there_and_ask_for_nothing_more(release, offered):
    lines = (release / "names.txt").read_text().splitlines()
    promised = {line for line in lines if not line.startswith("pb.")}
    gone = {line for line in promised - offered if " requires " not in line}
    demanded = {line for line in offered - promised if line.partition(" requires ")[0] in promised}
    assert (sorted(gone), sorted(demanded)) == ([], [])


def extensible_structs(abi):
    return (
        kind for kind in abi.iter("class-decl") if kind.find("*[1]/*[@name='size']") is not None
    )


def cut_back(path, baseline):
    """Drops the members at the end of a struct that begins with its size, if they are new.

    abidiff's own suppression for that, has_data_member_inserted_at, hides any change to the struct.
    """
    abi = ElementTree.parse(path)
    before = {old.get("name"): old for old in extensible_structs(ElementTree.parse(baseline))}
    for new in extensible_structs(abi):
        old = before.get(new.get("name"), new)
        if len(new) > len(old):
            del new[len(old) :]
            new.set("size-in-bits", old.get("size-in-bits"))
    abi.write(path)


def test_the_abi_has_only_grown(release, scratch):
    baseline, built = release / "libepochd.abi", scratch / "abi"
    names.describe_abi(built)
    cut_back(built, baseline)
    succeed("abidiff", "--no-default-suppression", "--no-added-syms", baseline, built)


def test_each_setting_means_what_it_did(release):
    settings = release / "epochd.conf"
    in_force = settings_of(run(BUILD / "epochd", "--config", settings, "--check-config"))
    assert set(settings.read_text().splitlines()) <= set(in_force.splitlines())
