"""The questions that an operator asks of jobs, show and status, about real jobs."""

import errno
import os
import re

import pytest
from cluster import Cluster
from harness import Node, await_condition, flip_a_bit, run_on_all, save

import epochd


def job_row(node, name="job"):
    (row,) = (row for row in node.report("jobs") if row["name"] == name)
    return row


def await_row(node, **fields):
    return await_condition(lambda: (row := job_row(node)).items() >= fields.items() and row)


def line_of(node, name="job"):
    (line,) = (line for line in node.ctl("jobs").stdout.splitlines() if line.startswith(name))
    return re.split(r"  +", line)


def shown(node, *arguments):
    """The lines of `show`, each by its first column."""
    lines = node.ctl("show", "job", *arguments).stdout.splitlines()
    return {words[0]: words[1:] for words in (re.split(r"  +", line.strip()) for line in lines)}


def test_the_verdict_follows_a_job_on_a_lone_node(node):
    job = node.join()
    assert job_row(node).items() >= {"safety": "unsaved", "copies": None, "saved": None}.items()
    save(job, 1, step=5)
    expected = {"safety": "one-copy", "copies": 1, "saved_id": 1, "saved_series": "backup"}
    assert job_row(node).items() >= expected.items()
    *start, age, epoch, step, copies, _ = line_of(node)
    assert start == ["job", "running", "1/1", "one copy"]
    assert (epoch, step, copies) == ("1", "5", "1")
    assert re.fullmatch(r"\d+ s ago", age)

    node.set_fault(errno.EIO, "sync", "chief")
    with pytest.raises(epochd.Error):
        save(job, 2)
    assert "Input/output error" in await_row(node, safety="failing", failed_saves=1)["last_failure"]
    assert "saves fail" in line_of(node)
    assert "Input/output error" in shown(node)["Last failed save"][0]

    node.clear_fault()
    save(job, 2)
    await_row(node, safety="one-copy", failed_saves=0, last_failure=None)
    job.delete_backup()
    job.close()
    await_row(node, safety="finished")


def test_a_job_whose_backups_are_all_damaged_is_lost_and_not_fresh(node):
    with node.join() as job:
        with job.series("best").backup(0):
            pass
        save(job, 1)
    flip_a_bit(node.path_of(1) / "chief/model")
    with node.join() as job, pytest.raises(epochd.Lost):
        job.restore()
    assert job_row(node)["safety"] == "lost"
    assert shown(node)["Safety"][0].startswith("lost: ")


def test_the_verdict_and_the_copies_follow_the_nodes(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta], copies=3)
    assert job_row(alpha).items() >= {"safety": "safe", "copies": 3, "wanted_copies": 3}.items()
    gamma.kill()
    await_row(alpha, safety="degraded", copies=2)
    assert {"few copies", "2 of 3"} <= set(line_of(alpha))
    assert alpha.report("show", "job")["down_nodes"] == ["gamma"]
    holders, down = shown(alpha)["Nodes"][0].split("; ")
    assert (sorted(holders.split(",")), down) == (["alpha", "beta", "gamma"], "down: gamma")


def test_a_job_whose_only_copy_is_down_is_out_of_reach(scratch):
    with Cluster(scratch, 2) as cluster:
        alpha, beta = cluster
        cluster.fill([1], [beta], copies=1)
        beta.kill()
        await_row(alpha, safety="unreachable", copies=0)
        alpha.report("drain", "beta", "--forget")
        await_row(alpha, safety="lost")


def test_a_job_whose_coordinator_is_down_may_still_be_running(scratch):
    with Cluster(scratch, 2) as cluster:
        alpha, beta = cluster
        beta.worker().run("job = epochd.join('job', copies=2); save(job, 1)")
        beta.kill()
        await_row(alpha, state="unknown", safety="degraded")
        assert line_of(alpha)[-1] == "its coordinator, node beta, does not answer"


def test_the_awaited_rank_is_named_with_its_node_and_pid(cluster):
    alpha, _, gamma = cluster
    first, second, late = cluster.workers()
    run_on_all([first, second], "hand_over(job, 1)")
    wait = await_condition(lambda: (w := job_row(gamma)["waiting"]) and w["ranks"] == 1 and w)
    assert (wait["to"], wait["first_rank"]) == ("save", 2)
    assert line_of(alpha)[-1].startswith("waits for rank 2 to save (")
    lines = shown(alpha)
    assert lines["2"] == ["working", "gamma", str(late.pid), "yes"]
    assert "1" not in lines
    late.run("save(job, 1)")
    await_row(alpha, waiting=None, safety="safe")


