"""Changing the cluster key, and revoking a user's, by the steps of the manual."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import Cluster, keygen
from harness import BUILD, await_condition, restore, run, save, succeed, together
from test_transport import over_tcp

import epochd


def change(path, *options):
    return succeed(BUILD / "epochctl", "keys", path, *options)


def user_key(cluster, name, uid):
    return keygen(cluster.directory / name, "--user", uid, "--key-file", cluster.key)


def restart_all(cluster, shown):
    for node in cluster:
        node.restart()
    assert {row["keys"] for row in cluster.membership().values()} == {shown}


def test_the_cluster_key_changes_and_a_users_is_revoked_while_jobs_save(scratch, monkeypatch):
    with Cluster(scratch, flags=("--failure-timeout", "30s")) as cluster:
        alpha, beta, gamma = cluster
        (old := scratch / "old").write_text(cluster.key.read_text())
        old.chmod(0o600)
        own, others = user_key(cluster, "own", os.geteuid()), user_key(cluster, "others", 8)
        monkeypatch.setenv("EPOCHD_KEY_FILE", str(own))
        jobs = cluster.join_all([beta, gamma])
        remote = gamma.join("remote", address=f"tcp://{gamma.address}", copies=2)

        def administer():
            change(cluster.key, "--add")
            restart_all(cluster, "1, accepts 2")
            change(cluster.key, "--switch")
            restart_all(cluster, "2, accepts 1")
            assert over_tcp(alpha, others, "ping").returncode == 0
            user_key(cluster, "new", os.geteuid()).replace(own)
            leaked = user_key(cluster, "leaked", 7)
            change(cluster.key, "--retire")
            change(cluster.key, "--revoke", "7")
            restart_all(cluster, "2, 1 revoked")
            return leaked

        with ThreadPoolExecutor(1) as pool:
            steps, epoch = pool.submit(administer), 0
            while not steps.done():
                epoch += 1
                together([*jobs, remote], lambda job, epoch=epoch: save(job, epoch))
        leaked = steps.result()
        assert together([*jobs, remote], restore) == [epoch] * 3
        assert alpha.report("report")["total"]["failures"] == 0

        for node, key, cause in (
            (alpha, old, "it needs cluster key 1, which this node's key file has retired"),
            (beta, others, "has retired"),
            (gamma, leaked, "its key, of uid 7, was revoked"),
        ):
            assert "the key was refused" in over_tcp(node, key, "ping").stderr
            await_condition(lambda node=node, cause=cause: cause in node.log)
        assert over_tcp(gamma, user_key(cluster, "reissued", 7), "jobs").stdout == "No jobs.\n"

        # The name of the next key, with the secret of the revoked one.
        leaked.write_text(leaked.read_text().replace("uid:7.2", "uid:7.2.2"))
        assert over_tcp(gamma, leaked, "ping").returncode == 1


def test_a_worker_whose_key_is_revoked_is_told_so(scratch, monkeypatch):
    with Cluster(scratch, 1, flags=("--failure-timeout", "2s")) as cluster:
        (node,) = cluster
        monkeypatch.setenv("EPOCHD_KEY_FILE", str(user_key(cluster, "own", os.geteuid())))
        job = node.join(address=f"tcp://{node.address}")
        change(cluster.key, "--revoke", os.geteuid())
        node.restart()

        def is_told():
            with pytest.raises(epochd.Error) as raised:
                save(job, 0)
            return "revoked" in str(raised.value)

        await_condition(is_told)


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        (["--switch"], "begin with --add"),
        (["--retire"], "begin with --add"),
        (["--add", "--add"], "a change is under way"),
        (["--add", "--retire"], "--switch comes first"),
        (["--add", "--switch", "--switch"], "go on with --retire"),
    ],
)
def test_a_step_out_of_order_changes_nothing(scratch, steps, complaint):
    key = keygen(scratch / "key")
    for step in steps[:-1]:
        change(key, step)
    before = key.read_text()
    result = run(BUILD / "epochctl", "keys", key, steps[-1])
    assert (result.returncode, complaint in result.stderr) == (1, True)
    assert (key.read_text(), [*scratch.iterdir()]) == (before, [key])


@pytest.mark.root
def test_the_file_keeps_its_owner_and_its_link_and_may_be_pasted(scratch):
    os.chown(key := keygen(scratch / "key"), 60001, 0)
    (link := scratch / "link").symlink_to(key)
    change(link, "--add")
    change(link, "--revoke", "root")
    assert (link.is_symlink(), key.stat().st_uid, key.stat().st_mode & 0o777) == (
        True,
        60001,
        0o600,
    )
    described = change(key)
    assert described == "Nodes call with key 1, and accept key 2 too.\nRevoked: 1 key of root.\n"
    key.write_text("\ufeff" + key.read_text().replace("\n", " \r\n\r\n"))
    assert change(key) == described
