"""Nodes that are stuck, switched off, cloned or misplaced harm only themselves."""

import contextlib
import selectors
import shutil
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import Cluster, own_address
from harness import (
    Node,
    assert_all_fail,
    await_condition,
    flip_a_bit,
    on_all,
    restore,
    save,
    together,
)
from test_metrics import get

import epochd

QUICK = ("--failure-timeout", "1s")


@pytest.mark.parametrize("call", ["write", "sync"])
def test_a_node_with_a_hung_disk_is_avoided_and_named(scratch, call):
    with Cluster(scratch, 0, flags=QUICK) as cluster:
        pages = [own_address() for _ in range(3)]
        alpha, sick, sound = (cluster.add("--metrics", page) for page in pages)
        job = alpha.join(copies=2, keep=None)
        save(job, 0)
        assert sick.stored()
        sick.set_fault("jam", call, "jobs")
        save(job, 1)
        assert f"node {sick.name} is too slow" in alpha.log
        assert f"node {sick.name} is too slow" in get(pages[0], "/health")[1]
        stored = sick.stored()
        save(job, 2)
        assert sick.stored() == stored
        assert {*cluster.checkpoints()[-1]["nodes"]} == {"alpha", sound.name}

        page = pages[cluster.nodes.index(sick)]
        await_condition(lambda: get(page, "/health") == (503, "the disk is stuck here\n"))
        assert "is stuck" in cluster.membership(sound)[sick.name]["problem"]
        sick.clear_fault()
        await_condition(lambda: get(page, "/health")[0] == 200)


def test_nodes_that_are_switched_off_are_tried_side_by_side(scratch):
    with Cluster(scratch, 9) as cluster, contextlib.ExitStack() as stack:
        alpha, *others = cluster
        for node in cluster:
            node.kill()
        # To a node that calls them, these are as silent as machines without power.
        silent = stack.enter_context(selectors.DefaultSelector())
        for node in others:
            host, port = node.address.split(":")
            listener = stack.enter_context(socket.create_server((host, int(port))))
            silent.register(listener, selectors.EVENT_READ)
        alpha.flags = (*alpha.flags, "--failure-timeout", "20s")
        alpha.start()
        job = alpha.join(copies=None)
        saving = stack.enter_context(ThreadPoolExecutor(1)).submit(save, job, 1)
        await_condition(lambda: len(silent.select(0)) == len(others))
        assert "out of reach" not in alpha.log
        for key in list(silent.get_map().values()):
            key.fileobj.close()
        saving.result()


def identity_of(node):
    return (node.state / "epochd.store").read_text()


@pytest.mark.parametrize("original_is_up", [True, False])
def test_a_clone_takes_a_new_identity(cluster, scratch, original_is_up):
    alpha, beta, _ = cluster
    cluster.fill([1], [beta], copies=1)
    shutil.copytree(beta.state, scratch / "image")
    with beta.join() as job:
        save(job, restore(job) + 1)
    if not original_is_up:
        beta.stop()
    clone = cluster.add(state=scratch / "image")
    assert "takes a new identity" in clone.log
    assert identity_of(clone) != identity_of(beta)
    if not original_is_up:
        with clone.join() as job, pytest.raises(epochd.Unavailable, match="beta"):
            job.restore()
        beta.start()
    cluster.await_states()
    assert len(cluster.membership(alpha)) == 4
    assert cluster.restored([clone], copies=1) == 2


def listening_at(node, address):
    node.flags = (*node.flags, "--listen", address)


def test_nodes_come_back_with_each_others_addresses(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta, gamma], copies=1)
    beta.stop()
    gamma.stop()
    listening_at(beta, gamma.address)
    listening_at(gamma, beta.address)
    beta.start()
    jobs = cluster.join_all([alpha, beta], copies=1)
    assert_all_fail(on_all(jobs, restore), epochd.Unavailable, "gamma")
    gamma.start()
    cluster.await_states()
    assert together(jobs, restore) == [1, 1]


