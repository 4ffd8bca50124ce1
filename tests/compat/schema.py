"""The messages of proto/ as text, and stored records with their checksums."""

import ctypes
import re

from google.protobuf import descriptor_pb2, message_factory, text_format
from harness import SOURCE, scratch_directory, succeed


def compile_schemas():
    with scratch_directory() as scratch:
        output = f"--descriptor_set_out={scratch}/set"
        succeed("protoc", f"-I{SOURCE}", output, *sorted(SOURCE.glob("proto/*.proto")))
        return descriptor_pb2.FileDescriptorSet.FromString((scratch / "set").read_bytes()).file


TYPES = message_factory.GetMessages(list(compile_schemas()))
RECORD_TYPES = {
    r"\.manifest$": "Manifest",
    r"^marks/.*/": "Mark",
    r"^cluster/nodes/": "NodeRecord",
    r"^jobs/.*/job$": "JobRecord",
    r"^jobs/.*/series/": "CommitRecord",
}
CHECKSUM_BYTES = 16
# Of number 1000, which no message has. In a frame of its own it is a new kind of message.
UNKNOWN_FIELD = b"\xc2\x3e\x05later"


class Hash(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


xxh128 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
xxh128.argtypes = (ctypes.c_char_p, ctypes.c_size_t)
xxh128.restype = Hash


def from_bytes(kind, data):
    return TYPES[f"pb.{kind}"].FromString(data)


def from_text(kind, text):
    return text_format.Parse(text, TYPES[f"pb.{kind}"]())


def to_text(message):
    return text_format.MessageToString(message, as_one_line=True, as_utf8=True)


def record_type(name):
    """Of the file or the catalog's key of that name, or None if it holds no record."""
    return next((kind for pattern, kind in RECORD_TYPES.items() if re.search(pattern, name)), None)


def seal(message):
    data = message.SerializeToString()
    checksum = xxh128(data, len(data))
    return data + checksum.high.to_bytes(8, "big") + checksum.low.to_bytes(8, "big")


def unseal(name, sealed):
    message = from_bytes(record_type(name), sealed[:-CHECKSUM_BYTES])
    assert seal(message) == sealed, f"{name} is not what its message encodes to"
    return message
