"""What a release has stored opens whole, and what a later one has stored is refused untouched."""

import base64
import json

import pytest
from cluster import own_address
from etcd import Etcd
from harness import BUILD, Node, await_condition, run, succeed
from records import catalog_in
from samples import files_in, listing, read_catalog
from schema import RECORDS, UNKNOWN_FIELD, record_kind, seal

import epochd


def check_listing(release, node, *fields, wanted=lambda row: True):
    """The job has the checkpoints that it had: with the same fields, or at least these."""
    recorded = [json.loads(line) for line in (release / "listing.txt").read_text().splitlines()]
    listed = listing(node, release.program.JOB)
    for old, new in zip(filter(wanted, recorded), filter(wanted, listed), strict=True):
        assert {key: new[key] for key in fields or old} == {key: old[key] for key in fields or old}


def restore_and_save(release, node):
    """Restores each checkpoint, and saves after them."""
    program = release.program
    for row in node.report("ls", program.JOB):
        assert node.report("verify", program.JOB, row["id"])[0]["ok"]
    with node.join(program.JOB) as job:
        program.check(job)
        program.save_model(job, 9)
    with node.join(program.JOB) as job:
        assert (job.restore().path / "model").read_text() == "model 9"
    with node.join("finished") as job:
        assert job.finished
    # Each release's program may store more than the first's.
    if check_more := getattr(program, "check_more", None):
        check_more(node)


def test_a_state_directory_opens_whole(release, scratch):
    node = release.node(scratch, "--archive", release.unpack("archive", scratch))
    before = files_in(node.state / "users")
    with node:
        check_listing(release, node)
        assert files_in(node.state / "users").items() >= before.items()
        restore_and_save(release, node)


def test_a_catalog_is_rebuilt_from_indexes_and_manifests(release, scratch):
    node = release.node(scratch, "--archive", release.unpack("archive", scratch))
    (node.state / "catalog.db").unlink()
    with node:
        check_listing(release, node)
        restore_and_save(release, node)


def test_an_archive_alone_brings_the_jobs_back(release, scratch):
    with Node(scratch, flags=("--archive", release.unpack("archive", scratch))) as node:
        fields = ("id", "series", "epoch", "step", "bytes", "metrics", "pinned", "fingerprint")
        check_listing(release, node, *fields, wanted=lambda row: row["archived"])
        restore_and_save(release, node)


def test_the_catalog_opens_in_etcd(release, scratch):
    def encode(data):
        return base64.b64encode(data).decode()

    with Etcd(scratch) as etcd:
        archive = release.unpack("archive", scratch)
        node = release.node(scratch, "--catalog", etcd.url, "--archive", archive)
        for key, _, value in read_catalog(node.state):
            etcd.call("kv/put", key=encode(f"/epochd/{key}".encode()), value=encode(value))
        (node.state / "catalog.db").unlink()
        with node:
            check_listing(release, node)
            restore_and_save(release, node)


def test_an_export_is_imported(release, node, scratch):
    export = release.unpack("export", scratch)
    assert node.report("ls", "--dir", scratch)[0]["ok"]
    node.report("import", "job", export)
    with epochd.latest("job", address=node.socket) as saved:
        release.program.check_snapshot(saved)


def test_keys_still_let_their_holders_in(release, scratch):
    address, key = own_address(), release.key("cluster.key", scratch)
    with release.node(scratch, "--listen", address, "--key-file", key):
        for name in ("cluster.key", "user.key"):
            flags = ("--key-file", release.key(name, scratch))
            succeed(BUILD / "epochctl", "--address", f"tcp://{address}", *flags, "ping")


def test_the_program_of_the_release_still_works(release, node):
    release.program.fill(node)
    restore_and_save(release, node)


def stored_in(store):
    rows = read_catalog(store) if (store / "catalog.db").exists() else []
    return files_in(store) | {key: value for key, _, value in rows}


def rewrite_records(release, store, kind, change):
    """Gives the names of those of that kind, in files or in the catalog, and their new bytes."""
    changed = {}
    for name, sealed in stored_in(store).items():
        if record_kind(name) != kind:
            continue
        change(record := release.schema.unseal(name, sealed))
        changed[name] = data = seal(record)
        if (store / name).exists():
            (store / name).unlink()
            (store / name).write_bytes(data)
            continue
        with catalog_in(store) as catalog:
            catalog.execute("UPDATE entries SET value = ? WHERE key = ?", (data, name.encode()))
    return changed


def make_newer(record):
    record.format = 99


@pytest.mark.parametrize("kind", RECORDS)
def test_a_newer_record_is_refused_untouched(release, scratch, kind):
    archive = release.unpack("archive", scratch)
    # A request waits for two failure time-outs for a membership that can be read.
    node = release.node(scratch, "--archive", archive, "--failure-timeout", "500ms")
    newer = {
        store: rewrite_records(release, store, kind, make_newer) for store in (node.state, archive)
    }
    checkpoints = {store: files_in(store / "users") for store in newer}
    with node:
        with pytest.raises(epochd.Error, match=r"format 99.*upgrade") as refusal:
            node.join(release.program.JOB, timeout=3).restore()
        assert not isinstance(refusal.value, epochd.Lost)
        node.end_workers()
        rebuilt = node.ctl("rebuild")
        assert (rebuilt.returncode, "format 99" in rebuilt.stderr) == (1, True), rebuilt.stderr
    for store, records in newer.items():
        assert stored_in(store).items() >= records.items()
        assert files_in(store / "users").items() >= checkpoints[store].items()


def test_a_newer_archive_is_refused_untouched(release, scratch):
    archive = release.unpack("archive", scratch)
    identity = archive / "epochd.store"
    identity.write_text("format 99\n" + identity.read_text().split("\n", 1)[1])
    before = files_in(archive)
    with release.node(scratch, "--archive", archive) as node:
        with node.join(release.program.JOB) as job:
            job.restore()
            release.program.save_model(job, 9)
        await_condition(lambda: "format 99" in node.log)
        assert "format 99" in node.ctl("rebuild").stderr
        # A stop would wait for the archive.
        node.kill()
    assert files_in(archive) == before


def test_a_newer_key_is_refused(release, scratch):
    key = release.key("cluster.key", scratch)
    key.write_text("epochd-key-99 of any shape\n")
    done = run(BUILD / "epochctl", "keygen", scratch / "user", "--user", 0, "--key-file", key)
    assert (done.returncode, "newer format" in done.stderr) == (1, True)


@pytest.mark.parametrize("kind", ["job", "commit"])
def test_a_field_of_a_later_release_outlives_a_rewrite(release, scratch, kind):
    node = release.node(scratch)
    before = rewrite_records(
        release, node.state, kind, lambda record: record.MergeFromString(UNKNOWN_FIELD)
    )
    with node:
        node.report("unpin", release.program.JOB, 1)
        with node.join(release.program.JOB) as job:
            job.restore().reject("to rewrite its record")
    after = stored_in(node.state)
    assert any(after[name] != before[name] for name in before)
    assert all(UNKNOWN_FIELD in after[name] for name in before)
