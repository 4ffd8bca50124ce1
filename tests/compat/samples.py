"""Each release's stored samples. They are text, which can be reviewed and given to any uid.

A line is a path and its mode, or a key and its revision, and then one of these:

    directory
    bytes COUNT LITERAL     that literal, so many times
    record CHECKSUM TEXT    protobuf text in the release's own names, with its checksum for uid 0
"""

import ast
import functools
import importlib.util
import os
import re
import shutil
import stat
from pathlib import Path

from harness import Node
from records import CHECKSUM_BYTES, catalog_in
from schema import Schema, record_kind, seal, to_text

UID = str(os.geteuid())


def own_uid(text, uid=UID):
    return text.replace("$UID", uid)


def any_uid(text):
    """A message about no job has uid 0, which does not mean root."""
    return re.sub(rf'\b(uid: |users/|marks/|jobs/){UID}\b(?! job: "")', r"\1$UID", text)


def checksum_of(schema, name, text):
    record = schema.from_text(record_kind(name), own_uid(text, "0"))
    return seal(record)[-CHECKSUM_BYTES:].hex()


def describe(schema, name, data):
    if data is None:
        return "directory"
    if record_kind(name):
        text = any_uid(to_text(schema.unseal(name, data)))
        return f"record {checksum_of(schema, name, text)} {text}"
    period = max((data + data).find(data, 1), 1)
    return f"bytes {len(data) // period} {data[:period]!r}"


def contents_of(schema, name, form, detail=None, text=None):
    if form == "directory":
        return None
    if form == "bytes":
        return int(detail) * ast.literal_eval(text)
    assert checksum_of(schema, name, text) == detail, (
        f"the schema no longer gives the bytes of {name}"
    )
    return seal(schema.from_text(record_kind(name), own_uid(text)))


def write_sample(schema, path, entries):
    with path.open("w") as file:
        for name, number, data in entries:
            print(any_uid(name), number, describe(schema, name, data), file=file)
    assert read_sample(schema, path) == entries, f"{path} does not give back what was stored"


def read_sample(schema, path):
    lines = (line.split(" ", 4) for line in path.read_text().splitlines())
    return [
        (own_uid(name), number, contents_of(schema, name, *rest)) for name, number, *rest in lines
    ]


def read_tree(top):
    return [
        (
            str(path.relative_to(top)),
            f"{stat.S_IMODE(path.stat().st_mode):o}",
            None if path.is_dir() else path.read_bytes(),
        )
        for path in sorted(top.rglob("*"))
    ]


def files_in(top):
    return {name: data for name, _, data in read_tree(top)}


def read_catalog(state):
    with catalog_in(state) as catalog:
        rows = catalog.execute("SELECT key, revision, value FROM entries ORDER BY key")
        return [(key.decode(), str(revision), value) for key, revision, value in rows]


def listing(node, job):
    """What the job has, without where that lies."""
    rows = node.report("ls", job, "--all")
    return [{key: row[key] for key in row.keys() - {"path"}} for row in rows]


class Release:
    def __init__(self, directory):
        self.directory = directory
        self.version = directory.name
        spec = importlib.util.spec_from_file_location("program", directory / "program.py")
        self.program = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.program)

    def __str__(self):
        return self.version

    def __truediv__(self, name):
        return self.directory / name

    @functools.cached_property
    def schema(self):
        return Schema((self / "names.txt").read_text().splitlines())

    def unpack(self, sample, scratch):
        top = scratch / sample
        top.mkdir()
        entries = read_sample(self.schema, self / f"{sample}.txt")
        for name, _, data in entries:
            (top / name).mkdir() if data is None else (top / name).write_bytes(data)
        for name, mode, _ in entries:
            (top / name).chmod(int(mode, 8))
        return top

    def key(self, name, scratch):
        copy = Path(shutil.copyfile(self / name, scratch / name))
        copy.chmod(0o600)
        return copy

    def node(self, scratch, *flags):
        """A daemon that is yet to start on the release's state directory."""
        state = self.unpack("state", scratch)
        with catalog_in(state) as catalog:
            catalog.executescript((self / "catalog.sql").read_text())
            catalog.executemany(
                "INSERT INTO entries (key, revision, value) VALUES (CAST(? AS BLOB), ?, ?)",
                read_sample(self.schema, self / "catalog.txt"),
            )
        return Node(scratch, flags=flags)


@functools.cache
def releases():
    """Oldest first."""
    directories = Path(__file__).parent.glob("[0-9]*")
    ordered = sorted(directories, key=lambda path: [*map(int, path.name.split("."))])
    return [Release(directory) for directory in ordered]
