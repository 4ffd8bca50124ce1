"""An archive in a real object store: what it keeps, and who may use it."""

import itertools
import os
import random
import signal
import threading
import time

import numpy as np
import pytest
from cluster import Cluster
from harness import Node, await_condition, flip_a_bit, restore, save, together
from s3 import BUCKET, DROP, Garage, Minio, Proxy, error_reply

import epochd

ARCHIVE = ("--archive", f"s3://{BUCKET}/team a")
QUICK = ("--failure-timeout", "1s")
# Three pieces, and the last is no whole block.
LARGE = 65 * 2**20 + 5


@pytest.fixture
def store(scratch):
    with Minio(scratch) as running:
        yield running


@pytest.fixture
def proxy(store):
    with Proxy(store) as running:
        yield running


def node_on(store, directory, *flags, name="alpha"):
    directory.mkdir(exist_ok=True)
    node = Node(directory, name=name, flags=(*ARCHIVE, *flags))
    node.environment = store.environment
    return node


def await_archived(node, epoch):
    await_condition(
        lambda: any(row["archived"] and row["epoch"] == epoch for row in node.report("ls", "job"))
    )


def key_of(store, ending):
    (key,) = (key for key in store.list() if key.endswith(ending))
    return key


def initial_state(rank):
    """The model has two pieces."""
    return {"model": np.zeros(9 * 2**20, np.float32)}, {"own": np.full(1000, rank, np.float64)}


def advance(state, epoch):
    model, shard = state
    model["model"] += np.random.default_rng(epoch).random(model["model"].shape, np.float32)
    shard["own"] *= 1 + model["model"][:1000]


def train(job, until):
    state = initial_state(job.rank)
    saved = job.restore()
    if saved:
        state = saved.tensors(), saved.shard_tensors()
    for epoch in range(saved.epoch + 1 if saved else 0, until):
        advance(state, epoch)
        job.snapshot(epoch, state[0], shard=state[1])
    job.wait()
    job.close()
    return saved and saved.epoch, [array.tobytes() for part in state for array in part.values()]


def unbroken(rank, until):
    state = initial_state(rank)
    for epoch in range(until):
        advance(state, epoch)
    return [array.tobytes() for part in state for array in part.values()]


def stop_all_at_once(cluster):
    for node in cluster:
        node.process.send_signal(signal.SIGTERM)
    for node in cluster:
        node.await_exit(0)


def assert_new_nodes_resume(scratch, environment, saved_epoch):
    """They share nothing with the last ones but the bucket: no key, address or disk."""
    (scratch / "new").mkdir()
    with Cluster(scratch / "new", flags=ARCHIVE, environment=environment) as cluster:
        results = together(cluster.join_all(), lambda job: train(job, 4))
    assert results == [(saved_epoch, unbroken(rank, 4)) for rank in range(3)]


@pytest.mark.parametrize("kind", [Minio, Garage])
def test_a_job_is_stopped_and_new_nodes_resume_it_from_the_bucket(scratch, kind):
    with kind(scratch) as store:
        with Cluster(scratch, flags=ARCHIVE, environment=store.environment) as cluster:
            together(cluster.join_all(), lambda job: train(job, 2))
            stop_all_at_once(cluster)
            for node in cluster:
                node.wipe()
        assert not store.list("team a/epochd.leases")
        assert_new_nodes_resume(scratch, store.environment, 1)


def is_second_piece(request):
    return "partNumber=2" in request.path


@pytest.mark.parametrize("returns", [True, False])
def test_the_store_is_cut_off_in_the_middle_of_an_upload(scratch, store, proxy, returns):
    """If the nodes die first, half a checkpoint and their leases are left in the bucket."""
    is_cut = threading.Event()

    def cut(request):
        if is_second_piece(request):
            is_cut.set()
        return DROP if is_cut.is_set() else None

    with Cluster(scratch, flags=(*ARCHIVE, *QUICK), environment=proxy.environment) as cluster:
        together(cluster.join_all(), lambda job: train(job, 1))
        await_archived(cluster.nodes[0], 0)
        proxy.fault = cut
        together(cluster.join_all(), lambda job: train(job, 2))
        await_condition(is_cut.is_set)
        await_condition(lambda: cluster.nodes[0].report("status")["archive_problem"])
        large = next(path for _, path, _ in reversed(proxy.requests) if "partNumber" in path)
        large = large.split("?")[0].removeprefix(f"/{BUCKET}/").replace("%20", " ")
        assert store.open_uploads(large)
        if returns:
            proxy.fault = lambda request: None
            await_condition(lambda: not any(n.report("status")["archive_problem"] for n in cluster))
            stop_all_at_once(cluster)
        for node in cluster:
            node.wipe()
    assert_new_nodes_resume(scratch, store.environment, 1 if returns else 0)
    assert not store.open_uploads(large)


