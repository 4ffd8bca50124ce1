"""This build against the recorded other side of each protocol."""

from concurrent.futures import ThreadPoolExecutor

import conversation
import pytest
import schema
from schema import UNKNOWN_FIELD

CHUNK_BYTES = 256 * 1024
FAILURE_BIT = 1 << 31


def test_the_daemon_serves_the_releases_clients(release, scratch):
    with release.node(scratch) as node, conversation.Callers(node) as clients:
        clients.play(conversation.read(release / "clients.txt", node.state))


@pytest.mark.parametrize("name", conversation.WITH_PEERS)
def test_the_daemon_works_with_the_releases_nodes(release, scratch, name):
    with release.listening_node(scratch) as node, conversation.Callers(node) as callers:
        callers.play(conversation.read(release / name, node.state))


class LaterDaemon(conversation.Daemon):
    """Has a new notice before each reply, and a new field in it."""

    def say(self, line):
        self.connections[line.name].send(UNKNOWN_FIELD)
        getattr(line.message, conversation.kind_of(line.message)).MergeFromString(UNKNOWN_FIELD)
        return super().say(line)


@pytest.mark.parametrize("kind", [conversation.Daemon, LaterDaemon])
def test_the_clients_work_with_the_releases_daemon_and_a_later_one(release, scratch, kind):
    lines = conversation.read(release / "clients.txt", release.unpack("state", scratch))
    address = scratch / "socket"

    def play(listener):
        with listener, kind(listener) as daemon:
            daemon.play(lines)

    with conversation.listening(address) as listener, ThreadPoolExecutor(1) as pool:
        playing = pool.submit(play, listener)
        try:
            release.program.converse(address, conversation.epochctl_at(address))
        finally:
            playing.result()


def test_the_daemon_sends_a_part_as_the_release_did(release, scratch):
    with release.listening_node(scratch) as node:
        (path,) = node.state.glob("users/*/jobs/*/00000001-*/chief.manifest")
        manifest = schema.unseal(path.name, path.read_bytes())
        fetch = schema.from_text("Fetch", f"holder: {node.id} uid: {manifest.uid} part: 0")
        fetch.job = manifest.job
        fetch.commit.CopyFrom(manifest.commit)

        # A later release offers its own protocol first.
        with conversation.calling(node, "epochd-later,epochd-transfer", node.key) as holder:
            holder.send(fetch.SerializeToString())
            assert holder.receive() == path.read_bytes()
            for entry in (entry for entry in manifest.entries if not entry.directory):
                data = (path.with_name("chief") / entry.path.decode()).read_bytes()
                for offset in range(0, len(data), CHUNK_BYTES):
                    assert holder.receive() == data[offset : offset + CHUNK_BYTES]

        fetch.part = 9
        with conversation.calling(node, "epochd-transfer", node.key) as holder:
            holder.send(fetch.SerializeToString())
            length = holder.receive_length()
            assert length & FAILURE_BIT
            failure = schema.from_bytes("Error", holder.receive_exactly(length ^ FAILURE_BIT))
            assert "shard-8" in failure.text
