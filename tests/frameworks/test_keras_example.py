"""The Keras example, killed with SIGKILL."""

import contextlib
import json
import re
import shutil
import socket

import pytest
from cluster import Cluster
from harness import SOURCE, await_condition
from keras_fits import QUIET, read_weights
from launches import Launcher

EXAMPLE = SOURCE / "client/examples/keras_digits.py"
ENDLESS = 10**6


def tf_configs(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}
    return [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        for index in range(count)
    ]


def backups(node):
    return node.report("ls", "broken", "--series=backup")


def launcher_in(directory, *, is_legacy):
    environment = QUIET | {"TF_USE_LEGACY_KERAS": str(int(is_legacy)), "PYTHONUNBUFFERED": "1"}
    return Launcher(directory, "tensorflow", "sklearn.datasets", "epochd.keras", **environment)


class Example:
    """One launch, with a worker on each of these nodes."""

    def __init__(self, launcher, nodes, job, epochs):
        self.outputs = [node.directory / job for node in nodes]
        self._workers = []
        for node, output, config in zip(nodes, self.outputs, tf_configs(len(nodes)), strict=True):
            command = (EXAMPLE, f"--job={job}", f"--epochs={epochs}", f"--output={output}")
            place = {"TF_CONFIG": config} if len(nodes) > 1 else {}
            self._workers.append(launcher.start(node, *command, **place))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for worker in self._workers:
            worker.kill()

    def epochs(self):
        """Those that the chief has begun, counted from 1."""
        return [int(epoch) for epoch in re.findall(r"Epoch (\d+)/", self._workers[0].output)]

    def await_backup(self, node):
        def is_there():
            for worker in self._workers:
                assert worker.poll() is None, worker.output
            return len(self.epochs()) > 1 and backups(node)

        await_condition(is_there)

    def final_weights(self):
        for worker in self._workers:
            assert worker.wait() == 0, worker.output
        return read_weights(self.outputs[0] / f"{self.epochs()[-1]:02}.weights.h5")


def kill_and_compare(launcher, nodes, meanwhile=lambda: None):
    with Example(launcher, nodes, "broken", ENDLESS) as killed:
        killed.await_backup(nodes[0])
    meanwhile()
    epochs = killed.epochs()[-1] + 1
    with (
        Example(launcher, nodes, "broken", epochs) as resumed,
        Example(launcher, nodes, "unbroken", epochs) as unbroken,
    ):
        weights = resumed.final_weights()
        assert weights == unbroken.final_weights()
    assert any(name.startswith("optimizer") for name in weights)
    assert resumed.epochs()[0] > 1
    assert not any(output.exists() for output in resumed.outputs[1:])
    assert nodes[0].report("show", "broken")["state"] == "finished"
    assert not backups(nodes[0])


def test_two_tf_keras_workers_outlive_a_kill_and_the_chiefs_disk(scratch):
    with Cluster(scratch, size=2) as cluster, launcher_in(scratch, is_legacy=True) as launcher:
        head, other = cluster

        def wipe():
            cluster.replace(other)
            shutil.rmtree(other.directory / "broken")

        kill_and_compare(launcher, [other, head], wipe)


@pytest.mark.soak
def test_keras_3_outlives_a_kill(node):
    with launcher_in(node.directory, is_legacy=False) as launcher:
        kill_and_compare(launcher, [node])
