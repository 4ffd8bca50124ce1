"""What failures cost: `epochctl report`, and the trouble that `jobs` and `top` show."""

import contextlib
import re
import sys
import time

import numpy as np
import pytest
from cluster import Cluster
from failure_script import PAUSE, TOLERANCE, Script, let_time_pass, run_failures
from harness import BUILD, Node, await_condition, save
from test_metrics import await_samples, observed, samples
from test_web import check_the_page_after_the_script_of_failures

import epochd


def await_report(node, failures, *arguments):
    def look():
        report = node.report("report", *arguments)
        return report["total"]["failures"] == failures and report

    return await_condition(look)


def launches_of(node, failures):
    return await_report(node, failures, "job")["jobs"][0]["history"]


def fail(node, name="job", saves=False):
    with contextlib.suppress(ZeroDivisionError), node.join(name) as job:
        job.restore()
        if saves:
            save(job, job.resume_at.epoch)
        raise ZeroDivisionError("no\nluck")


def test_a_scripted_run_of_failures_is_reported_as_it_was(cluster):
    alpha, beta, gamma = cluster
    scripts = run_failures(cluster)
    report = await_report(gamma, 8)
    for script in scripts:
        assert script.matches(report), (script.name, script.truth, report)
    nodes = [(row["name"], row["failures"], row["repeated_failures"]) for row in report["nodes"]]
    assert nodes == [("gamma", 2, 0), ("alpha", 5, 4), ("beta", 1, 0)]
    assert re.match(r"rank 1 \(pid \d+ on node gamma\) died", report["nodes"][0]["last_cause"])
    jobs = {row["name"]: row for row in report["jobs"]}
    assert {launch["scheduler_job"] for launch in jobs["killed"]["history"]} == {"7"}
    assert 0 < jobs["killed"]["goodput"] < 0.5
    listed = beta.report("nodes")
    assert {(row["name"], row["failures"], row["repeated_failures"]) for row in listed} == {*nodes}

    text = alpha.ctl("report").stdout
    assert re.search(r"^NODE .*\ngamma +2 ", text, re.M)
    assert re.search(r"^looping .* failed 5 times with no progress", text, re.M)
    assert re.search(r"^JOB .*\nlooping +stopped .*crash loop", alpha.ctl("top").stdout, re.M)
    check_the_page_after_the_script_of_failures(alpha)


@pytest.mark.parametrize("witness", ["the next chief", "a holder", "the node itself"])
def test_whoever_saw_a_node_go_says_when(scratch, witness):
    """The catalog's node, or a new one, would not know."""
    with Cluster(scratch, 4, flags=("--repair-after", "1s")) as cluster:
        alpha, beta, *_ = cluster
        script = Script("job", [beta], 1)
        script.launch()
        if witness != "the node itself":
            script.train_and_save()
        let_time_pass()
        script.note_failure()
        beta.kill()
        script.workers[0].kill()
        let_time_pass()
        if witness == "the node itself":
            chief = beta
            beta.start()
        elif witness == "a holder":
            chief = cluster.add(waits=False)
        else:
            chief = next(node for node in cluster.copies("chief") if node is not beta)
        chief.join()
        assert await_report(alpha, 1)["nodes"][0]["name"] == "beta"
        await_condition(
            lambda: abs(alpha.report("report")["total"]["lost_seconds"] - PAUSE) < TOLERANCE
        )
        assert alpha.report("report")["total"]["down_seconds"] >= PAUSE


def test_an_outage_is_recorded_with_no_next_launch_and_a_restart_is_none(scratch):
    with Node(scratch, flags=("--failure-timeout", "1s", "--repair-after", "1s")) as node:
        (worker,) = node.workers(1)
        worker.run("save(job, 0)")
        node.kill()
        node.start()
        worker.run("save(job, 1)")
        assert [each["failures"] for each in launches_of(node, 0)] == [0]
        node.kill()
        worker.kill()
        node.start()
        assert "epochd on node alpha was not running" in launches_of(node, 1)[0]["cause"]


@pytest.mark.parametrize("has_time", [True, False], ids=["stopped", "killed"])
def test_a_new_cluster_knows_from_the_archive_how_the_last_launch_ended(scratch, has_time):
    (archive := scratch / "archive").mkdir()
    flags = ("--archive", archive, "--archive-keep", "all", "--failure-timeout", "500ms")
    with Node(scratch, flags=flags) as node:
        (worker,) = node.workers(1)
        worker.run("save(job, 0)")
        await_condition(lambda: node.report("jobs")[0]["archived"])
        if has_time:
            worker.kill()
            node.await_workers(0)
            node.stop()
        node.wipe()
        worker.kill()
        node.start()
        assert node.restored() == 0
        failed, _ = launches_of(node, 1)
        assert (" died" if has_time else "was out of reach") in failed["cause"]
        assert failed["down_seconds"] > 0


