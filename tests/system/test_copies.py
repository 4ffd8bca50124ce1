"""Where copies go, how they are found again, and how they are remade."""

import collections
import errno
import os
import re
import shutil
import stat

import numpy as np
import pytest
from cluster import Cluster
from failure_script import let_time_pass
from harness import (
    assert_all_fail,
    await_condition,
    flip_a_bit,
    on_all,
    restore,
    run,
    save,
    together,
)

import epochd

PARTS = ("chief", "shard-0", "shard-1", "shard-2")


def test_two_nodes_with_local_disks_restore_and_both_prune(scratch):
    with Cluster(scratch, 2) as cluster:
        cluster.fill(range(5), keep=2)
        for node in cluster:
            assert len(node.stored()) == 2
            node.restart()
        assert cluster.restored() == 4
        assert [sorted(row["nodes"]) for row in cluster.checkpoints()] == [["alpha", "beta"]] * 2


def test_copies_are_on_distinct_nodes_and_spread_evenly(cluster):
    cluster.fill([0], cluster.nodes * 4)
    shards = [cluster.copies(f"shard-{rank}") for rank in range(12)]
    assert all(len(holders) == 2 for holders in shards)
    assert set(collections.Counter(node for holders in shards for node in holders).values()) == {8}


def test_copies_cross_failure_domains(scratch):
    with Cluster(scratch, 0) as cluster:
        racks = {cluster.add("--domain", rack): rack for rack in "aabb"}
        cluster.fill([0], cluster.nodes * 2)
        for part in ["chief", *(f"shard-{rank}" for rank in range(8))]:
            assert sorted(racks[node] for node in cluster.copies(part)) == ["a", "b"]


def test_a_copy_is_the_same_tree(cluster):
    alpha, *_ = cluster
    weights = np.random.default_rng(0).bytes(3_000_001)
    with alpha.join(copies=3) as job, job.backup(0) as backup:
        (backup.path / "a/b/empty").mkdir(parents=True)
        (backup.path / "a/b" / os.fsdecode(b"\xff")).write_bytes(weights)
        (backup.path / "nothing").touch(0o700)
    (first,), *others = cluster.copies("chief").values()
    assert len(others) == 2
    for (other,) in others:
        assert run("diff", "-r", first, other).returncode == 0
        assert stat.S_IMODE((other / "nothing").stat().st_mode) == 0o555


def test_with_no_second_node_the_worker_is_told_and_the_last_safe_checkpoint_stays(scratch, caplog):
    with Cluster(scratch, 2, flags=("--failure-timeout", "2s")) as cluster:
        alpha, beta = cluster
        lenient, strict = alpha.join(copies=None, keep=1), alpha.join("strict", copies=2)
        save(lenient, 0)
        beta.kill()
        for epoch in (1, 2, 3):
            save(lenient, epoch)
        assert caplog.text.count("one copy for now") == 1
        assert [(row["epoch"], row["copies"]) for row in cluster.checkpoints()] == [(0, 2), (3, 1)]
        with pytest.raises(epochd.Unavailable, match="cannot make 2 copies"):
            save(strict, 0)

        beta.start()
        await_condition(lambda: cluster.checkpoints()[-1]["copies"] == 2)
        save(lenient, 4)
        save(strict, 0)
        assert cluster.epochs() == [4]
        cluster.await_cleanup()


def test_a_strict_save_waits_for_the_only_other_node(scratch):
    with Cluster(scratch, 2, flags=("--failure-timeout", "60s")) as cluster:
        alpha, beta = cluster
        job = alpha.join(copies=2)
        beta.stop()
        job.snapshot(0, {"weights": np.ones(1)})
        await_condition(lambda: "node beta is out of reach" in alpha.log)
        await_condition(lambda: cluster.copies("chief"))
        beta.start()
        job.wait()
        assert cluster.checkpoints()[0]["copies"] == 2


def test_a_strict_save_does_not_wait_for_a_node_that_is_gone(scratch):
    with Cluster(scratch, 2, flags=("--failure-timeout", "1h")) as cluster:
        alpha, beta = cluster
        job = alpha.join(copies=2)
        beta.kill()
        await_condition(lambda: alpha.ctl("drain", "--forget", "beta").returncode == 0)
        job.snapshot(0, {"weights": np.ones(1)})
        await_condition(lambda: "cannot make 2 copies" in alpha.log)