def test_a_twin_with_the_name_of_an_absent_node_does_not_replace_it(cluster, scratch):
    alpha, beta, _ = cluster
    cluster.fill([1], [beta], copies=1)
    beta.stop()
    (scratch / "twin").mkdir()
    twin = Node(scratch / "twin", name="beta", flags=beta.flags)
    listening_at(twin, own_address())
    with twin, alpha.join() as job, pytest.raises(epochd.Unavailable, match="beta"):
        job.restore()
    beta.start()
    await_condition(
        lambda: on_all([alpha], lambda node: node.ctl("verify", "job").returncode) == [0]
    )
    assert alpha.restored() == 1


def add_node_that_ran_alone(cluster, scratch, name):
    (scratch / "alone").mkdir()
    with Node(scratch / "alone", name="delta") as alone:
        alone.fill([7], name=name)
    return cluster.add(state=alone.state)


def test_the_jobs_of_a_node_that_ran_alone_are_taken_in(cluster, scratch):
    jobs = cluster.join_all()
    together(jobs, lambda job: save(job, 1))
    stray = add_node_that_ran_alone(cluster, scratch, "its own")
    assert stray.restored(name="its own") == 7
    assert cluster.nodes[0].restored(name="its own") == 7
    together(jobs, lambda job: save(job, 2))


def test_a_node_whose_job_has_a_namesake_is_set_apart(cluster, scratch):
    cluster.fill([1])
    stray = add_node_that_ran_alone(cluster, scratch, "job")
    stored = stray.stored()
    with pytest.raises(epochd.Unavailable, match=r"set apart.*two different jobs"):
        stray.join()
    assert "set apart" in cluster.membership()["delta"]["problem"]
    assert cluster.restored(cluster.nodes[:3]) == 1
    cluster.fill([2], cluster.nodes[:3], name="new")
    assert stray.stored() == stored


def change_rows(statement):
    def harm(path):
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    return harm


HARMS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "first bit": flip_a_bit,
    "node": change_rows(
        "UPDATE entries SET value = x'00' WHERE CAST(key AS TEXT) LIKE '%/nodes/%'"
    ),
    "id": change_rows("UPDATE entries SET value = 'x' WHERE CAST(key AS TEXT) = 'cluster/id'"),
    "clock": change_rows("UPDATE clock SET revision = 1"),
    "table": change_rows("DROP TABLE entries"),
}


@pytest.mark.parametrize(
    ("name", "harm"),
    [("catalog.db", harm) for harm in HARMS] + [("epochd.store", harm) for harm in [*HARMS][:5]],
)
def test_a_lone_node_keeps_a_damaged_file_aside_and_resumes(node, name, harm):
    node.fill([1, 2])
    node.stop()
    path = node.state / name
    HARMS[harm](path)
    damaged = path.exists() and path.read_bytes()
    node.start()
    assert node.restored() == 2
    assert node.epochs() == [1, 2]
    if damaged:
        assert (node.state / f"{name}.damaged").read_bytes() == damaged


@pytest.mark.parametrize("harm", ["missing", "zeros"])
def test_a_catalog_that_is_harmed_while_in_use_is_rebuilt(node, harm):
    node.fill([1, 2])
    HARMS[harm](node.state / "catalog.db")
    assert node.restored() == 2


def test_verify_tells_a_holder_that_is_down_from_damage(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta], copies=3)
    gamma.kill()
    result = alpha.ctl("verify", "job")
    assert (result.returncode, "not all copies were read" in result.stdout) == (1, True)
    flip_a_bit(beta.path_of(1) / "chief/model")
    assert alpha.ctl("verify", "job").returncode == 4


def test_what_a_restore_has_fetched_is_recorded(cluster):
    alpha, beta, gamma = cluster
    cluster.fill([1], [beta], copies=1)
    assert cluster.restored([gamma], copies=1) == 1
    await_condition(lambda: {*cluster.checkpoints()[0]["nodes"]} == {"beta", "gamma"})
    flip_a_bit(gamma.path_of(1) / "chief/model")
    assert alpha.ctl("verify", "job").returncode == 4
