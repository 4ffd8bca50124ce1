"""A daemon with the system unit's capabilities, or with none, and workers of other users."""

import os
import shutil
from pathlib import Path

import pytest
from harness import BUILD, Node, await_condition, mounted, run

import epochd

pytestmark = pytest.mark.root

DAEMON, ALICE, BOB = 60001, 60002, 60003
CAPABILITIES = "+chown,+dac_override,+fowner,+lease"


def as_user(uid):
    return ("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups")


def unprivileged_node(scratch, *options, **settings):
    """The programs are copied, since these users may not be able to reach the build."""
    for program in ("epochd", "epochctl"):
        shutil.copy(BUILD / program, scratch)
    os.chown(scratch, DAEMON, DAEMON)
    return Node(scratch, command=(*as_user(DAEMON), *options, scratch / "epochd"), **settings)


def system_node(scratch, **settings):
    options = (f"--inh-caps={CAPABILITIES}", f"--ambient-caps={CAPABILITIES}")
    return unprivileged_node(scratch, *options, **settings)


def worker_of(node, uid):
    worker = node.worker()
    worker.run(
        f"import numpy, epochd._binding.arrays; epochd._binding.native.library(); os.setuid({uid})"
    )
    return worker


def test_users_see_and_touch_only_their_own_jobs(scratch):
    with system_node(scratch) as node:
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
        node.await_cleanup()


def test_a_copy_on_another_node_belongs_to_its_user_alone(cluster):
    alpha, beta, _ = cluster
    worker_of(alpha, ALICE).run("with epochd.join('job', copies=3) as job: save(job, 1)")
    path = worker_of(beta, ALICE).run("job = epochd.join('job'); restore(job); job.restore().path")
    assert (path / "model").stat().st_uid != ALICE
    with pytest.raises(PermissionError):
        worker_of(beta, BOB).run(f"Path('{path}/model').read_text()")


CHANGES = (
    "(part / 'model').chmod(0o666)",
    "(part / 'model').write_text('')",
    "(part / 'model').unlink()",
    "(part / 'new').touch()",
    "part.chmod(0o777)",
    "part.rename(part.with_name('other'))",
    "part.parents[2].rename(part.parents[3] / 'hidden')",
    "part.parents[3].chmod(0o777)",
)


@pytest.mark.parametrize("change", CHANGES)
def test_not_even_its_owner_can_change_a_checkpoint(scratch, change):
    with system_node(scratch) as node:
        alice = worker_of(node, ALICE)
        alice.run("job = epochd.join('job'); save(job, 0); part = job.restore().path")
        with pytest.raises(PermissionError):
            alice.run(change)
        assert alice.run("restore(job)") == 0


def test_descriptors_that_a_worker_keeps_change_nothing_after_the_hand_over(scratch):
    with system_node(scratch) as node:
        alice = worker_of(node, ALICE)
        alice.run("""
job = epochd.join("job")
with job.backup(0) as backup:
    (backup.path / "open").write_text("saved")
    (backup.path / "closed").write_text("saved")
    writer = os.open(backup.path / "open", os.O_WRONLY)
    reader = os.open(backup.path / "closed", os.O_RDONLY)
    directory = os.open(backup.path, os.O_RDONLY)
os.write(writer, b"later")
""")
        for change in (
            "os.fchmod(reader, 0o666)",
            "os.open(f'/proc/self/fd/{reader}', os.O_WRONLY)",
            "os.unlink('closed', dir_fd=directory)",
            "os.mkdir('new', dir_fd=directory)",
        ):
            with pytest.raises(PermissionError):
                alice.run(change)
        texts = alice.run("[file.read_text() for file in job.restore().path.iterdir()]")
        assert texts == ["saved", "saved"]


def test_a_link_in_a_save_never_has_the_daemon_touch_its_target(scratch):
    with system_node(scratch) as node:
        own = scratch / "own"
        own.write_text("outside")
        os.chown(own, ALICE, ALICE)
        before = own.stat()
        alice = worker_of(node, ALICE)
        alice.run("job = epochd.join('job')")
        alice.run(f"with job.backup(0) as b: os.link('{own}', b.path / 'model')")
        assert alice.run("(job.restore().path / 'model').read_text()") == "outside"
        for target in (own, scratch):
            with pytest.raises(epochd.Invalid, match="symbolic link"):
                alice.run(f"with job.backup(1) as b: os.symlink('{target}', b.path / 'model')")
        alice.run("job.delete_backup(); job.close()")
        after = own.stat()
        assert (after.st_uid, after.st_mode, after.st_nlink) == (ALICE, before.st_mode, 1)


