"""Catalogs that are lost, outdated or foreign, and how they are made again."""

import shutil
import sqlite3

import pytest
from cluster import Cluster
from etcd import Etcd
from harness import Node, assert_all_fail, await_condition, on_all, restore, save, together
from records import catalog_in, edited_record, only_row, put

import epochd


def await_doubt(cluster, *nodes):
    head = cluster.nodes[0]
    await_condition(
        lambda: all(cluster.membership(head).get(n.name, {}).get("awaits_rebuild") for n in nodes)
    )


def await_rebuild(cluster, name="job"):
    await_condition(lambda: all(node.ctl("ls", name).returncode == 0 for node in cluster.running()))


def wipe_head(cluster):
    head, *others = cluster
    head.wipe()
    head.start()
    await_doubt(cluster, *(node for node in others if node.process))


def test_with_the_catalogs_host_wiped_nothing_is_lost_and_all_comes_back_unaided(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1, 2], fingerprint="model")
    cluster.fill([5], [alpha], name="on the head")
    cluster.fill([3, 4], name="poisoned")
    cluster.fill([9], name="finished")
    with beta.join("poisoned") as job:
        job.restore().reject("NaN")
    with gamma.join("finished") as job:
        job.delete_backup()
    cluster.await_cleanup()
    before = [beta.stored(), gamma.stored()]

    gamma.stop()
    wipe_head(cluster)
    for node, name in ((alpha, "on the head"), (beta, "job")):
        with pytest.raises(epochd.Unavailable, match=r"waits for node gamma.*epochctl rebuild"):
            node.join(name, timeout=0.5)
    beta.restart()
    assert "waits for node gamma" in beta.report("status")["catalog_problem"]
    assert [beta.stored(), gamma.stored()] == before

    gamma.start()
    await_rebuild(cluster)
    rebuilt = {row["name"]: (row["state"], row["saved_epoch"]) for row in beta.report("jobs")}
    assert rebuilt == {
        "job": ("stopped", 2),
        "on the head": ("stopped", 5),
        "poisoned": ("stopped", 3),
        "finished": ("finished", -1),
    }
    with pytest.raises(epochd.Mismatch):
        alpha.join(fingerprint="another")
    assert cluster.restored([alpha], name="on the head") == 5
    assert cluster.restored(name="poisoned") == 3
    assert alpha.join("finished").finished
    jobs = cluster.join_all()
    together(jobs, lambda job: save(job, restore(job) + 1))
    assert cluster.epochs() == [2, 3]
    await_condition(lambda: all(row["copies"] >= 2 for row in cluster.checkpoints()))


def test_rebuild_revives_nothing_from_a_node_that_missed_a_deletion(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], copies=3)
    gamma.kill()
    beta.report("delete-backup", "job")
    alpha.wipe()
    gamma.start()
    assert gamma.stored()
    alpha.start()
    await_rebuild(cluster)
    assert alpha.report("jobs")[0]["checkpoints"] == 0
    await_condition(lambda: not gamma.stored())
    assert gamma.join().restore() is None


def test_a_node_that_missed_the_rebuild_brings_its_checkpoints_to_the_next(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta, gamma], copies=1)
    gamma.stop()
    wipe_head(cluster)
    assert "found no copy" in alpha.ctl("rebuild").stderr
    jobs = cluster.join_all([alpha, beta], copies=1)
    assert_all_fail(on_all(jobs, restore), epochd.Lost)
    together(jobs, epochd.Job.close)

    gamma.start()
    await_condition(lambda: alpha.ctl("ls", "job").stdout.count("committed"))
    assert cluster.restored([alpha, beta], copies=1) == 1


def test_a_readers_copy_stays_once_a_rebuild_has_listed_it(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta], copies=1)
    with epochd.latest("job", address=gamma.socket) as saved:
        saved.shard(0)
        alpha.wipe()
        alpha.start()
        await_rebuild(cluster)
        assert sorted(cluster.checkpoints()[0]["nodes"]) == ["beta", "gamma"]
        beta.stop()
    assert cluster.restored([gamma], copies=1) == 1


def test_launches_that_save_nothing_do_not_outrank_a_node_that_missed_the_rebuild(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta], copies=1)
    with gamma.join() as job:
        assert restore(job) == 1
        beta.stop()
        save(job, 2)
    gamma.stop()
    alpha.wipe()
    alpha.start()
    beta.start()
    await_doubt(cluster, beta)
    alpha.report("rebuild")
    for _ in range(5):
        assert cluster.restored([beta], copies=1) == 1

    gamma.start()
    assert cluster.restored([gamma], copies=1) == 2


