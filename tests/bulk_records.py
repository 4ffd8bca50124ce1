"""Multiplies what a daemon has stored, where real saves would take hours. It must be stopped."""

import os
import shutil

from records import catalog_in, edited_record, only_row, put
from wire import Fixed


def multiply_checkpoint(node, count, *, archived=False):
    """
    The node has one job with one checkpoint. Each copy has its id for an epoch. Those that are
    archived have no files here.
    """
    ids = range(2, count + 1)
    elsewhere = {6: None, 9: 2, 10: True} if archived else {}
    with catalog_in(node.state) as catalog:
        key, commit = only_row(catalog, "jobs/*/series/*")
        put(
            catalog,
            (
                (
                    key[:-20] + b"%020d" % number,
                    edited_record(
                        commit, {2: {1: number, 4: {1: number}}, 12: number - 1} | elsewhere
                    ),
                )
                for number in ids
            ),
        )
        key, record = only_row(catalog, "jobs/*/job")
        put(
            catalog,
            [(key, edited_record(record, {9: count, 10: count, 13: count, 18: {3: count}}))],
        )

    (first,) = node.state.glob("users/*/jobs/*/*")
    manifests = {path.name: path.read_bytes() for path in first.glob("*.manifest")}
    for number in () if archived else ids:
        copy = first.with_name(f"{number:08}-1")
        shutil.copytree(first, copy, ignore=lambda *_: manifests, copy_function=os.link)
        for name, manifest in manifests.items():
            (copy / name).write_bytes(
                edited_record(manifest, {4: {2: {1: number, 4: {1: number}}}})
            )


def multiply_node(node, count):
    """The catalog has one node. The others have no address, and so are never called."""
    with catalog_in(node.state) as catalog:
        _, record = only_row(catalog, "cluster/nodes/*")
        for number in range(2, count + 1):
            changes = {2: Fixed(number.to_bytes(8, "little")), 3: b"%d" % number, 4: b""}
            put(catalog, [(b"cluster/nodes/%d" % number, edited_record(record, changes))])
