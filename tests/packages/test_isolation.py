"""What the system service refuses one user of another's job. Most tests run both ways round."""

import re
import types

import pytest
from harness import await_condition
from machine import UIDS

import epochd

pytestmark = pytest.mark.root

COMMANDS = (
    *("jobs", "ls secret", "show secret", "verify secret", "wait secret", "export secret copy"),
    *("backup secret", "stop secret", "pin secret 1", "rollback secret 1"),
    *("delete-backup secret", "rm secret"),
)


@pytest.fixture(params=[("alice", "bob"), ("bob", "alice")], ids="-".join)
def users(request):
    return types.SimpleNamespace(owner=request.param[0], other=request.param[1])


def start_saved_job(machine, user):
    worker = machine.worker(user)
    worker.run("job = epochd.join('secret'); save(job, 1)")
    return worker


def is_refused(machine, script, user):
    return re.search("Permission denied|not permitted", machine.attempt(script, user).stderr)


def by_socket(machine, user):
    return {}


def by_tcp(machine, user):
    key = f"/home/{user}/key"
    machine.run(f"""
        epochctl keygen /etc/epochd/cluster.key
        epochctl keygen {key} --user {user} --key-file /etc/epochd/cluster.key
        chown {user} {key}
    """)
    machine.configure("listen = localhost:7470\nkey-file = /etc/epochd/cluster.key\n")
    assert is_refused(machine, "cat /etc/epochd/cluster.key", user)
    return {"EPOCHD_ADDRESS": "tcp://localhost:7470", "EPOCHD_KEY_FILE": key}


@pytest.mark.parametrize("route", [by_socket, by_tcp])
def test_the_daemon_shows_and_gives_nothing(machine, users, route):
    way = route(machine, users.other)
    owner = start_saved_job(machine, users.owner)

    assert machine.report("jobs", users.other, **way) == []
    for command in COMMANDS:
        refused = machine.attempt(f"epochctl {command} --user {users.owner}", users.other, **way)
        assert (refused.returncode, "only root" in refused.stderr) == (1, True), command
    other = machine.worker(users.other, **way)
    assert other.run("epochd.latest('secret')") is None
    # The same name is another job.
    assert other.run("job = epochd.join('secret', fresh=True); job.restore()") is None
    other.run("save(job, 9); job.delete_backup(); job.close()")
    machine.run("epochctl rm secret --yes", users.other, **way)

    assert owner.run("restore(job)") == 1
    assert owner.run("save(job, 2); restore(job)") == 2


def test_the_file_system_shows_and_gives_nothing(machine, users):
    owner = machine.worker(users.owner)
    saved, open_backup = owner.run("""
os.umask(0)
job = epochd.join("secret")
save(job, 1)
saved = job.restore().path
saving = job.backup(2)
saved, saving.__enter__().path
""")
    scripts = (
        *(f"ls {place}" for place in (saved, *saved.parents[:-3], open_backup)),
        *(f"{verb} {saved}/model" for verb in ("cat", "echo >>", "chmod 666", "rm -f")),
        *(f"ln {saved}/model link", f"touch {saved}/new", f"touch {open_backup}/new"),
        f"mv /var/lib/epochd/users/{UIDS[users.owner]} /var/lib/epochd/users/moved",
        "cat /var/lib/epochd/catalog.db",
        f"ls /var/lib/epochd/marks/{UIDS[users.owner]}",
        f"ls /proc/{machine.service('MainPID')}/fd",
        "rm /run/epochd/epochd.sock",
    )
    for script in scripts:
        assert is_refused(machine, script, users.other), script
    assert (
        "secret" not in machine.attempt("journalctl; systemctl status epochd", users.other).stdout
    )


def test_not_even_its_owner_can_change_a_checkpoint(machine):
    alice = start_saved_job(machine, "alice")
    part = alice.run("job.restore().path")
    for change in ("echo >>model", "chmod u+w model", "rm -f model", "touch new", "chmod u+w ."):
        assert is_refused(machine, f"cd {part}; cat model; {change}", "alice"), change
    assert alice.run("restore(job)") == 1


def test_links_lead_the_daemon_nowhere(machine, users):
    """The targets are where the sandbox lets it write, so only its own care protects them."""
    owner = start_saved_job(machine, users.owner)
    theirs = owner.run("job.restore().path")
    machine.run("mkdir /var/lib/epochd/outside; echo untouched >/var/lib/epochd/outside/model")
    # Any change to a file, its mode or its owner moves this time.
    changes = f"find {theirs} /var/lib/epochd/outside -printf '%p %C@\\n'"
    before = machine.run(changes)

    other = machine.worker(users.other)
    other.run("job = epochd.join('job')")
    statements = (
        "(path / 'link').symlink_to(target / 'model')",
        "(path / 'link').symlink_to(target)",
        "path.rmdir(); path.symlink_to(target)",
    )
    for target in (theirs, "/var/lib/epochd/outside"):
        other.run(f"target = Path('{target}')")
        for statement in statements:
            with pytest.raises(epochd.Invalid, match=r"symbolic link|write inside it"):
                other.run(
                    f"with job.backup(1) as backup: path = backup.path; {statement}\njob.wait()"
                )
    other.run("saving = job.backup(1); (saving.__enter__().path / 'link').symlink_to(target)")
    other.run("(path.parent / 'stray').symlink_to(target)")
    other.kill()
    # A start removes what workers have left behind.
    machine.configure("")
    assert machine.run(changes) == before
    assert owner.run("restore(job)") == 1


def test_one_users_disk_quota_leaves_the_other_room(machine, users):
    machine.configure("user-disk = 8M\n")
    other = machine.worker(users.other)
    other.run("job = epochd.join('job', keep=None); save(job, 0, 5 << 20)")
    with pytest.raises(epochd.NoSpace, match="user-disk"):
        other.run("save(job, 1, 5 << 20)")
    assert start_saved_job(machine, users.owner).run("save(job, 2, 5 << 20); restore(job)") == 2


def test_one_users_connections_leave_the_other_some(machine, users):
    machine.configure("user-connections = 4\n")
    other = machine.worker(users.other)
    with pytest.raises(epochd.Error, match="user-connections"):
        other.run("jobs = []\nfor name in range(5): jobs.append(epochd.join(str(name)))")
    assert other.run("len(jobs)") == 4
    assert start_saved_job(machine, users.owner).run("restore(job)") == 1


def test_one_users_snapshots_leave_the_other_memory(machine, users):
    machine.configure("snapshot-memory = 32M\nuser-snapshot-memory = 16M\n")
    snapshot = "job.snapshot(0, {'w': numpy.ones(1 << 20)}); job.wait()"
    other = machine.worker(users.other)
    other.run("jobs = [epochd.join(str(name)) for name in range(5)]")
    other.run(f"for job in jobs: {snapshot}")
    taken = machine.report("status")["snapshot_bytes"]
    assert 0 < taken <= 16 << 20

    machine.worker(users.owner).run(f"job = epochd.join('job'); {snapshot}")
    await_condition(lambda: machine.report("status")["snapshot_bytes"] > taken)
