"""The example Job under the chart's daemons. One Kubernetes serves all, so use one process."""

import contextlib
import http.client
import itertools
import os
import re
import shutil

import images
import pytest
from etcd import Etcd
from example_job import RANKS, UID, ExampleJob, epochctl
from harness import BUILD, scratch_directory, succeed
from isolation import private_network
from kube import FIRST_ADDRESS, Kubernetes, eventually, has_condition
from s3 import BUCKET, Minio
from tools import CHART, CONDA, DEBIAN

pytestmark = [
    pytest.mark.root,
    pytest.mark.skipif(not DEBIAN.exists(), reason="this test needs Kubernetes"),
]

HEAD = {"head": FIRST_ADDRESS}
STEPS = 400
_numbers = itertools.count()


@pytest.fixture(scope="module")
def booted():
    with scratch_directory() as building, scratch_directory() as directory:
        archives = images.build(building, succeed(BUILD / "epochd", "--version").split()[1])
        with private_network(), Kubernetes(directory, archives) as kubernetes:
            yield kubernetes


def remove_all(kubernetes):
    """The jobs and the daemons, with their directories."""
    kubernetes.kubectl("delete", "jobs", "--all", "--all-namespaces", "--cascade=foreground")
    kubernetes.helm("uninstall", "epochd", "--ignore-not-found")
    eventually(lambda: not kubernetes.get("pods"))
    for node in ("first", "second"):
        shutil.rmtree(kubernetes.state_directory(node), ignore_errors=True)


@contextlib.contextmanager
def cleaned_up(kubernetes):
    try:
        yield kubernetes
    finally:
        print(kubernetes.attempt("get", "pods", "--all-namespaces", "--output=wide").stdout)
        print(kubernetes.attempt("logs", "daemonset/epochd", "--all-pods").stdout)
        print(kubernetes.attempt("events", "--all-namespaces", "--types=Warning").stdout)
        remove_all(kubernetes)


@pytest.fixture
def kubernetes(booted, unbroken):
    with cleaned_up(booted):
        yield booted


def new_job(kubernetes):
    return ExampleJob(kubernetes, f"team-{next(_numbers)}")


@pytest.fixture(scope="module")
def unbroken(booted):
    """The digest of each rank's weights."""
    with cleaned_up(booted):
        booted.install(catalog=HEAD)
        job = new_job(booted)
        job.apply()
        job.await_end()
        assert job.first_steps() == [0, 0]
        assert len(set(job.digests())) == len(RANKS)
        return job.digests()


@pytest.fixture
def job(kubernetes):
    return new_job(kubernetes)


def assert_resumes(job, unbroken):
    """Gives the step from which it did."""
    job.await_end()
    (step,) = set(job.first_steps())
    assert 0 < step < STEPS
    assert job.digests() == unbroken
    return step


def daemon_pod(kubernetes):
    (pod,) = kubernetes.get("pods")
    return pod


def restarts(kubernetes):
    return daemon_pod(kubernetes)["status"]["containerStatuses"][0]["restartCount"]


