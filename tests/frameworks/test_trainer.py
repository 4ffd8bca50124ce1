"""The Hugging Face Trainer: the example on two nodes, and the rest in this process."""

import contextlib
import errno
import multiprocessing
import os
import runpy
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import pytest
import torch
from cluster import Cluster
from harness import PATIENCE, SOURCE, await_condition
from transformers import (
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

import epochd
from epochd.transformers import attach

example = runpy.run_path(str(SOURCE / "client/examples/trainer_tiny.py"))


class Crash(Exception):
    pass


def crash():
    raise Crash


def terminate():
    signal.raise_signal(signal.SIGTERM)


class Events(TrainerCallback):
    """`events` maps a count of finished steps to what happens in the next."""

    def __init__(self, events):
        self.events = events
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, **_):
        self.events.pop(state.global_step, bool)()
        self.steps.append(state.global_step)


@pytest.fixture
def make(node, scratch):
    """Makes a trainer with six batches an epoch. `backup=None` leaves it unattached."""

    def make(backup, events=None, **arguments):
        defaults = {"num_train_epochs": 3, "save_strategy": "no", "per_device_train_batch_size": 2}
        quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True}
        args = TrainingArguments(str(scratch / "out"), **quiet, **(defaults | arguments))
        set_seed(0)
        data = example["make_data"]()
        trainer = Trainer(
            example["make_model"](), args, train_dataset=data[:12], eval_dataset=data[:2]
        )
        trainer.add_callback(recorder := Events(events or {}))
        trainer.steps = recorder.steps
        if backup is not None:
            attach(trainer, "job", address=node.socket, timeout=PATIENCE, copies=1, **backup)
        return trainer

    return make


def every(**rules):
    return {"policy": {f"every_{unit}": count for unit, count in rules.items()}}


def weights(trainer):
    return {name: value.numpy().tobytes() for name, value in trainer.model.state_dict().items()}


def positions(node, name="job"):
    return [(row["epoch"], row["step"]) for row in node.report("ls", name)]


def run_example(directory, environment, *arguments):
    os.chdir(directory)
    os.environ.update(environment)
    torch.set_num_threads(1)
    sys.argv[1:] = arguments
    save_model = Trainer.save_model

    def save_together(*arguments, **options):
        """As on XLA, and in some subclasses."""
        torch.distributed.barrier()
        save_model(*arguments, **options)

    Trainer.save_model = save_together
    example["main"]()


