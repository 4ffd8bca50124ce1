"""The daemon's stored records: their checksum, and the embedded catalog that holds most of them."""

import contextlib
import ctypes
import sqlite3

from wire import edited

CHECKSUM_BYTES = 16


class Hash(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


xxh128 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
xxh128.argtypes, xxh128.restype = (ctypes.c_char_p, ctypes.c_size_t), Hash


def with_checksum(data):
    checksum = xxh128(data, len(data))
    return data + checksum.high.to_bytes(8, "big") + checksum.low.to_bytes(8, "big")


def edited_record(record, changes):
    """As wire.edited(), with a new checksum. The fields' numbers are those of stored.proto."""
    return with_checksum(edited(record[:-CHECKSUM_BYTES], changes))


@contextlib.contextmanager
def catalog_in(state):
    with contextlib.closing(sqlite3.connect(state / "catalog.db")) as catalog, catalog:
        yield catalog


def only_row(catalog, pattern):
    ((key, value),) = catalog.execute(
        "SELECT key, value FROM entries WHERE CAST(key AS TEXT) GLOB ?", (pattern,)
    )
    return key, value


def put(catalog, rows):
    catalog.executemany("REPLACE INTO entries VALUES (?, ?, 1)", rows)
