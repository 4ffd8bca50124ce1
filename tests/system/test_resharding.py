"""Parameter servers, which join by explicit rank, and come back in another number."""

import json

import numpy as np
import pytest
from harness import together

import epochd

DENSE = {f"layer{number}/kernel": np.full(3, number, np.float32) for number in range(12)}
IDS = np.array([*range(-5, 40), 2**62 + 1])
TABLES = {"table": "ids", "table/momentum": "ids"}


def share_of(rank, world_size):
    ids = IDS[IDS % world_size == rank]
    dense = {
        name: value for name, value in DENSE.items() if epochd.owner_of(name, world_size) == rank
    }
    return dense | {"ids": ids, "table": np.stack([ids, -ids], 1), "table/momentum": ids / 2}


def test_servers_get_their_share_in_each_new_world(cluster, monkeypatch):
    task = {"cluster": {"ps": ["a:1"], "worker": ["b:1"]}, "task": {"type": "ps", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(task))

    def serve(job):
        saved = job.restore(shards=[])
        share = share_of(job.rank, job.world_size)
        if saved:
            found = epochd.reshard(saved, job.rank, job.world_size, embeddings=TABLES)
            np.testing.assert_equal(found, share)
        job.snapshot(job.resume_at.epoch, {}, shard=share)
        job.close()

    for world_size in (3, 2, 5, 1):
        together(cluster.join_all((cluster.nodes * 2)[:world_size]), serve)
    assert cluster.epochs() == [2, 3]


def test_the_owner_is_xxh3_64_of_the_name():
    assert epochd.owner_of("", 2**63 - 1) == 0x2D06800538D394C2
    with pytest.raises(epochd.Invalid):
        epochd.owner_of("x", 0)


def test_tensors_are_read_by_name_from_any_shard_unless_that_is_in_doubt(node):
    jobs = node.join_all(3)
    together(jobs, lambda job: job.snapshot(0, {}, shard=share_of(job.rank, 3)))
    together(jobs, epochd.Job.close)
    saved = node.join().restore()
    into = {name: np.zeros_like(value) for name, value in DENSE.items()}
    for extra, complaint in [
        ("missing", "no shard has"),
        ("ids", "in the shards of ranks 0 and 1"),
    ]:
        with pytest.raises(epochd.Mismatch, match=complaint):
            saved.gather(into | {extra: share_of(0, 3)["ids"]})
        assert not any(value.any() for value in into.values())
    saved.gather(into)
    np.testing.assert_equal(into, DENSE)
    with pytest.raises(epochd.Mismatch, match="name it in embeddings"):
        epochd.reshard(saved, 0, 1)
    with pytest.raises(epochd.Mismatch, match="one integer for each row"):
        epochd.reshard(saved, 0, 1, embeddings={"ids": "table/momentum"})
