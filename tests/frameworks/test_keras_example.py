"""The Keras example, killed with SIGKILL."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys

from cluster import Cluster
from harness import SOURCE, TEST_TIMEOUT, await_condition
from keras_fits import QUIET, read_weights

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


class Example:
    """One launch, with a worker on each of these nodes. Several are tf-keras, one is Keras 3."""

    def __init__(self, nodes, job, epochs):
        self.outputs = [node.directory / job for node in nodes]
        self._logs = [node.directory / f"{job}.log" for node in nodes]
        self._processes = []
        configs = tf_configs(len(nodes))
        example = (sys.executable, "-u", SOURCE / "client/examples/keras_digits.py")
        for rank, node in enumerate(nodes):
            place = {"EPOCHD_ADDRESS": str(node.socket), "TF_USE_LEGACY_KERAS": "0"}
            if len(nodes) > 1:
                place |= {"TF_CONFIG": configs[rank], "TF_USE_LEGACY_KERAS": "1"}
            with self._logs[rank].open("w") as log:
                process = subprocess.Popen(
                    [*example, f"--job={job}", f"--epochs={epochs}", f"--output={job}"],
                    cwd=node.directory,
                    env=os.environ | QUIET | place,
                    stdout=log,
                )
            self._processes.append(process)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            process.kill()
            process.wait()

    def epochs(self):
        """Those that the chief has begun, counted from 1."""
        return [int(epoch) for epoch in re.findall(r"Epoch (\d+)/", self._logs[0].read_text())]

    def await_backup(self, node):
        def is_there():
            assert all(process.poll() is None for process in self._processes)
            return len(self.epochs()) > 1 and backups(node)

        await_condition(is_there)

    def final_weights(self):
        for process in self._processes:
            assert process.wait(2 * TEST_TIMEOUT) == 0
        return read_weights(self.outputs[0] / f"{self.epochs()[-1]:02}.weights.h5")


def kill_and_compare(nodes, meanwhile=lambda: None):
    with Example(nodes, "broken", ENDLESS) as killed:
        killed.await_backup(nodes[0])
    meanwhile()
    epochs = killed.epochs()[-1] + 1
    with (
        Example(nodes, "broken", epochs) as resumed,
        Example(nodes, "unbroken", epochs) as unbroken,
    ):
        weights = resumed.final_weights()
        assert weights == unbroken.final_weights()
    assert any(name.startswith("optimizer") for name in weights)
    assert resumed.epochs()[0] > 1
    assert not any(output.exists() for output in resumed.outputs[1:])
    assert nodes[0].report("show", "broken")["state"] == "finished"
    assert not backups(nodes[0])


def test_two_tf_keras_workers_outlive_a_kill_and_the_chiefs_disk(scratch):
    with Cluster(scratch, size=2) as cluster:
        head, other = cluster

        def wipe():
            cluster.replace(other)
            shutil.rmtree(other.directory / "broken")

        kill_and_compare([other, head], wipe)


def test_keras_3_outlives_a_kill(node):
    kill_and_compare([node])
