"""A launch resumes only its own experiment, and joins only its own launcher's ranks."""

import os
import sys

import pytest
from harness import assert_all_fail, await_condition, on_all, restore, save, succeed, together

import epochd

TRIAL = {"seed": 1, "optimizer lr": 0.1}


def leave_backup(node, traits, **options):
    with node.join(**options) as job:
        job.identify(traits)
        job.restore()
        save(job, 4)


def resume(node, traits, **options):
    with node.join(**options) as job:
        job.identify(traits)
        return restore(job)


def test_another_trial_is_refused_on_all_ranks_with_what_differs_and_the_ways_on(node):
    leave_backup(node, TRIAL)
    jobs = node.join_all(2)
    jobs[0].identify({"seed": 2, "optimizer lr": 0.5})
    assert_all_fail(
        on_all(jobs, epochd.Job.restore),
        epochd.Mismatch,
        "seed was 1, and is now 2; optimizer lr was 0.1, and is now 0.5",
        "another job name",
        'resume="any"',
        "fresh=True",
    )
    assert_all_fail(on_all(jobs, lambda job: save(job, 0)), epochd.Invalid, "not restored")
    assert node.epochs() == [4]


def test_only_the_chiefs_traits_count_and_only_those_that_both_have(node):
    leave_backup(node, TRIAL)
    jobs = node.join_all(2)
    for job in jobs:
        job.identify({"seed": 1 + job.rank, "new in this release": True})
    assert [saved.epoch for saved in together(jobs, epochd.Job.restore)] == [4, 4]


def test_resume_any_adopts_a_backup(node, monkeypatch):
    leave_backup(node, TRIAL)
    assert resume(node, {"seed": 2}, resume="any") == 4
    monkeypatch.setenv("EPOCHD_RESUME", "Any")
    leave_backup(node, {"seed": 2})
    with pytest.raises(epochd.Mismatch):
        resume(node, TRIAL, resume="same")
    monkeypatch.setenv("EPOCHD_RESUME", "anything")
    with pytest.raises(epochd.Invalid, match='EPOCHD_RESUME is "anything"'):
        node.join()
    monkeypatch.delenv("EPOCHD_RESUME")
    assert resume(node, {"seed": 2}) == 4


def test_a_fingerprint_takes_the_place_of_the_identity(node):
    leave_backup(node, TRIAL, fingerprint="f")
    assert resume(node, {"seed": 2}, fingerprint="f") == 4
    assert resume(node, {"seed": 2}) == 4


def test_two_tasks_of_an_array_do_not_share_a_backup(node, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "1")
    leave_backup(node, {})
    assert resume(node, {}) == 4
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "2")
    with pytest.raises(epochd.Mismatch, match="array task was 1, and is now 2"):
        resume(node, {})


def test_traits_can_be_compared_after_the_restore(node):
    leave_backup(node, TRIAL)
    job = node.join()
    job.check_identity()
    with pytest.raises(epochd.Invalid, match="not restored"):
        save(job, 0)
    job.restore()
    job.identify({"seed": 2})
    with pytest.raises(epochd.Mismatch, match="seed"):
        job.check_identity()


def test_the_identity_outlives_a_rebuild(node):
    leave_backup(node, TRIAL)
    node.stop()
    (node.state / "catalog.db").unlink()
    node.start()
    node.report("rebuild")
    with pytest.raises(epochd.Mismatch):
        resume(node, {"seed": 2})


@pytest.mark.parametrize("text", ["é" * 500, "\x1b[2J\n\0", "\udc80"])
def test_any_text_is_a_value_and_stays_text(node, text):
    leave_backup(node, {"n" * 200: text + "1"})
    assert resume(node, {"n" * 200: text + "1"}) == 4
    with pytest.raises(epochd.Mismatch) as refusal:
        resume(node, {"n" * 200: text + "2"})
    assert str(refusal.value).isprintable()


def test_the_largest_identity_fits_beside_the_most_metrics(node):
    job = node.join()
    job.identify({f"{index:064}": "v" * 128 for index in range(63)})
    save(job, 0, metrics={f"{index:0128}": 1.0 for index in range(256)})
    assert restore(job) == 0
    with pytest.raises(epochd.Invalid, match="the limit is 64"):
        job.identify({"one more": 1})


def test_ranks_of_two_slurm_jobs_do_not_join_each_other(node):
    def rank(number, job):
        step = {"SLURM_JOB_ID": job, "SLURM_STEP_ID": "0"} if job else {}
        return node.worker(RANK=str(number), WORLD_SIZE="2", **step)

    chief = rank(0, "7")
    chief.start("job = epochd.join('job')")
    await_condition(lambda: [row for row in node.report("jobs") if row["workers"]])
    for stranger in (rank(1, "8"), rank(0, "8")):
        with pytest.raises(epochd.Busy, match="already running"):
            stranger.run("epochd.join('job')")
    rank(1, None).run("job = epochd.join('job')")
    chief.result()


def place_under(node, *launchers):
    """Each launcher is a process that sets its variables for the next."""
    show = "import epochd; job = epochd.join('job', timeout=30)"
    command = [sys.executable, "-c", show + "; print(job.rank, job.world_size)"]
    for variables in reversed(launchers):
        command = ["env", *variables.split(), "sh", "-c", '"$@"; exit', "sh", *command]
    preload = {name: os.environ[name] for name in ("LD_PRELOAD",) if name in os.environ}
    environment = {"EPOCHD_ADDRESS": str(node.socket), "ASAN_OPTIONS": "detect_leaks=0"}
    return succeed(*command, env=environment | preload).strip()


TF_CONFIG = 'TF_CONFIG={"cluster":{"worker":["a","b"]},"task":{"type":"worker","index":1}}'


@pytest.mark.parametrize(
    "outer, inner",
    [
        (TF_CONFIG, "RANK=0 WORLD_SIZE=1"),
        (TF_CONFIG, "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1"),
        ("RANK=1 WORLD_SIZE=2 LOCAL_RANK=1", "PMI_RANK=0 PMI_SIZE=1"),
        ("SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_STEP_ID=0", "RANK=0 WORLD_SIZE=1"),
    ],
)
def test_the_innermost_launcher_gives_the_rank(node, outer, inner):
    assert place_under(node, outer, inner) == "0 1"
