"""The C example on three nodes, each of which is lost in turn, disk and all."""

import contextlib
import subprocess

import pytest
from cluster import Cluster
from etcd import Etcd
from harness import BUILD, SOURCE, TEST_TIMEOUT, await_condition, native_environment


@contextlib.contextmanager
def launch(cluster, output, *stall_epoch):
    command = [BUILD / "charmodel", output.name, SOURCE / "README.md", output, *stall_epoch]
    with contextlib.ExitStack() as resources:
        ranks = []
        for rank, node in enumerate(cluster):
            place = {"EPOCHD_RANK": str(rank), "EPOCHD_WORLD_SIZE": "3"}
            environment = native_environment(EPOCHD_ADDRESS=str(node.socket), **place)
            process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
            ranks.append(resources.enter_context(process))
            resources.callback(process.kill)
        yield ranks


def train_to_the_end(cluster, output):
    with launch(cluster, output) as ranks:
        assert [rank.wait(TEST_TIMEOUT) for rank in ranks] == [0, 0, 0]
        return ranks[0].stdout.read()


@pytest.mark.parametrize("catalog", ["epochd", "etcd"])
def test_a_job_that_loses_each_node_in_turn_ends_with_the_same_weights(scratch, catalog):
    with contextlib.ExitStack() as resources:
        etcd = resources.enter_context(Etcd(scratch)) if catalog == "etcd" else None
        cluster = resources.enter_context(Cluster(scratch, catalog=etcd and etcd.url))
        train_to_the_end(cluster, scratch / "unbroken")
        if etcd:
            etcd.kill(0)
            await_condition(etcd.leader)

        for node, epoch in zip(cluster, (2, 4, 6), strict=True):
            with launch(cluster, scratch / "broken", str(epoch)) as (chief, *_):
                assert any(line.startswith("halfway") for line in chief.stdout)
                await_condition(lambda epoch=epoch: epoch - 1 in cluster.epochs("broken"))
                node.wipe()
            node.start()
            if not etcd and node is cluster.nodes[0]:
                await_condition(lambda: len(cluster.membership()) == 3)
                node.report("rebuild")
            cluster.await_states()

        assert train_to_the_end(cluster, scratch / "broken").startswith("restored epoch 5\n")
        assert (scratch / "broken").read_bytes() == (scratch / "unbroken").read_bytes()
        for name in ("broken", "unbroken"):
            cluster.nodes[0].report("delete-backup", name, "--yes")
        await_condition(lambda: not any(node.stored() or node.temporary() for node in cluster))
