"""Keys, and workers and operators that come over TCP."""

import os
import socket
import ssl
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cluster import Cluster, keygen, own_address
from harness import BUILD, TEST_TIMEOUT, restore, run, save

import epochd


@pytest.fixture
def head(scratch):
    with Cluster(scratch, 1) as cluster:
        (node,) = cluster
        node.key = cluster.key
        yield node


def over_tcp(node, key, *arguments):
    place = {"EPOCHD_ADDRESS": f"tcp://{node.address}", "EPOCHD_KEY_FILE": str(key)}
    return run(BUILD / "epochctl", *arguments, env=place)


def connect(node):
    host, port = node.address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), TEST_TIMEOUT)


def test_a_worker_comes_over_tcp_and_rides_out_a_restart(head, monkeypatch):
    monkeypatch.setenv("EPOCHD_KEY_FILE", str(head.key))
    job = head.join(address=f"tcp://{head.address}")
    job.snapshot(0, {"weights": np.arange(9)})
    assert list(job.restore().tensors()["weights"]) == list(range(9))
    assert head.slots() == 0
    head.restart()
    save(job, 1)
    assert restore(job) == 1
    assert f"pid {os.getpid()}" in over_tcp(head, head.key, "delete-backup", "job").stderr


def test_a_users_key_gives_that_users_rights_alone(head, scratch):
    head.fill([1])
    key = keygen(scratch / "user", "--user", "60002", "--key-file", head.key)
    assert over_tcp(head, key, "jobs").stdout == "No jobs.\n"
    for command in (["ls", "job", f"--user={os.geteuid()}"], ["rebuild"], ["drain", "alpha"]):
        assert "only root" in over_tcp(head, key, *command).stderr

    key.write_text(key.read_text().replace("uid:60002", "uid:0"))
    assert "the key was refused" in over_tcp(head, key, "ping").stderr
    refused = run(BUILD / "epochctl", "keygen", scratch / "x", "--user", "0", "--key-file", key)
    assert "not the cluster's key" in refused.stderr


def test_a_users_key_cannot_stand_for_a_node(head, scratch):
    secret = keygen(scratch / "user", "--user", "7", "--key-file", head.key).read_text().split()[2]
    client = ("openssl", "s_client", "-quiet", "-connect", head.address, "-alpn", "epochd-catalog")
    assert run(*client, "-psk_identity", "uid:7", "-psk", secret).stdout == ""
    assert "it has a user's key, and a node needs the cluster's" in head.log


@pytest.mark.parametrize("purpose", ["link", "transfer"])
def test_a_node_that_sends_no_version_is_hung_up_on_at_once(scratch, purpose):
    with Cluster(scratch, 1, flags=("--failure-timeout", "1h")) as cluster:
        (node,) = cluster
        secret = cluster.key.read_text().split()[2]
        client = ("openssl", "s_client", "-quiet", "-connect", node.address, "-psk", secret)
        assert run(*client, "-psk_identity", "cluster", "-alpn", f"epochd-{purpose}").stdout == ""
        assert "it runs epochd 0.1.0 (peer protocol 1), and this node runs epochd" in node.log


def test_a_wrong_key_or_none_gets_nothing(head, scratch):
    result = over_tcp(head, keygen(scratch / "other"), "status")
    assert (result.returncode, result.stdout) == (1, "")
    assert "keys of one cluster" in result.stderr
    assert "its key is wrong" in head.log
    assert "set EPOCHD_KEY_FILE" in over_tcp(head, "", "status").stderr

    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    with connect(head) as connection, pytest.raises(ssl.SSLError):
        trusting.wrap_socket(connection)
    with connect(head) as connection:
        connection.sendall(b"\0\0\0\6\x0a\4\x08\1\x10\1")
        assert b"alpha" not in read_until_closed(connection)


def read_until_closed(connection):
    try:
        return connection.makefile("rb").read()
    except ConnectionResetError:
        return b""


def test_callers_that_never_finish_their_handshake_keep_nobody_out(head):
    idlers = [connect(head) for _ in range(300)]
    assert over_tcp(head, head.key, "ping").returncode == 0
    assert idlers[0].recv(1) == b""
    for idler in idlers:
        idler.close()


def test_without_a_key_nothing_listens(node):
    sockets = {path.readlink().name for path in Path(f"/proc/{node.process.pid}/fd").iterdir()}
    tables = Path("/proc/net/tcp").read_text().splitlines()[1:]
    assert not sockets & {f"socket:[{line.split()[9]}]" for line in tables}
    result = run(BUILD / "epochd", "--state-dir", node.state, "--listen", own_address())
    assert (result.returncode, "keygen" in result.stderr) == (2, True)


def test_a_key_file_that_others_can_read_is_refused(head, scratch, monkeypatch):
    head.key.chmod(0o640)
    assert "chmod 600" in over_tcp(head, head.key, "ping").stderr
    monkeypatch.setenv("EPOCHD_KEY_FILE", str(head.key))
    with pytest.raises(epochd.Denied, match="chmod 600"):
        head.join(address=f"tcp://{head.address}")
    places = ("--state-dir", scratch / "second", "--socket", scratch / "second.sock")
    result = run(BUILD / "epochd", *places, "--listen", own_address(), "--key-file", head.key)
    assert (result.returncode, "chmod 600" in result.stderr) == (1, True)


def test_a_key_file_as_it_may_be_pasted_works_and_is_never_overwritten(head):
    line = head.key.read_text()
    assert run(BUILD / "epochctl", "keygen", head.key).returncode == 1
    assert head.key.read_text() == line
    *words, secret = line.split()
    head.key.write_text(f"\ufeff {'  '.join(words)} {secret.upper()}\r\n\r\n")
    assert over_tcp(head, head.key, "ping").returncode == 0
    head.key.write_text(line[:-3])
    assert "not a key file" in over_tcp(head, head.key, "ping").stderr


@pytest.mark.root
def test_nodes_meet_by_ipv4_ipv6_and_name(scratch):
    """In a network namespace, since these addresses are not ours alone outside one."""
    holder = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    with holder, Cluster(scratch, 0) as cluster:
        assert holder.stdout.readline()
        command = ("nsenter", f"--net=/proc/{holder.pid}/ns/net", BUILD / "epochd")
        for address in ("[::1]:7001", "localhost:7002", "127.0.0.1:7003"):
            cluster.add(address=address, command=command)
        cluster.fill([1], copies=3)
        assert cluster.checkpoints()[0]["copies"] == 3
