"""Just enough protobuf to say what the library never would, and to alter what is stored."""

import contextlib
import socket
import struct

from harness import TEST_TIMEOUT

VARINT, FIXED64, SIZED = 0, 1, 2


class Fixed(bytes):
    """The eight bytes of a fixed64 or a double."""


def varint(rest):
    return bytes([rest]) if rest < 128 else bytes([rest % 128 + 128]) + varint(rest // 128)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3 | VARINT) + varint(value)
    if isinstance(value, Fixed):
        return varint(number << 3 | FIXED64) + value
    return varint(number << 3 | SIZED) + varint(len(value)) + value


def message(*values):
    return b"".join(field(number, value) for number, value in enumerate(values, 1))


def fields(data):
    """Gives each one's number and value."""
    at = 0

    def take(size):
        nonlocal at
        at += size
        return data[at - size : at]

    def number():
        (byte,) = take(1)
        return byte if byte < 128 else byte - 128 + 128 * number()

    readers = {VARINT: number, FIXED64: lambda: Fixed(take(8)), SIZED: lambda: take(number())}
    while at < len(data):
        key = number()
        yield key >> 3, readers[key & 7]()


def edited(data, changes):
    """By field number. A dict changes the message in that field, and None removes it."""
    result = b""
    for number, old in fields(data):
        new = changes.get(number, old)
        if new is not None:
            result += field(number, edited(old, new) if isinstance(new, dict) else new)
    return result


def frame(body):
    return struct.pack(">I", len(body)) + body


HELLO = frame(field(1, message(1, 1)))


def raw_join(name=b"raw", rank=0, world_size=1, fingerprint=b""):
    return frame(field(10, message(name, rank, world_size, 2, 1, fingerprint, b"", 0, 1000)))


def dial(node):
    connection = socket.socket(socket.AF_UNIX)
    # With a time-out, a full queue of callers would be an error and not a wait.
    connection.connect(str(node.socket))
    connection.settimeout(TEST_TIMEOUT)
    return connection


def next_reply(connection):
    """Its number in the Reply of wire.proto, and its bytes. Passes over notices."""

    def receive(size):
        data = b""
        while len(data) < size:
            more = connection.recv(size - len(data))
            assert more, "the daemon has hung up"
            data += more
        return data

    while True:
        ((kind, body),) = fields(receive(*struct.unpack(">I", receive(4))))
        if kind < 50:
            return kind, body


def read_until_closed(connection):
    """Gives all that the daemon says before it closes the connection."""
    said = bytearray()
    # The reset comes if it closes with some of our bytes unread.
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(65536):
            said += more
    return said


def exchange(node, data):
    with dial(node) as connection:
        connection.sendall(data)
        return read_until_closed(connection)
