"""What an operator does to a job's checkpoints: pin, unpin, rollback and rm."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import Cluster
from harness import await_condition, hand_over, restore, save

import epochd


def refusal(node, *arguments):
    result = node.ctl(*arguments)
    assert result.returncode == 1, result.stdout
    return result.stderr


def listing(node):
    return [(row["series"], row["epoch"]) for row in node.report("ls", "job")]


def test_a_pin_holds_until_it_is_lifted_and_fences_nobody(node):
    job = node.join(keep=1)
    save(job, 1)
    assert node.report("pin", "job", 1)["pinned"]
    save(job, 2)
    save(job, 3)
    assert node.epochs() == [1, 3]
    assert "unpin" in refusal(node, "rm", "job", 1)
    assert node.ctl("unpin", "job", 1).stdout == "Unpinned checkpoint 1 (epoch 1).\n"
    save(job, 4)
    assert node.epochs() == [4]


def test_a_pinned_backup_outlives_the_backup_and_a_rebuild(node):
    with node.join() as job:
        save(job, 1)
        save(job, 2)
        node.report("pin", "job", 1)
        job.delete_backup()
    assert listing(node) == [("pinned", 1)]
    assert "unpin" in refusal(node, "rm", "job")
    node.stop()
    (node.state / "catalog.db").unlink()
    node.start()
    node.report("rebuild")
    assert node.report("ls", "job")[0]["pinned"]
    job = node.join()
    assert job.restore() is None
    assert (job.series("pinned").restore().path / "model").read_text() == "model 1"


def test_rollback_sets_the_newer_aside_and_can_be_undone(cluster):
    alpha, beta, _ = cluster
    cluster.fill([1, 2, 3], keep=None)
    assert beta.report("rollback", "job", 1)["set_aside"] == 2
    assert cluster.restored() == 1
    alpha.report("rollback", "job", 3)
    assert cluster.epochs() == [1, 3]
    assert cluster.restored() == 3


def test_rollback_over_more_than_one_swap_holds(node):
    with node.join(keep=None) as job:
        for epoch in range(120):
            hand_over(job, epoch)
    assert node.report("rollback", "job", 2)["set_aside"] == 118
    assert node.epochs() == [0, 1]


@pytest.mark.parametrize(
    "command", [("rollback", "job", 1), ("rm", "job"), ("rm", "job", "--series", "backup")]
)
def test_a_running_job_is_spared(node, command):
    job = node.join()
    save(job, 1)
    save(job, 2)
    assert "running" in refusal(node, *command)
    assert restore(job) == 2


def test_a_refused_rollback_does_not_fence_a_silent_launch_and_a_good_one_does(scratch):
    with Cluster(scratch, 1) as cluster:
        (node,) = cluster
        (worker,) = node.workers(1)
        worker.run("save(job, 1); save(job, 2)")
        worker.suspend()
        attempt = node.report("jobs")[0]["attempt"]
        assert "no checkpoint 9" in refusal(node, "rollback", "job", 9)
        assert node.report("jobs")[0]["attempt"] == attempt
        await_condition(lambda: node.ctl("rollback", "job", 1).returncode == 0)
        worker.resume()
        with pytest.raises(epochd.Fenced):
            worker.run("save(job, 3)")
        assert node.epochs() == [1]


def test_rm_takes_a_checkpoint_a_series_or_a_job(cluster):
    alpha, beta, _ = cluster
    with alpha.join(copies=2) as job:
        for epoch in (1, 2):
            save(job, epoch)
            with job.series("a", keep=5).backup(epoch):
                pass
        with job.series("ab").backup(0):
            pass
        job.wait()
        assert 'in the series "backup"' in refusal(beta, "rm", "job", 1, "--series", "a")
        assert beta.report("rm", "job", 1)["deleted"] == 1
    assert "no series" in refusal(beta, "rm", "job", "--series", "b")
    assert beta.report("rm", "job", "--series", "a")["deleted"] == 2
    assert listing(beta) == [("backup", 2), ("ab", 0)]
    assert beta.ctl("rm", "job", "--all").returncode == 2

    assert beta.report("rm", "job")["deleted"] == 2
    assert beta.report("jobs") == []
    assert "no job" in refusal(alpha, "ls", "job")
    await_condition(lambda: not any(node.stored() for node in cluster))
    job = alpha.join()
    assert (job.restore(), job.finished) == (None, False)


def test_a_rebuild_keeps_policies_and_does_not_revive_a_removed_job(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], name="removed")
    with beta.join() as job, job.series("s", keep=1).backup(0):
        pass
    gamma.stop()
    beta.report("rm", "removed")
    alpha.wipe()
    alpha.start()
    gamma.start()
    await_condition(
        lambda: sum(row["awaits_rebuild"] for row in cluster.membership().values()) == 2
    )
    assert [row["name"] for row in alpha.report("rebuild")] == ["job"]
    await_condition(lambda: not gamma.stored())
    with beta.join() as job, job.series("s").backup(1):
        pass
    assert listing(beta) == [("s", 1)]


def test_the_archive_keeps_each_series_and_its_best(scratch):
    (scratch / "archive").mkdir()
    with Cluster(
        scratch, 1, flags=("--archive", scratch / "archive", "--archive-keep", "1")
    ) as cluster:
        (node,) = cluster
        job = node.join(keep=1)
        best = job.series("best", keep_best=1, metric="loss", mode="min")
        for epoch, loss in enumerate([2, 1, 3, 4]):
            hand_over(job, epoch)
            with best.backup(epoch, metrics={"loss": loss}):
                pass
        job.wait()

        def archived():
            return [
                (row["series"], row["epoch"]) for row in node.report("ls", "job") if row["archived"]
            ]

        await_condition(lambda: archived() == [("best", 1), ("backup", 3), ("best", 3)])
        await_condition(lambda: len(list(scratch.glob("archive/users/*/jobs/*/*"))) == 3)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_job_is_not_taken_for_stopped_while_a_daemon_of_its_restarts(scratch, rank):
    with Cluster(scratch, flags=("--failure-timeout", "60s")) as cluster:
        alpha, *nodes = cluster
        cluster.fill([1], nodes)
        workers = cluster.workers(nodes)
        nodes[rank].stop()
        for command in (["rm", "job"], ["delete-backup", "job"], ["rollback", "job", 1]):
            assert "running" in refusal(alpha, *command)

        workers[rank].suspend()
        nodes[rank].start()
        with ThreadPoolExecutor(1) as pool:
            removal = pool.submit(refusal, alpha, "rm", "job")
            assert cluster.epochs() == [1]
            workers[rank].resume()
            assert "running" in removal.result()
        assert cluster.epochs() == [1]


def test_a_job_whose_chiefs_node_is_lost_can_be_deleted(scratch):
    with Cluster(scratch, 2, flags=("--repair-after", "1s")) as cluster:
        alpha, beta = cluster
        save(beta.join(), 1)
        beta.kill()
        await_condition(lambda: alpha.ctl("rm", "job").returncode == 0)
        assert alpha.report("jobs") == []