@pytest.mark.parametrize("is_relaunched", [False, True])
def test_an_end_is_recorded_once_the_catalog_is_back(scratch, is_relaunched):
    with Cluster(scratch, 2, flags=("--failure-timeout", "1s")) as cluster:
        alpha, beta = cluster
        (worker,) = cluster.workers([beta])
        alpha.stop()
        worker.kill()
        await_condition(lambda: re.search(r'has died\n(.*\n)*.*"job".*catalog', beta.log))
        alpha.start()
        if is_relaunched:
            alpha.join()
        assert launches_of(alpha, 1)[0]["cause"].endswith("on node beta) died")


def test_the_rank_that_failed_first_is_blamed_with_its_error(cluster):
    workers = cluster.workers()
    with pytest.raises(MemoryError):
        workers[2].run("with job: raise MemoryError('CUDA out of memory')")
    await_condition(lambda: cluster.nodes[0].report("show", "job")["workers"] == 2)
    let_time_pass()
    for worker in workers:
        worker.kill()
    (launch,) = launches_of(cluster.nodes[0], 1)
    assert re.match(r"rank 2 .* failed: MemoryError: CUDA out of memory$", launch["cause"])
    assert launch["node"] == "gamma"
    assert launch["run_seconds"] < PAUSE + launch["restore_seconds"]


def test_a_catalog_that_fails_a_save_is_blamed_and_not_the_rank_that_gives_up(scratch):
    with Cluster(scratch, 2, flags=("--failure-timeout", "1s")) as cluster:
        alpha, beta = cluster
        with pytest.raises(epochd.Unavailable), beta.join(timeout=2, copies=1) as job:
            job.restore()
            alpha.kill()
            save(job, 0)
        alpha.start()
        assert launches_of(alpha, 1)[0]["node"] == "alpha"


def test_the_node_that_a_strict_save_lacks_is_blamed_and_not_the_rank_that_gives_up(scratch):
    with Cluster(scratch, 2, flags=("--failure-timeout", "1s")) as cluster:
        alpha, beta = cluster
        with pytest.raises(epochd.Unavailable), alpha.join(copies=2) as job:
            beta.kill()
            save(job, 0)
        assert launches_of(alpha, 1)[0]["node"] == "beta"


def test_steps_that_a_close_leaves_unsaved_are_lost(node):
    for saved_step in (9, 12):
        with node.join() as job:
            job.restore()
            save(job, 0, step=saved_step)
            job.should_save(0, 12)
    node.await_workers(0)
    await_condition(lambda: all(each["ended"] for each in launches_of(node, 0)))
    assert [each["lost_steps"] for each in launches_of(node, 0)] == [3, 0]


def test_a_close_that_saves_nothing_does_not_end_a_crash_loop(node):
    for _ in range(3):
        fail(node)
    node.join().close()
    await_condition(lambda: all(each["ended"] for each in launches_of(node, 3)))
    assert node.report("jobs")[0]["safety"] == "crash-loop"


def test_the_catalog_is_blamed_though_a_queued_save_is_committed_once_it_is_back(scratch):
    with Cluster(scratch, 2, flags=("--failure-timeout", "1s")) as cluster:
        alpha, beta = cluster
        with pytest.raises(epochd.Unavailable), beta.join(timeout=4, copies=1) as job:
            job.restore()
            alpha.kill()
            for epoch in range(2):
                job.snapshot(epoch, {"weights": np.ones(1)})
            await_condition(lambda: "the save at epoch 0 failed" in beta.log)
            await_condition(lambda: job.snapshot(2, {"weights": np.ones(1)}))
        alpha.start()
        assert launches_of(alpha, 1)[0]["node"] == "alpha"


def test_an_interrupt_loses_work_and_is_no_fault_of_the_node(node):
    with pytest.raises(KeyboardInterrupt), node.join() as job:
        job.restore()
        raise KeyboardInterrupt
    (launch,) = launches_of(node, 1)
    assert (launch["node"], "asked to stop" in launch["cause"]) == (None, True)
    assert node.report("show", "job")["events"][-1]["failed"]


def test_steps_that_the_others_run_after_a_failure_are_not_lost_work(node):
    first, second = node.workers(2)
    with pytest.raises(MemoryError):
        second.run("with job: job.should_save(0, 4); raise MemoryError")
    await_condition(lambda: node.report("show", "job")["workers"] == 1)
    with pytest.raises(MemoryError):
        first.run("with job: job.should_save(0, 99); raise MemoryError")
    assert launches_of(node, 1)[0]["lost_steps"] == 5


def test_a_crash_loop_that_has_never_saved_is_in_the_metrics_for_an_hour(scratch):
    with observed(scratch, "--repair-after", "500ms") as node:
        for _ in range(3):
            fail(node)
        await_samples(node, failures_total=3, jobs_in_crash_loop=1, workers=0)
        node.set_clock_ahead()
        await_samples(node, jobs_in_crash_loop=0, jobs=0)


