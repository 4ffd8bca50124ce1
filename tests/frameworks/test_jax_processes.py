"""epochd.tree under jax.distributed. Most assertions are in scripts/jax_processes.py."""

import json
import math
import signal
import socket
from importlib.metadata import version

import pytest
from cluster import Cluster
from harness import SOURCE, await_condition, scratch_directory
from launches import Launcher
from safetensors import safe_open

SCRIPTS = SOURCE / "tests/frameworks/scripts"


@pytest.fixture(scope="module")
def launcher():
    modules = ("pytest", "flax.nnx", "optax", "orbax.checkpoint")
    with scratch_directory() as logs, Launcher(logs, *modules, JAX_PLATFORMS="cpu") as running:
        yield running


def start(launcher, placement, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return [
        launcher.start(node, SCRIPTS / "jax_processes.py", port, index, len(placement), *arguments)
        for index, node in enumerate(placement)
    ]


def run(launcher, placement, *arguments):
    processes = start(launcher, placement, *arguments)
    statuses = [process.wait() for process in processes]
    assert statuses == [0] * len(placement), "\n".join(process.output for process in processes)
    return processes


def test_a_sharded_model_outlives_a_kill_and_the_chiefs_disk(launcher, scratch):
    with Cluster(scratch, 2) as cluster:
        placement = cluster.nodes[::-1]  # the chief's is not the catalog's
        processes = start(launcher, placement, "train", scratch, 3)
        for process in processes:
            await_condition(lambda it=process: "paused" in it.output or it.poll() is not None)
            assert "paused" in process.output, process.output
        # The coordinator goes last, or JAX might end the other process itself.
        assert [process.kill() for process in processes[::-1]] == [-signal.SIGKILL] * 2
        cluster.replace(placement[0])
        for process in run(launcher, placement, "train", scratch):
            assert "begins at step 3" in process.output or "begins at step 4" in process.output

    for index in range(2):
        unbroken = json.loads((scratch / f"unbroken-{index}").read_text())
        assert json.loads((scratch / f"resumed-{index}").read_text()) == unbroken
        # Two layers, and Adam's two moments of each.
        assert [leaf["share"] for path, leaf in unbroken.items() if "kernel" in path] == [0.5] * 6


def saved_bytes(path):
    with safe_open(path, "np") as file:
        slices = [file.get_slice(name) for name in file.keys() if "outline" not in name]  # noqa: SIM118
        widths = {"F32": 4, "U32": 4, "BF16": 2}
        return sum(widths[it.get_dtype()] * math.prod(it.get_shape()) for it in slices)


def test_pieces_are_saved_once_and_go_to_other_meshes_and_to_stock_readers(launcher, cluster):
    alpha, beta, gamma = cluster.nodes
    run(launcher, [alpha, beta], "save", cluster.directory)
    (row,) = cluster.checkpoints()
    alpha.report("export", "job", row["id"], files := cluster.directory / "files")
    chief, *shards = (
        saved_bytes(files / part / "state.safetensors")
        for part in (".", "epochd-shards/0", "epochd-shards/1")
    )
    array = 12 * 12 * 4
    # Besides each rank's own array: four more, one half as wide, and twelve keys.
    assert (chief, sum(shards) - 2 * array) == (array, 4.5 * array + 12 * 8)

    run(launcher, [gamma, alpha, gamma], "restore", "job")
    run(launcher, [gamma], "export_to_orbax", cluster.directory)
    launcher.run(gamma, SCRIPTS / "jax_stock.py", cluster.directory)


@pytest.mark.soak
def test_one_process_restores_it_all_and_several_an_import_from_orbax(launcher, cluster):
    alpha, beta, gamma = cluster.nodes
    run(launcher, [alpha, beta], "save", cluster.directory)
    run(launcher, [gamma], "restore", "job")
    run(launcher, [gamma], "export_to_orbax", cluster.directory)
    if version("orbax-checkpoint") == "0.11.10":
        pytest.skip("this Orbax cannot restore a typed key into a tree")
    alpha.report("import", "imported", cluster.directory / "orbax", "--epoch=0")
    run(launcher, [alpha, beta], "restore", "imported")


# Unless the coordinator has failed, JAX takes 100 s to give up on a process that has ended.
@pytest.mark.parametrize("culprit", [0, pytest.param(1, marks=pytest.mark.soak)])
def test_an_error_in_one_process_ends_all(launcher, node, culprit):
    processes = start(launcher, [node] * 2, "fail", culprit)
    assert processes[culprit].wait() == 1
    assert "Invalid: cannot store" in processes[culprit].output
    assert processes[1 - culprit].wait() != 0
