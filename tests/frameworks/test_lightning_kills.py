"""Lightning's callback in real processes, which are killed."""

import shutil
import signal
import socket
from pathlib import Path

import pytest
import torch
from harness import SOURCE, Node, await_condition, scratch_directory
from launches import Launcher, survive_kills
from lightning_fits import positions, weights_of
from repeats import rounds

SCRIPT = Path(__file__).with_name("scripts") / "lightning_stages.py"
KILLED = -signal.SIGKILL


@pytest.fixture(scope="module")
def launcher():
    modules = ("epochd.lightning", "torch._dynamo", "sklearn.datasets")
    with (
        scratch_directory() as directory,
        Launcher(directory, *modules, GLOO_SOCKET_IFNAME="lo") as running,
    ):
        yield running


def read_results(directory):
    """Lightning gives each launch its own version_N, and so those are left out of the names."""
    results = torch.load(directory / "results.pt")
    files = [path for path in directory.rglob("*") if path.parent.name in ("checkpoints", "tuned")]
    return {
        name: value if isinstance(value, str) else weights_of(value)
        for name, value in results.items()
    } | {"files": sorted(f"{path.parent.name}/{path.name}" for path in files)}


def run_unbroken(launcher, *arguments):
    with scratch_directory() as directory, Node(directory) as node:
        launcher.run(node, SCRIPT, "", directory / "out", *arguments)
        return read_results(directory / "out")


@pytest.fixture(scope="module")
def expected(launcher):
    return run_unbroken(launcher)


def test_kills_around_the_end_of_each_stage_cost_no_training(launcher, node, scratch, expected):
    def launch(place):
        status = KILLED if place else 0
        output = launcher.run(node, SCRIPT, "job", scratch / "out", status=status, KILL_AT=place)
        node.await_workers(0)
        return output

    launch("on_train_end 0")
    assert "reached step 0" not in launch("on_fit_end 1")
    stamps = {path: path.stat().st_mtime_ns for path in scratch.glob("out/**/*.ckpt")}
    output = launch("")
    assert "reached step" not in output
    assert "reached on_train_end" not in output
    assert {path: path.stat().st_mtime_ns for path in scratch.glob("out/**/*.ckpt")} == stamps
    assert read_results(scratch / "out") == expected
    assert "reached step 0 0." in launch("")


def test_the_best_model_outlives_the_chiefs_node_and_disk(launcher, cluster, scratch, expected):
    _, lost, other = cluster
    out = scratch / "out"
    stop = {"KILL_AT": "step 0 14", "KILL_WITH": "SIGTERM"}
    launcher.run(lost, SCRIPT, "job", out, status=75, **stop)
    lost.kill()
    shutil.rmtree(out)
    assert "reached step 0 14." not in launcher.run(other, SCRIPT, "job", out)
    assert read_results(out) == expected


@pytest.mark.soak
@pytest.mark.parametrize("strategy", rounds(["ddp_fork"], ["ddp_fork", "ddp_spawn"]))
def test_the_run_is_the_parents_when_children_train(launcher, node, scratch, strategy):
    def launch(status, **environment):
        arguments = (SCRIPT, "job", scratch / "out", strategy)
        output = launcher.run(node, *arguments, status=status, **environment)
        node.await_workers(0)
        return output

    launch(75, KILL_AT="step 0 3", KILL_WITH="SIGTERM", KILL_PARENT=1)
    assert "reached step 0 3." not in launch(KILLED, KILL_AT="after 1")
    assert "reached step" not in launch(0)
    assert read_results(scratch / "out") == run_unbroken(launcher, strategy)
    assert node.report("show", "job")["run_ended"]


def test_a_fit_in_children_that_follows_an_early_return_is_the_next_stage(launcher, node):
    script = SCRIPT.with_name("lightning_children.py")
    for job in ("", "job"):
        assert "5 steps in all" in launcher.run(node, script, job)
    assert node.report("show", "job")["run_ended"]


@pytest.mark.soak
def test_random_kills(launcher, node, record_property):
    kills, runs = survive_kills(launcher, node, SCRIPT, read_results, quick=3)
    record_property("kills", kills)
    record_property("runs", runs)


def start_example(launcher, node, output):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    command = (SOURCE / "client/examples/lightning_digits.py", "--epochs=8", f"--output={output}")
    return [launcher.start(node, *command, LOCAL_RANK=rank, **place) for rank in range(2)]


def test_the_example_killed_in_mid_epoch_ends_with_the_same_weights(launcher, node, scratch):
    def train(output):
        for rank in start_example(launcher, node, output):
            assert rank.wait() == 0, rank.output
        return weights_of(torch.load(output))

    unbroken = train(scratch / "unbroken.pt")
    ranks = start_example(launcher, node, scratch / "final.pt")
    await_condition(lambda: positions(node, "digits"))
    assert KILLED in [rank.kill() for rank in ranks]
    node.await_workers(0)
    assert positions(node, "digits")[-1][1] is not None
    assert train(scratch / "final.pt") == unbroken
