"""4 GiB to and from a MinIO, which here shares the cores and the disk."""

import itertools
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from harness import Node, await_condition, scratch_directory, succeed
from measure import GIB, MIB, interleaved, memory_of, report, timed
from s3 import BUCKET, KEY_ID, REGION, SECRET, Minio, Proxy

SIZE = 4 * GIB


def write_model(path):
    with path.open("wb") as file:
        for seed in range(SIZE // (64 * MIB)):
            file.write(np.random.default_rng(seed).bytes(64 * MIB))


def make_cold(*directories):
    os.sync()
    for path in (path for top in directories for path in top.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(path):
    with path.open("rb") as file:
        while file.read(16 * MIB):
            pass


def sync_file(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())


class Peers:
    """Each with its defaults. A download is synced, as ours is."""

    def __init__(self, store, scratch):
        self.store, self.files = store, scratch / "files"
        self.files.mkdir()
        self.model, self.fetched = self.files / "model", self.files / "fetched"
        write_model(self.model)

    def rclone(self, source, target):
        settings = {"provider": "Minio", "endpoint": self.store.url, "region": REGION}
        settings |= {"access_key_id": KEY_ID, "secret_access_key": SECRET}
        environment = {f"RCLONE_S3_{name.upper()}": value for name, value in settings.items()}
        succeed("rclone", "copyto", source, target, env=environment, timeout=600)

    def measure(self, upload, download):
        warm(self.model)
        up = timed(upload)
        make_cold(self.store.directory / "data" / BUCKET)
        down = timed(lambda: (download(), sync_file(self.fetched)))
        self.fetched.unlink()
        self.store.client.delete_object(Bucket=BUCKET, Key="model")
        return {"upload": up, "restore": down}

    def by_rclone(self):
        remote = f":s3:{BUCKET}/model"
        return self.measure(
            lambda: self.rclone(self.model, remote), lambda: self.rclone(remote, self.fetched)
        )

    def by_boto3(self):
        client = self.store.client
        return self.measure(
            lambda: client.upload_file(str(self.model), BUCKET, "model"),
            lambda: client.download_file(BUCKET, "model", str(self.fetched)),
        )


def by_epochd(node, store, model):
    """The upload is timed from the commit, and the restore from the start of a wiped node."""
    heap = 0

    def until(condition):
        nonlocal heap
        while not condition():
            heap = max(heap, memory_of(node, "RssAnon"))
            time.sleep(0.02)

    archived = node.log.count("archived checkpoint")
    job = node.join(timeout=600)
    with job.backup(0) as backup:
        shutil.copy(model, backup.path)
        os.sync()
    job.wait()
    up = timed(until, lambda: node.log.count("archived checkpoint") > archived)
    job.close()
    node.stop()
    node.wipe()
    make_cold(store.directory / "data" / BUCKET)

    def restore():
        node.start()
        with ThreadPoolExecutor(1) as pool:
            restoring = pool.submit(lambda: (job := node.join(timeout=600), job.restore())[0])
            until(restoring.done)
        jobs.append(restoring.result())

    jobs = []
    down = timed(restore)
    jobs[0].delete_backup()
    jobs[0].close()
    await_condition(lambda: not store.list("ours/users"))
    return {"upload": up, "restore": down, "heap": heap / 1024}


def commit_beside_stuck_store(scratch, store):
    state = {"weights": np.ones(64 * MIB, np.uint8)}
    for name in ("plain", "stuck"):
        (scratch / name).mkdir()
    with Proxy(store) as proxy, Node(scratch / "plain") as plain:
        stuck = Node(scratch / "stuck", flags=("--archive", f"s3://{BUCKET}/stuck"))
        stuck.environment = proxy.environment
        with stuck:
            jobs = {"plain": plain.join(), "stuck": stuck.join()}
            proxy.fault = lambda request: proxy.hang()
            epochs = itertools.count()

            def commit(job):
                return timed(lambda: (job.snapshot(next(epochs), state), job.wait()))

            found = interleaved(25, **{name: partial(commit, job) for name, job in jobs.items()})
            stuck.kill()
    return found


def main():
    with scratch_directory() as scratch, Minio(scratch) as store:
        peers = Peers(store, scratch)
        node = Node(scratch, flags=("--archive", f"s3://{BUCKET}/ours"))
        node.environment = store.environment
        with node:
            found = interleaved(
                3,
                epochd=lambda: by_epochd(node, store, peers.model),
                rclone=peers.by_rclone,
                boto3=peers.by_boto3,
            )
        commits = commit_beside_stuck_store(scratch, store)
    ours = found.pop("epochd")
    for figure in ("upload", "restore"):
        named = ", ".join(f"{name} {times[figure]:.0f}" for name, times in found.items())
        best = min(times[figure] for times in found.values())
        report(f"{figure} of 4 GiB", ours[figure], f"the best of {named}", best, 1.1)
    report("the daemon's heap", ours["heap"], "the limit", 256, 1, unit="MiB")
    report("a commit beside a stuck store", commits["stuck"], "no archive", commits["plain"], 1.1)
