"""Checkpoints that lose a part, which nobody has asked for yet."""

import shutil

import pytest
from cluster import Cluster
from harness import Node, await_condition, flip_a_bit

import epochd

RECONCILING = ("--repair-after", "500ms")


def states(node):
    return [row["state"] for row in node.report("ls", "job", "--all")]


def save_best(best, epoch, loss):
    with best.backup(epoch, metrics={"loss": loss}) as backup:
        (backup.path / "model").write_text(f"model {epoch}")


@pytest.mark.parametrize("victim", [".", "shard-0", ".."])
def test_a_directory_that_vanishes_is_damage(scratch, victim):
    with Node(scratch, flags=RECONCILING) as node:
        node.fill([1])
        shutil.rmtree((node.path_of(1) / victim).resolve())
        await_condition(lambda: states(node) == ["damaged"])
        assert node.report("jobs")[0]["safety"] == "lost"


def test_it_is_damage_too_when_it_vanishes_from_all_its_nodes(scratch):
    with Cluster(scratch, 2, flags=RECONCILING) as cluster:
        alpha, beta = cluster
        cluster.fill([1])
        assert alpha.report("jobs")[0]["safety"] == "safe"
        paths = [node.path_of(1) for node in cluster]
        beta.stop()
        for path in paths:
            shutil.rmtree(path)
        beta.start()
        await_condition(lambda: alpha.report("jobs")[0]["safety"] == "lost")


def test_a_best_that_has_vanished_gives_up_its_place_at_the_next_save(node):
    job = node.join()
    best = job.series("best", keep=1, keep_best=1, metric="loss", mode="min")
    save_best(best, 0, 1)
    job.wait()
    await_condition(lambda: [*node.state.glob("marks/*/*")])
    save_best(best, 1, 5)
    job.wait()
    save_best(best, 2, 4)
    job.wait()
    node.await_cleanup()
    shutil.rmtree(node.path_of(0))
    save_best(best, 3, 2)
    job.wait()
    await_condition(lambda: states(node)[0] == "damaged")
    save_best(best, 4, 3)
    job.wait()
    assert node.epochs() == [3, 4]


def test_one_whose_only_node_was_replaced_is_damaged(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta, gamma], copies=1)
    cluster.replace(gamma)
    await_condition(lambda: states(alpha) == ["damaged"])


@pytest.mark.parametrize("is_known", [False, True])
def test_fewer_ranks_do_not_take_one_that_lost_a_shard_for_whole(cluster, is_known):
    alpha, beta, gamma = cluster
    cluster.fill([1, 2], copies=1)
    flip_a_bit(gamma.path_of(2) / "shard-2/rng")
    if is_known:
        assert cluster.restored(copies=1) == 1
    assert cluster.restored([alpha, beta], copies=1) == 1
    assert states(alpha) == ["committed", "damaged"]


def test_fewer_ranks_go_on_without_a_node_that_is_only_down(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], copies=1)
    gamma.kill()
    cluster.await_states(gamma="down")
    assert cluster.restored([alpha, beta], copies=1) == 1
    assert states(alpha) == ["committed"]


def test_a_shard_that_is_found_lost_later_moves_the_next_restore_back(node):
    node.fill([1, 2], world_size=2)
    flip_a_bit(node.path_of(2) / "shard-1/rng")
    with node.join() as job, pytest.raises(epochd.Lost):
        job.restore(shards=[]).shard(1)
    assert states(node) == ["committed", "damaged"]
    assert node.join().restore(shards=[]).epoch == 1