def test_steps_and_stalls_are_counted(node):
    with contextlib.suppress(ZeroDivisionError), node.join() as job:
        with job.backup(0, step=9):
            time.sleep(0.2)
        job.wait()
        job.should_save(0, 16)
        raise ZeroDivisionError
    (launch,) = launches_of(node, 1)
    assert launch["lost_steps"] == 7
    assert 0.2 <= launch["stall_seconds"] <= launch["run_seconds"]


def test_a_hang_that_the_launcher_ends_is_dated_to_its_start(node):
    program = "import epochd, time; job = epochd.join('job'); job.restore(); time.sleep(60)"
    node.ctl("run", "--stall-after=4s", "--", sys.executable, "-c", program)
    (launch,) = launches_of(node, 1)
    assert re.match(r"rank 0 .* it had stalled, with no call for \d+ s$", launch["cause"])
    assert (launch["node"], launch["lost_seconds"] < TOLERANCE) == ("alpha", True)


def test_a_close_a_stop_and_a_finish_are_no_failures(node):
    node.fill([0])
    for _ in range(20):
        node.restored()
    with pytest.raises(SystemExit), node.join() as job:
        job.restore()
        job.request_stop()
        step = next(step for step in range(10**9) if job.should_save(1, step))
        save(job, 1, step=step)
        raise SystemExit(75)
    with node.join() as job:
        job.restore()
        job.finish()
    node.await_workers(0)
    launches = launches_of(node, 0)
    assert [(each["lost_seconds"], each["down_seconds"]) for each in launches] == [(0, 0)] * 23


def test_a_rollback_throws_away_what_had_been_saved(node):
    job = node.join(keep=5)
    save(job, 0, step=9)
    save(job, 0, step=29)
    job.close()
    node.report("rollback", "job", "1")
    job = node.join()
    job.restore()
    save(job, 0, step=19)
    assert [each["lost_steps"] for each in launches_of(node, 0)] == [20, 0]


def test_hundreds_of_launches_keep_their_totals_in_bounded_space(scratch):
    with observed(scratch) as node:
        fail(node, saves=True)
        for _ in range(119):
            fail(node)
        report = await_report(node, 120)
        (job,) = report["jobs"]
        assert (job["launches"], job["repeated_failures"], len(job["history"])) == (120, 119, 40)
        assert report["nodes"][0]["failures"] == node.report("nodes")[0]["failures"] == 120
        assert job["history"][-1]["cause"].endswith("ZeroDivisionError: no luck")
        await_samples(node, failures_total=120, jobs_in_crash_loop=1)
        for name in ("lost", "down", "restore", "run"):
            total = samples(node)[f"{name}_seconds_total"]
            assert total == pytest.approx(job[f"{name}_seconds"], abs=0.2)

        assert node.report("jobs")[0]["safety"] == "crash-loop"
        fail(node, saves=True)
        await_report(node, 121)
        assert node.report("jobs")[0]["safety"] == "one-copy"
        await_samples(node, jobs_in_crash_loop=0)

        node.restart()
        assert node.report("report")["total"]["failures"] == 121
        node.set_clock_ahead()
        fail(node)
        assert await_report(node, 9)["total"]["launches"] == 9
        node.report("rm", "job")
        assert node.report("report")["jobs"] == []


def much_later(node, *arguments):
    """epochctl, with its clock 400 days ahead."""
    (control := node.directory / "clock.ahead").touch()
    shim = {"LD_PRELOAD": str(BUILD / ".libs/faults.so")}
    return node.ctl(*arguments, env=shim | {"EPOCHD_TEST_FAULT": str(control.with_suffix(""))})


def test_a_job_that_does_not_save_comes_first_and_an_old_finished_one_is_hidden(node):
    with node.join("a") as job:
        job.delete_backup()
    node.fill([0], name="b")
    save(node.join("c"), 0)
    assert re.search(r"^JOB .*\nc +running .*not saving", much_later(node, "top").stdout, re.M)
    listed = much_later(node, "jobs")
    assert re.findall(r"^(\w) ", listed.stdout, re.M) == ["b", "c"]
    assert "--all also lists 1 job" in listed.stderr
    for arguments in (["--all"], ["a"], ["--state", "finished"]):
        assert "\na " in much_later(node, "jobs", *arguments).stdout
    assert "\na " in node.ctl("jobs").stdout
    assert "--state once" in node.ctl("jobs", "--state=running", "--state=stopped").stderr


def test_since_takes_a_time_ago_or_a_date(node):
    fail(node)
    await_report(node, 1)
    for since in ("1h", "2 days", "2020-03-01", "2020-03-01 14:00", "2020-03-01T14:00:00Z"):
        assert node.report("report", "--since", since)["total"]["failures"] == 1
    assert "No launch to report" in node.ctl("report", "--since", "2999-01-01").stdout
    assert node.ctl("report", "--since", "2026-02-30").returncode == 2
    refused = node.ctl("report", "--since", "lately")
    assert (refused.returncode, "such as 12h" in refused.stderr) == (2, True)
    assert 'did you mean "job"' in node.ctl("report", "jab").stderr
