"""Loops of one's own, killed at any moment, end as they do without epochd."""

import pytest
import torch
from harness import SOURCE
from launches import Launcher, survive_kills

SCRIPTS = SOURCE / "tests/frameworks/scripts"


def read_results(directory):
    def read(path):
        if path.suffix == ".npy":
            return path.read_bytes()
        return {name: tensor.tolist() for name, tensor in torch.load(path).items()}

    return {path.name: read(path) for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("script", "modules"),
    [("torch_stages.py", ["torch", "torch._dynamo"]), ("tree_stages.py", ["jax.numpy"])],
    ids=["Checkpointer", "tree"],
)
def test_a_loop_survives_kills_at_any_moment(node, scratch, record_property, script, modules):
    with Launcher(scratch, *modules) as launcher:
        kills, runs = survive_kills(launcher, node, SCRIPTS / script, read_results)
    record_property("kills", kills)
    record_property("runs", runs)
