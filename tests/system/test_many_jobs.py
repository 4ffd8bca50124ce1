"""Commands about several jobs, and about the whole cluster."""

import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, await_condition, flip_a_bit, save, succeed
from terminal import Tmux
from test_epochctl import answering
from test_users import as_user


def names(node, *arguments):
    return [job["name"] for job in node.report("jobs", *arguments)]


@pytest.fixture
def sweep(node):
    for name in ("sweep-1", "sweep-2", "other", "odd[1]"):
        node.fill([0], name=name)
    return node


def test_jobs_filters_by_pattern_state_and_safety(sweep):
    sweep.join("sweep-3")
    assert names(sweep, "sweep-*") == ["sweep-1", "sweep-2", "sweep-3"]
    assert names(sweep, "odd[1]", "?ther") == ["odd[1]", "other"]
    assert names(sweep, "--state", "Running, starting") == ["sweep-3"]
    assert names(sweep, "sweep-*", "--safety", "one-copy") == ["sweep-1", "sweep-2"]
    assert names(sweep, "--safety", "trouble") == []
    for option in ("--state", "--safety"):
        for word in ("runing", "", "run"):
            refused = sweep.ctl("jobs", option, word)
            assert (refused.returncode, "is not one of" in refused.stderr) == (2, True)


def test_a_listing_of_many_batches_has_each_job_once(node):
    for number in range(300):
        node.join(f"job-{number}").close()
    assert names(node) == [f"job-{number}" for number in range(300)]
    assert node.report("report")["total"]["launches"] == 300


def test_rm_takes_names_and_patterns_and_deletes_nothing_in_doubt(sweep):
    everything = names(sweep)
    assert "give --yes" in sweep.ctl("rm", "sweep-*").stderr
    assert 'no job matches "swep-*"' in sweep.ctl("rm", "other", "swep-*", "--yes").stderr
    declined = answering(sweep, b"n\n", "rm", "sweep-*")
    assert 'Delete 2 jobs: "sweep-1", "sweep-2"? [y/N]' in declined.stderr
    assert (
        f"2 jobs of uid {os.geteuid()}:"
        in sweep.ctl("rm", "sweep-*", "--user", os.geteuid()).stderr
    )
    assert names(sweep) == everything

    assert sweep.report("rm", "odd[1]") == {"job": "odd[1]", "deleted": 1}
    sweep.join("sweep-1")
    result = sweep.ctl("rm", "sweep-*", "other", "--yes", "--json")
    outcomes = [(each["job"], bool(each["error"])) for each in json.loads(result.stdout)]
    assert outcomes == [("sweep-1", True), ("sweep-2", False), ("other", False)]
    assert (result.returncode, names(sweep)) == (1, ["sweep-1"])


def test_verify_goes_on_past_a_damaged_job(sweep):
    (path,) = sweep.state.glob("users/*/jobs/sweep-1*/*/chief/model")
    flip_a_bit(path)
    result = sweep.ctl("verify", "sweep-*")
    assert result.returncode == 4
    assert re.search(r'"sweep-1":\n.*\n.*model.*\n+"sweep-2":\n.*\n.* ok', result.stdout)


def test_stop_asks_all_running_jobs_at_once(sweep):
    both_asked = threading.Barrier(2)

    def train(job):
        with job:
            step = next(step for step in range(10**9) if job.should_save(0, step))
            both_asked.wait(60)
            save(job, 0, step=step)

    with ThreadPoolExecutor(2) as pool:
        training = pool.map(train, [sweep.join("sweep-3"), sweep.join("sweep-4")])
        outcomes = sweep.report("stop", "sweep-*")
        list(training)
    assert [(each["job"], each["result"]["stopped"]) for each in outcomes] == [
        ("sweep-3", True),
        ("sweep-4", True),
    ]
    assert "no running job matches" in sweep.ctl("stop", "sweep-*").stderr


def test_any_node_shows_what_all_store(cluster):
    alpha, beta, gamma = cluster
    for name, size in (("large", 3 << 20), ("small", 1 << 20)):
        with gamma.join(name, copies=2) as job, job.backup(0) as backup:
            (backup.path / "model").write_bytes(os.urandom(size))

    def stored():
        return sum(row["stored_bytes"] for row in beta.report("nodes"))

    await_condition(lambda: 8 << 20 <= stored() < 9 << 20)
    (user,) = beta.report("status", "--cluster")["users"]
    assert 8 << 20 <= user["disk_bytes"] < 9 << 20
    jobs = [(job["name"], job["disk_bytes"] >> 20, job["nodes"]) for job in user["jobs"]]
    assert jobs == [("large", 6, 2), ("small", 2, 2)]

    gamma.kill()
    cluster.await_states(gamma="down")
    assert "node gamma is left out" in beta.ctl("status", "--cluster").stderr
    rows = cluster.membership(beta)
    assert {row["version"] for row in rows.values()} == {alpha.report("ping")["version"]}
    assert [bool(row["down_since"]) for row in rows.values()] == [False, False, True]
    assert [bool(row["disk_free_bytes"]) for row in rows.values()] == [True, True, False]
    text = beta.ctl("nodes").stdout
    assert re.search(r"^alpha +up .* hosts the catalog$", text, re.M)
    assert re.search(r"^gamma +down since \d+ s ago ", text, re.M)


def ctl_as(uid, node, *arguments):
    return succeed(*as_user(uid), node.directory / "epochctl", "--address", node.socket, *arguments)


@pytest.fixture
def shared(node):
    """Two users have a job of the same name."""
    shutil.copy(BUILD / "epochctl", node.directory)
    (source := node.directory / "weights").write_text("weights")
    for uid in (60001, 60002):
        ctl_as(uid, node, "import", "2026/llama-7b/learning-rate-sweep", source, "--epoch=1")
    return node


@pytest.mark.root
def test_other_users_jobs_are_neither_shown_nor_matched(shared):
    for command, rows in ((["status", "--cluster"], "users"), (["report"], "jobs")):
        result = json.loads(ctl_as(60001, shared, *command, "--json"))
        assert [row["uid"] for row in result[rows]] == [60001]
    assert "no job matches" in shared.ctl("rm", "*", "--yes").stderr
    ctl_as(60001, shared, "rm", "*", "--yes")
    assert [job["uid"] for job in shared.report("jobs")] == [60002]


@pytest.mark.root
def test_two_users_jobs_of_one_name_differ_in_80_columns(shared):
    with Tmux(shared, width=80) as terminal:
        terminal.type("epochctl top\n")
        terminal.await_screen(lambda screen: re.search(r"(?s)sweep +60001 .*sweep +60002 ", screen))


def test_draining_the_catalogs_host_says_what_stopping_it_would_do(cluster):
    beta = cluster.nodes[1]
    assert "While it is stopped, training goes on" in beta.ctl("drain", "alpha").stderr
    assert beta.ctl("drain", "beta").stderr == ""
