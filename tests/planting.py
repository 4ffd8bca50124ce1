"""Multiplies what a daemon has stored, where real saves would take hours. It must be stopped."""

import contextlib
import ctypes
import os
import shutil
import sqlite3

from wire import Fixed, edited

CHECKSUM_BYTES = 16


class Hash(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
xxh3.argtypes, xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t), Hash


def resealed(sealed, changes):
    """The numbers of the fields are those of stored.proto."""
    data = edited(sealed[:-CHECKSUM_BYTES], changes)
    checksum = xxh3(data, len(data))
    return data + checksum.high.to_bytes(8, "big") + checksum.low.to_bytes(8, "big")


@contextlib.contextmanager
def catalog_of(node):
    with contextlib.closing(sqlite3.connect(node.state / "catalog.db")) as catalog, catalog:
        yield catalog


def only_row(catalog, pattern):
    ((key, value),) = catalog.execute(
        "SELECT key, value FROM entries WHERE CAST(key AS TEXT) GLOB ?", (pattern,)
    )
    return key, value


def put(catalog, rows):
    catalog.executemany("REPLACE INTO entries VALUES (?, ?, 1)", rows)


def multiply_checkpoint(node, count, *, archived=False):
    """The node has one job with one checkpoint. Those that are archived have no files here."""
    ids = range(2, count + 1)
    elsewhere = {6: None, 9: 2, 10: True} if archived else {}
    with catalog_of(node) as catalog:
        key, commit = only_row(catalog, "jobs/*/series/*")
        put(
            catalog,
            (
                (
                    key[:-20] + b"%020d" % number,
                    resealed(commit, {2: {1: number}, 12: number - 1} | elsewhere),
                )
                for number in ids
            ),
        )
        key, record = only_row(catalog, "jobs/*/job")
        put(catalog, [(key, resealed(record, {9: count, 10: count, 13: count, 18: {3: count}}))])

    (first,) = node.state.glob("users/*/jobs/*/*")
    manifests = {path.name: path.read_bytes() for path in first.glob("*.manifest")}
    for number in () if archived else ids:
        copy = first.with_name(f"{number:08}-1")
        shutil.copytree(first, copy, ignore=lambda *_: manifests, copy_function=os.link)
        for name, manifest in manifests.items():
            (copy / name).write_bytes(resealed(manifest, {4: {2: {1: number}}}))


def multiply_node(node, count):
    """The catalog has one node. The others have no address, and so are never called."""
    with catalog_of(node) as catalog:
        _, record = only_row(catalog, "cluster/nodes/*")
        for number in range(2, count + 1):
            changes = {2: Fixed(number.to_bytes(8, "little")), 3: b"%d" % number, 4: b""}
            put(catalog, [(b"cluster/nodes/%d" % number, resealed(record, changes))])