def test_the_store_fails_in_every_way_in_the_middle_of_uploads_and_downloads(scratch, store, proxy):
    def lose_reply(request):
        proxy.forward(request)
        return DROP

    def cut_reply(request):
        status, headers, body = proxy.forward(request)
        return status, headers | {"Content-Length": len(body)}, body[: len(body) // 2]

    faults = itertools.cycle(
        [
            lambda request: error_reply(503, "SlowDown"),
            lambda request: error_reply(500, "InternalError"),
            lambda request: (502, {}, b"<html>Bad Gateway"),
            lambda request: DROP,
            lose_reply,
            cut_reply,
        ]
    )
    failed = set()

    def fail_first_try(request):
        kind = (request.command, request.path, request.headers["Range"])
        if "/users/" not in request.path or kind in failed:
            return None
        failed.add(kind)
        if request.command == "POST" and "uploadId" in request.path:
            return error_reply(200, "InternalError")
        return next(faults)(request)

    proxy.fault = fail_first_try
    with Cluster(scratch, flags=ARCHIVE, environment=proxy.environment) as cluster:
        together(cluster.join_all(), lambda job: train(job, 2))
        stop_all_at_once(cluster)
    assert {method for method, _, _ in failed} >= {"GET", "PUT", "POST"}
    failed.clear()
    assert_new_nodes_resume(scratch, proxy.environment, 1)


@pytest.mark.parametrize("kind", [Minio, Garage])
def test_a_second_cluster_is_refused_and_changes_nothing(scratch, kind):
    with (
        kind(scratch) as store,
        Proxy(store) as proxy,
        node_on(store, scratch / "first", *QUICK) as first,
    ):
        first.fill([1])
        await_archived(first, 1)
        with node_on(proxy, scratch / "second", *QUICK, name="intruder") as second:
            refusal = "belongs to another cluster, whose node alpha is running"
            with pytest.raises(epochd.Unavailable, match=refusal):
                second.join()
            assert refusal in second.ctl("rebuild").stderr
            assert refusal in second.ctl("rebuild", "--new-archive").stderr
        assert {method for method, _, _ in proxy.requests} == {"GET"}
        with first.join() as job:
            save(job, restore(job) + 1)
        await_archived(first, 2)


@pytest.mark.parametrize("hangs", [False, True])
def test_an_outage_of_the_store_does_not_hand_it_to_a_second_cluster(scratch, store, hangs):
    """The second gets through first, and finds the owner's leases as they were long ago."""
    flags = ("--failure-timeout", "500ms")
    with (
        Proxy(store) as near,
        Proxy(store) as far,
        node_on(far, scratch / "first", *QUICK) as first,
    ):
        first.fill([1])
        await_archived(first, 1)
        with node_on(near, scratch / "second", *flags, name="intruder") as second:
            with pytest.raises(epochd.Unavailable, match="node alpha is running"):
                second.join()
            far.fault = lambda request: DROP
            near.fault = lambda request: (near.released.wait() and None) if hangs else DROP
            lease_ends = time.monotonic() + 6
            await_condition(lambda: time.monotonic() > lease_ends + 1)
            near.fault = lambda request: None
            near.released.set()
            seen = len(near.requests)
            await_condition(lambda: len(near.requests) > seen + 8)
            far.fault = lambda request: None
            await_condition(lambda: "node alpha is running" in second.ctl("status").stdout)
        assert {method for method, _, _ in near.requests} == {"GET"}


def test_a_job_that_nobody_launches_after_a_takeover_regains_its_copy(scratch, store):
    with node_on(store, scratch / "node", "--repair-after", "500ms") as node:
        node.fill([1])
        node.stop()
        node.wipe()
        node.start()
        await_condition(lambda: node.report("ls", "job")[0]["copies"] == 1)


def test_an_owner_that_has_lost_its_lease_is_fenced(scratch, store):
    """It does not look at the archive again before it tries to write there."""
    with node_on(store, scratch / "old", "--failure-timeout", "1h") as old:
        job = old.join(keep=1)
        save(job, 1)
        await_archived(old, 1)
        for key in store.list("team a/epochd.leases"):
            store.client.delete_object(Bucket=BUCKET, Key=key)
        with node_on(store, scratch / "new", *QUICK, name="beta") as new:
            assert new.restored() == 1
            before = store.list("team a/users")
            save(job, 2)
            await_condition(lambda: "another cluster" in old.ctl("status").stdout)
            assert store.list("team a/users") == before
            job.close()
            old.stop()


def test_objects_are_the_workers_files_and_any_name_comes_back(scratch, store):
    names = [
        "a b+c=d&e%20?#.bin",
        "naïve/日本語",
        " edge /x",
        "line\nbreak",
        "back\\slash",
        "<&>'\"",
    ]
    names += ["/".join(["d" * 200] * 5), os.fsdecode(b"\xff")]
    files = {name: os.fsencode(name) for name in names}
    files |= {"empty": b"", "model": random.Random(0).randbytes(LARGE)}
    with node_on(store, scratch / "node") as node:
        with node.join("a/job ?") as job, job.backup(0) as backup:
            (backup.path / "no files").mkdir()
            for name, data in files.items():
                (backup.path / name).parent.mkdir(parents=True, exist_ok=True)
                (backup.path / name).write_bytes(data)
        node.stop()
        assert store.get(key_of(store, "/chief/model")) == files["model"]
        assert store.get(key_of(store, "/chief/" + names[0])) == files[names[0]]
        node.wipe()
        node.start()
        with node.join("a/job ?") as job:
            saved = job.restore()
            assert {name: (saved.path / name).read_bytes() for name in files} == files
            assert (saved.path / "no files").is_dir()
            job.delete_backup()
        await_condition(lambda: not store.list("team a/users"))


def test_listings_of_several_pages_are_read_to_the_end(scratch, store, proxy):
    with node_on(store, scratch / "node") as node:
        with node.join() as job, job.backup(0) as backup:
            for number in range(1001):
                (backup.path / f"{number} +").touch()
        node.environment = proxy.environment
        node.restart()
        assert len(store.list("team a/users")) > 1001
        node.report("delete-backup", "job")
        await_condition(lambda: not store.list("team a/users"))
        assert any("continuation-token" in path for _, path, _ in proxy.requests)


@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_damage_in_the_bucket_is_found_and_repaired_or_passed_over(scratch, store, harm):
    def do_harm():
        key = key_of(store, "00000002-1/chief/model")
        if harm == "delete":
            store.client.delete_object(Bucket=BUCKET, Key=key)
        else:
            store.put(key, b"model 3" if harm == "flip" else b"model")
        return key

    with node_on(store, scratch / "node") as node:
        with node.join() as job:
            for epoch in (1, 2):
                save(job, epoch)
                await_archived(node, epoch)
        key = do_harm()
        result = node.ctl("verify", "job")
        assert (result.returncode, "archive" in result.stdout) == (4, True)
        await_condition(lambda: node.ctl("verify", "job").returncode == 0)
        assert store.get(key) == b"model 2"

        node.stop()
        node.wipe()
        do_harm()
        node.start()
        assert node.restored() == 1


def test_the_scrub_repairs_the_bucket_unasked(scratch, store):
    flags = ("--scrub-every", "1s", "--repair-after", "1s")
    with node_on(store, scratch / "node", *flags) as node:
        node.fill([1])
        await_archived(node, 1)
        key = key_of(store, "chief/model")
        store.put(key, b"model 7")
        await_condition(lambda: store.get(key) == b"model 1")


def test_a_damaged_file_is_never_uploaded(scratch, store, proxy):
    with node_on(proxy, scratch / "node") as node:
        job = node.join()
        proxy.fault = lambda request: proxy.hang() if "/users/" in request.path else None
        save(job, 1)
        flip_a_bit(node.path_of(1) / "chief/model")
        proxy.fault = lambda request: None
        proxy.released.set()
        await_condition(lambda: "wrong checksum" in node.log)
        assert not [key for key in store.list() if "/chief" in key]


def test_bytes_that_change_on_the_way_are_sent_again(scratch, store, proxy):
    changed = set()

    def change_once(request):
        if not request.path.endswith("chief/model") or request.command in changed:
            return None
        changed.add(request.command)
        request.body = request.body.upper()
        status, headers, body = proxy.forward(request)
        return status, headers, body.upper() if request.command == "GET" else body

    proxy.fault = change_once
    with node_on(proxy, scratch / "node") as node:
        node.fill([1])
        node.stop()
        assert store.get(key_of(store, "chief/model")) == b"model 1"
        node.wipe()
        node.start()
        assert node.restored() == 1
    assert changed == {"GET", "PUT"}


def test_training_goes_on_while_the_store_hangs_and_a_stop_ends_in_time(scratch, proxy):
    with node_on(proxy, scratch / "node", *QUICK, "--stop-timeout", "4s") as node:
        node.fill([0])
        await_archived(node, 0)
        proxy.fault = lambda request: proxy.hang()
        with node.join(keep=1) as job:
            for epoch in range(restore(job) + 1, 5):
                save(job, epoch)
        await_condition(lambda: "does not answer" in node.ctl("status").stdout)
        node.process.terminate()
        node.await_exit(1)
        assert "stopping before its newest checkpoint is archived" in node.log
        proxy.fault = lambda request: None
        node.start()
        await_archived(node, 4)


def test_an_emptied_bucket_is_an_outage_and_no_new_archive(scratch, store):
    with node_on(store, scratch / "node", *QUICK) as node:
        node.fill([1])
        node.stop()
        for key in store.list():
            store.client.delete_object(Bucket=BUCKET, Key=key)
        node.start()
        await_condition(lambda: "--new-archive" in (node.report("status")["archive_problem"] or ""))
        assert node.restored() == 1
        assert not store.list()
        node.report("rebuild", "--new-archive")
        await_condition(lambda: any(key.endswith("chief.manifest") for key in store.list()))