def is_healthy(port):
    with contextlib.closing(http.client.HTTPConnection(FIRST_ADDRESS, port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200


def test_a_job_whose_pod_is_deleted_resumes_with_no_step_lost(kubernetes, job, unbroken):
    kubernetes.install(catalog=HEAD)
    job.apply()
    job.await_save()
    assert {rank["node"] for rank in job.show()["ranks"]} == {"first"}
    job.kubectl("delete", "pod", job.pod_name(1))
    assert assert_resumes(job, unbroken) == job.stopped_after(0) + 1
    assert not job.await_end().get("failed")


def test_a_job_whose_rank_is_killed_resumes_from_its_last_save(kubernetes, job, unbroken):
    kubernetes.install(catalog=HEAD)
    job.apply()
    job.await_save()
    kubernetes.signal_container(job.pods(0)[0], "KILL")
    assert assert_resumes(job, unbroken) % 20 == 0
    assert "PeerLost" in job.log(1, 0)
    assert job.await_end()["failed"] == len(RANKS)


def test_a_job_outlives_the_deletion_of_its_daemons_pod(kubernetes, job, unbroken):
    # So that its calls wait for the next pod, however busy the machine is.
    kubernetes.install(catalog=HEAD, settings={"failure-timeout": "20s"})
    job.apply()
    job.await_save()
    before = daemon_pod(kubernetes)["metadata"]["name"]
    nodes = epochctl(kubernetes, "nodes")
    kubernetes.kubectl("delete", "pod", before)
    job.await_end()
    assert job.digests() == unbroken
    assert job.first_steps() == [0, 0]
    assert daemon_pod(kubernetes)["metadata"]["name"] != before
    assert job.row()["attempt"] == 2
    assert [(node["name"], node["address"]) for node in epochctl(kubernetes, "nodes")] == [
        (node["name"], node["address"]) for node in nodes
    ]


def test_pods_that_come_before_their_daemon_wait_for_it(kubernetes, job, unbroken):
    kubernetes.state_directory("first").mkdir()
    job.apply()

    def is_waiting(rank):
        states = [pod["status"].get("initContainerStatuses") for pod in job.pods(rank)]
        return any(state and "running" in state[0]["state"] for state in states)

    eventually(lambda: all(map(is_waiting, RANKS)))
    # One that ignored SIGTERM would stay for the whole grace period.
    job.kubectl("delete", "pod", job.pod_name(0), "--timeout=60s")
    kubernetes.install(catalog=HEAD)
    assert not job.await_end().get("failed")
    assert job.digests() == unbroken


def test_the_daemon_has_four_capabilities_and_can_write_only_its_directories(kubernetes):
    kubernetes.install(catalog=HEAD)
    inside = ("exec", "daemonset/epochd", "--")
    status = dict(
        re.findall(r"(\w+):\s+(\w+)", kubernetes.kubectl(*inside, "cat", "/proc/1/status"))
    )
    assert (status["Name"], status["Uid"]) == ("epochd", "7470")
    assert int(status["CapEff"], 16) == int(status["CapBnd"], 16) == 1 << 28 | 0b1011
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    on_disk = ("findmnt", "-rn", "--options=rw", "--types=noproc,tmpfs,devpts,mqueue", "-oTARGET")
    writable = set(kubernetes.kubectl(*inside, *on_disk).split())
    assert writable - {"/etc/hosts", "/dev/termination-log"} == {"/var/lib/epochd"}


def test_a_daemon_that_hangs_is_restarted(kubernetes):
    kubernetes.install(catalog=HEAD)
    kubernetes.signal_container(daemon_pod(kubernetes), "STOP")
    eventually(lambda: restarts(kubernetes) == 1 and has_condition(daemon_pod(kubernetes), "Ready"))
    assert not epochctl(kubernetes, "status")["workers"]


def test_an_upgrade_keeps_the_key_and_takes_the_new_settings(kubernetes, scratch):
    def key():
        return kubernetes.kubectl("get", "secret", "epochd-key", "--output=jsonpath={.data}")

    kubernetes.install(catalog=HEAD)
    before = key()
    archive = {"volume": {"hostPath": {"path": str(scratch)}}}
    kubernetes.install(
        catalog=HEAD, archive=archive, metricsPort=9470, settings={"disk-reserve": "1G"}
    )
    assert key() == before
    assert epochctl(kubernetes, "status")["disk_reserve_bytes"] == 1 << 30
    eventually(lambda: is_healthy(9470) and any(scratch.iterdir()))

    rendered = kubernetes.helm("template", "epochd", CHART, f"--set=catalog.head={FIRST_ADDRESS}")
    applied = kubernetes.attempt("apply", "--filename=-", stdin=None, input=rendered)
    assert "immutable" in applied.stderr
    assert key() == before


def test_a_job_resumes_with_its_catalog_in_etcd(kubernetes, job, unbroken, scratch, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{DEBIAN}/bin")
    with Etcd(scratch, tls=True) as etcd:
        files = {"ca.crt": "ca.crt", "tls.crt": "client.crt", "tls.key": "client.key"}
        sources = [f"--from-file={key}={etcd.directory / file}" for key, file in files.items()]
        kubernetes.kubectl("create", "secret", "generic", "etcd", *sources)
        catalog = {"etcd": {"endpoints": etcd.addresses, "tlsSecret": "etcd"}}

        # Neither a start nor a rollout needs etcd.
        for member in range(3):
            etcd.kill(member)
        kubernetes.install(catalog=catalog)
        kubernetes.install(catalog=catalog, settings={"log-level": "debug"})
        assert epochctl(kubernetes, "status")["catalog_problem"]
        for member in range(3):
            etcd.start(member)
        eventually(lambda: not epochctl(kubernetes, "status")["catalog_problem"])

        job.apply()
        job.await_save()
        job.kubectl("delete", "pod", job.pod_name(0))
        assert assert_resumes(job, unbroken) == job.stopped_after(1) + 1
        assert any(key.startswith("/epochd/") for key in etcd.list_keys())
        assert not (kubernetes.state_directory("first") / "catalog.db").exists()
        assert restarts(kubernetes) == 0


def test_a_job_resumes_from_s3_on_a_wiped_node(kubernetes, job, unbroken, scratch, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{CONDA}")
    with Minio(scratch) as store:
        variables = [f"--from-literal={name}={value}" for name, value in store.environment.items()]
        kubernetes.kubectl("create", "secret", "generic", "s3", *variables)
        values = {"catalog": HEAD, "archive": {"s3": f"s3://{BUCKET}/a", "s3Secret": "s3"}}
        kubernetes.install(**values)
        job.apply()
        job.await_save()
        job.delete()
        saved_step = job.row()["saved_step"]

        remove_all(kubernetes)
        assert not kubernetes.state_directory("first").exists()
        assert store.list(f"a/users/{UID}/jobs/")
        kubernetes.install(**values)
        job.apply()
        assert assert_resumes(job, unbroken) == saved_step + 1


def test_a_job_moves_to_the_head_when_its_node_is_drained_and_lost(kubernetes, job, unbroken):
    succeed(BUILD / "epochctl", "keygen", key := kubernetes.directory / "cluster.key")
    kubernetes.kubectl("create", "secret", "generic", "own-key", f"--from-file={key}")
    with kubernetes.second_node():
        kubernetes.install(catalog=HEAD, keySecret="own-key")
        kubernetes.kubectl("cordon", "first")
        try:
            job.apply()
            job.await_save()
        finally:
            kubernetes.kubectl("uncordon", "first")
        shown = job.show()
        assert {rank["node"] for rank in shown["ranks"]} == {"second"}
        assert sorted(shown["checkpoint"]["nodes"]) == ["first", "second"]
        kubernetes.kubectl("drain", "second", "--ignore-daemonsets")
        saved_step = job.row()["saved_step"]
    assert assert_resumes(job, unbroken) == saved_step + 1
    assert not job.await_end().get("failed")