def test_a_node_that_has_been_restarted_takes_a_copy_before_its_next_probe(scratch):
    with Cluster(scratch, flags=("--failure-timeout", "60s")) as cluster:
        alpha, _, gamma = cluster
        job = gamma.join(copies=3)
        gamma.report("nodes")
        alpha.kill()
        # The first probe comes at once, and the second after the time-out.
        let_time_pass()
        alpha.start()
        save(job, 0)
        assert cluster.checkpoints()[-1]["copies"] == 3


def test_a_node_that_cannot_store_a_copy_is_passed_over(cluster):
    alpha, beta, gamma = cluster
    job = alpha.join(copies=2, keep=1)
    for epoch, full in enumerate((beta, gamma)):
        full.set_fault(f"{errno.ENOSPC}+", "write", "users")
        save(job, epoch)
        assert full.fault_was_hit()
        assert full.name not in cluster.checkpoints()[0]["nodes"]
        full.clear_fault()
        assert alpha.ctl("verify", "job").returncode == 0


def test_a_save_that_fails_on_one_node_leaves_nothing_on_any(cluster):
    jobs = cluster.join_all()
    cluster.nodes[2].set_fault(errno.EIO, "sync", "shard-2/rng")
    assert_all_fail(on_all(jobs, lambda job: save(job, 0)), epochd.Unavailable, "node gamma")
    await_condition(lambda: not any(node.stored() for node in cluster))
    together(jobs, lambda job: save(job, 0))


def test_ranks_restore_on_other_and_on_empty_nodes(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([7])
    delta = cluster.add()
    assert cluster.restored([gamma, delta, alpha]) == 7
    for world in ([delta], [beta, delta, delta, gamma, alpha]):
        jobs = cluster.join_all(world)
        for saved in together(jobs, epochd.Job.restore):
            texts = [(saved.shard(rank) / "rng").read_text() for rank in range(3)]
            assert texts == [f"rng 7 of {rank}" for rank in range(3)]
        together(jobs, epochd.Job.close)


def sends(cluster, part):
    return [node.log.count(f"sending {part} of") for node in cluster]


def test_a_node_fetches_once_and_only_what_is_asked_for(scratch):
    with Cluster(scratch, 2, flags=("--log-level", "debug")) as cluster:
        alpha, beta = cluster
        cluster.fill([7], [alpha] * 4, copies=1)
        together(cluster.join_all([beta] * 3), lambda job: job.restore(shards=[2]))
        (stored,) = beta.state.glob("users/*/jobs/*/*")
        assert {path.name for path in stored.iterdir() if path.is_dir()} == {"chief", "shard-2"}
        alpha.stop()
        assert sends(cluster, "chief") == sends(cluster, "shard-2") == [1, 0]


def test_no_node_sends_the_chiefs_part_more_than_twice(scratch):
    with Cluster(scratch, 8, flags=("--log-level", "debug")) as cluster:
        cluster.fill([7], cluster.nodes[:1], copies=1)
        for saved in together(cluster.join_all(copies=1), epochd.Job.restore):
            assert (saved.path / "model").read_text() == "model 7"
        await_condition(lambda: sum(sends(cluster, "chief")) == 7)
        assert max(sends(cluster, "chief")) == 2


def test_a_damaged_copy_is_replaced_from_another_and_reported(cluster, caplog):
    alpha, *_ = cluster
    cluster.fill([3, 4])
    flip_a_bit(alpha.path_of(4) / "shard-0/rng")
    assert cluster.restored() == 4
    assert "on node alpha, shard-0/rng has the wrong checksum" in caplog.text
    assert alpha.ctl("verify", "job").returncode == 0


def test_with_every_copy_of_a_shard_damaged_all_fall_back(cluster, caplog):
    cluster.fill([3, 4])
    for (path,) in cluster.copies("shard-1", "00000002-*").values():
        flip_a_bit(path / "rng")
    assert cluster.restored() == 3
    assert caplog.text.count("at epoch 4 is damaged") == 3


def test_ranks_get_one_answer_when_a_node_lacks_the_newest(cluster):
    alpha, beta, _ = cluster
    cluster.fill([10, 20], [alpha, beta])
    shutil.rmtree(beta.path_of(20))
    assert cluster.restored([alpha, beta]) == 20


def test_out_of_reach_is_not_lost_until_the_node_is_replaced_or_forgotten(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta], copies=1)
    cluster.fill([1], [gamma], copies=1, name="other")
    assert "is up" in alpha.ctl("drain", "--forget", "gamma").stderr
    beta.kill()
    gamma.kill()
    job, other = alpha.join(), alpha.join("other")
    with pytest.raises(epochd.Unavailable, match="node beta"):
        job.restore()
    assert cluster.epochs() == [1]

    assert alpha.report("drain", "--forget", "gamma")["state"] == "forgotten"
    cluster.replace(beta)
    for lost in (job, other):
        with pytest.raises(epochd.Lost, match="replaced or forgotten"):
            lost.restore()
        with pytest.raises(epochd.Invalid, match="not restored"):
            save(lost, 0)


