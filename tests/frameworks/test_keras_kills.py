"""Keras programs on every backend, killed with SIGKILL, against the same without epochd."""

import json
import re
import signal
from pathlib import Path

import pytest
from keras_fits import QUIET, read_weights
from launches import Launcher, survive_kills
from repeats import rounds

SCRIPTS = Path(__file__).with_name("scripts")
FLAVOURS = ("torch", "jax", "tensorflow", "tf_keras")
# Within the first epoch, within a later one, after an epoch's last batch, between two, after fit.
MOMENTS = rounds(("1,4", "end"), ("0,2", "1,4", "2,end", "3,0", "end"))
CASES = {
    "arrays": FLAVOURS,
    "py_dataset": FLAVOURS,
    "unknown_length": FLAVOURS,
    "repeated": FLAVOURS,
    "generator": FLAVOURS,
    "unbuilt": ("tensorflow", "tf_keras"),
    "loader": ("torch", "jax", "tensorflow"),
    "two_optimizers": ("torch", "tensorflow", "tf_keras"),
}
ALL = [(flavour, case) for flavour in FLAVOURS for case in CASES if flavour in CASES[case]]
QUICK = [("torch", "arrays"), ("torch", "py_dataset"), ("torch", "loader")]
ON_ALL_IN_THE_SOAK = ["torch", *(pytest.param(it, marks=pytest.mark.soak) for it in FLAVOURS[1:])]


@pytest.fixture(scope="module")
def launcher(request, tmp_path_factory):
    is_legacy = request.param == "tf_keras"
    backend = "tensorflow" if is_legacy else request.param
    environment = QUIET | {"KERAS_BACKEND": backend, "TF_USE_LEGACY_KERAS": str(int(is_legacy))}
    modules = ["torch._dynamo"] * (backend == "torch") + ["torch"] * (not is_legacy)
    with Launcher(
        tmp_path_factory.mktemp("keras"), *modules, "epochd.keras", "tensorflow", **environment
    ) as it:
        yield it


def batches_in(output):
    return re.findall(r"trains (\S+)", output)


def kill_and_compare(launcher, node, job, case, moments):
    """The last moment must be "end". Gives how many batches were trained twice."""
    script, results = SCRIPTS / "keras_cases.py", node.directory / "results.json"
    unbroken = batches_in(launcher.run(node, script, "", results, case))
    expected = json.loads(results.read_text())
    results.unlink()

    trained = []
    for moment in moments:
        trained += batches_in(
            launcher.run(node, script, job, results, case, moment, status=-signal.SIGKILL)
        )
        node.await_workers(0)
    assert batches_in(launcher.run(node, script, job, results, case)) == []
    assert json.loads(results.read_text()) == expected
    return len(trained) - len(unbroken)


@pytest.mark.soak
@pytest.mark.parametrize(("launcher", "case"), rounds(QUICK, ALL), indirect=["launcher"])
def test_a_resumed_fit_equals_an_unbroken_one(launcher, node, case):
    # A kill costs the batch that it interrupts, and the one before if that was not committed yet.
    assert kill_and_compare(launcher, node, "job", case, MOMENTS) <= 2 * len(MOMENTS[:-1])


@pytest.mark.parametrize("launcher", ON_ALL_IN_THE_SOAK, indirect=True)
def test_a_kill_costs_a_staged_fit_two_batches_at_most(launcher, node):
    assert kill_and_compare(launcher, node, "staged", "arrays", ["1,3", "end"]) <= 2


@pytest.mark.parametrize("launcher", ON_ALL_IN_THE_SOAK, indirect=True)
def test_variables_are_saved_from_their_own_memory_and_overlap_only_if_it_stays(launcher, node):
    launcher.run(node, SCRIPTS / "keras_memory.py")


@pytest.mark.parametrize("launcher", ["torch"], indirect=True)
def test_a_stopped_stage_is_not_trained_again_after_a_kill_in_the_next(launcher, node):
    script = SCRIPTS / "keras_stages.py"
    unbroken = launcher.run(node, script, "unbroken")
    launcher.run(node, script, "job", 3, status=-signal.SIGKILL)
    node.await_workers(0)
    resumed = launcher.run(node, script, "job")
    assert re.findall("epochs (.*)", resumed) in (["[0, 1]", "[3]"], ["[0, 1]", "[2, 3]"])
    assert "resumes from its final state" in resumed
    assert re.findall("weights .*", resumed) == re.findall("weights .*", unbroken) != []


def read_results(directory):
    return {
        path.name: read_weights(path) if path.suffix == ".h5" else path.read_text()
        for path in directory.iterdir()
    }


@pytest.mark.soak
@pytest.mark.parametrize("launcher", rounds(["torch"], ["torch", "tf_keras"]), indirect=True)
def test_a_program_outlives_kills_at_any_moment(launcher, node, record_property, request):
    def read(directory):
        """tf-keras makes its metrics' sums with the first step, which a relaunch may not take."""
        results = read_results(directory)
        if request.node.callspec.params["launcher"] == "tf_keras":
            results["final.weights.h5"] = {
                name: data
                for name, data in results["final.weights.h5"].items()
                if not name.startswith("metrics/")
            }
        return results

    kills, runs = survive_kills(launcher, node, SCRIPTS / "keras_training.py", read, quick=3)
    record_property("kills", kills)
    record_property("runs", runs)
