"""The user's own daemon, which starts when a client needs it."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (
    BUILD,
    SOURCE,
    TEST_TIMEOUT,
    await_condition,
    native_environment,
    on_all,
    run,
    succeed,
)
from runs import PYTHON, is_alive, own_daemons, skip_if_there_is_a_service, stop_own_daemons
from training import Events

import epochd

EPOCHCTL = BUILD / "epochctl"
# An address for documentation. Nothing is sent to it.
TWO_MACHINES = {
    "cluster": {"worker": ["localhost:1", "198.51.100.7:1"]},
    "task": {"type": "worker", "index": 0},
}


class User:
    def __init__(self, directory):
        self.directory = directory
        # Too deep for the path of a socket.
        self.home = directory / ("home" * 25)
        self.store = self.home / ".local/state/epochd"
        self.environment = {"HOME": str(self.home), "XDG_STATE_HOME": "", "XDG_CONFIG_HOME": ""}
        self.events = Events(directory)

    def run(self, *command, **environment):
        return run(*command, env=self.environment | environment)

    def training(self, *options):
        return (*PYTHON, SOURCE / "tests/training.py", self.directory, *options)

    def configure(self, text):
        (self.home / ".config/epochd").mkdir(parents=True, exist_ok=True)
        (self.home / ".config/epochd/epochd.conf").write_text(text)

    def daemons(self):
        return own_daemons(self.directory)

    def stop_daemons(self):
        stop_own_daemons(self.directory)


@pytest.fixture
def user(scratch):
    skip_if_there_is_a_service()
    yield (user := User(scratch))
    user.stop_daemons()
    for log in scratch.glob("*/.local/state/*/on-demand.log"):
        assert "Sanitizer" not in log.read_text()


def test_a_job_is_killed_and_resumes_with_no_other_step(user):
    # With its whole process group, and while the test waits for the end of its output.
    kill = "--once=os.killpg(0, signal.SIGKILL)"
    assert user.run("setsid", "--wait", *user.training(kill)).returncode != 0
    (pid,) = user.daemons()
    assert user.run(*user.training()).returncode == 0
    assert user.events.steps("start") == [0, 10]
    user.events.assert_unbroken()
    assert user.daemons() == [pid]
    assert user.store.stat().st_mode & 0o077 == 0


def test_it_keeps_nothing_of_its_client_open(user):
    assert user.run("sh", "-c", f"exec {EPOCHCTL} jobs 7>{user.directory}/held").returncode == 0
    (pid,) = user.daemons()
    assert user.directory / "held" not in map(Path.readlink, Path(f"/proc/{pid}/fd").iterdir())


def test_ranks_that_race_start_one(user):
    def train(rank):
        return user.run(*user.training("--steps=3"), EPOCHD_RANK=str(rank), EPOCHD_WORLD_SIZE="6")

    assert [result.returncode for result in on_all(range(6), train)] == [0] * 6
    assert len(user.daemons()) == 1


def test_it_ends_when_idle_and_starts_for_epochctl_and_for_readers(user):
    user.configure("idle-timeout = 500ms")
    idles = "--once=time.sleep(1.5); assert job.saved_epoch == 0; crash()"
    assert user.run(*user.training(idles)).returncode == -signal.SIGKILL
    await_condition(lambda: not user.daemons())
    assert user.run(EPOCHCTL, "ping").returncode == 3
    assert user.daemons() == []
    assert json.loads(user.run(EPOCHCTL, "jobs", "--json").stdout)[0]["saved_step"] == 9
    await_condition(lambda: not user.daemons())
    assert (
        user.run(*PYTHON, "-c", "import epochd; print(epochd.latest('job').step)").stdout == "9\n"
    )


def test_a_client_that_comes_as_it_stops_gets_the_next(user):
    for _ in range(20):
        status = user.run(EPOCHCTL, "status", "--json")
        assert status.returncode == 0, status.stderr
        os.kill(json.loads(status.stdout)["pid"], signal.SIGTERM)


def test_a_running_job_starts_it_again(user):
    code = "Path(sys.argv[1], 'waiting').touch()\nwhile not Path(sys.argv[1], 'go').exists(): pass"
    worker = subprocess.Popen(
        [str(word) for word in user.training("--steps=20", f"--once={code}")],
        env=native_environment(**user.environment),
    )
    try:
        await_condition((user.directory / "waiting").exists)
        os.kill(pid := user.daemons()[0], signal.SIGKILL)
        await_condition(lambda: not is_alive(pid))
        await_condition(lambda: user.run(EPOCHCTL, "ping").returncode == 0)
        (user.directory / "go").touch()
        assert worker.wait(TEST_TIMEOUT) == 0
    finally:
        worker.kill()
    user.events.assert_unbroken()


def test_epochctl_run_uses_the_same_store(user):
    user.run(*user.training("--once=crash()"))
    user.stop_daemons()
    assert user.run(EPOCHCTL, "run", "--", *user.training()).returncode == 0
    assert user.events.steps("start") == [0, 10]


def test_a_launch_on_another_daemon_is_told_of_the_checkpoints(user, node):
    user.run(*user.training("--once=crash()"))
    result = user.run(*user.training(), EPOCHD_ADDRESS=str(node.socket))
    assert f"has checkpoints in {user.store}" in result.stderr
    result = user.run(EPOCHCTL, "run", "--state-dir", user.store, "--", *user.training())
    assert "resumes from epoch 0, step 9" in result.stderr


def test_a_job_is_brought_into_an_archive(user):
    in_archive = (EPOCHCTL, "run", "--archive", user.directory / "archive", "--")
    user.environment["TMPDIR"] = str(user.directory)
    user.run(*user.training("--once=crash()"))
    user.run(EPOCHCTL, "export", "job", last := user.directory / "last")
    user.run(*in_archive, EPOCHCTL, "import", "job", last)
    assert user.run(*in_archive, *user.training()).returncode == 0
    assert user.events.steps("start") == [0, 10]
    user.events.assert_unbroken()


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"EPOCHD_ADDRESS": "/dev/null/socket"}, "cannot reach epochd at /dev/null/socket"),
        ({"SLURM_JOB_ID": "7"}, "under Slurm"),
        ({"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, "under Kubernetes"),
        ({"RANK": "0", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}, "--nodes N"),
        ({"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "198.51.100.7"}, "MASTER_ADDR"),
        ({"TF_CONFIG": json.dumps(TWO_MACHINES)}, "TF_CONFIG"),
    ],
)
def test_none_starts_where_it_could_hide_the_checkpoints(user, environment, words):
    result = user.run(*user.training(), **environment)
    assert words in result.stderr
    assert "epochctl run" in result.stderr or "EPOCHD_ADDRESS" in environment
    assert not user.store.exists()


def in_own_mounts(script):
    return ("unshare", "--mount", "--uts", "sh", "-ec", script, "sh")


@pytest.mark.root
@pytest.mark.parametrize(
    "sign", ["/etc/systemd/system/epochd.service", "/var/lib/epochd/epochd.store"]
)
def test_none_starts_beside_a_system_service_that_is_stopped(user, sign):
    parent = Path(sign).parent
    install = f"mount -t tmpfs tmpfs {parent.parent}; mkdir {parent}; touch {sign}"
    for command in (("jobs",), ("run", "--archive", user.directory / "archive", "--", "true")):
        result = user.run(*in_own_mounts(f'{install}; exec "$@"'), EPOCHCTL, *command)
        assert "systemctl start epochd" in result.stderr
    assert not user.store.exists()


@pytest.mark.root
def test_none_starts_in_place_of_one_that_was_started_by_hand(user):
    script = f"""
        mount -t tmpfs tmpfs /run
        {BUILD}/epochd --state-dir {user.directory}/elsewhere &
        until {EPOCHCTL} ping 2>/dev/null; do sleep 0.01; done
        kill $!; wait
        {EPOCHCTL} jobs
    """
    result = user.run(*in_own_mounts(script))
    assert f"{user.directory}/elsewhere is not running" in result.stderr
    (user.store / "epochd.by-hand").unlink()
    assert user.run(EPOCHCTL, "jobs").returncode == 0


def test_why_it_cannot_start_is_the_error(user):
    user.configure("keep = 3")
    assert 'epochd.conf:1: there is no key "keep"' in user.run(*user.training()).stderr
    user.configure("state-dir = /dev/null/x")
    assert "cannot start: cannot make the state directory" in user.run(EPOCHCTL, "jobs").stderr


@pytest.fixture
def shared_home(user):
    """FUSE stands in for a network file system."""
    if not shutil.which("bindfs"):
        pytest.skip("this test needs bindfs")
    (server := user.directory / "server").mkdir()
    user.home.mkdir()
    succeed("bindfs", server, user.home)
    yield
    user.stop_daemons()
    await_condition(lambda: run("umount", user.home).returncode == 0)


def state_dir_on(user, host):
    on_host = in_own_mounts(f'hostname {host}; exec "$@"')
    status = user.run(*on_host, EPOCHCTL, "status", "--json")
    assert status.returncode == 0, status.stderr
    return Path(json.loads(status.stdout)["state_dir"]).name


@pytest.mark.root
def test_nodes_that_share_a_home_have_a_store_each(user, shared_home):
    assert [state_dir_on(user, host) for host in "aba"] == ["epochd-a", "epochd-b", "epochd-a"]
    user.stop_daemons()
    # As the last release has left it.
    user.store.with_name("epochd-a").rename(user.store)
    assert [state_dir_on(user, host) for host in "cac"] == ["epochd", "epochd-a", "epochd"]
    assert state_dir_on(user, "3f9c01ab77de") == "epochd"


@pytest.mark.root
def test_a_machine_keeps_its_store_when_its_name_changes(user):
    user.run(*user.training("--once=crash()"))
    user.stop_daemons()
    assert state_dir_on(user, "renamed") == "epochd"
    assert user.run(*user.training()).returncode == 0
    assert user.events.steps("start") == [0, 10]


def test_a_second_join_in_a_notebook_replaces_the_first(node):
    worker = node.worker()
    worker.run("first = epochd.join('job'); first.snapshot(0, {})")
    assert worker.run("job = epochd.join('job'); job.restore().epoch") == 0
    worker.run("job.close(); job = epochd.join('job').__enter__()")
    with pytest.raises(epochd.Busy):
        worker.run("epochd.join('job')")
