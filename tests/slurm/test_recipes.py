"""The manual's recipes, as an ordinary user submits them."""

import json

import pytest
from harness import await_condition
from slurm import NODES, Slurm
from training import Events

pytestmark = pytest.mark.root


@pytest.fixture
def slurm(scratch):
    with Slurm(scratch) as running:
        yield running


def start_training(slurm, recipe, *options, world_size=4):
    """Only a stop saves, and `fresh` shows whether a later launch is taken for a restart."""
    events = slurm.write_program("--fresh", "--every=100000", *options, world_size=world_size)
    job = slurm.submit(recipe)
    await_condition(lambda: events.all_have("training"))
    return job, events


def nodes_of(events, launch):
    return {events.of("start", rank)[launch]["node"] for rank in range(events.world_size)}


def preempt(slurm):
    slurm.submit(
        "--partition=urgent", "--nodes=2", "--nodelist=n1,n2", "--exclusive", "--wrap=sleep 600"
    )


@pytest.mark.parametrize("has_service", [False, True])
def test_a_preempted_job_comes_back_on_other_nodes(slurm, has_service):
    if has_service:
        slurm.start_services()
    job, events = start_training(slurm, "requeue.sh")
    assert [node for node in NODES if slurm.stores(node)] == ([] if has_service else ["n1", "n2"])
    preempt(slurm)
    slurm.await_end(job)
    assert [nodes_of(events, 0), nodes_of(events, 1)] == [{"n1", "n2"}, {"n3", "n4"}]
    events.assert_stop_has_lost_nothing()
    assert not any(map(slurm.stores, NODES))


def test_torchrun_and_its_data_loaders_outlive_a_time_limit_and_a_preemption(slurm):
    job, events = start_training(slurm, "torchrun.sh", "--loader=fork", "--resumes=2", world_size=2)
    # Within the warning's five minutes.
    slurm.run(f"scontrol update JobId={job} TimeLimit=5")
    await_condition(lambda: events.all_have("stop"))
    slurm.run(f"scontrol update JobId={job} TimeLimit=240", as_root=True)
    await_condition(lambda: events.all_have("training", 2))
    preempt(slurm)
    slurm.await_end(job)
    assert len(events.of("stop")) == 2
    events.assert_stop_has_lost_nothing()


def test_a_node_failure_costs_only_what_was_not_saved(slurm):
    job, events = start_training(slurm, "requeue.sh")
    saved = json.loads(
        slurm.run(f"srun --jobid={job} --overlap -N1 -n1 epochctl backup job --json")
    )
    slurm.cut_power("n2")
    await_condition(lambda: slurm.field(job, "RestartCnt") == "1")
    await_condition(lambda: events.all_have("start", 2))
    slurm.await_end(job)
    assert events.steps("start")[1] > saved["step"]
    events.assert_unbroken()


def test_a_stop_is_not_undone_and_scancel_saves(slurm):
    job, events = start_training(slurm, "requeue.sh", "--resumes=2")
    slurm.run(f"srun --jobid={job} --overlap -N1 -n1 epochctl stop job || true")
    slurm.await_end(job, "FAILED")
    assert slurm.field(job, "RestartCnt") == "0"

    slurm.write_program("--every=100000", "--resumes=2")
    job = slurm.submit("requeue.sh")
    await_condition(lambda: events.all_have("training", 2))
    slurm.run(f"scancel {job}")
    slurm.await_end(job, "CANCELLED")
    slurm.await_end(slurm.submit("--nodelist=n3,n4", "requeue.sh"))
    assert len(events.of("stop")) == 2
    events.assert_stop_has_lost_nothing()


def test_a_requeue_after_the_end_does_not_train_again(slurm):
    events = slurm.write_program("--fresh", "--steps=7")
    slurm.await_end(job := slurm.submit("requeue.sh"))
    slurm.run(f"scontrol requeue {job}")
    slurm.await_end(job)
    assert events.steps("start") == [0, 7]


def test_a_task_of_an_array_requeues_only_itself(slurm):
    slurm.write_program("--fresh", "--every=100000")
    job = slurm.submit("--array=1-2", "requeue.sh")
    first, last = (Events(slurm.home / f"events{task}", 4) for task in (1, 2))
    await_condition(lambda: first.all_have("training") and last.all_have("training"))
    # The last has the array's own id.
    slurm.run(f"scancel --signal=USR1 {job}_2")
    await_condition(lambda: last.all_have("end"))
    last.assert_stop_has_lost_nothing()
    assert (first.steps("start"), first.steps("stop")) == ([0], [])


def test_a_chain_goes_on_until_the_job_has_finished(slurm):
    job, events = start_training(slurm, "chain.sh")
    slurm.run(f"scancel --signal=USR1 {job}")
    await_condition(lambda: not slurm.run("squeue -h"))
    assert slurm.run("squeue -h --states=all --sort=i -o %T").split() == [
        "FAILED",
        "COMPLETED",
        "CANCELLED",
    ]
    events.assert_stop_has_lost_nothing()


def test_a_job_without_a_daemon_is_told_the_line_to_use(slurm):
    slurm.write_program()
    assert "`epochctl run --archive" in slurm.run("! srun -N2 python train.py 2>&1")
