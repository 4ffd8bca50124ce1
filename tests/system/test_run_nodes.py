"""`epochctl run` on several nodes, which meet by flags. tests/slurm has them meet under Slurm."""

import os
import signal
import socket

from cluster import keygen
from harness import await_condition
from runs import STOPPED, expect_all, is_alive
from s3 import BUCKET, Minio


def start_training(runs, nodes, *options, count=1, **keywords):
    started = runs.cluster(nodes, runs.training("--every=12", "--resumes=2"), *options, **keywords)
    await_condition(lambda: runs.events(len(nodes)).all_have("training", count))
    return started


def test_a_signal_to_one_node_stops_all_and_new_nodes_resume(runs):
    command = runs.training("--every=1000", "--fresh")
    runs.environment["EPOCHD_RUN_ID"] = "requeued"
    started = runs.cluster("abc", command)
    await_condition(lambda: runs.events(3).all_have("training"))
    assert [node["state"] for node in started[2].report("nodes")] == ["up"] * 3
    started[1].process.send_signal(signal.SIGUSR1)
    expect_all(started, STOPPED)
    assert [runs.stores(node) for node in "abc"] == [[], [], []]
    assert list(runs.archive.glob("epochd.run-*")) == []
    expect_all(runs.cluster("def", command), 0)
    runs.events(3).assert_stop_has_lost_nothing()


def test_a_failure_on_one_node_restarts_all_even_those_that_hang(runs):
    command = runs.training("--once=crash() if job.rank else hang()")
    output = expect_all(runs.cluster("ab", command, "--restarts=1"), 0)
    assert f"(Killed), on node {socket.gethostname()}.1; restart 1 of 1" in output
    assert runs.events().steps("start") == [0, 10]
    runs.events(2).assert_unbroken()


def test_all_exit_with_the_status_of_the_first_failure(runs):
    script = "test $EPOCHD_RANK = 1 && exit 9; exec sleep 600"
    expect_all(runs.cluster("ab", ("sh", "-c", script), "--restarts=1"), 9)


def test_a_worker_whose_peer_has_died_yields_to_sigterm(runs):
    started = runs.cluster(
        "ab",
        (
            "sh",
            "-c",
            '"$@"; exec sleep 600',
            "sh",
            *runs.training("--once=crash() if job.rank else hang()"),
        ),
    )
    await_condition(lambda: "has died" in started[0].output)
    os.kill(pid := runs.events().of("start")[0]["pid"], signal.SIGTERM)
    await_condition(lambda: not is_alive(pid))


def test_after_a_power_cut_the_stores_that_are_left_are_used(runs):
    started = start_training(runs, "abc")
    await_condition(lambda: started[0].report("jobs")[0]["archived"])
    runs.archive.rename(away := runs.directory / "away")
    started[0].ctl("backup", "job")
    saved = started[0].report("jobs")[0]["saved_step"]
    for node in started:
        node.kill()
    away.rename(runs.archive)

    # Each part has two copies, so the head's is not needed.
    expect_all(runs.cluster("cdb", runs.training()), 0)
    assert runs.events().steps("start")[1] > saved
    runs.events(3).assert_unbroken()


def test_when_a_node_is_lost_the_others_archive_and_fail(runs):
    head, other = start_training(runs, "ab")
    head.ctl("backup", "job")
    saved = head.report("jobs")[0]["saved_step"]
    other.kill()
    head.expect(1, "is gone")
    expect_all(runs.cluster("cd", runs.training()), 0)
    assert runs.events().steps("start")[1] > saved
    runs.events(2).assert_unbroken()


def test_when_the_head_is_lost_the_others_fail(runs):
    head, other = start_training(runs, "ab")
    head.kill()
    other.expect(1, "is gone")
    assert not is_alive(runs.events().of("start", 1)[0]["pid"])


def test_nodes_meet_in_a_bucket(runs, scratch):
    with Minio(scratch) as store:
        runs.environment |= store.environment
        runs.archive = f"s3://{BUCKET}/job"
        started = start_training(runs, "ab")
        assert not store.list("job/epochd.run-")
        for node in started:
            node.signal_all(signal.SIGTERM)
        expect_all(started, STOPPED)
        expect_all(runs.cluster("cd", runs.training()), 0)
    runs.events(2).assert_stop_has_lost_nothing()


def test_nodes_with_a_key_and_a_port_need_no_place_to_meet(runs, cluster):
    head, key = f"127.0.0.1:{10000 + os.getpid() % 20000}", keygen(runs.directory / "own.key")
    started = [
        runs.start(
            ("--nodes=2", f"--node-rank={rank}", "--head", head, "--key-file", key),
            runs.training("--once=crash() if job.rank else hang()"),
            EPOCHD_ADDRESS=node.socket,
            EPOCHD_RANK=rank,
            EPOCHD_WORLD_SIZE=2,
            XDG_STATE_HOME="/dev/null",
        )
        for rank, node in enumerate(cluster.nodes[:2])
    ]
    expect_all(started, 128 + signal.SIGKILL)
    assert cluster.epochs() == [0, 0]


def test_a_problem_on_one_node_is_told_on_all(runs):
    flags = ("--nodes=2", "--head=127.0.0.1")
    head = runs.private(("echo", "launched"), *flags, "--node-rank=0")
    other = runs.private(("true",), *flags, "--node-rank=1", "--state-dir=/dev/null/x", node="b")
    for started in (head, other):
        assert "launched" not in started.expect(1, ".1: cannot make /dev/null/x")


def test_a_node_that_does_not_come_is_named(runs):
    flags = ("--nodes=2", "--head=127.0.0.1", "--timeout=1")
    runs.private(("true",), *flags, "--node-rank=0").expect(1, "on node 1 of")
    runs.private(("true",), *flags, "--node-rank=1").expect(1, "to leave its address in")
    waiting = runs.private(("true",), "--nodes=2", "--head=127.0.0.1", "--node-rank=0")
    (note,) = await_condition(lambda: list(runs.archive.glob("epochd.run-" + "?" * 16)))
    assert note.stat().st_mode & 0o077 == 0
    waiting.process.terminate()
    waiting.expect(STOPPED)
    assert list(runs.archive.iterdir()) == []


def test_a_signal_to_one_that_waits_for_the_others_stops_the_head_too(runs):
    flags = ("--nodes=3", "--head=127.0.0.1")
    head, *twins = (runs.private(("true",), *flags, f"--node-rank={rank}") for rank in (0, 1, 1))
    # One is refused, which shows that the other has reached the head.
    (refused,) = await_condition(lambda: [twin for twin in twins if twin.process.poll()])
    refused.expect(1, "another node has this --node-rank")
    twins.remove(refused)
    twins[0].process.terminate()
    expect_all([head, *twins], STOPPED)
