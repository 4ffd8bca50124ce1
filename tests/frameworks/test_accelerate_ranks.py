"""Accelerate and DeepSpeed on two ranks, in processes of their own."""

import json
import signal
import socket
from pathlib import Path

import pytest
from cluster import Cluster
from harness import await_condition
from launches import Launcher

import epochd

LOOP = Path(__file__).with_name("scripts") / "accelerate_ranks.py"
ENGINE = LOOP.with_name("deepspeed_states.py")
ZERO = ("zero-0", "zero-2", "zero-3")


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    modules = ("deepspeed_on_cpu", "accelerate_loops", "torch.distributed.checkpoint.state_dict")
    modules += ("torch._dynamo", "torch.distributed.fsdp", "transformers.integrations.deepspeed")
    with Launcher(tmp_path_factory.mktemp("logs"), *modules) as running:
        yield running


def run(launcher, nodes, *command, status=0):
    """A rank on each node. Gives what each has reported."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    common |= {"WORLD_SIZE": len(nodes), "LOCAL_WORLD_SIZE": 1, "LOCAL_RANK": 0}
    ranks = [launcher.start(node, *command, RANK=n, **common) for n, node in enumerate(nodes)]
    assert {rank.wait() for rank in ranks} == {status}, "".join(rank.output for rank in ranks)
    for node in nodes:
        node.await_workers(0)
    lines = [line for rank in ranks for line in rank.output.splitlines()]
    return [json.loads(line[8:]) for line in lines if line.startswith("results ")]


def kill(launcher, nodes, kind, batch, position):
    run(launcher, nodes, LOOP, kind, "train", "", batch, status=-signal.SIGKILL)

    def is_committed():
        return any((row["epoch"], row["step"]) == position for row in nodes[0].report("ls", "job"))

    await_condition(is_committed)


def names_in(directory):
    """A rank of a DCP directory has a file of its own, and an export is of one process."""
    return {path.relative_to(directory) for path in directory.rglob("*")} - {
        path.relative_to(directory) for path in directory.rglob("*.distcp")
    }


@pytest.mark.parametrize(
    "kind", ["ddp", "fsdp", *(pytest.param(kind, marks=pytest.mark.soak) for kind in ZERO)]
)
def test_a_kill_and_a_lost_disk_change_nothing(launcher, scratch, kind):
    with Cluster(scratch, 2) as cluster:
        nodes = cluster.nodes[::-1]
        expected = run(launcher, nodes, LOOP, kind, "plain", "")
        assert expected[0]["share"] == (0.5 if kind in ("fsdp", "zero-3") else 1)

        kill(launcher, nodes, kind, 11, (1, 5))
        with epochd.latest("job", address=nodes[0].socket) as saved:
            assert not saved.shard_tensors(1, where=lambda name: "replicas" in name)
        cluster.replace(nodes[0])
        resumed = run(launcher, nodes, LOOP, kind, "train", "")
        assert resumed == [each | {"batches": 10} for each in expected]


@pytest.mark.soak
@pytest.mark.parametrize("kind", ["ddp", "fsdp", "fsdp-full", *ZERO])
def test_a_backup_between_epochs_exports_and_resumes(launcher, node, kind):
    nodes, ours, stock = [node] * 2, node.directory / "ours", node.directory / "stock"
    expected = run(launcher, nodes, LOOP, kind, "plain", stock)
    kill(launcher, nodes, kind, 7, (0, None))
    launcher.run(node, LOOP, kind, "export", ours)
    assert names_in(ours) == names_in(stock)
    loaded = [run(launcher, nodes, LOOP, kind, "load", each) for each in (ours, stock)]
    assert loaded[0] == loaded[1]

    resumed = run(launcher, nodes, LOOP, kind, "train", "")
    assert resumed == [each | {"batches": 14} for each in expected]


@pytest.mark.soak
def test_what_an_optimizer_keeps_for_a_ranks_shard_comes_back_to_that_rank(launcher, node):
    expected = run(launcher, [node] * 2, LOOP, "fsdp-local", "plain", "")
    kill(launcher, [node] * 2, "fsdp-local", 11, (1, 5))
    with pytest.raises(AssertionError, match="keeps 'momentum' for each rank's shard"):
        run(launcher, [node], LOOP, "fsdp-local", "train", "")
    resumed = run(launcher, [node] * 2, LOOP, "fsdp-local", "train", "")
    assert resumed == [each | {"batches": 10} for each in expected]


@pytest.mark.soak
def test_ranks_that_train_apart_each_get_their_own_weights(launcher, node):
    expected = run(launcher, [node] * 2, LOOP, "apart", "plain", "")
    kill(launcher, [node] * 2, "apart", 11, (1, 10))
    with epochd.latest("job", address=node.socket) as saved:
        assert saved.shard_tensors(1, where=lambda name: "replicas" in name)
    resumed = run(launcher, [node] * 2, LOOP, "apart", "train", "")
    assert resumed == [each | {"batches": 10} for each in expected]


@pytest.mark.soak
def test_fsdp_resumes_on_another_number_of_ranks(launcher, node):
    # From a sharded directory, Accelerate 1.10 loads no optimizer's state to compare with.
    kill(launcher, [node] * 2, "fsdp-full", 11, (1, 5))
    launcher.run(node, LOOP, "fsdp-full", "export", exported := node.directory / "exported")
    expected, _ = run(launcher, [node] * 2, LOOP, "fsdp-full", "load", exported)
    (resumed,) = run(launcher, [node], LOOP, "fsdp", "train", "")
    assert (resumed["share"], resumed["batches"]) == (1, 6 + 14)
    for part in ("weights", "optimizer", "others", "registered"):
        assert resumed["first"][part] == expected[part]


@pytest.mark.soak
@pytest.mark.parametrize("kinds", [("ddp", "fsdp"), ("fsdp", "ddp")])
def test_fsdp_may_come_or_go(launcher, node, kinds):
    kill(launcher, [node] * 2, kinds[0], 11, (1, 5))
    resumed, _ = run(launcher, [node] * 2, LOOP, kinds[1], "train", "")
    expected, _ = run(launcher, [node] * 2, LOOP, kinds[1], "plain", node.directory / "stock")
    assert resumed["batches"] == 10
    assert resumed["weights"]["3.bias"] == pytest.approx(expected["weights"]["3.bias"], abs=1e-5)


@pytest.mark.soak
def test_deepspeed_refuses_another_number_of_ranks(launcher, node):
    kill(launcher, [node] * 2, "zero-2", 7, (0, None))
    with pytest.raises(AssertionError, match="the number of ranks was 2, and is now 1"):
        run(launcher, [node], LOOP, "zero-2", "train", "")


@pytest.mark.parametrize("cases", ["some", pytest.param("more", marks=pytest.mark.soak)])
def test_an_engines_states_resume_exactly_and_give_its_own_files(launcher, node, cases):
    run(launcher, [node] * 2, ENGINE, cases, node.directory)
