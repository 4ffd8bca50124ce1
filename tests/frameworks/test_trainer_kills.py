"""The Trainer in processes of its own, which are killed and launched again."""

import json
import shutil
import signal
import socket
from pathlib import Path

import pytest
from cluster import Cluster
from harness import SOURCE, await_condition
from launches import Launcher, survive_kills

STAGES = Path(__file__).with_name("scripts") / "trainer_stages.py"
RANKS = STAGES.with_name("trainer_ranks.py")
EXAMPLE = SOURCE / "client/examples/trainer_tiny.py"


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    modules = ("epochd.transformers", "transformers.models.gpt2.modeling_gpt2")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with Launcher(tmp_path_factory.mktemp("logs"), *modules, **offline) as running:
        yield running


def read_results(directory):
    files = [path for path in directory.rglob("*") if path.is_file()]
    return {
        str(path.relative_to(directory)): path.name in ("model.safetensors", "results.json")
        and path.read_bytes()
        for path in files
    }


@pytest.mark.soak
def test_kills_at_any_moment_change_nothing(launcher, node, record_property):
    kills, runs = survive_kills(launcher, node, STAGES, read_results)
    record_property("kills", kills)
    record_property("runs", runs)


def test_a_requeue_after_the_end_trains_nothing_and_a_new_launch_starts_over(launcher, node):
    def written():
        return {path: path.stat().st_mtime_ns for path in out.glob("*/checkpoint-*/*")}

    command = (node, STAGES, "job", out := node.directory / "out", "both")
    launcher.run(*command, SLURM_JOB_ID=1)
    expected, before = read_results(out), written()
    assert json.loads(expected["results.json"])[0][0] < 54, "early stopping ends the first stage"
    assert "eval_loss" not in launcher.run(*command, SLURM_JOB_ID=1, SLURM_RESTART_COUNT=1)
    assert (read_results(out), written()) == (expected, before)

    shutil.rmtree(out)
    assert "eval_loss" not in launcher.run(*command, SLURM_JOB_ID=1, SLURM_RESTART_COUNT=2)
    for name in ("results.json", "model/model.safetensors"):
        assert read_results(out)[name] == expected[name]
    assert "eval_loss" in launcher.run(*command, SLURM_JOB_ID=2)


@pytest.mark.parametrize("step", [1, 8])
def test_an_early_return_and_then_fine_tuning_are_two_stages(launcher, node, step):
    plain, out = node.directory / "plain", node.directory / "out"
    launcher.run(node, STAGES, "", plain, STOP_AT=5)
    launcher.run(node, STAGES, "job", out, STOP_AT=5, KILL_AT=step, status=-signal.SIGKILL)
    node.await_workers(0)
    launcher.run(node, STAGES, "job", out)
    assert read_results(out) == read_results(plain)


def start_ranks(launcher, nodes, command):
    """A rank on each node. `command` gives its words for a node."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    common |= {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, "LOCAL_RANK": 0, "GLOO_SOCKET_IFNAME": "lo"}
    return [
        launcher.start(node, *command(node), RANK=rank, **common) for rank, node in enumerate(nodes)
    ]


def finish(ranks):
    assert [rank.wait() for rank in ranks] == [0, 0], [rank.output for rank in ranks]
    return ranks[0].output


def first_step(output):
    return next(int(line[5:]) for line in output.splitlines() if line.startswith("step "))


def test_two_nodes_lose_the_chiefs_and_end_with_the_best_model(launcher, scratch):
    def start(nodes, job, name, step=-1):
        return start_ranks(launcher, nodes, lambda node: (RANKS, job, node.directory / name, step))

    def last_and_best(node, name):
        paths = ("checkpoint-18/model.safetensors", "model.safetensors")
        return [(node.directory / name / path).read_bytes() for path in paths]

    with Cluster(scratch, 2) as cluster:
        chief, other = cluster
        finish(start(cluster, "", "plain"))
        expected = last_and_best(chief, "plain")

        ranks = start(cluster, "job", "out", 15)
        await_condition(lambda: (chief.directory / "out/waiting-0").exists())
        await_condition(lambda: any(row["step"] == 13 for row in chief.report("ls", "job")))
        for rank, node in zip(ranks, cluster, strict=True):
            rank.kill()
            node.await_workers(0)
        shutil.rmtree(chief.directory / "out")
        assert first_step(finish(start((other, chief), "job", "out"))) == 14
        assert last_and_best(other, "out") == expected


def test_an_import_resumes_each_of_two_ranks_exactly(launcher, node):
    def run(job, name):
        directory = node.directory / name
        output = finish(start_ranks(launcher, [node] * 2, lambda _: (RANKS, job, directory, -1)))
        return first_step(output), (directory / "checkpoint-18/model.safetensors").read_bytes()

    _, expected = run("", "plain")
    node.ctl("import", "job", node.directory / "plain/checkpoint-8")
    assert run("job", "out") == (8, expected)


def test_the_example_resumes_exactly(launcher, node):
    def command(name):
        return node, EXAMPLE, f"--job={name}", "--epochs=3", f"--output={node.directory / name}"

    launcher.run(*command("unbroken"))
    launch = launcher.start(*command("killed"))
    await_condition(lambda: any(row["name"] == "killed" for row in node.report("jobs")))
    await_condition(lambda: node.epochs("killed") or launch.poll() is not None)
    launch.kill()
    node.await_workers(0)
    launcher.run(*command("killed"))
    assert read_results(node.directory / "killed") == read_results(node.directory / "unbroken")
