"""The daemon's stored records: their checksum, and the embedded catalog that holds most of them."""

import contextlib
import ctypes
import sqlite3

CHECKSUM_BYTES = 16


class Hash(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


xxh128 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
xxh128.argtypes, xxh128.restype = (ctypes.c_char_p, ctypes.c_size_t), Hash


def with_checksum(data):
    checksum = xxh128(data, len(data))
    return data + checksum.high.to_bytes(8, "big") + checksum.low.to_bytes(8, "big")


@contextlib.contextmanager
def catalog_in(state):
    with contextlib.closing(sqlite3.connect(state / "catalog.db")) as catalog, catalog:
        yield catalog
