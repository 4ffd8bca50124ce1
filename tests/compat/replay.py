"""Records the messages between clients and a daemon, and replays either side against the other.

A line of clients.txt is the name of a connection, `>` for a request or `<` for a reply, and the
message as protobuf text in the release's own names. The real side must send all that was recorded,
and may send more.

This file calls a field by the name that it had in the first release with it, which never changes.
"""

import contextlib
import functools
import itertools
import mmap
import os
import select
import socket
import struct
import threading
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import Message
from harness import BUILD, TEST_TIMEOUT, run
from samples import any_uid, own_uid, releases
from schema import matching_fields, to_text

TO_DAEMON, FROM_DAEMON = ">", "<"
KINDS = {TO_DAEMON: "request", FROM_DAEMON: "reply"}
# Whoever sends one of these first chooses it, and the other side must then keep to that.
CHOSEN = {"launch", "ballot", "created_ms", "work_prefix"}
# These describe the run or the release, or are words for people.
UNCHECKED = {
    *("pid", "release", "newest_version", "state_inode", "text", "cause", "restart_cause"),
    *("at_ms", "started_ms", "newest_ms", "uptime_ms", "wait_ms", "timeout_ms", "connections"),
    *("disk_bytes", "disk_free_bytes", "disk_total_bytes", "disk_reserve_bytes"),
    *("snapshot_bytes", "snapshot_budget_bytes", "connection_quota", "unsaved_bytes"),
    *("first_try_ms", "last_active_ms", "ended_ms", "run_ms", "restore_ms", "lost_ms", "stall_ms"),
    *("stored_bytes", "free_bytes", "total_bytes", "failures"),
}
# A fast machine has nothing to say of these.
LEFT_OUT_IF_ZERO = {"stall_ms"}
# The passing of time sends these, so they are neither recorded nor awaited.
PERIODIC = {"heartbeat", "progress"}


class Line(NamedTuple):
    name: str
    direction: str
    message: object


@functools.cache
def first_names():
    """By the full name of a field in a later release."""
    names = {}
    for old, new in itertools.pairwise(release.schema for release in releases()):
        for before, after in matching_fields(old, new):
            first = names.get(old.full_name(f"{before.owner}.{before.name}"), before.name)
            names[new.full_name(f"{after.owner}.{after.name}")] = first
    return names


def name_of(field):
    return first_names().get(field.full_name, field.name)


def fields_of(message):
    """The values of those that are set."""
    return {name_of(field): value for field, value in message.ListFields()}


def kind_of(message):
    """None for one that the release does not know."""
    body = message.WhichOneof("body")
    return body and name_of(message.DESCRIPTOR.fields_by_name[body])


def scalars(message):
    for field, value in message.ListFields():
        if not field.message_type:
            yield message, field
        else:
            for inner in [value] if isinstance(value, Message) else value:
                yield from scalars(inner)


def read(release, state):
    def parse(line):
        name, direction, text = own_uid(line).replace("$STATE", str(state)).split(" ", 2)
        return Line(name, direction, release.schema.from_text(KINDS[direction], text))

    return [parse(line) for line in (release / "clients.txt").read_text().splitlines()]


def write(release, lines, state):
    """What is unchecked says nothing of the protocol, and too much of the machine."""
    for line in lines:
        for holder, field in scalars(line.message):
            if name_of(field) in UNCHECKED - {"newest_version", "wait_ms", "timeout_ms"}:
                setattr(holder, field.name, "-" if field.type == field.TYPE_STRING else 1)
    text = "".join(f"{name} {way} {to_text(message)}\n" for name, way, message in lines)
    (release / "clients.txt").write_text(any_uid(text).replace(str(state), "$STATE"))


class Connection:
    def __init__(self, end):
        self.end = end
        self.end.settimeout(TEST_TIMEOUT)
        self.descriptors = []

    def send(self, body, descriptors=()):
        socket.send_fds(self.end, [struct.pack(">I", len(body)) + body], descriptors)

    def receive_exactly(self, size):
        data = b""
        while len(data) < size:
            more, descriptors, *_ = socket.recv_fds(self.end, size - len(data), 1)
            if not more:
                raise EOFError("the other side has closed the connection")
            data += more
            self.descriptors += descriptors
        return data

    def receive(self):
        return self.receive_exactly(*struct.unpack(">I", self.receive_exactly(4)))

    def close(self):
        for descriptor in self.descriptors:
            os.close(descriptor)
        self.end.close()


def epochctl_at(address):
    return lambda *words: run(BUILD / "epochctl", "--address", address, *words).returncode


def dial(path):
    end = socket.socket(socket.AF_UNIX)
    end.connect(str(path))
    return Connection(end)


