"""The life of a run: final states, clean exits, restarts and stages, with real processes."""

import json
import os
import subprocess
import sys

import pytest
from harness import TEST_TIMEOUT, Node, await_condition, flip_a_bit, restore, save, warnings_in

import epochd

# Trains each stage to epoch 2, in a join of its own, and prints the epochs that it trained.
PROGRAM = """
import json, os, sys
import epochd

plan = json.loads(sys.argv[1])
for stage in range(plan.get("stages", 1)):
    if stage in plan.get("skip", ()):
        continue
    with epochd.join("job", copies=1, **plan.get("join", {})) as job:
        job.label_stage(f"{plan.get('directory')}/{stage}")
        saved = job.restore()
        assert job.stage == stage
        if plan.get("at") == str(stage):
            exec(plan["do"])
        if saved:
            assert (saved.path / "model").read_text() == f"{stage}.{saved.epoch}"
            assert saved.final == (saved.series != "backup")
        for epoch in range(job.resume_at.epoch, plan.get("epochs", 3)):
            print(f"{stage}.{epoch}", flush=True)
            with job.backup(epoch) as backup:
                (backup.path / "model").write_text(f"{stage}.{epoch}")
            job.wait()
            if plan.get("at") == f"{stage}.{epoch}":
                exec(plan["do"])
        job.finish()
exec(plan.get("then", ""))
"""
KILL = "os.kill(os.getpid(), 9)"
WHOLE = ["0.0", "0.1", "0.2"]