def launch(nodes, output, kill_when=bool):
    """Gives the exit statuses of a rank on each node. A server imports once, and forks them."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["epochd.transformers"])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    common |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}
    common |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = []
    with contextlib.ExitStack() as stack:
        for rank, node in enumerate(nodes):
            environment = common | {"RANK": str(rank), "EPOCHD_ADDRESS": str(node.socket)}
            arguments = (node.directory, environment, "--epochs=12", f"--output={output}")
            ranks.append(process := context.Process(target=run_example, args=arguments))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        await_condition(lambda: not any(each.is_alive() for each in ranks) or kill_when())
    return [each.exitcode for each in ranks]


def test_two_nodes_killed_in_mid_epoch_end_with_the_same_weights(scratch):
    with Cluster(scratch, 2) as cluster:
        chief, _ = cluster
        assert launch(cluster, "unbroken") == [0, 0]

        assert -signal.SIGKILL in launch(cluster, "final", lambda: len(chief.epochs("tiny")) > 1)
        for node in cluster:
            node.await_workers(0)
        assert positions(chief, "tiny")[-1][1] is not None

        assert launch(cluster, "final") == [0, 0]
        final, unbroken = (
            chief.directory / f"{n}/model.safetensors" for n in ("final", "unbroken")
        )
        assert final.read_bytes() == unbroken.read_bytes()
        assert chief.report("show", "tiny")["state"] == "finished"
        cluster.await_no_litter()


@pytest.mark.parametrize(
    ("backup", "crashes", "goes_on_at", "arguments"),
    [
        ({}, [10], 8, {"save_strategy": "steps", "save_steps": 4}),
        ({}, [10], 6, {"save_strategy": "epoch"}),
        (every(epochs=1), [10], 6, {"eval_strategy": "epoch"}),
        (every(steps=1), [2, 6, 8, 9], 9, {"eval_strategy": "steps", "eval_steps": 3}),
        (every(steps=1), [3], 3, {"gradient_accumulation_steps": 4}),
    ],
)
def test_a_run_that_raised_resumes_exactly(node, make, backup, crashes, goes_on_at, arguments):
    (unbroken := make(None, **arguments)).train()
    for step in crashes:
        with pytest.raises(Crash):
            make(backup, {step: crash}, **arguments).train()
    (resumed := make(backup, **arguments)).train()
    assert resumed.steps == unbroken.steps[goes_on_at:]
    assert weights(resumed) == weights(unbroken)
    assert not positions(node)


def test_a_trainer_that_raised_can_train_again(make):
    (unbroken := make(None)).train()
    trainer = make(every(steps=4), {10: crash})
    with pytest.raises(Crash):
        trainer.train()
    trainer.train()
    assert weights(trainer) == weights(unbroken)


def test_a_signal_saves_exits_and_keeps_the_backup(node, make):
    with pytest.raises(SystemExit, match="75"):
        make(every(epochs=1) | {"stop_on": [signal.SIGTERM]}, {8: terminate}).train()
    assert positions(node) == [(0, None), (1, 8)]


def test_epochctl_stops_a_run(node, make):
    with ThreadPoolExecutor(1) as pool, pytest.raises(SystemExit, match="75"):
        make({}, {1: lambda: pool.submit(node.ctl, "stop", "job")}, max_steps=10**4).train()
    assert len(positions(node)) == 1


def test_callbacks_come_back_and_what_does_not_is_told(make, caplog):
    def start(events, **arguments):
        judged = {"eval_strategy": "steps", "eval_steps": 1, "metric_for_best_model": "loss"}
        trainer = make(every(steps=1), events, learning_rate=0, **judged, **arguments)
        trainer.add_callback(EarlyStoppingCallback(5))
        return trainer

    with pytest.raises(Crash):
        start({4: crash}).train()
    with pytest.raises(Crash):
        start({4: crash}).train(resume_from_checkpoint="elsewhere")
    assert "callbacks start afresh" in caplog.text
    assert "not from elsewhere" in caplog.text
    (trainer := start({}, restore_callback_states_from_checkpoint=True)).train()
    assert trainer.steps == [4, 5]
    start({}).train()
    assert "has finished before" in caplog.text


def test_failed_saves_warn_up_to_the_limit_but_a_stop_needs_its_save(make, caplog, monkeypatch):
    monkeypatch.setattr(torch, "save", Mock(side_effect=OSError(errno.ENOSPC, "full")))
    assert make(every(steps=5)).train().global_step == 18
    assert "a save failed (3 of 3" in caplog.text
    with pytest.raises(epochd.NoSpace):
        make(every(steps=4)).train()
    with pytest.raises(epochd.NoSpace):
        make({"stop_on": [signal.SIGTERM], "max_failures": 99}, {1: terminate}).train()


def test_a_lost_backup_is_not_a_fresh_start(node, make):
    with pytest.raises(Crash):
        make(every(epochs=1), {8: crash}).train()
    next(node.path_of(0).rglob("optimizer.pt")).unlink()
    with pytest.raises(epochd.Lost):
        make(every(epochs=1)).train()


def test_bad_input_is_named_and_leaves_the_job_free(node, make):
    with pytest.raises(epochd.Invalid, match="a Trainer first"):
        attach("job", make(None))
    with pytest.raises(epochd.Invalid, match="already attached"):
        attach(make({}), "other")
    with pytest.raises(epochd.Invalid, match="list of signals"):
        make({"stop_on": signal.SIGTERM})
    preemptible = make(None)
    preemptible.args.enable_jit_checkpoint = True
    with pytest.raises(epochd.Invalid, match="give stop_on"):
        attach(preemptible, "job")
    with pytest.raises(epochd.Invalid, match="hyperparameter search"):
        make({}).train(trial={})
    with pytest.raises(epochd.Invalid, match="every_steps"):
        make(every(steps=-1)).train()
    node.join().close()
