"""Recorded conversations, and the playing of either side against the real other one.

A line is the name of a connection, `>` for what the daemon is sent or `<` for what it says, and a
message in protobuf's text format. The real side must say all that was recorded, and may say more.
"""

import contextlib
import mmap
import os
import select
import socket
import struct
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

import schema
from harness import BUILD, PATIENCE, native_environment, run
from samples import any_uid, own_uid

# By the part that the daemon has in them.
WITH_PEERS = ("coordinator.txt", "member.txt", "holder.txt")
TO_DAEMON, FROM_DAEMON = ">", "<"
# By the name of a connection. Those of any other name are clients'.
TYPES = {
    "link": {TO_DAEMON: "Peer", FROM_DAEMON: "Peer"},
    "catalog": {TO_DAEMON: "Query", FROM_DAEMON: "QueryAnswer"},
}
CLIENT_TYPES = {TO_DAEMON: "Request", FROM_DAEMON: "Reply"}
# Whoever says one of these first chooses it, and the other side must then keep to that.
CHOSEN = {"launch", "ballot", "errand", "session", "created_ms", "work_prefix", "revision"}
# These describe the run or the release, or are words for people.
FREE = {
    *("pid", "release", "newest_version", "state_inode", "text", "cause", "restart_cause"),
    *("at_ms", "started_ms", "newest_ms", "uptime_ms", "wait_ms", "timeout_ms", "connections"),
    *("disk_bytes", "disk_free_bytes", "disk_total_bytes", "disk_reserve_bytes"),
    *("snapshot_bytes", "snapshot_budget_bytes", "connection_quota", "unsaved_bytes"),
}


class Line(NamedTuple):
    name: str
    direction: str
    message: object


def type_of(name, direction):
    return TYPES.get(name, CLIENT_TYPES)[direction]


def kind_of(message):
    return message.WhichOneof("body") if "body" in message.DESCRIPTOR.oneofs_by_name else None


def is_chatter(message):
    """The passing of time sends these."""
    kind = kind_of(message)
    return kind in ("heartbeat", "progress", "working") or (
        kind == "report" and schema.to_text(message.report) == "more: true"
    )


def read(path, state):
    def parse(line):
        name, direction, text = own_uid(line).replace("$STATE", str(state)).split(" ", 2)
        return Line(name, direction, schema.from_text(type_of(name, direction), text))

    return [parse(line) for line in path.read_text().splitlines()]


def write(path, lines, state):
    """What is free says nothing of the protocol, and too much of the machine."""
    for line in lines:
        for holder, field in scalars(line.message):
            if field.name in FREE - {"newest_version", "wait_ms", "timeout_ms"}:
                setattr(holder, field.name, "-" if field.type == field.TYPE_STRING else 1)
    text = "".join(f"{name} {way} {schema.to_text(message)}\n" for name, way, message in lines)
    path.write_text(any_uid(text).replace(str(state), "$STATE"))


def scalars(message):
    for field, value in message.ListFields():
        if not field.message_type:
            yield message, field
        else:
            for inner in value if field.label == field.LABEL_REPEATED else [value]:
                yield from scalars(inner)


def holds_record(message):
    return message.DESCRIPTOR.name in ("QueryEdit", "QueryRow") and schema.record_type(message.key)


def convert_records(message, convert):
    """The catalog's values are sealed records, which a conversation shows as text."""
    for holder, field in scalars(message):
        if field.name == "value" and holds_record(holder):
            holder.value = convert(holder.key, holder.value)


def seal_text(key, text):
    return schema.seal(schema.from_text(schema.record_type(key), text))


def unseal_text(key, sealed):
    return schema.to_text(schema.unseal(key, sealed)).encode()


class Connection:
    def __init__(self, end):
        self.end = end
        self.end.settimeout(PATIENCE)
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

    def receive_length(self):
        return struct.unpack(">I", self.receive_exactly(4))[0]

    def receive(self):
        return self.receive_exactly(self.receive_length())

    def close(self):
        for descriptor in self.descriptors:
            os.close(descriptor)
        self.end.close()


@contextlib.contextmanager
def calling(node, protocols, key):
    """A TCP connection. Python cannot use a pre-shared key, so OpenSSL's own client does."""
    _, identity, secret = key.read_text().split()
    command = ["openssl", "s_client", "-quiet", "-connect", node.address, "-alpn", protocols]
    command += ["-psk_identity", identity, "-psk", secret]
    command += ["-tls1_3", "-ciphersuites", "TLS_AES_128_GCM_SHA256"]
    ours, theirs = socket.socketpair()
    with theirs, (node.directory / "log").open("a") as log:
        tunnel = subprocess.Popen(
            command, stdin=theirs, stdout=theirs, stderr=log, env=native_environment()
        )
    with tunnel, contextlib.closing(Connection(ours)) as connection:
        try:
            yield connection
        finally:
            tunnel.kill()


def epochctl_at(address):
    return lambda *words: run(BUILD / "epochctl", "--address", address, *words).returncode


def dial(path):
    end = socket.socket(socket.AF_UNIX)
    end.connect(str(path))
    return Connection(end)