def test_another_user_can_open_nothing_of_a_job_even_knowing_its_paths(scratch):
    with system_node(scratch) as node:
        worker_of(node, ALICE).run("""
os.umask(0)
job = epochd.join("secret")
save(job, 0)
backup = job.backup(1).__enter__()
(backup.path / "model").write_text("secret")
""")
        readable = worker_of(node, BOB).run(
            f"[p for p in {list(map(str, node.state.rglob('*')))} if os.access(p, os.R_OK)]"
        )
        assert {Path(path).name for path in readable} <= {
            "empty",
            "epochd.nodes",
            "epochd.store",
            "epochd.lock",
        }


def test_a_store_that_was_copied_without_its_access_lists_lets_its_users_in(scratch):
    with system_node(scratch) as node:
        worker_of(node, ALICE).run("with epochd.join('job') as job: save(job, 0)")
        node.stop()
        os.removexattr(node.state / f"users/{ALICE}", "system.posix_acl_access")
        node.start()
        model = "(epochd.latest('job').path / 'model').read_text()"
        assert worker_of(node, ALICE).run(model) == "model 0"


def test_without_access_lists_users_are_still_kept_apart(scratch):
    with mounted(scratch / "disk", "-t", "ramfs", "ramfs") as disk:
        os.chown(disk, DAEMON, DAEMON)
        with system_node(scratch, state=disk / "state") as node:
            alice = worker_of(node, ALICE)
            path = alice.run("job = epochd.join('job'); save(job, 0); job.restore().path")
            assert alice.run("restore(job)") == 0
            with pytest.raises(PermissionError):
                alice.run(f"Path('{path}/model').chmod(0o666)")
            with pytest.raises(PermissionError):
                worker_of(node, BOB).run(f"Path('{path}/model').read_text()")


def test_one_user_at_their_quotas_leaves_another_theirs(scratch):
    quotas = ("--user-connections", 2, "--user-disk", "3M", "--user-snapshot-memory", "3M")
    with system_node(scratch, flags=quotas) as node:
        alice, bob = worker_of(node, ALICE), worker_of(node, BOB)
        fill = "job = epochd.join('job'); job.snapshot(0, {'w': numpy.ones(1 << 18)}); job.wait()"
        alice.run(f"{fill}; second = epochd.join('second')")
        with pytest.raises(epochd.Busy, match="limit of 2 connections"):
            alice.run("epochd.join('third')")
        with pytest.raises(epochd.NoSpace, match=f"uid {ALICE}"):
            alice.run("second.snapshot(0, {'w': numpy.ones(1 << 18)}); second.wait()")
        bob.run(fill)
        assert node.slots() == 2
        alice.run("second.close()")
        await_condition(lambda: alice.run("outcomes(lambda: epochd.latest('none')) == [None]"))


def test_daemons_of_different_uids_share_an_archive_through_a_group(scratch):
    """As on NFS, no capability counts there."""
    group, archive = 60010, scratch / "archive"
    archive.mkdir()
    os.chown(archive, 0, group)
    archive.chmod(0o2770)

    for epoch, uid in enumerate((ALICE, BOB, ALICE)):
        (directory := scratch / str(epoch)).mkdir()
        os.chown(directory, uid, uid)
        shutil.copy(BUILD / "epochd", directory)
        command = ("setpriv", f"--reuid={uid}", f"--regid={uid}", f"--groups={group}")
        flags = ("--archive", archive, "--archive-keep", 1)
        with Node(directory, command=(*command, directory / "epochd"), flags=flags) as node:
            if epoch == 0:
                worker_of(node, uid).run("job = epochd.join('job', keep=1); save(job, 0)")
                continue
            rows = await_condition(lambda: node.report("jobs"))
            assert node.report("verify", "job", f"--user={ALICE}")[0]["archived"]
            assert rows[0]["saved_epoch"] == 0
            if uid == BOB:
                worker_of(node, uid).run("save(epochd.join('job'), 5)")
            else:
                node.report("delete-backup", "job", f"--user={BOB}")
                await_condition(lambda: not [*archive.glob(f"users/{BOB}/jobs/*/*")])
    assert run(*as_user(DAEMON), "ls", archive).returncode != 0