class Launch:
    def __init__(self, node, environment=None, **plan):
        self.process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, json.dumps(plan)],
            env=os.environ | {"EPOCHD_ADDRESS": str(node.socket)} | (environment or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def wait(self):
        output, self.said = self.process.communicate(timeout=TEST_TIMEOUT)
        self.trained, self.status = output.split(), self.process.returncode
        return self


def launch(node, environment=None, **plan):
    launched = Launch(node, environment, **plan).wait()
    assert "Traceback" not in launched.said or "raise" in str(plan), launched.said
    return launched


def finals(node):
    rows = node.report("ls", "job")
    return [row["epoch"] for row in rows if row["series"] == "epochd.final"]


def slurm(job, restarts=0):
    return {"SLURM_JOB_ID": str(job)} | ({"SLURM_RESTART_COUNT": str(restarts)} if restarts else {})


@pytest.mark.parametrize("ending", [KILL, "sys.exit(3)", "raise OSError", "os._exit(1)"])
def test_a_program_that_fails_after_training_gets_its_final_state_until_it_exits_cleanly(
    node, ending
):
    first = launch(node, then=ending)
    assert (first.trained, first.said.count("epochd:")) == (WHOLE, 0)
    assert first.status != 0
    assert not node.report("jobs")[0]["run_ended"]

    again = launch(node)
    assert (again.trained, again.status) == ([], 0)
    (line,) = again.said.splitlines()
    assert '"job" resumes from its final state at epoch 2, saved' in line
    assert node.report("jobs")[0]["run_ended"]

    new = launch(node)
    assert new.trained == WHOLE
    (line,) = new.said.splitlines()
    assert '"job" starts over, since it has finished; it had reached epoch 2, saved' in line


@pytest.mark.parametrize("ending", ["", "sys.exit(0)", "os._exit(0)"])
def test_each_way_to_exit_cleanly_ends_the_run(node, ending):
    launch(node, then=ending)
    assert finals(node) == [2]
    assert launch(node).trained == WHOLE
    assert finals(node) == [2]


def test_the_clean_exit_of_a_forked_child_is_not_the_programs(node):
    launch(node, then=f"os.fork() or sys.exit(0); os.wait(); {KILL}")
    assert launch(node).trained == []


def test_a_resume_says_so_in_one_line(node):
    launch(node, at="0.1", do=KILL)
    again = launch(node)
    assert again.trained == ["0.2"]
    (line,) = again.said.splitlines()
    assert line.startswith('epochd: job "job" resumes from epoch 1, saved ')
    assert line.endswith(" ago")


def test_a_run_ends_only_once_all_ranks_have_exited_cleanly(cluster):
    nodes = cluster.nodes[:2]

    def launch_all(*endings):
        ranks = [
            Launch(node, {"RANK": str(rank), "WORLD_SIZE": "2"}, then=ending)
            for rank, (node, ending) in enumerate(zip(nodes, endings, strict=True))
        ]
        assert "resumes" not in ranks[1].wait().said
        return ranks[0].wait().trained

    assert launch_all("", KILL) == WHOLE
    assert launch_all(KILL, "") == []
    assert launch_all("", "") == []
    assert launch_all("", "") == WHOLE


def test_a_restart_of_a_run_that_has_ended_trains_nothing(node):
    launch(node, slurm(7))
    requeued = launch(node, slurm(7, restarts=1))
    assert requeued.trained == []
    assert "its launcher has restarted it" in requeued.said
    # The batch script runs the program a second time.
    assert launch(node, slurm(7, restarts=1)).trained == WHOLE


def test_a_restart_of_the_next_run_does_not_get_the_last_ones_final_state(node):
    launch(node, slurm(7))
    launch(node, slurm(8), epochs=0, stages=0, then=f"epochd.join('job').restore(); {KILL}")
    assert launch(node, slurm(8, restarts=1)).trained == WHOLE


RESTARTS = {
    "slurm": slurm,
    "torchrun": lambda run, count: {
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": str(count),
        "TORCHELASTIC_ERROR_FILE": f"/tmp/torchelastic_{run}/none_x/attempt_{count}/0/error.json",
    },
    "own": lambda run, count: {"EPOCHD_RUN_ID": f"r{run}", "EPOCHD_RESTART_COUNT": str(count)},
}


@pytest.mark.parametrize("launcher", RESTARTS)
def test_fresh_takes_effect_once_in_a_run(node, launcher):
    fresh, variables = {"fresh": True}, RESTARTS[launcher]
    launch(node, at="0.1", do=KILL)
    first = launch(node, variables(1, 0), join=fresh, at="0.0", do=KILL)
    assert first.trained == ["0.0"]
    (line,) = first.said.splitlines()
    assert "starts over, since fresh is set; it had reached epoch 1" in line
    assert launch(node, variables(1, 1), join=fresh, at="0.1", do=KILL).trained == ["0.1"]
    assert launch(node, variables(1, 2), join=fresh, then=KILL).trained == ["0.2"]
    # This run's first launch failed before it could join.
    assert launch(node, variables(2, 1), join=fresh).trained == WHOLE


def test_fresh_spares_a_stage_that_an_earlier_launch_of_the_run_began(node):
    plan = {"stages": 2, "join": {"fresh": True}}
    assert launch(node, slurm(1), **plan, at="1.0", do=KILL).trained == [*WHOLE, "1.0"]
    assert launch(node, slurm(1, restarts=1), **plan).trained == ["1.1", "1.2"]


def test_each_stage_resumes_its_own(node):
    assert launch(node, stages=3, at="1.1", do=KILL).trained == [*WHOLE, "1.0", "1.1"]
    again = launch(node, stages=3, at="2.0", do=KILL)
    assert again.trained == ["1.2", "2.0"]
    assert 'stage 1 of job "job" resumes from epoch 1' in again.said
    assert launch(node, stages=3).trained == ["2.1", "2.2"]
    assert finals(node) == [2, 2, 2]
    assert len(launch(node, stages=3).trained) == 9
    node.await_cleanup()


@pytest.mark.parametrize("moment, left", [("2", 3), ("2.0", 2)])
def test_a_program_that_skips_what_it_has_done_finds_its_stage_by_the_label(node, moment, left):
    launch(node, stages=4, at=moment, do=KILL)
    expected = [f"{stage}.{epoch}" for stage in (2, 3) for epoch in range(3)]
    launch(node, stages=1, then=KILL)
    assert node.report("jobs")[0]["state"] != "finished"
    assert launch(node, stages=4, skip=[1], at="2", do=KILL).trained == []
    assert launch(node, stages=4, skip=[0, 1]).trained == expected[3 - left :]
    assert node.report("jobs")[0]["run_ended"]


def test_labels_may_all_change(node):
    launch(node, stages=2, at="1.0", do=KILL, directory="monday")
    assert launch(node, stages=2, directory="tuesday").trained == ["1.1", "1.2"]


def test_a_clean_exit_in_a_later_stage_does_not_end_the_run(node):
    assert launch(node, stages=2, at="1.0", do="sys.exit(0)").status == 0
    assert launch(node, stages=1).trained == []
    assert launch(node, stages=2).trained == ["1.1", "1.2"]


def test_a_longer_plan_goes_on_from_the_final_state_and_the_next_stage_is_asked_about(node):
    launch(node, stages=2, at="1.1", do=KILL)
    longer = Launch(node, stages=2, epochs=5).wait()
    assert longer.trained == ["0.3", "0.4"]
    assert "the end of stage 0 was epoch 2, and is now epoch 4" in longer.said
    adopting = launch(node, stages=2, epochs=5, join={"resume": "any"})
    assert adopting.trained == ["1.2", "1.3", "1.4"]


def test_an_export_comes_back_into_its_own_stage(node, scratch):
    launch(node, stages=2, at="1.1", do=KILL)
    assert node.report("export", "job", scratch / "out")["stage"] == 1
    node.report("rm", "job", "--yes")
    node.report("import", "job", scratch / "out")
    assert launch(node, stages=2).trained == [*WHOLE, "1.2"]
    node.report("import", "other", scratch / "out", "--stage", 3)
    assert node.report("ls", "other")[0]["stage"] == 3


def test_stages_in_one_join_must_each_be_restored(node):
    launch(node, stages=2, at="1.1", do=KILL)
    job = node.join()
    assert job.restore().final
    job.finish()
    job.series("exports").snapshot(0, {})
    job.wait()
    with pytest.raises(epochd.Invalid, match="not restored"):
        save(job, 0)
    assert (job.stage, job.restore().epoch) == (1, 1)
    save(job, 2)


def test_each_stage_may_have_a_fingerprint_of_its_own(node):
    def stages(*fingerprints):
        worker = node.worker()
        for fingerprint in fingerprints:
            worker.run(f"job = epochd.join('job', fingerprint='{fingerprint}')")
            yield worker.run("saved = job.restore(); saved and saved.final")
            worker.run("saved or job.snapshot(0, {}); job.finish(); job.close()")
        worker.kill()

    assert list(stages("a", "b")) == [None, None]
    assert list(stages("a", "b")) == [True, True]
    with pytest.raises(epochd.Mismatch, match="fingerprint"):
        list(stages("b"))


def test_a_final_state_is_not_set_aside_however_often_it_is_restored(node):
    launch(node, then=KILL)
    for _ in range(3):
        with node.join() as job:
            job.series("backup", set_aside_after=1)
            assert job.restore().final


def test_a_damaged_final_state_falls_back(node):
    launch(node, then=KILL)
    flip_a_bit(node.path_of(2) / "chief/model")
    job = node.join()
    saved = job.restore()
    assert (saved.epoch, saved.final) == (1, False)


def test_a_final_state_outlives_the_catalog_and_a_node(cluster):
    first, second, _ = cluster
    jobs = [first.join(copies=2)]
    for stage in range(2):
        save(jobs[0], stage)
        jobs[0].finish()
    jobs[0].close()
    first.wipe()
    first.start()
    await_condition(lambda: len(cluster.membership()) == 3)
    first.report("rebuild")
    job = second.join()
    assert restore(job) == 0
    job.finish()
    assert restore(job) == 1


def test_finishing_keeps_what_is_pinned_and_copes_with_many_backups(node):
    job = node.join(keep=None)
    for epoch in range(120):
        job.snapshot(epoch, {})
        job.wait()
    node.report("pin", "job", 1)
    node.report("pin", "job", 120)
    job.finish()
    listed = [(row["series"], row["epoch"]) for row in node.report("ls", "job")]
    assert sorted(listed) == [("epochd.final", 118), ("epochd.final", 119), ("pinned", 0)]
    job.delete_backup()
    assert [row["series"] for row in node.report("ls", "job")] == ["pinned", "pinned"]
    job.close()
    node.await_cleanup()


def test_an_operator_can_have_a_job_start_over(node):
    launch(node, then=KILL)
    node.report("delete-backup", "job", "--yes")
    assert launch(node).trained == WHOLE


def test_final_states_are_no_series_to_save_to(node):
    with pytest.raises(epochd.Invalid, match="final states"):
        node.join().series("epochd.final").snapshot(0, {})


def test_keep_finished_runs_from_the_clean_exit(scratch):
    with Node(scratch, flags=("--keep-finished", "500ms", "--repair-after", "500ms")) as node:
        launch(node, then=KILL)
        with node.join("clock") as clock:
            save(clock, 0)
        worker = node.worker()
        worker.run("job = epochd.join('clock'); job.restore(); job.finish(); job.close()")
        worker.start("import sys; sys.exit()")
        await_condition(lambda: not node.report("ls", "clock"))
        assert finals(node) == [1, 2]
        assert launch(node).trained == []
        await_condition(lambda: not finals(node))
        node.await_cleanup()


@pytest.mark.parametrize("as_snapshot", [False, True])
def test_a_released_final_state_gives_way_to_a_save_and_no_other_does(scratch, as_snapshot):
    def fill(name, ending):
        worker = node.worker()
        worker.run(f"import numpy, os; job = epochd.join('{name}', copies=1)")
        worker.run("job.snapshot(0, {'w': numpy.ones(3 << 20, 'u1')}); job.finish(); job.close()")
        worker.start(ending)
        worker.process.wait(TEST_TIMEOUT)

    def save_big(job, epoch):
        if as_snapshot:
            job.snapshot(epoch, {"w": memoryview(bytes(3 << 20))})
        else:
            with job.backup(epoch) as backup:
                (backup.path / "w").write_bytes(bytes(3 << 20))
        job.wait()

    with Node(scratch, flags=("--user-disk", "10M")) as node:
        fill("killed", KILL)
        fill("older", "os._exit(0)")
        fill("newer", "os._exit(0)")
        job = node.join(keep=None)
        save_big(job, 0)
        assert [node.epochs(name) for name in ("killed", "older", "newer")] == [[0], [], [0]]
        save_big(job, 1)
        with pytest.raises(epochd.NoSpace):
            save_big(job, 2)
        assert node.epochs("killed") == [0]


def test_a_worker_over_tcp_reports_its_exit(cluster):
    node = cluster.nodes[0]
    remote = {"EPOCHD_ADDRESS": f"tcp://{node.address}", "EPOCHD_KEY_FILE": str(cluster.key)}
    assert launch(node, remote).status == 0
    assert node.report("jobs")[0]["run_ended"]


def test_a_parent_can_stand_for_the_children_that_train(node):
    def program(ending):
        worker = node.worker()
        stages = worker.run("""
import multiprocessing, os

def train(state, back):
    epochd.attach_run("job", state)
    with epochd.join("job") as job:
        found = job.stage, bool(job.restore())
        job.snapshot(0, {})
        job.finish()
    back.put((found, epochd.detach_run("job")))

stages, back = [], multiprocessing.SimpleQueue()
for _ in range(2):
    child = multiprocessing.Process(target=train, args=(epochd.detach_run("job"), back))
    child.start()
    found, state = back.get()
    child.join()
    epochd.attach_run("job", state)
    stages.append(found)
stages""")
        worker.start(ending)
        worker.process.wait(TEST_TIMEOUT)
        return stages

    assert program(KILL) == [(0, False), (1, False)]
    assert program("os._exit(0)") == [(0, True), (1, True)]
    assert program(KILL) == [(0, False), (1, False)]


def test_finishing_after_steps_that_were_not_saved_earns_a_warning(node, caplog):
    job = node.join()
    for is_last_saved in (True, False):
        save(job, 0, step=0)
        if job.should_save(0, 1, last=is_last_saved):
            save(job, 0, step=1)
        job.finish()
        assert bool(warnings_in(caplog)) != is_last_saved


def test_a_final_state_that_is_abandoned_expires_and_is_then_lost(scratch):
    flags = ("--expire-after", "500ms", "--repair-after", "500ms", "--failure-timeout", "500ms")
    with Node(scratch, flags=flags) as node:
        with node.join() as job:
            job.series("best").snapshot(7, {})
            for _ in range(2):
                save(job, 0)
                job.finish()
        await_condition(lambda: node.epochs() == [7])
        with pytest.raises(epochd.Lost, match="expired"):
            node.worker().run("epochd.join('job').restore()")


def test_a_lone_machine_warns_a_job_of_its_one_copy_only_at_first(node, caplog):
    node.fill([0], copies=None)
    assert caplog.text.count("one copy") == 1
    node.restored(copies=None)
    assert caplog.text.count("one copy") == 1