class Player(contextlib.ExitStack):
    """Says the lines of one direction, and awaits the others."""

    direction: str

    def __init__(self, *, strict=True):
        super().__init__()
        self.strict = strict
        self.connections = {}
        self.unclaimed = {}
        self.choices = {}

    def connect(self, name):
        raise NotImplementedError

    def prepare(self, connection, message):
        """Does what the message says has been done, and gives the descriptors that go with it."""
        raise NotImplementedError

    def play(self, lines):
        """Gives the lines as they were said this time."""
        said = []
        last = {line.name: line for line in lines}
        for line in lines:
            if line.name not in self.connections:
                self.connections[line.name] = self.connect(line.name)
                self.unclaimed[line.name] = []
            act = self.say if line.direction == self.direction else self.hear
            try:
                said.append(line._replace(message=act(line)))
            except (AssertionError, EOFError, OSError) as error:
                unclaimed = [*map(schema.to_text, self.unclaimed[line.name])]
                raise AssertionError(
                    f"at {line.name} {line.direction} {schema.to_text(line.message)}\n"
                    f"{error!r}\nalso heard: {unclaimed}"
                ) from None
            if line is last[line.name] and line.name not in TYPES:
                self.connections[line.name].end.close()
        return said

    def say(self, line):
        message, connection = line.message, self.connections[line.name]
        for holder, field in scalars(message):
            if field.name in CHOSEN:
                value = getattr(holder, field.name)
                setattr(holder, field.name, self.choices.setdefault((field.name, value), value))
        descriptors = self.prepare(connection, message)
        convert_records(message, seal_text)
        connection.send(message.SerializeToString(), descriptors)
        convert_records(message, unseal_text)
        return message

    def hear(self, line):
        """Notices and replies of different kinds may come in any order."""
        unclaimed, kind = self.unclaimed[line.name], kind_of(line.message)
        while kind not in (kinds := [*map(kind_of, unclaimed)]):
            assert "failure" not in kinds, "the request has failed"
            if body := self.connections[line.name].receive():
                heard = schema.from_bytes(type_of(line.name, line.direction), body)
                unclaimed += [] if is_chatter(heard) else [heard]
        heard = unclaimed.pop(kinds.index(kind))
        convert_records(heard, unseal_text)
        differences = [*self.compare(line.message, heard)]
        assert not (differences and self.strict), f"{differences} in {schema.to_text(heard)}"
        return heard

    def compare(self, recorded, heard):
        """Gives the fields of the recording that are missing or have changed."""
        present = {field.name: value for field, value in heard.ListFields()}
        for field, wanted in recorded.ListFields():
            found = present.get(field.name)
            if found is None:
                yield field.full_name
            elif field.message_type and field.label == field.LABEL_REPEATED:
                yield from [field.full_name] if len(found) != len(wanted) else []
                for pair in zip(wanted, found, strict=False):
                    yield from self.compare(*pair)
            elif field.message_type:
                yield from self.compare(wanted, found)
            elif field.name == "value" and holds_record(recorded):
                kind = schema.record_type(recorded.key)
                yield from self.compare(*(schema.from_text(kind, at) for at in (wanted, found)))
            elif field.name in CHOSEN:
                if self.choices.setdefault((field.name, wanted), found) != found:
                    yield field.full_name
            elif field.name not in FREE and found != wanted:
                yield field.full_name


class Callers(Player):
    """The clients of a real daemon, and another node of its cluster."""

    direction = TO_DAEMON
    # A link's first frame, from the node that the recordings call 2.
    LINK_HELLO = "version: 1 sender: 2 receiver: {}"

    def __init__(self, node, **options):
        super().__init__(**options)
        self.node = node

    def connect(self, name):
        if name not in TYPES:
            return self.enter_context(contextlib.closing(dial(self.node.socket)))
        connection = self.enter_context(calling(self.node, f"epochd-{name}", self.node.key))
        if name == "link":
            hello = schema.from_text("LinkHello", self.LINK_HELLO.format(self.node.id))
            connection.send(hello.SerializeToString())
        return connection

    def hear(self, line):
        heard = super().hear(line)
        if kind_of(heard) == "joined":
            self.work_prefix = heard.joined.work_prefix
        return heard

    def prepare(self, connection, message):
        if kind_of(message) != "hand_over":
            return ()
        save = message.hand_over
        for suffix, wanted in (("main", save.has_main_dir), ("shard", save.has_shard_dir)):
            if wanted:
                directory = Path(f"{self.work_prefix}.{save.ticket}.{suffix}")
                directory.mkdir()
                (directory / "model").write_text(f"model {save.position.epoch}")
        if save.HasField("slot"):
            with mmap.mmap(connection.descriptors[-1], 0) as slot:
                slot.write(b"x" * save.slot.main_bytes)
        return ()


class Daemon(Player):
    """What real clients take for a daemon."""

    direction = FROM_DAEMON

    def __init__(self, listener):
        super().__init__()
        self.listener = listener

    def connect(self, name):
        return self.enter_context(contextlib.closing(Connection(self.listener.accept()[0])))

    def prepare(self, connection, message):
        if kind_of(message) == "welcome":
            message.welcome.state_inode = Path(message.welcome.state_dir).stat().st_ino
        if kind_of(message) != "slot":
            return ()
        connection.descriptors.append(slot := os.memfd_create("slot"))
        os.ftruncate(slot, message.slot.bytes)
        return [slot]


@contextlib.contextmanager
def listening(path):
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        yield listener


@contextlib.contextmanager
def tapping(node, path):
    """Stands between a daemon and the clients that call `path`, and gives what they all say."""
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
        message = schema.from_bytes(type_of(name, direction), body)
        if not is_chatter(message):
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
