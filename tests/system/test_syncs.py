"""On ext4 one file's fsync saves others too, so a power cut can miss one that is left out."""

import pytest
from bulk_records import multiply_checkpoint
from cluster import Cluster
from harness import await_condition
from known_data import save_known


def unsynced(node, top):
    """What has changed since its last fsync, in `top` or on the way to it."""
    syncs = set((node.directory / "fault.hit").read_text().splitlines())
    way = [path for path in top.parents if node.state in path.parents]
    return [
        path
        for path in (*way, top, *top.rglob("*"))
        if f"{path.stat().st_ino} {path.stat().st_mtime_ns}" not in syncs
    ]


@pytest.mark.parametrize("epoch", [0, 1], ids=["files", "snapshot"])
def test_every_file_and_directory_of_a_commit_is_synced(scratch, epoch):
    with Cluster(scratch, 2) as cluster:
        for node in cluster:
            node.set_fault("note+", "sync", node.state)
        save_known(cluster.nodes[0].join(copies=2), epoch)
        for node in cluster:
            assert unsynced(node, node.path_of(epoch)) == []
            await_condition(lambda node=node: list(node.state.glob("marks/*/job-*")))
            await_condition(lambda node=node: not unsynced(node, node.state / "marks"))


def test_the_changes_to_an_index_and_their_base_are_synced(node):
    with node.join() as job:
        job.series("all", keep=None).snapshot(0, {})
    node.stop()
    multiply_checkpoint(node, 100)
    node.start()
    node.set_fault("note+", "sync", node.state)
    save_known(node.join(), 1000)
    marks = node.state / "marks"
    (base,) = marks.glob("*/*.base")
    assert {base, base.with_suffix(""), base.parent}.isdisjoint(unsynced(node, marks))
