"""The installed units, under a real systemd."""

import re
from pathlib import Path

import pytest
from harness import await_condition
from machine import CONFIG, UIDS

import epochd

pytestmark = pytest.mark.root


def add_to_unit(machine, line):
    machine.run(f"""
        mkdir -p /etc/systemd/system/epochd.service.d
        printf '[Service]\\n{line}\\n' >/etc/systemd/system/epochd.service.d/test.conf
        systemctl daemon-reload
    """)


def test_installing_starts_the_service_and_it_needs_no_settings(machine):
    assert machine.run("systemctl is-enabled epochd.service epochd.socket") == "enabled\nenabled"
    assert machine.service("ActiveState") == "active"
    assert machine.report("status", "alice")["state_dir"] == "/var/lib/epochd"


def test_the_sandbox_is_in_force(machine):
    pid = machine.service("MainPID")
    status = dict(re.findall(r"(\w+):\t(.*)", machine.run(f"cat /proc/{pid}/status")))
    assert set(status["Uid"].split()) == {machine.run("id -u epochd")} != {"0"}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    chown, dac_override, fowner, lease = (1 << bit for bit in (0, 1, 3, 28))
    for capabilities in ("CapEff", "CapBnd"):
        assert int(status[capabilities], 16) == chown | dac_override | fowner | lease

    inside = f"nsenter --target {pid} --mount"
    find = "find $(findmnt --raw --noheadings --output=TARGET) /etc/epochd -maxdepth 0 -writable"
    writable = machine.attempt(f"{inside} sh -c '{find}'").stdout.split()
    assert set(writable) == {"/var/lib/epochd", "/tmp", "/var/tmp", "/dev/pts", "/proc"}
    machine.run(f"touch /tmp/shared; {inside} test ! -e /tmp/shared")
    machine.run(f"test -e /home/alice; {inside} test ! -e /home/alice")


def test_the_sandbox_lets_the_daemon_do_all_its_work(machine):
    """A refused call may go unnoticed, since some only make things faster. Here it is fatal."""
    add_to_unit(machine, r"SystemCallErrorNumber=kill\nReadWritePaths=/srv")
    machine.run("epochctl keygen /etc/epochd/cluster.key; mkdir /srv/archive")
    machine.configure(
        "state-dir = /srv/state\narchive = /srv/archive\nmetrics = localhost:9470\n"
        "listen = localhost:7470\nkey-file = /etc/epochd/cluster.key\n"
    )
    pid = machine.service("MainPID")
    alice = machine.worker("alice")
    alice.run("job = epochd.join('job'); job.snapshot(0, {'w': numpy.ones(1 << 21)}); job.wait()")
    assert "memfd:epochd" in machine.run(f"cat /proc/{pid}/maps")
    # Without a lease on the file, the daemon would have to copy it.
    written, kept = alice.run("""
with job.backup(1) as backup:
    (backup.path / "model").write_text("weights")
    inode = (backup.path / "model").stat().st_ino
inode, (job.restore().path / "model").stat().st_ino
""")
    assert written == kept
    await_condition(lambda: machine.report("ls job", "alice")[-1]["archived"])
    assert all(row["ok"] for row in machine.report("verify job", "alice"))
    machine.run("epochctl --address tcp://localhost:7470 --key-file /etc/epochd/cluster.key ping")
    fetch = "import urllib.request; urllib.request.urlopen('http://localhost:9470/metrics').read()"
    alice.run(fetch)
    assert "10" in machine.run(f"ps -L -o nice= -p {pid}").split()
    assert machine.service("MainPID") == pid


def test_a_call_on_the_socket_starts_the_service(machine):
    machine.run("systemctl stop epochd.service")
    assert machine.service("MainPID") == "0"
    assert machine.report("status", "alice")["pid"] == int(machine.service("MainPID"))


def test_the_status_line_follows_the_work(machine):
    machine.worker("alice").run("job = epochd.join('job')")
    await_condition(lambda: "1 worker" in machine.service("StatusText"))


def test_a_reload_applies_a_good_file_and_fails_on_a_bad_one(machine):
    pid = machine.service("MainPID")
    machine.path(CONFIG).write_text("snapshot-memory = 3M\n")
    machine.run("systemctl reload epochd")
    await_condition(lambda: machine.report("status")["snapshot_budget_bytes"] == 3 << 20)

    machine.path(CONFIG).write_text("snapshot-memory = 4M\nsnapshot-memroy = 5M\n")
    assert machine.attempt("systemctl reload epochd").returncode != 0
    await_condition(lambda: f"{CONFIG}:2" in machine.run("journalctl --unit=epochd"))
    assert machine.report("status")["snapshot_budget_bytes"] == 3 << 20
    assert machine.service("MainPID") == pid


def test_a_bad_file_fails_the_start_once_and_says_where(machine):
    machine.path(CONFIG).write_text("\n\nuser-disk = plenty\n")
    assert machine.attempt("systemctl restart epochd").returncode != 0
    assert (machine.service("ActiveState"), machine.service("NRestarts")) == ("failed", "0")
    await_condition(lambda: f"{CONFIG}:3" in machine.run("journalctl --unit=epochd"))


