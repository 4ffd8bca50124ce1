"""The three catalogs under one contract, and what is particular to etcd."""

import base64
import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import Cluster
from etcd import Etcd, Relay
from harness import (
    BUILD,
    TEST_TIMEOUT,
    Node,
    await_condition,
    outcomes,
    restore,
    run,
    save,
    succeed,
    together,
)

import epochd


def assert_keeps_the_contract(scratch, flags):
    settings = run(BUILD / "epochd", "--check-config", *flags).stdout
    (scratch / "contract.ini").write_text(settings)
    succeed(BUILD / "test_catalog", env={"EPOCHD_TEST_CONFIG": str(scratch / "contract.ini")})


def test_the_contract_with_the_embedded_catalog(node, scratch):
    node.stop()
    assert_keeps_the_contract(scratch, ("--state-dir", node.state))


def test_the_embedded_catalog_takes_the_longest_path_that_sqlite_does(scratch):
    longest = scratch.resolve() / ("a" * 255)
    longest /= "b" * (493 - len(f"{longest}/"))
    with Node(scratch, state=longest) as node:
        node.fill([1])
    node.state = longest.rename(f"{longest}b")
    assert not node.try_to_start()
    assert "505 bytes; the limit is 504" in node.log


def test_a_catalog_that_is_replaced_under_the_daemon_is_opened_again(node, scratch):
    job = node.join()
    save(job, 1)
    shutil.copy(node.state / "catalog.db", scratch / "copy")
    (scratch / "copy").rename(node.state / "catalog.db")
    save(job, 2)
    node.end_workers()
    node.restart()
    assert node.restored() == 2


def test_the_contract_with_another_daemons_catalog(scratch):
    with Cluster(scratch, 2) as cluster:
        assert_keeps_the_contract(scratch, cluster.nodes[1].flags)


@pytest.mark.parametrize("tls", [False, True])
def test_the_contract_with_etcd(scratch, tls):
    with Etcd(scratch, tls=tls) as etcd:
        flags = ("--catalog", etcd.url, *etcd.daemon_flags)
        with Node(scratch, flags=flags) as node:
            node.fill([1])
        assert_keeps_the_contract(scratch, flags)
        if tls:
            with Node(scratch, flags=(*flags[:4], "--failure-timeout", "500ms")) as stranger:
                assert "etcd at" in stranger.report("status")["catalog_problem"]


def test_clusters_share_an_etcd_under_their_prefixes(scratch):
    with Etcd(scratch) as etcd:
        for epoch, prefix in enumerate(("", "/team/b")):
            flags = ("--catalog", etcd.url + prefix)
            with Node(scratch, state=scratch / f"state{epoch}", flags=flags) as node:
                node.fill([epoch])
                assert node.epochs() == [epoch]
        assert {key.split("cluster/")[0].split("jobs/")[0] for key in etcd.list_keys()} == {
            "/epochd/",
            "/team/b/",
        }


def test_saves_go_on_through_compaction_and_the_loss_of_each_member(scratch):
    with Etcd(scratch) as etcd, Cluster(scratch, 2, catalog=etcd.url) as cluster:
        jobs = cluster.join_all(keep=None)
        for member in range(3):
            together(jobs, lambda job, epoch=2 * member: save(job, epoch))
            etcd.compact()
            etcd.kill(member)
            await_condition(etcd.leader)
            together(jobs, lambda job, epoch=2 * member + 1: save(job, epoch))
            etcd.start(member)
            await_condition(etcd.leader)
        assert cluster.epochs() == list(range(6))
        assert cluster.add().name == "gamma"


def test_a_frozen_member_is_passed_over(scratch):
    with Etcd(scratch) as etcd, Cluster(scratch, 1, catalog=etcd.url) as cluster:
        cluster.fill([1])
        etcd.freeze(0)
        assert cluster.restored() == 1
        etcd.kill(0)


def test_a_commit_whose_answer_is_lost_is_found_to_have_been_made(scratch):
    """etcd refuses the second try as it would a rival's, and libcurl may hide the first."""
    with (
        Etcd(scratch) as etcd,
        Relay(etcd) as relay,
        Node(scratch, flags=("--catalog", relay.url)) as node,
    ):
        job = node.join(keep=1)
        save(job, 1)
        relay.loses_next_change = True
        save(job, 2)
        assert not relay.loses_next_change
        assert restore(job) == 2
        assert node.epochs() == [2]


def test_without_a_quorum_a_job_is_unavailable_and_not_fresh(scratch):
    flags = ("--failure-timeout", "1s")
    with Etcd(scratch) as etcd, Node(scratch, flags=("--catalog", etcd.url, *flags)) as node:
        node.fill([1])
        etcd.kill(0)
        etcd.kill(1)
        with pytest.raises(epochd.Unavailable, match="etcd at"):
            node.join(timeout=3)
        etcd.start(0)
        await_condition(lambda: node.ctl("jobs").returncode == 0)
        assert node.restored() == 1


def test_a_full_etcd_refuses_saves_but_not_restores_and_recovers(scratch):
    with (
        Etcd(scratch, flags=("--quota-backend-bytes=2000000",)) as etcd,
        Node(scratch, flags=("--catalog", etcd.url)) as node,
    ):
        job = node.join()
        save(job, 1)
        ballast = base64.b64encode(bytes(200_000)).decode()

        def is_full():
            with contextlib.suppress(OSError):
                etcd.call("kv/put", key="eA==", value=ballast)
            return etcd.call("maintenance/alarm", action="GET").get("alarms")

        await_condition(is_full)
        with pytest.raises(epochd.NoSpace, match="auto-compaction-retention"):
            save(job, 2)
        assert restore(job) == 1

        etcd.compact()
        for member in range(3):
            etcd.call("maintenance/defragment", member)
        for alarm in etcd.call("maintenance/alarm", action="GET")["alarms"]:
            etcd.call("maintenance/alarm", action="DEACTIVATE", **alarm)
        assert outcomes(lambda: save(job, 2)) == [None]
        assert node.epochs() == [1, 2]


def test_a_certificate_that_etcds_gateway_cannot_use_is_named(scratch):
    with Etcd(scratch, tls=True, server_usage="serverAuth") as etcd:
        flags = ("--catalog", etcd.url, *etcd.daemon_flags, "--failure-timeout", "500ms")
        with Node(scratch, flags=flags) as node:
            assert "must allow clientAuth" in node.report("status")["catalog_problem"]


def test_readers_of_hundreds_of_jobs_share_a_stream(scratch):
    names = [f"job {number}" for number in range(200)]
    with (
        Etcd(scratch) as etcd,
        Node(scratch, flags=("--catalog", etcd.url)) as node,
        ThreadPoolExecutor(len(names)) as pool,
    ):

        def first_epoch(name):
            return next(epochd.watch(name, address=node.socket, timeout=TEST_TIMEOUT)).epoch

        def count(kind, wanted):
            paths = Path(f"/proc/{node.process.pid}").glob(kind)
            return sum(wanted in path.read_text() for path in paths)

        readers = [pool.submit(first_epoch, name) for name in names]
        await_condition(lambda: node.report("status")["users"][0]["connections"] > len(names))
        for epoch, name in enumerate(names):
            node.fill([epoch], 2 if epoch == 0 else 1, name=name)
        assert [reader.result() for reader in readers] == list(range(len(names)))
        # One for the membership and one for these jobs. An ended one's may not be idle yet.
        assert 1 <= count("task/*/comm", "epochd-watch") <= 4
