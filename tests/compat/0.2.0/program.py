"""A program that was written against this release, and must go on working as it is."""

import collections

import numpy as np
import pytest
from harness import together

import epochd
import epochd.tree

# Too long for its key, which cannot have all of these characters either.
JOB = "résumé/of a run whose name goes on and on"
# Longer than one block of a manifest's checksum.
WEIGHTS = b"0123456" * 600_000
Pair = collections.namedtuple("Pair", "left right")
TREE = {
    "arrays": [np.arange(4, dtype=np.float32).reshape(2, 2), np.array([1j]), np.int8(3)],
    "atoms": (None, True, "é", 2**70, float("inf"), 1j, b"\xff"),
    "mappings": [collections.OrderedDict({1: 2}), collections.defaultdict(list, a=[1])],
    "others": [Pair(1, 2), {1}, frozenset(), collections.deque([1], 3), collections.Counter("a")],
}


def save_files(job):
    state = b"state %d" % job.rank
    with job.backup(0, metrics={"loss": 0.5}, state=state) as backup:
        (backup.path / "layers/none").mkdir(parents=True)
        (backup.path / "layers/weights").write_bytes(WEIGHTS)
        (backup.path / "blank").touch()
    job.wait()


def save_snapshot(job):
    shard = {f"moments {job.rank}": np.full(2, job.rank, np.int16)}
    state = b"state %d" % job.rank
    job.snapshot(1, {"weights": np.arange(3.0)}, shard=shard, step=7, state=state)
    job.wait()


def save_model(saver, epoch, **options):
    with saver.backup(epoch, **options) as backup:
        (backup.path / "model").write_text(f"model {epoch}")


def begin_program(name, address):
    """As a new process, which has finished no stage."""
    epochd.attach_run(name, epochd.detach_run("none"), address=address)


def fill_stages(node):
    """A final state, and a second stage that failed after a staged snapshot."""
    begin_program("stages", node.socket)
    with pytest.raises(MemoryError), node.join("stages") as job:
        job.identify({"seed": 7})
        job.label_stage("pretrain")
        job.restore()
        save_model(job, 4)
        job.finish()
        job.label_stage("tune")
        job.restore()
        job.series("backup", every_steps=1, flush_seconds=600, keep_every_steps=100)
        job.snapshot(0, {"weights": np.arange(2.0)}, step=2)
        job.wait()
        raise MemoryError("out of memory")
    node.await_workers(0)


def check_more(node):
    (launch,) = node.report("report", "stages", "--since", "2020-01-01")["jobs"][0]["history"]
    assert launch["cause"].endswith("failed: MemoryError: out of memory")
    begin_program("stages", node.socket)
    with pytest.raises(epochd.Mismatch, match="seed was 7"), node.join("stages") as job:
        job.identify({"seed": 8})
        job.restore()
    with node.join("stages") as job:
        job.identify({"seed": 7})
        saved = job.restore()
        assert (saved.final, (saved.path / "model").read_text()) == (True, "model 4")
        job.finish()
        assert job.restore().tensors()["weights"].tolist() == [0, 1]
        assert job.resume_at == (0, 3)


def fill(node):
    """Leaves backups 1 (pinned), 2 and 3 (rejected), "best" 4, "tree" 5, and two other jobs."""
    jobs = node.join_all(2, JOB, keep=3, fingerprint="f00d")
    together(jobs, save_files)
    together(jobs, save_snapshot)
    together(jobs, lambda job: (save_model(job, 2), job.wait()))
    together(jobs, epochd.Job.restore)[0].reject("poisoned")
    together(jobs, epochd.Job.restore)
    best = jobs[0].series("best", keep_best=1, metric="score", mode="max")
    save_model(best, 1, metrics={"score": 0.75}, alone=True)
    jobs[0].wait()
    together(jobs, lambda job: epochd.tree.Checkpointer(job.series("tree")).save(1, TREE))
    together(jobs, epochd.Job.close)
    node.report("pin", JOB, 1)
    with node.join("finished") as job:
        job.delete_backup()
    fill_stages(node)


def check_snapshot(saved):
    assert (saved.epoch, saved.step, saved.world_size) == (1, 7, 2)
    assert repr(saved.tensors()) == repr({"weights": np.arange(3.0)})
    for rank in range(2):
        assert saved.shard_tensors(rank)[f"moments {rank}"].tolist() == [rank, rank]
        assert saved.state(rank) == b"state %d" % rank


def check(job):
    """Reads all that fill() has left in JOB."""
    with job.restore(id=1) as saved:
        assert (saved.epoch, saved.step, saved.metrics) == (0, None, {"loss": 0.5})
        assert (saved.path / "layers/weights").read_bytes() == WEIGHTS
        assert saved.state(1) == b"state 1"
    with job.series("best").restore(best=True) as saved:
        assert (saved.path / "model").read_text() == "model 1"
    assert repr(epochd.tree.Checkpointer(job.series("tree")).restore()) == repr(TREE)
    with job.restore() as saved:
        check_snapshot(saved)
    assert job.resume_at == (1, 8)


def converse(address, ctl):
    """Makes each kind of request, after fill(). ctl() runs epochctl and gives its exit status."""
    with pytest.raises(epochd.Mismatch):
        epochd.join(JOB, fingerprint="other", address=address)
    with epochd.join(JOB, keep=3, copies=1, fingerprint="f00d", address=address) as job:
        check_snapshot(job.restore())
        job.request_save()
        assert job.should_save(2, 0)
        job.snapshot(2, {"weights": np.arange(4.0)}, step=0, metrics={"loss": 0.25})
        job.wait()
        assert job.saved_id == 6
        save_model(job, 3)
        job.wait()
        assert job.saved_epoch == 3
        job.series("best").restore(epoch=1).reject("stale")
        assert ctl("show", JOB) == 0

    with epochd.latest(JOB, "tree", address=address) as saved:
        assert repr(epochd.tree.load(saved)) == repr(TREE)
    for command in (
        ["status"],
        ["jobs"],
        ["nodes"],
        ["report"],
        ["verify", JOB, 7],
        ["unpin", JOB, 1],
        ["pin", JOB, 7],
        ["rollback", JOB, 4],
        ["rm", JOB, 5],
        ["drain", "--undo", "alpha"],
        ["delete-backup", JOB],
    ):
        assert ctl(*command) == 0, command
    assert ctl("stop", JOB) == 1

    with epochd.join(JOB, copies=1, address=address) as job:
        job.identify({"seed": 7})
        job.label_stage("again")
        assert job.restore() is None
        save_model(job, 0)
        job.check_identity()
        job.finish()
        job.delete_backup()
        assert job.finished
    begin_program(JOB, address)
