"""Lightning's callback in real processes, which are killed."""

import json
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest
import torch
from cluster import Cluster
from harness import SOURCE, Node, await_condition, scratch_directory
from launches import Launcher, survive_kills
from lightning_fits import positions, weights_of
from repeats import rounds

import epochd
import epochd.lightning

SCRIPT = Path(__file__).with_name("scripts") / "lightning_stages.py"
SHARDS = SCRIPT.with_name("lightning_shards.py")
KILLED = -signal.SIGKILL


@pytest.fixture(scope="module")
def launcher():
    modules = ("lightning_imports", "epochd.lightning", "sklearn.datasets")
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


def test_a_kill_in_the_middle_of_a_write_in_the_background(launcher, node, scratch, expected):
    out = scratch / "out"
    launcher.run(node, SCRIPT, "job", out, status=KILLED, KILL_AT="write 12")
    assert [path.name for path in out.rglob("*.ckpt")] == ["epoch=0-step=6.ckpt"]
    node.await_workers(0)
    assert "reached step 0 11." not in launcher.run(node, SCRIPT, "job", out)
    assert read_results(out) == expected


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


def start_ranks(launcher, placement, *command, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    return [
        launcher.start(node, *command, LOCAL_RANK=rank, RANKS=len(placement), **environment)
        for rank, node in enumerate(placement)
    ]


def start_example(launcher, node, output):
    command = (SOURCE / "client/examples/lightning_digits.py", "--epochs=8", f"--output={output}")
    return start_ranks(launcher, [node] * 2, *command)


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


def run_sharded(launcher, placement, kind, job, directory, status=0, **options):
    """Gives what each rank printed. There are four batches to an epoch."""
    arguments = (SHARDS, kind, job, directory)
    ranks = start_ranks(launcher, placement, *arguments, OPTIONS=json.dumps(options, default=str))
    statuses = [rank.wait() for rank in ranks]
    # A rank may hear of another's kill before its own.
    assert status in statuses and (status or not any(statuses)), ranks[0].output
    placement[0].await_workers(0)
    return [rank.output for rank in ranks]


def first_batch(outputs):
    return int(re.search(r"batch (\d+)\.", outputs[0])[1])


def read_trained(path):
    """The weights and optimizer states in one of Lightning's checkpoints, or in DeepSpeed's."""
    if path.is_file():
        saved = torch.load(path)
        return saved["state_dict"], [each["state"] for each in saved["optimizer_states"]]
    found = {}
    for file in path.glob("checkpoint/*_optim_states.pt"):
        saved = torch.load(file, weights_only=False)["optimizer_state_dict"]
        weights = saved.get("fp32_flat_groups") or saved["single_partition_of_fp32_groups"]
        inner = saved.get("optimizer_state_dict") or saved["base_optimizer_state"]
        found[file.name] = (weights, inner["state"])
    assert len(found) == 2
    return found


def assert_same_training(one, other, tolerance=0):
    torch.testing.assert_close(read_trained(one), read_trained(other), rtol=0, atol=tolerance)


def soak(*values):
    return pytest.param(*values, marks=pytest.mark.soak)


# Of the model in lightning_shards.py.
NUMBERS = 149
OTHER_STRATEGIES = [*map(soak, ["tensor", "fsdp1-flat", "zero1", "zero2"])]


@pytest.mark.parametrize("kind", ["fsdp2", "fsdp1", "zero3", *OTHER_STRATEGIES])
def test_a_sharded_fit_outlives_a_kill_and_a_disk_and_exports(launcher, scratch, kind):
    with Cluster(scratch, size=2) as cluster:
        head, other = cluster
        nodes = [other, head]
        run_sharded(launcher, nodes, kind, "", scratch / "unbroken")
        outputs = run_sharded(launcher, nodes, kind, "job", scratch / "out", KILLED, kill_at=6)
        for output in outputs:
            assert 0 < int(re.search(r"trains (\d+) numbers", output)[1]) < 0.7 * NUMBERS
        await_condition(lambda: (1, 5) in positions(head))
        cluster.replace(other)
        assert first_batch(run_sharded(launcher, nodes, kind, "job", scratch / "out")) == 6
        assert_same_training(scratch / "out/end.ckpt", scratch / "unbroken/end.ckpt")

        with epochd.latest("job", series="epochd.final", address=head.socket) as saved:
            chiefs = sum(each.size for each in saved.tensors().values() if each.dtype == "float32")
            assert chiefs < (NUMBERS / 2 if kind in ("fsdp2", "fsdp1", "zero3") else 2 * NUMBERS)
            epochd.lightning.export(saved, export := scratch / "export.ckpt")
        assert_same_training(export, scratch / "unbroken/end.ckpt")
        outputs = run_sharded(launcher, nodes, kind, "", scratch / "on", ckpt_path=export, epochs=4)
        assert first_batch(outputs) == 12
        assert kind.startswith("zero") or f"loaded {NUMBERS} numbers" in outputs[0]


def test_fsdp2_resumes_from_after_a_validation_which_leaves_it_gathered(launcher, node, scratch):
    nodes, options = [node] * 2, {"epochs": 2}
    run_sharded(launcher, nodes, "fsdp2", "", scratch / "unbroken", **options)
    run_sharded(launcher, nodes, "fsdp2", "job", scratch, KILLED, kill_at=4, **options)
    assert first_batch(run_sharded(launcher, nodes, "fsdp2", "job", scratch, **options)) == 4
    assert_same_training(scratch / "end.ckpt", scratch / "unbroken/end.ckpt")


@pytest.mark.parametrize(
    ("kind", "ranks"), [("fsdp2", 1), soak("fsdp2", 3), ("fsdp1", 3), soak("fsdp1-flat", 3)]
)
def test_fsdp_resumes_on_another_number_of_ranks(launcher, node, scratch, kind, ranks):
    run_sharded(launcher, [node] * 2, kind, "", scratch / "unbroken", alike=True)
    run_sharded(launcher, [node] * 2, kind, "job", scratch, KILLED, kill_at=6, alike=True)
    assert first_batch(run_sharded(launcher, [node] * ranks, kind, "job", scratch, alike=True)) == 6
    ends = [read_trained(each / "end.ckpt")[0] for each in (scratch, scratch / "unbroken")]
    torch.testing.assert_close(*ends, rtol=0, atol=1e-4)


@pytest.mark.soak
def test_another_sharding_that_cannot_resume_is_refused(launcher, node, scratch):
    run_sharded(launcher, [node] * 2, "zero3", "job", scratch, KILLED, kill_at=2)
    (output,) = run_sharded(launcher, [node], "zero3", "job", scratch, 1)
    assert "the number of ranks was 2, and is now 1" in output
    run_sharded(launcher, [node] * 2, "fsdp1", "other", scratch, KILLED, kill_at=2)
    outputs = run_sharded(launcher, [node] * 2, "fsdp2", "other", scratch, 1)
    assert "the backup is of FSDPStrategy" in outputs[0]


@pytest.mark.soak
@pytest.mark.parametrize(
    ("kind", "options", "goes_on_at"),
    [
        ("fsdp2", {"accumulate": 2}, 5),
        ("fsdp2", {"manual": True}, 5),
        ("tensor", {"accumulate": 2}, 5),
        ("fsdp1", {"accumulate": 2}, 6),
        ("fsdp1-flat", {"accumulate": 2}, 6),
        ("zero2", {"accumulate": 2}, 6),
        ("zero3", {"accumulate": 3}, 6),
    ],
)
def test_a_sharded_fit_that_returns_with_gradients(
    launcher, node, scratch, kind, options, goes_on_at
):
    nodes, options = [node] * 2, options | {"policy": None}
    run_sharded(launcher, nodes, kind, "", scratch / "unbroken", **options)
    run_sharded(launcher, nodes, kind, "job", scratch / "first", stop_at=4, **options)
    assert first_batch(run_sharded(launcher, nodes, kind, "job", scratch, **options)) == goes_on_at
    assert_same_training(scratch / "end.ckpt", scratch / "unbroken/end.ckpt")


@pytest.mark.soak
@pytest.mark.parametrize("kind", ["fsdp2", "fsdp1", "zero3"])
def test_a_sharded_best_model_comes_back(launcher, node, scratch, kind):
    def read_best():
        files = [path for path in scratch.glob("out/best/**/*") if path.is_file()]
        return {path: path.read_bytes() for path in files if ".epochd-" not in path.name}

    run_sharded(launcher, [node] * 2, kind, "job", scratch / "out", KILLED, kill_at=10, best=True)
    assert (best := read_best())
    shutil.rmtree(scratch / "out")
    run_sharded(launcher, [node] * 2, kind, "job", scratch / "out", best=True)
    assert read_best() == best


@pytest.mark.soak
@pytest.mark.parametrize("kind", ["fsdp2", "fsdp1", "zero3"])
def test_a_sharded_fit_goes_on_from_an_import(launcher, node, scratch, kind):
    nodes, path = [node] * 2, scratch / "first/end.ckpt"
    run_sharded(launcher, nodes, kind, "", path.parent, epochs=1)
    run_sharded(launcher, nodes, kind, "", scratch / "native", ckpt_path=path)
    node.report("import", "job", path, "--epoch", "0", "--yes")
    assert first_batch(run_sharded(launcher, nodes, kind, "job", scratch)) == 4
    assert_same_training(scratch / "end.ckpt", scratch / "native/end.ckpt")
