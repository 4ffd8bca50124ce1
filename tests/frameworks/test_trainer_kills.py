"""The Trainer in processes of its own, which are killed and launched again."""

import json
import shutil
import signal
import socket
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

import pytest
from cluster import Cluster
from harness import SOURCE, await_condition
from launches import Launcher, survive_kills
from safetensors.numpy import load_file

STAGES = Path(__file__).with_name("scripts") / "trainer_stages.py"
RANKS = STAGES.with_name("trainer_ranks.py")
SHARDED = STAGES.with_name("trainer_sharded.py")
EXPORT = STAGES.with_name("trainer_export.py")
EXAMPLE = SOURCE / "client/examples/trainer_tiny.py"
IS_TRANSFORMERS_4 = version("transformers").startswith("4.")


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    models = (f"transformers.models.{name}.modeling_{name}" for name in ("gpt2", "llama"))
    modules = ("deepspeed_on_cpu", "epochd.transformers", *models)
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


@pytest.mark.soak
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


@pytest.mark.parametrize("step", [pytest.param(1, marks=pytest.mark.soak), 8])
def test_an_early_return_and_then_fine_tuning_are_two_stages(launcher, node, step):
    plain, out = node.directory / "plain", node.directory / "out"
    launcher.run(node, STAGES, "", plain, STOP_AT=5)
    launcher.run(node, STAGES, "job", out, STOP_AT=5, KILL_AT=step, status=-signal.SIGKILL)
    node.await_workers(0)
    launcher.run(node, STAGES, "job", out)
    assert read_results(out) == read_results(plain)


def start_ranks(launcher, nodes, command, **environment):
    """A rank on each node. `command` gives its words for a node."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    common |= {"WORLD_SIZE": len(list(nodes)), "LOCAL_WORLD_SIZE": 1, "LOCAL_RANK": 0}
    common |= {"GLOO_SOCKET_IFNAME": "lo", **environment}
    return [
        launcher.start(node, *command(node), RANK=rank, **common) for rank, node in enumerate(nodes)
    ]


def finish(ranks):
    assert [rank.wait() for rank in ranks] == [0] * len(ranks), [rank.output for rank in ranks]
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


class Sharded:
    """Launches of that script on two nodes."""

    unbroken: ClassVar = {}

    def __init__(self, launcher, cluster, sharding):
        self.launcher, self.cluster, self.sharding = launcher, cluster, sharding

    def start(self, job, name, nodes=None, sharding=None, **environment):
        command = (SHARDED, job, self.cluster.directory / name, sharding or self.sharding)
        return start_ranks(self.launcher, nodes or self.cluster, lambda _: command, **environment)

    def run(self, job, name, **options):
        finish(self.start(job, name, **options))
        return json.loads((self.cluster.directory / name / "results.json").read_text())

    def run_unbroken(self):
        if self.sharding not in self.unbroken:
            self.unbroken[self.sharding] = self.run("", "plain")
        return self.unbroken[self.sharding]

    def run_until_killed(self, job, name, step):
        first, last = self.start(job, name, KILL_AT=step)
        assert last.wait() == -signal.SIGKILL, last.output
        first.kill()

    def kill_at(self, step):
        self.run_until_killed("job", "out", step)
        await_condition(lambda: step - 1 in [row["step"] for row in self.cluster.checkpoints()])

    def run_stock_resume(self, step):
        """What the Trainer's own resume gives. Only under Transformers 4 is that not exact."""
        if not IS_TRANSFORMERS_4:
            return self.run_unbroken()
        self.run_until_killed("", "own", step + 1)
        return self.run("", "own", RESUME_FROM=self.cluster.directory / f"own/checkpoint-{step}")


def check_goes_on(found, expected, step):
    """From the weights after that many steps, and then with the same as the unbroken run."""
    assert found.pop("first") == expected[f"after {step}"]
    assert found.pop("steps") == expected["steps"][step:]
    assert found == {name: expected[name] for name in found}


def soak(*values):
    return [pytest.param(value, marks=pytest.mark.soak) for value in values]


@pytest.mark.parametrize(
    "sharding", ["fsdp", "zero3", *soak("fsdp-dcp", "zero1", "zero2", "loaded-tp", "loaded-fsdp")]
)
def test_a_sharded_model_is_killed_loses_a_disk_and_ends_the_same(launcher, scratch, sharding):
    if IS_TRANSFORMERS_4 and sharding.startswith("loaded"):
        pytest.skip("this Transformers has no DistributedConfig")
    with Cluster(scratch, 2) as cluster:
        runs = Sharded(launcher, cluster, sharding)
        expected = runs.run_unbroken()
        assert expected["share of weights"] == (1 if sharding in ("zero1", "zero2") else 0.5)
        assert expected["share of moments"] < (0.9 if sharding == "loaded-tp" else 0.51)

        runs.kill_at(6)
        cluster.replace(cluster.nodes[1])
        shutil.rmtree(scratch / "out")
        launcher.run(cluster.nodes[0], EXPORT, "job", exported := scratch / "export/checkpoint-6")
        check_goes_on(runs.run("job", "out"), expected, 6)

        if sharding in ("fsdp", "zero1", "zero2", "zero3"):
            found = runs.run("", "stock", RESUME_FROM=exported)
            assert found["first"] == expected["after 6"]
            assert found["after 8"] == runs.run_stock_resume(6)["after 8"]
        whole = Sharded(launcher, cluster, "none")
        found = whole.run("", "opened", nodes=cluster.nodes[:1], PRETRAINED=exported)
        assert found["first"] == expected["after 6"]


@pytest.mark.soak
def test_lora_under_fsdp_resumes_and_exports_its_adapter(launcher, scratch):
    with Cluster(scratch, 2) as cluster:
        runs = Sharded(launcher, cluster, "fsdp-lora")
        expected = runs.run_unbroken()
        runs.kill_at(6)
        launcher.run(cluster.nodes[0], EXPORT, "job", exported := scratch / "export")
        check_goes_on(runs.run("job", "out"), expected, 6)
        name = "adapter_model.safetensors"
        found, stock = load_file(exported / name), load_file(scratch / "plain/checkpoint-2" / name)
        assert found.keys() == stock.keys()


@pytest.mark.parametrize(
    ("count", "sharding"), [(3, "fsdp"), pytest.param(1, "none", marks=pytest.mark.soak)]
)
def test_fsdp_resumes_on_another_number_of_ranks(launcher, scratch, count, sharding):
    with Cluster(scratch, 2) as cluster:
        runs = Sharded(launcher, cluster, "fsdp")
        expected = runs.run_unbroken()
        runs.kill_at(3)
        found = runs.run("job", "out", nodes=[*cluster, *cluster][:count], sharding=sharding)
        assert (found["first"], found["steps"][0]) == (expected["after 3"], 3)
        assert found["best"] == expected["after 2"]


@pytest.mark.soak
@pytest.mark.parametrize(
    ("count", "sharding", "cause"),
    [(1, "zero3", "the number of ranks was 2, and is now 1"), (2, "fsdp", "made with DeepSpeed")],
)
def test_deepspeed_says_that_it_cannot(launcher, scratch, count, sharding, cause):
    with Cluster(scratch, 2) as cluster:
        runs = Sharded(launcher, cluster, "zero3")
        runs.kill_at(3)
        chief, *_ = runs.start("job", "out", cluster.nodes[:count], sharding)
        assert chief.wait() == 1
        assert cause in chief.output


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