class Player(contextlib.ExitStack):
    """Sends the lines of one direction, and expects the others."""

    direction: str

    def __init__(self, release):
        super().__init__()
        self.schema = release.schema
        self.connections = {}
        self.unmatched = {}
        self.choices = {}

    def connect(self):
        raise NotImplementedError

    def prepare(self, connection, message):
        """Does what the message says has been done, and gives the descriptors that go with it."""
        raise NotImplementedError

    def play(self, lines):
        last = {line.name: line for line in lines}
        for line in lines:
            if line.name not in self.connections:
                self.connections[line.name] = self.enter_context(contextlib.closing(self.connect()))
                self.unmatched[line.name] = []
            act = self.send if line.direction == self.direction else self.expect
            try:
                act(line)
            except (AssertionError, EOFError, OSError) as error:
                raise AssertionError(
                    f"at {line.name} {line.direction} {to_text(line.message)}\n"
                    f"{error!r}\nalso received: {[*map(to_text, self.unmatched[line.name])]}"
                ) from None
            if line is last[line.name]:
                self.connections[line.name].end.close()

    def send(self, line):
        message, connection = line.message, self.connections[line.name]
        for holder, field in scalars(message):
            if name_of(field) in CHOSEN:
                value = getattr(holder, field.name)
                setattr(holder, field.name, self.choices.setdefault((name_of(field), value), value))
        descriptors = self.prepare(connection, message)
        connection.send(message.SerializeToString(), descriptors)

    def expect(self, line):
        """Notices and replies of different kinds may come in any order."""
        unmatched, kind = self.unmatched[line.name], kind_of(line.message)
        while kind not in (kinds := [*map(kind_of, unmatched)]):
            assert "failure" not in kinds, "the request has failed"
            body = self.connections[line.name].receive()
            received = self.schema.from_bytes(KINDS[line.direction], body)
            unmatched += [] if kind_of(received) in PERIODIC else [received]
        received = unmatched.pop(kinds.index(kind))
        differences = [*self.compare(line.message, received)]
        assert not differences, f"{differences} in {to_text(received)}"
        return received

    def compare(self, recorded, received):
        """Gives the fields of the recording that are missing or have changed."""
        present = fields_of(received)
        for field, wanted in recorded.ListFields():
            name = name_of(field)
            found = present.get(name)
            if found is None:
                yield from [] if name in LEFT_OUT_IF_ZERO else [field.full_name]
            elif isinstance(wanted, Message):
                yield from self.compare(wanted, found)
            elif field.message_type:
                yield from [field.full_name] if len(found) != len(wanted) else []
                for pair in zip(wanted, found, strict=False):
                    yield from self.compare(*pair)
            elif name in CHOSEN:
                if self.choices.setdefault((name, wanted), found) != found:
                    yield field.full_name
            elif name not in UNCHECKED and found != wanted:
                yield field.full_name


class Clients(Player):
    """What a real daemon takes for its clients."""

    direction = TO_DAEMON

    def __init__(self, release, node):
        super().__init__(release)
        self.node = node

    def connect(self):
        return dial(self.node.socket)

    def expect(self, line):
        received = super().expect(line)
        if kind_of(received) == "joined":
            self.work_prefix = fields_of(fields_of(received)["joined"])["work_prefix"]
        return received

    def prepare(self, connection, message):
        if kind_of(message) != "hand_over":
            return ()
        save = fields_of(fields_of(message)["hand_over"])
        for suffix in ("main", "shard"):
            if save[f"has_{suffix}_dir"]:
                directory = Path(f"{self.work_prefix}.{save['ticket']}.{suffix}")
                directory.mkdir()
                (directory / "model").write_text(f"model {fields_of(save['position'])['epoch']}")
        if "slot" in save:
            with mmap.mmap(connection.descriptors[-1], 0) as slot:
                slot.write(b"x" * fields_of(save["slot"])["main_bytes"])
        return ()


class Daemon(Player):
    """What real clients take for a daemon."""

    direction = FROM_DAEMON

    def __init__(self, release, listener):
        super().__init__(release)
        self.listener = listener

    def connect(self):
        return Connection(self.listener.accept()[0])

    def prepare(self, connection, message):
        for holder, field in scalars(message):
            if name_of(field) == "state_inode":
                setattr(holder, field.name, Path(fields_of(holder)["state_dir"]).stat().st_ino)
        if kind_of(message) != "slot":
            return ()
        connection.descriptors.append(slot := os.memfd_create("slot"))
        os.ftruncate(slot, fields_of(fields_of(message)["slot"])["bytes"])
        return [slot]


@contextlib.contextmanager
def listening(path):
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        listener.settimeout(TEST_TIMEOUT)
        yield listener


@contextlib.contextmanager
def recording(release, node, path):
    """Stands between a daemon and the clients that call `path`, and gives what they all send."""
    lines, routes = [], {}
    done = threading.Event()

    def accept(listener):
        client, daemon = Connection(listener.accept()[0]), dial(node.socket)
        name = f"client{len({line.name for line in lines}) + 1}"
        routes[client.end] = (name, TO_DAEMON, client, daemon)
        routes[daemon.end] = (name, FROM_DAEMON, daemon, client)

    def forward(name, direction, source, target):
        try:
            body = source.receive()
            target.send(body, source.descriptors)
        except (EOFError, ConnectionError):
            for connection in (source, target):
                del routes[connection.end]
                connection.close()
            return
        while source.descriptors:
            os.close(source.descriptors.pop())
        message = release.schema.from_bytes(KINDS[direction], body)
        if kind_of(message) not in PERIODIC:
            lines.append(Line(name, direction, message))

    def relay(listener):
        while routes or not done.is_set():
            for end in select.select([listener, *routes], [], [], 0.1)[0][:1]:
                accept(listener) if end is listener else forward(*routes[end])

    with listening(path) as listener:
        thread = threading.Thread(target=relay, args=(listener,), daemon=True)
        thread.start()
        yield lines
        done.set()
        thread.join()
