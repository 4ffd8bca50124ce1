"""This build's daemon against a release's recorded clients, and the other way round."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import replay
from schema import UNKNOWN_FIELD


def test_the_daemon_serves_the_releases_clients(release, scratch):
    # So that a recording which holds only while it is new fails at once.
    (node := release.node(scratch)).set_clock_ahead()
    with node, replay.Clients(release, node) as clients:
        clients.play(replay.read(release, node.state))


class LaterDaemon(replay.Daemon):
    """Has a new notice before each reply, and a new field in it."""

    def send(self, line):
        self.connections[line.name].send(UNKNOWN_FIELD)
        getattr(line.message, line.message.WhichOneof("body")).MergeFromString(UNKNOWN_FIELD)
        return super().send(line)


@pytest.mark.parametrize("kind", [replay.Daemon, LaterDaemon])
def test_the_clients_work_with_the_releases_daemon_and_a_later_one(release, scratch, kind):
    lines = replay.read(release, release.unpack("state", scratch))
    address = scratch / "socket"

    def play(listener):
        with listener, kind(release, listener) as daemon:
            daemon.play(lines)

    with replay.listening(address) as listener, ThreadPoolExecutor(1) as pool:
        playing = pool.submit(play, listener)
        try:
            release.program.converse(address, replay.epochctl_at(address))
        finally:
            playing.result()
