"""What is stored, and what clients speak, keeps its numbers and types. Names are free to change."""

import re

import pytest
from harness import SOURCE
from samples import releases
from schema import Schema, compile_protos, current_lines, incompatibilities

# By PEER_PROTOCOL_VERSION. The line of a version that has been released never changes.
PEER_DIGESTS = {2: "9f63b566469065f8"}


def test_the_schema_has_only_grown(release):
    assert sorted(incompatibilities(release.schema, Schema(current_lines()))) == []


def peer_digest(lines):
    (file,) = (file for file in compile_protos() if file.name == "proto/peer.proto")
    return Schema(lines).digest(f"pb.{message.name}" for message in file.message_type)


def test_the_peer_protocols_version_is_raised_when_its_messages_change():
    header = (SOURCE / "proto/protocol.h").read_text()
    version = int(re.search(r"PEER_PROTOCOL_VERSION = (\d+)", header)[1])
    digest = peer_digest(current_lines())
    assert PEER_DIGESTS.get(version) == digest, (
        "the numbers or types of what daemons send each other have changed: raise "
        f"PEER_PROTOCOL_VERSION in proto/protocol.h, and give it the digest {digest} here"
    )


def test_the_peer_digest_shows_numbers_and_types_but_not_names():
    lines = current_lines()

    def digest_after(pattern, replacement):
        changed = [re.sub(pattern, replacement, line) for line in lines]
        assert changed != lines
        return peer_digest(changed)

    assert digest_after(r"(pb\.Peer)\.\w+ = (\d+)", r"\1.field\2 = \2") == peer_digest(lines)
    assert digest_after(r"(pb\.Peer\.\w+) = 1 ", r"\1 = 999 ") != peer_digest(lines)
    assert digest_after(r"( = 1 required) fixed64", r"\1 uint64") != peer_digest(lines)


def faults_after(*changes):
    """In the first release's schema, with each pattern replaced."""
    first = releases()[0]
    text = (first / "names.txt").read_text()
    for pattern, replacement in changes:
        text, count = re.subn(pattern, replacement, text)
        assert count, pattern
    return {*incompatibilities(first.schema, Schema(text.splitlines()))}


@pytest.mark.parametrize(
    "change",
    [
        (r"pb\.Mark\b", "pb.Renamed"),
        (r"\bedition\b", "renamed"),
        (r"Condition\.GOOD", "Condition.RENAMED"),
        (r"pb\.Kept\n", r"\g<0>pb.Kept.added = 99 optional bool\n"),
        (r"pb\.Vote\.id = 1 .*", "pb.Vote.id = 9 optional string"),
    ],
)
def test_new_names_optional_fields_and_changes_between_daemons_pass(change):
    assert faults_after(change) == set()


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ((r"pb\.Kept\.pinned .*", ""), "pb.Kept.pinned = 9 is gone"),
        ((r"(Entry\.mode = 5 required) uint32", r"\1 fixed32"), "mode = 5 has another type"),
        ((r"(Holding\.parts .*) packed", r"\1"), "parts = 2 has another type"),
        ((r"pb\.Join\n", r"\g<0>pb.Join.added = 99 required bool\n"), "is new, and required"),
        ((r"(Choice\.id .*) in which", r"\1"), "id = 3 has entered or left a oneof"),
        ((r"pb\.Condition\.DAMAGED .*", ""), "pb.Condition.DAMAGED is gone"),
    ],
)
def test_a_change_of_the_bytes_is_found(change, fault):
    assert any(found.endswith(fault) for found in faults_after(change))


def test_a_swap_of_two_fields_of_one_type_is_found():
    swap = (r"Kept\.pruned = 7", "Kept.pruned = 9"), (r"Kept\.pinned = 9", "Kept.pinned = 7")
    assert "pb.Kept.pinned has another number" in faults_after(*swap)