def test_a_running_job_does_not_go_on_over_an_old_copy_of_the_catalog(cluster, scratch):
    alpha, beta, gamma = cluster
    jobs = cluster.join_all([beta, gamma])
    together(jobs, lambda job: save(job, 1))
    shutil.copy(alpha.state / "catalog.db", scratch / "old")
    for epoch in (2, 3, 4):
        together(jobs, lambda job, epoch=epoch: save(job, epoch))
    alpha.stop()
    shutil.copy(scratch / "old", alpha.state / "catalog.db")
    alpha.start()
    assert_all_fail(on_all(jobs, epochd.Job.delete_backup), epochd.Fenced)
    await_rebuild(cluster)
    assert cluster.epochs() == [3, 4]


def test_rebuild_does_not_pass_over_a_node_that_is_down(cluster):
    alpha, _, gamma = cluster
    gamma.kill()
    assert "node gamma is out of reach; bring it back" in alpha.ctl("rebuild").stderr
    alpha.report("drain", "--forget", "gamma")
    assert alpha.report("rebuild") == []


def test_a_running_job_cannot_commit_to_a_wiped_catalog_and_is_fenced_by_the_rebuild(cluster):
    alpha, beta, gamma = cluster
    jobs = cluster.join_all([beta, gamma], keep=1)
    together(jobs, lambda job: save(job, 1))
    alpha.wipe()
    alpha.start()
    assert_all_fail(on_all(jobs, lambda job: save(job, 2)), epochd.Fenced)
    # A save that could not be confirmed counts if the rebuild has found it whole.
    assert cluster.restored([gamma, alpha]) in (1, 2)


def test_a_needless_rebuild_disturbs_nothing(cluster):
    jobs = cluster.join_all()
    together(jobs, lambda job: save(job, 1))
    before = cluster.checkpoints()
    cluster.nodes[1].report("rebuild")
    assert cluster.checkpoints() == before
    together(jobs, lambda job: save(job, 2))


@pytest.mark.parametrize("harm", ["lost", "outdated", "damaged", "lost with the marks"])
def test_a_lone_node_rebuilds_its_catalog(node, scratch, harm):
    catalog = node.state / "catalog.db"
    node.fill([0], keep=None)
    shutil.copy(catalog, scratch / "old")
    with node.join(keep=None) as job:
        for epoch in range(restore(job) + 1, 120):
            save(job, epoch)
    before = node.report("ls", "job")
    node.stop()
    if harm == "outdated":
        shutil.copy(scratch / "old", catalog)
    elif harm == "damaged":
        with sqlite3.connect(catalog) as database:
            database.execute(
                "UPDATE entries SET value = x'00' WHERE CAST(key AS TEXT) LIKE '%/job'"
            )
    else:
        catalog.unlink()
    if harm == "lost with the marks":
        shutil.rmtree(node.state / "marks")
    node.start()
    assert node.restored(keep=None) == 119
    assert node.report("ls", "job") == before


def test_rebuild_moves_a_catalog_into_etcd(scratch):
    with Etcd(scratch) as etcd, Node(scratch) as node:
        node.fill(range(3), keep=None)
        node.flags = ("--catalog", etcd.url)
        node.restart()
        assert node.restored(keep=None) == 2
        assert node.epochs() == [0, 1, 2]


def test_a_node_brings_its_own_jobs_along_and_namesakes_are_never_mixed(scratch):
    with Cluster(scratch, 2) as cluster:
        alpha, beta = cluster
        cluster.fill([1], [alpha], copies=1)
        beta.wipe()
        flags, beta.flags = beta.flags, ()
        beta.start()
        beta.fill([7])
        beta.fill([8], name="other")
        beta.flags = flags
        beta.restart()

        assert 'two different jobs named "job"' in alpha.ctl("rebuild").stderr
        next(beta.state.glob("users/*/jobs/job-*")).rename(scratch / "set aside")
        alpha.report("rebuild")
        assert cluster.restored([beta]) == 1
        assert cluster.restored([alpha], name="other") == 8


def test_a_record_that_lists_a_shard_beyond_its_ranks_does_not_stop_a_rebuild(node):
    node.fill([1])
    node.stop()
    with catalog_in(node.state) as catalog:
        key, commit = only_row(catalog, "jobs/*/series/*")
        put(catalog, [(key, edited_record(commit, {2: {6: 0}}))])
    node.start()
    assert [job["checkpoints"] for job in node.report("rebuild")] == [1]
