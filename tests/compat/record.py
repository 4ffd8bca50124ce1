"""Records this build in the directory of a release, which starts as a copy of the last one's.

The arguments are the version, and a Python that has the frameworks.
"""

import json
import logging
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import names
import replay
import samples
import schema
from harness import BUILD, SOURCE, Node, await_condition, scratch_directory, succeed
from records import catalog_in
from samples import read_tree, write_sample

# The samples name these two. Both have their top bit set.
NODE, CATALOG = 18_000_000_000_000_000_001, 17_000_000_000_000_000_001


def set_identities(node):
    node.state.mkdir()
    (node.state / "epochd.store").write_text(f"format 1\nnode {NODE}\ncatalog 0\n")
    with node:
        node.report("jobs")
    with catalog_in(node.state) as catalog:
        catalog.execute(
            "UPDATE entries SET value = ? WHERE key = ?", (b"%d" % CATALOG, b"cluster/id")
        )


def indexes_are_current(release, node):
    def read_index(key):
        name = key.replace("jobs", "marks", 1).removesuffix("/job")
        return release.schema.unseal(name, (node.state / name).read_bytes())

    return all(
        read_index(key).record.sequence == release.schema.unseal(key, value).sequence
        for key, _, value in samples.read_catalog(node.state)
        if schema.record_kind(key) == "job"
    )


def record_stores(release, scratch):
    node, job = Node(scratch), release.program.JOB
    set_identities(node)
    archive = scratch / "archive"
    with node:
        release.program.fill(node)
    # Only now, since what a save finds in the archive depends on timing.
    archive.mkdir()
    node.flags = ("--archive", archive)
    with node:
        await_condition(lambda: all(row["archived"] for row in node.report("ls", job)))
        node.await_cleanup()
        node.report("export", job, scratch / "export")
        rows = [json.dumps(row, sort_keys=True) for row in samples.listing(node, job)]
        (release / "listing.txt").write_text("\n".join(rows) + "\n")
    # A start brings the indexes up to date, which would race with a recording that shows them.
    with node:
        await_condition(lambda: indexes_are_current(release, node))

    stored = [entry for entry in read_tree(node.state) if not entry[0].startswith("catalog.db")]
    write_sample(release.schema, release / "state.txt", stored)
    write_sample(release.schema, release / "archive.txt", read_tree(archive))
    write_sample(release.schema, release / "export.txt", read_tree(scratch / "export"))
    write_sample(release.schema, release / "catalog.txt", samples.read_catalog(node.state))
    with catalog_in(node.state) as catalog:
        (version,) = catalog.execute("PRAGMA user_version").fetchone()
        rest = [line for line in catalog.iterdump() if not line.startswith('INSERT INTO "entries"')]
    (release / "catalog.sql").write_text("\n".join([*rest, f"PRAGMA user_version = {version};\n"]))


def record_user_key(release, scratch):
    cluster = release.key("cluster.key", scratch)
    succeed(BUILD / "epochctl", "keygen", scratch / "u", "--user=1000", "--key-file", cluster)
    shutil.copyfile(scratch / "u", release / "user.key")


def record_clients(release, scratch):
    proxy = scratch / "proxy"
    with release.node(scratch) as node, replay.recording(release, node, proxy) as lines:
        release.program.converse(proxy, replay.epochctl_at(proxy))
    replay.write(release, lines, node.state)


def record_names(release, scratch):
    lines = sorted([*names.offered(scratch), *schema.current_lines()])
    (release / "names.txt").write_text("\n".join(lines) + "\n")
    names.describe_abi(release / "libepochd.abi")


def check_settings(release):
    defaults = succeed(BUILD / "epochd", "--check-config")
    keys = set(re.findall(r"^(?:# )?([a-z-]+) ", defaults, re.MULTILINE))
    given = set(re.findall(r"^([a-z-]+) =", (release / "epochd.conf").read_text(), re.MULTILINE))
    assert keys <= given, f"give {sorted(keys - given)} a line in {release / 'epochd.conf'}"


def check_for_leaks(release):
    places = [re.escape(str(at)) for at in (SOURCE, BUILD, "/tmp/", f"{Path.home()}/")]
    host = rf"\b(?!alpha|beta|epochd){re.escape(socket.gethostname())}\b"
    for path in filter(Path.is_file, release.directory.rglob("*")):
        # A short host name occurs by chance in the adapters' random bytes.
        patterns = [*places, host] if path.parent == release.directory else places
        found = re.search("|".join(patterns), path.read_text("latin-1"))
        assert not found, f"{path} names this machine's {found[0]}"


def main(version, frameworks_python):
    os.umask(0o022)
    logging.disable(logging.WARNING)
    directory = Path(__file__).with_name(version)
    if not directory.exists():
        shutil.copytree(samples.releases()[-1].directory, directory)
        samples.releases.cache_clear()
    (release,) = (release for release in samples.releases() if release.version == version)
    check_settings(release)
    # The names come first, since the other samples are written in the schema that they describe.
    for record in (record_names, record_stores, record_user_key, record_clients):
        with scratch_directory() as scratch:
            record(release, scratch)
    recorder = Path(__file__).with_name("record_adapters.py")
    subprocess.run([frameworks_python, recorder, directory], check=True)
    check_for_leaks(release)


if __name__ == "__main__":
    main(*sys.argv[1:])