def test_the_variables_for_s3_reach_the_daemon(machine):
    machine.path(CONFIG).write_text("archive = s3://bucket\n")
    variables = machine.path(CONFIG).with_name("s3.env")
    variables.write_bytes(b"AWS_ENDPOINT_URL=http://127.0.0.1:9\r\nAWS_PROFILE=absent\r\n")
    try:
        assert machine.attempt("systemctl restart epochd").returncode != 0
        await_condition(
            lambda: 'AWS_PROFILE is "absent"' in machine.run("journalctl --unit=epochd")
        )
    finally:
        variables.unlink()


def test_a_start_is_tried_again_until_what_it_needs_is_there(machine):
    machine.path(CONFIG).write_text("listen = localhost:7470\nkey-file = /srv/late.key\n")
    assert machine.attempt("systemctl restart epochd").returncode != 0
    await_condition(lambda: int(machine.service("NRestarts")) > 5)
    machine.run("epochctl keygen /srv/late.key")
    assert machine.report("status", "alice")["pid"] == int(machine.service("MainPID"))


def test_the_watchdog_replaces_a_frozen_daemon(machine):
    assert machine.service("WatchdogUSec") == "30s"
    add_to_unit(machine, "WatchdogSec=2s")
    machine.configure("")
    alice = machine.worker("alice")
    alice.run("job = epochd.join('job'); save(job, 1)")
    pid, fed = machine.service("MainPID"), machine.service("WatchdogTimestampMonotonic")
    await_condition(lambda: machine.service("WatchdogTimestampMonotonic") != fed)

    machine.run(f"kill -STOP {pid}")
    machine.await_new_daemon(pid)
    assert "Watchdog timeout" in machine.run("journalctl --unit=epochd")
    assert alice.run("restore(job)") == 1


def test_the_journal_can_be_searched_by_job(machine):
    machine.worker("bob").run("with epochd.join('searched for') as job: save(job, 1)")
    entries = await_condition(lambda: machine.journal("'EPOCHD_JOB=searched for'"))
    assert {entry["EPOCHD_UID"] for entry in entries} == {str(UIDS["bob"])}
    assert "1" in {entry.get("EPOCHD_ATTEMPT") for entry in entries}


def test_a_user_can_run_a_daemon_of_their_own(machine):
    session = {"XDG_RUNTIME_DIR": f"/run/user/{UIDS['carol']}"}
    machine.run(f"systemctl start user@{UIDS['carol']}")
    assert machine.report("status", "carol", **session)["state_dir"] == "/var/lib/epochd"

    start = """
        mkdir -p .config/epochd; echo 'node = own' >.config/epochd/epochd.conf
        systemctl --user enable --now epochd
        systemctl --user reload epochd
    """
    machine.run(start, "carol", **session)
    carol = machine.worker("carol", **session)
    path = carol.run("job = epochd.join('job'); save(job, 1); job.restore().path")
    assert path.is_relative_to("/home/carol/.local/state/epochd")
    assert machine.report("ping", "carol", **session)["node"] == "own"
    assert machine.report("jobs") == []
    machine.run(f"systemctl stop user@{UIDS['carol']}")


def test_purging_keeps_the_checkpoints_for_the_next_install(machine):
    machine.worker("alice").run("with epochd.join('job') as job: save(job, 7)")
    assert "are kept" in machine.run("apt-get purge -y epochd")
    assert not machine.path(CONFIG).exists()
    assert machine.attempt("pgrep --exact epochd").returncode == 1
    with pytest.raises(epochd.Unavailable, match="cannot reach"):
        machine.worker("alice").run("epochd.join('job')")

    machine.install()
    assert machine.service("ActiveState") == "active"
    assert machine.worker("alice").run("restore(epochd.join('job'))") == 7


def test_a_store_that_root_has_copied_into_place_is_taken_over(machine):
    machine.worker("alice").run("with epochd.join('job') as job: save(job, 7)")
    machine.run("""
        systemctl stop epochd.socket epochd.service
        mv /var/lib/epochd /srv/old; cp -r /srv/old /var/lib/epochd
        systemctl start epochd
    """)
    alice = machine.worker("alice")
    assert alice.run("job = epochd.join('job'); restore(job)") == 7
    assert alice.run("save(job, 8); restore(job)") == 8


def test_the_manual_and_the_extras_are_installed(machine):
    for section, name in (8, "epochd"), (1, "epochctl"), (5, "epochd.conf"), (3, "epochd_join"):
        assert name in machine.run(f"man {section} {name}", "alice")
    files = {Path(line).name for line in machine.run("dpkg --listfiles epochd").splitlines()}
    assert {"alerts.yml", "install.md"} <= files
    machine.run("bash -c '. /usr/share/bash-completion/completions/epochctl; complete -p epochctl'")
    machine.run("python3 -c 'import importlib.metadata as m; m.version(\"epochd\")'")