def test_with_every_copy_gone_restore_gives_lost(cluster):
    _, beta, gamma = cluster
    cluster.fill([1, 2], [beta, gamma], copies=1)
    cluster.replace(beta, gamma)
    assert_all_fail(on_all(cluster.join_all([beta, gamma]), restore), epochd.Lost)


def is_sound(cluster):
    head = cluster.running()[0]
    full = all(row["copies"] >= 2 for row in cluster.checkpoints())
    return full and head.ctl("verify", "job").returncode == 0


def test_copies_of_a_replaced_node_are_remade_in_the_background(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1, 2], [beta, gamma, alpha])
    for node in (beta, gamma, beta):
        cluster.replace(node)
        await_condition(lambda: is_sound(cluster))
    assert cluster.restored() == 2


def test_more_checkpoints_than_one_swap_records_regain_their_copies(cluster):
    alpha, beta, _ = cluster
    cluster.fill(range(70), [beta], keep=70)
    cluster.replace(beta)
    await_condition(lambda: [row["copies"] for row in alpha.report("ls", "job")] == [2] * 70)
    assert is_sound(cluster)


def test_a_checkpoint_that_is_beyond_repair_does_not_hold_up_an_older_one(cluster):
    alpha, beta, _ = cluster
    cluster.fill([1, 2], [alpha], copies=3)
    for (path,) in cluster.copies("chief", "00000002-*").values():
        flip_a_bit(path / "model")
    cluster.replace(beta)
    await_condition(lambda: cluster.checkpoints()[0]["copies"] == 3)


def test_copies_of_a_node_that_stays_down_are_remade(scratch):
    with Cluster(scratch, flags=("--repair-after", "1s")) as cluster:
        alpha, beta, gamma = cluster
        cluster.fill([1], [beta, gamma, alpha])
        beta.wipe()
        await_condition(lambda: cluster.checkpoints()[0]["copies"] >= 2)
        await_condition(lambda: all(len(cluster.copies(f"{part}.manifest")) == 2 for part in PARTS))


def test_copies_that_are_damaged_or_deleted_are_remade(scratch):
    with Cluster(scratch, flags=("--repair-after", "1s")) as cluster:
        alpha, beta, gamma = cluster
        cluster.fill([1])
        flip_a_bit(beta.path_of(1) / "shard-1/rng")
        assert "on node beta, shard-1/rng" in alpha.ctl("verify", "job").stdout
        await_condition(lambda: is_sound(cluster))
        gamma.path_of(1).rename(scratch / "elsewhere")
        await_condition(lambda: gamma in cluster.copies("shard-2.manifest"))


@pytest.mark.parametrize("ending", ["prune", "worker", "operator"])
def test_a_node_that_was_down_catches_up_and_revives_nothing(cluster, ending):
    alpha, beta, gamma = cluster
    cluster.fill([1], keep=1, copies=3)
    gamma.kill()
    if ending == "operator":
        alpha.report("delete-backup", "job")
    else:
        jobs = cluster.join_all([alpha, beta], keep=1)
        together(jobs, restore)
        together(
            jobs, (lambda job: save(job, 2)) if ending == "prune" else epochd.Job.delete_backup
        )
        together(jobs, epochd.Job.close)
    (stale,) = gamma.stored()
    gamma.start()
    saved = gamma.join().restore()
    assert (saved and saved.epoch) == (2 if ending == "prune" else None)
    assert stale not in gamma.stored()
    cluster.await_cleanup()


def test_drain_moves_copies_away_and_keeps_new_ones_off(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1, 2], keep=None)
    assert alpha.report("drain", "beta") == {"node": "beta", "state": "drained"}
    assert cluster.membership()["beta"].items() >= {"draining": True, "parts": 0}.items()
    await_condition(lambda: not beta.stored())
    beta.restart()
    jobs = cluster.join_all(keep=None)
    together(jobs, lambda job: save(job, restore(job) + 1))
    together(jobs, epochd.Job.close)
    beta.stop()
    assert [sorted(row["nodes"]) for row in cluster.checkpoints()] == [["alpha", "gamma"]] * 3
    assert is_sound(cluster)

    assert "needs 2 copies" in alpha.ctl("drain", "gamma").stderr
    assert cluster.restored([alpha, gamma, gamma]) == 3
    alpha.report("drain", "--undo", "gamma")
    assert not cluster.membership()["gamma"]["draining"]