def test_ranks_that_have_not_joined_are_awaited(node):
    node.worker().start("epochd.join('job', rank=0, world_size=3)")
    await_condition(lambda: node.report("jobs"))
    await_row(node, state="starting", missing_ranks=2)
    assert line_of(node)[-1].startswith("waits for rank 1 and 1 more to join (")


def test_a_rank_that_lives_and_makes_no_progress_is_stalled(scratch):
    with Node(scratch, flags=("--stall-after", "1s")) as node:
        busy, stuck = node.workers(2)
        busy.run("steps = itertools.count()")

        def only_the_stuck_rank_is_stalled():
            busy.run("job.should_save(0, next(steps))")
            ranks = node.report("show", "job")["ranks"]
            return [(r["rank"], r["pid"]) for r in ranks if r["state"] == "stalled"] == [
                (1, stuck.pid)
            ]

        await_condition(only_the_stuck_rank_is_stalled)
        assert re.fullmatch(r"\d ranks? stalled", line_of(node)[-1])
        assert shown(node)["1"][0] == "stalled"


def test_show_says_why_it_restarted_and_what_has_happened(node):
    chief, victim = node.workers(2)
    run_on_all([chief, victim], "for epoch in range(3): save(job, epoch)")
    victim.kill()
    node.await_workers(1)
    chief.kill()
    await_condition(lambda: "Ended" in shown(node))
    assert "rank 1" in shown(node)["Ended"][0]
    node.join_all(2)
    report = node.report("show", "job")
    assert "rank 1" in report["restart_cause"]
    assert shown(node)["Last restart"][0].endswith(f" s ago: {report['restart_cause']}")
    kinds = [event["kind"] for event in report["events"] if event["kind"] != "end"]
    assert kinds == ["start", "commit", "commit", "commit", "restart"]
    text = node.ctl("show", "job").stdout
    assert "saved checkpoint 3 (epoch 2), the last of 3" in text
    assert f"restarted: {report['restart_cause']}" in text


def test_show_describes_the_checkpoint_that_the_verdict_is_about(node):
    job = node.join()
    save(job, 1)
    with job.series("best").backup(1):
        pass
    job.wait()
    assert node.report("show", "job")["checkpoint"]["series"] == "backup"
    assert node.report("show", "job", "--series", "best")["checkpoint"]["series"] == "best"


def fill_with(job, size):
    with job.backup(0) as backup:
        (backup.path / "model").write_bytes(bytes(size))
    job.wait()


def test_status_says_what_fills_the_disk_against_the_quota(scratch):
    with Node(scratch, flags=("--user-disk", "64MiB", "--disk-reserve", "2MiB")) as node:
        for name, size in (("a-small", 1 << 20), ("b-large", 3 << 20), ("c-middle", 2 << 20)):
            fill_with(node.join(name), size)
        status = node.report("status")
        (user,) = status["users"]
        assert (user["uid"], user["disk_quota_bytes"]) == (os.geteuid(), 64 << 20)
        assert [(job["name"], job["disk_bytes"] >> 20) for job in user["jobs"]] == [
            ("b-large", 3),
            ("c-middle", 2),
            ("a-small", 1),
        ]
        assert status["disk_reserve_bytes"] == 2 << 20
        text = node.ctl("status").stdout
        assert "with a reserve of 2.0 MiB" in text
        assert re.search(r"6\.\d MiB of 64\.0 MiB.*\n  b-large +3\.0 MiB", text)


@pytest.mark.root
def test_root_is_told_whose_job_it_is(node):
    worker = node.worker()
    worker.run("epochd._binding.native.library(); os.setuid(60002); job = epochd.join('theirs')")
    node.join("ours")
    assert line_of(node, "ours")[1] == "root"
    assert line_of(node, "theirs")[1] == "60002"
    assert 'did you mean "theirs", with --user 60002?' in node.ctl("show", "theirs").stderr
    assert [user["uid"] for user in node.report("status", "--user", 60002)["users"]] == [60002]
