"""A daemon with the system unit's capabilities, or with none, and workers of other users."""

import os
import shutil

import pytest
from harness import BUILD, Node, run

import epochd

pytestmark = pytest.mark.root

DAEMON, ALICE, BOB = 60001, 60002, 60003
CAPABILITIES = "+chown,+dac_override,+fowner,+lease"


def as_user(uid):
    return ("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups")


def unprivileged_node(scratch, *options):
    """The programs are copied, since these users may not be able to reach the build."""
    for program in ("epochd", "epochctl"):
        shutil.copy(BUILD / program, scratch)
    os.chown(scratch, DAEMON, DAEMON)
    return Node(scratch, command=(*as_user(DAEMON), *options, scratch / "epochd"))


def worker_of(node, uid):
    worker = node.worker()
    worker.run(f"import numpy, epochd._arrays; epochd._native.library(); os.setuid({uid})")
    return worker


def test_users_see_and_touch_only_their_own_jobs(scratch):
    options = (f"--inh-caps={CAPABILITIES}", f"--ambient-caps={CAPABILITIES}")
    with unprivileged_node(scratch, *options) as node:
        alice, bob = worker_of(node, ALICE), worker_of(node, BOB)
        alice.run(
            "os.umask(0o077); job = epochd.join('job'); job.snapshot(0, {'w': numpy.ones(9)})"
        )
        assert alice.run("job.restore().tensors()['w'].sum()") == 9
        path = alice.run("save(job, 1); assert restore(job) == 1; job.restore().path")

        assert bob.run("job = epochd.join('job'); job.restore()") is None
        bob.run("job.delete_backup()")
        with pytest.raises(PermissionError):
            bob.run(f"Path('{path}/model').read_text()")
        for command in ("ls", "delete-backup"):
            ctl = (*as_user(BOB), scratch / "epochctl", "--address", node.socket)
            assert "only root" in run(*ctl, command, "job", f"--user={ALICE}").stderr
        assert len(node.report("verify", "job", f"--user={ALICE}")) == 2


def test_without_capabilities_a_daemon_serves_its_own_user_alone(scratch):
    with unprivileged_node(scratch) as node:
        with pytest.raises(epochd.Denied, match="start one of your own"):
            worker_of(node, ALICE).run("epochd.join('job')")
        owner = worker_of(node, DAEMON)
        weights = owner.run("""
job = epochd.join("job", keep=1)
for epoch in range(2):
    with job.backup(epoch) as backup:
        (backup.path / "locked").mkdir()
        (backup.path / "locked/model").write_text("weights")
        (backup.path / "locked/model").chmod(0)
        (backup.path / "locked").chmod(0)
(job.restore().path / "locked/model").read_text()
""")
        assert weights == "weights"
        node.await_no_litter()


def test_a_copy_on_another_node_belongs_to_its_user_alone(cluster):
    alpha, beta, _ = cluster
    worker_of(alpha, ALICE).run("with epochd.join('job', copies=3) as job: save(job, 1)")
    path = worker_of(beta, ALICE).run("job = epochd.join('job'); restore(job); job.restore().path")
    assert (path / "model").stat().st_uid == ALICE
    with pytest.raises(PermissionError):
        worker_of(beta, BOB).run(f"Path('{path}/model').read_text()")