def test_drain_does_not_count_on_a_holder_that_is_down(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta], copies=1)
    assert cluster.restored([gamma], copies=1) == 1
    # A catalog that is made anew lists the copy that the restore has left.
    alpha.wipe()
    alpha.start()
    await_condition(lambda: {"beta", "gamma"} <= cluster.membership().keys())
    alpha.report("rebuild")
    assert cluster.checkpoints()[0]["copies"] == 2
    gamma.kill()
    alpha.report("drain", "beta")
    assert "alpha" in cluster.checkpoints()[0]["nodes"]


def test_a_copy_that_comes_back_to_a_reader_outlasts_it(scratch):
    with Cluster(scratch, 2) as cluster:
        alpha, beta = cluster
        cluster.fill([1], [beta], copies=1)
        with beta.join() as job:
            job.restore()
            alpha.report("drain", "beta")
            alpha.report("drain", "--undo", "beta")
            alpha.report("drain", "alpha")
            await_condition(lambda: not alpha.stored())
        assert cluster.restored([beta], copies=1) == 1


def test_a_shard_is_found_after_it_has_moved(cluster):
    alpha, beta, _ = cluster
    cluster.fill([1], [beta, beta], copies=1)
    saved = alpha.join().restore()
    alpha.report("drain", "alpha")
    alpha.report("drain", "beta")
    await_condition(lambda: not beta.stored())
    for rank in (0, 1):
        assert (saved.shard(rank) / "rng").read_text() == f"rng 1 of {rank}"


def test_a_part_that_moves_during_a_restore_is_not_taken_for_lost(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta], copies=1)
    (worker,) = cluster.workers([gamma], "copies=1")
    # A damaged copy of its own holds the node up just before it turns to the holder.
    directory = gamma.state / beta.path_of(1).relative_to(beta.state)
    shutil.copytree(beta.path_of(1), directory)
    flip_a_bit(directory / "chief/model")
    gamma.set_fault("hold", "read", "chief/model")
    worker.start("restore(job)")
    await_condition(gamma.fault_was_hit)
    alpha.report("drain", "gamma")
    alpha.report("drain", "beta")
    await_condition(lambda: not beta.stored())
    gamma.clear_fault()
    assert worker.result() == 1


def test_nodes_and_jobs_look_the_same_from_every_node(cluster):
    alpha, beta, gamma = cluster
    together(cluster.join_all([alpha, beta]), lambda job: save(job, 1))
    assert gamma.report("show", "job").items() >= {"state": "running", "workers": 2}.items()
    assert sum(row["parts"] for row in cluster.membership(gamma).values()) == 6
    gamma.kill()
    cluster.await_states(gamma="down")
    assert re.search(f"^gamma  down .* {gamma.address}$", beta.ctl("nodes").stdout, re.M)
    assert 'no node "omega"' in beta.ctl("drain", "omega").stderr


def test_a_second_node_of_one_name_is_refused(cluster):
    with pytest.raises(AssertionError, match="another epochd is node beta"):
        cluster.add("--node", "beta")
    cluster.await_states()


def test_a_snapshot_is_copied_from_memory_while_it_is_written(cluster):
    alpha = cluster.nodes[0]
    weights = np.arange(3 << 20, dtype=np.uint32)
    job = alpha.join(copies=2)
    alpha.set_fault("jam", "write", "state.safetensors")
    job.snapshot(0, {"w": weights})
    await_condition(lambda: cluster.copies("chief.manifest"))
    (copier,) = cluster.copies("chief.manifest")
    assert cluster.epochs() == []
    alpha.clear_fault()
    job.close()
    assert [row["ok"] for row in alpha.report("verify", "job")] == [True]
    assert (copier.join().restore().tensors()["w"] == weights).all()


def test_a_copy_from_memory_goes_if_the_write_fails(cluster):
    alpha = cluster.nodes[0]
    job = alpha.join(copies=2)
    alpha.set_fault(errno.EIO, "sync", "state.safetensors")
    job.snapshot(0, {"w": np.ones(9)})
    with pytest.raises(epochd.Unavailable, match="on node alpha"):
        job.close()
    assert cluster.epochs() == []
    cluster.await_cleanup()
