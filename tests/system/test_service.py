"""The daemon's side of systemd: notification, passed sockets, reload and the journal."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cluster import own_address
from harness import (
    BUILD,
    TEST_TIMEOUT,
    Node,
    await_condition,
    hand_over,
    native_environment,
    run,
    save,
    together,
)

import epochd

# As systemd starts a service, with standard input as the first passed socket.
EXECUTE = 'SYSTEMD_EXEC_PID=$$ LISTEN_PID=$$ exec "$@" 3<&0 </dev/null'


class Inbox:
    """A datagram socket that is always read, since a full one would block its senders."""

    def __init__(self, path):
        self.messages = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(path))
        self._thread = threading.Thread(target=self._read)
        self._thread.start()

    def _read(self):
        while message := self._socket.recv(1 << 16):
            self.messages.append(dict(line.split("=", 1) for line in message.decode().splitlines()))

    def close(self):
        self._socket.shutdown(socket.SHUT_RD)
        self._thread.join()
        self._socket.close()

    def values(self, key):
        return [message[key] for message in self.messages if key in message]

    def await_more(self, key, count=1):
        wanted = len(self.values(key)) + count
        await_condition(lambda: len(self.values(key)) >= wanted)


class Service(Node):
    """A daemon as its unit runs it: no flags, a watchdog, and perhaps a passed socket."""

    def __init__(self, directory, passed=None):
        super().__init__(directory)
        self.socket = directory / "epochd.sock"
        self.file = directory / "epochd.conf"
        self.passed = passed
        self.told = Inbox(directory / "notify")

    def __exit__(self, *exception):
        with contextlib.closing(self.told):
            super().__exit__(*exception)

    def launch(self):
        environment = native_environment(
            NOTIFY_SOCKET=str(self.directory / "notify"),
            WATCHDOG_USEC="200000",
            STATE_DIRECTORY=str(self.state),
            RUNTIME_DIRECTORY=str(self.directory),
            CONFIGURATION_DIRECTORY=str(self.directory),
            LD_PRELOAD=str(BUILD / ".libs/faults.so"),
            EPOCHD_TEST_FAULT=str(self._fault),
            **({"LISTEN_FDS": "1"} if self.passed else {}),
        )
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                ["sh", "-c", EXECUTE, "sh", BUILD / "epochd", *self.flags],
                stdin=self.passed or subprocess.DEVNULL,
                stderr=log,
                env=environment,
            )

    def until_ready(self, action):
        before = len(self.told.values("READY"))
        action()
        await_condition(lambda: len(self.told.values("READY")) > before or self.process.poll())
        assert self.process.poll() is None, self.log

    def start(self):
        self.until_ready(self.launch)

    def reload(self, contents):
        self.file.write_text(contents)
        self.until_ready(lambda: self.process.send_signal(signal.SIGHUP))

    def await_status(self, words):
        await_condition(lambda: words in "".join(self.told.values("STATUS")[-1:]))


@pytest.fixture
def service(scratch):
    with Service(scratch) as running:
        yield running


@pytest.fixture
def activated(scratch):
    with socket.socket(socket.AF_UNIX) as passed:
        passed.bind(str(scratch / "passed"))
        passed.listen()
        with Service(scratch, passed) as running:
            running.socket = scratch / "passed"
            yield running


def test_the_status_follows_the_work_and_is_told_only_when_it_changes(service):
    service.await_status("Idle")
    jobs = service.join_all(2)
    service.hold_disk()
    together(jobs, lambda job: hand_over(job, 0))
    service.await_status("2 workers of 1 job, 1 save in flight")
    told = service.told.values("STATUS")
    service.told.await_more("WATCHDOG", 3)
    assert service.told.values("STATUS") == told
    service.clear_fault()
    together(jobs, epochd.Job.close)
    service.await_status("Idle")


def test_the_status_names_a_problem(service):
    service.fill([0])
    service.stop()
    service.flags = (*service.flags, "--catalog", f"etcd://{own_address()}")
    service.flags += ("--failure-timeout", "500ms")
    service.start()
    service.await_status("No job can start: the catalog, etcd at")


def test_a_long_start_asks_for_time_and_a_reload_does_not_end_it(service):
    service.fill([0])
    service.stop()
    (service.state / f"users/{os.geteuid()}/temp/leftover").touch()
    service.set_fault("hold", "unlink", "temp")
    service.told.messages.clear()
    service.launch()
    await_condition(service.fault_was_hit)
    service.process.send_signal(signal.SIGHUP)
    service.told.await_more("EXTEND_TIMEOUT_USEC", 2)
    service.told.await_more("WATCHDOG")
    assert not service.told.values("READY")

    service.until_ready(service.clear_fault)
    asked = service.told.values("EXTEND_TIMEOUT_USEC")
    service.told.await_more("WATCHDOG", 2)
    assert service.told.values("EXTEND_TIMEOUT_USEC") == asked


def test_a_stop_asks_for_its_time_and_commits_what_was_handed_over(service):
    service.reload("stop-timeout = 10min\n")
    jobs = service.join_all(2)
    service.hold_disk()
    together(jobs, lambda job: hand_over(job, 5))
    service.told.messages.clear()
    service.process.terminate()
    service.await_status("Stopping, with 1 save in flight")
    assert service.told.values("STOPPING") == ["1"]
    assert service.told.values("EXTEND_TIMEOUT_USEC") == ["605000000"]

    service.process.send_signal(signal.SIGHUP)
    await_condition(lambda: service.log.count("reloaded") == 2)
    service.told.await_more("WATCHDOG", 2)
    assert not service.told.values("READY") + service.told.values("RELOADING")

    service.end_workers()
    service.clear_fault()
    service.await_exit(0)
    service.start()
    assert service.restored(2) == 5


def test_a_reloaded_deadline_ends_a_stop_on_a_stuck_disk(service):
    service.reload("stop-timeout = 1d\n")
    job = service.join()
    service.hold_disk()
    hand_over(job, 5)
    service.reload("stop-timeout = 100ms\n")
    service.process.terminate()
    service.await_exit(1)
    assert "stopped with work unfinished" in service.log


def test_a_reload_changes_what_it_can_and_names_the_rest(service):
    service.flags = ("--repair-after", "7s")
    service.restart()
    job = service.join()
    service.reload("snapshot-memory = 0\nrepair-after = 9s\ndomain = rack 2\nlog-level = debug\n")
    assert service.told.values("RELOADING") == ["1"]
    assert "snapshot-memory is now 0\n" in service.log
    assert "warning: domain has changed, but stays none until epochd is restarted" in service.log
    assert "repair-after" not in service.log

    before = service.log
    job.snapshot(0, {"w": np.ones(1 << 18)})
    job.wait()
    assert not service.slots()
    assert "->" in service.log.removeprefix(before)

    service.reload("")
    job.snapshot(1, {"w": np.ones(1 << 18)})
    assert service.slots()


def test_a_reload_lifts_a_cap_from_a_save_under_way(service):
    service.reload("save-bandwidth = 1M\n")
    job = service.join()
    # At that rate it would outlast the test's patience.
    job.snapshot(0, {"w": np.zeros(2 * TEST_TIMEOUT << 20, np.uint8)})
    service.await_status("1 save in flight")
    service.reload("save-bandwidth = off\n")
    await_condition(service.epochs)


def test_a_bad_file_changes_nothing(service):
    service.reload("snapshot-memory = 0\n")
    service.reload("snapshot-memory = 1G\nscrub-evry = 1d\n")
    complaint = f'{service.file}:2: there is no key "scrub-evry"; did you mean scrub-every?'
    assert f"error: the old settings stay: {complaint}" in service.log
    service.await_status("the last reload failed")
    service.join().snapshot(0, {"w": np.ones(1 << 18)})
    assert not service.slots()

    service.reload("")
    await_condition(lambda: "failed" not in service.told.values("STATUS")[-1])


def test_settings_from_a_pipe_are_not_undone_by_a_reload(scratch):
    piped = ("sh", "-c", 'exec "$@" --config /dev/stdin <<END\nuser-disk = 1G\nEND', "sh")
    with Node(scratch, command=(*piped, BUILD / "epochd")) as node:
        node.process.send_signal(signal.SIGHUP)
        await_condition(lambda: "cannot be read twice" in node.log)
        assert "user-disk" not in node.log


def test_callers_queue_on_a_passed_socket_for_the_next_daemon(activated):
    assert not (activated.directory / "epochd.sock").exists()
    job = activated.join(keep=None)
    activated.hold_disk()
    hand_over(job, 0)
    activated.process.terminate()
    activated.await_status("Stopping")

    with ThreadPoolExecutor() as pool:
        saving = pool.submit(save, job, 1)
        joining = pool.submit(lambda: activated.fill([7], name="other"))
        activated.clear_fault()
        activated.await_exit(0)
        activated.start()
        saving.result()
        joining.result()
    assert (activated.epochs(), activated.epochs("other")) == ([0, 1], [7])


def test_training_goes_on_while_its_call_waits_in_the_queue(activated):
    activated.flags = ("--failure-timeout", "1h")
    activated.restart()
    worker = activated.worker()
    worker.run("job = epochd.join('job')")
    activated.kill()
    await_condition(lambda: select.select([activated.passed], [], [], 0)[0])
    worker.run("[job.should_save(0, step) for step in range(100)]")
    activated.start()
    activated.await_workers(1)
    worker.run("save(job, 1)")


def test_a_worker_outlasts_an_absence_that_its_queued_calls_do_not(activated):
    activated.flags = ("--failure-timeout", "500ms")
    activated.restart()
    job = activated.join(keep=None)
    save(job, 0)
    activated.kill()
    with pytest.raises(epochd.Unavailable):
        save(job, 1)
    activated.start()
    activated.await_workers(1)
    save(job, 2)
    assert activated.epochs() == [0, 2]


def test_a_socket_setting_is_served_beside_a_passed_one_unless_it_is_the_same(activated):
    directory = activated.directory
    (directory / "link").symlink_to(directory)
    for path in (directory / "link/passed", directory / "own"):
        activated.file.write_text(f"socket = {path}\n")
        activated.restart()
        for address in (path, activated.socket):
            assert run(BUILD / "epochctl", "--address", address, "ping").returncode == 0
    activated.stop()
    assert [
        path.name for path in directory.iterdir() if path.is_socket() and path.name != "notify"
    ] == ["passed"]


def test_a_daemon_started_by_hand_leaves_systemds_socket_alone(scratch):
    with socket.socket(socket.AF_UNIX) as systemds:
        systemds.bind(str(scratch / "socket"))
        systemds.listen()
        result = run(BUILD / "epochd", "--state-dir", scratch / "s", "--socket", scratch / "socket")
        assert result.returncode == 1
        assert "stop epochd.socket" in result.stderr
        # A call would have started the service.
        systemds.setblocking(False)
        with pytest.raises(BlockingIOError):
            systemds.accept()


@pytest.mark.parametrize("kind", ["tcp", "datagram", "abstract", "connection"])
def test_a_passed_socket_of_no_use_is_refused(scratch, kind):
    family = socket.AF_INET if kind == "tcp" else socket.AF_UNIX
    address = {"tcp": ("127.0.0.1", 0), "abstract": f"\0{scratch}"}.get(kind, str(scratch / "s"))
    with socket.socket(
        family, socket.SOCK_DGRAM if kind == "datagram" else socket.SOCK_STREAM
    ) as passed:
        passed.bind(address)
        if kind in ("tcp", "abstract"):
            passed.listen()
        daemon = (BUILD / "epochd", "--state-dir", scratch / "state", "--socket", scratch / "own")
        result = run("sh", "-c", EXECUTE, "sh", *daemon, stdin=passed, env={"LISTEN_FDS": "1"})
    assert result.returncode == 1
    assert "needs ListenStream=/PATH and Accept=no" in result.stderr


@pytest.mark.root
def test_one_users_many_jobs_leave_threads_for_another_user(node):
    def writers():
        threads = Path(f"/proc/{node.process.pid}/task").glob("*/comm")
        return [name.read_text() for name in threads].count("epochd-save\n")

    jobs = [node.join(f"crowd-{number}") for number in range(32)]
    node.set_fault("jam", "sync", "crowd-")
    for job in jobs:
        job.snapshot(0, {"w": np.ones(1)})
    await_condition(lambda: writers() == len(jobs))
    other = node.worker()
    other.run("epochd._binding.native.library(); os.setuid(60002)")
    other.run("save(epochd.join('job', timeout=10), 0)")
    assert node.report("status")["saves_in_flight"] == len(jobs)


@pytest.mark.root
def test_the_journal_gets_fields(scratch):
    (scratch / "journal").mkdir()
    # The daemon's own /run/systemd holds our socket, and its stderr counts as the journal's.
    script = (
        f"mount -t tmpfs none /run && ln -s {scratch} /run/systemd && "
        'JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2) exec "$@"'
    )
    command = ("unshare", "--mount", "sh", "-c", script, "sh", BUILD / "epochd")
    name = 'a "job" = 100% é'
    with (
        contextlib.closing(Inbox(scratch / "journal/socket")) as journal,
        Node(scratch, command=command) as node,
    ):
        workers = [node.worker(EPOCHD_RANK=str(rank), EPOCHD_WORLD_SIZE="2") for rank in range(2)]
        together(workers, lambda worker: worker.run(f"job = epochd.join({name!r})"))
        workers[1].kill()
        entry = await_condition(
            lambda: next((m for m in journal.messages if m.get("EPOCHD_RANK") == "1"), None)
        )
    fields = [entry[f"EPOCHD_{field}"] for field in ("JOB", "UID", "ATTEMPT")]
    assert fields == [name, "0", "1"]
    (ready,) = (m for m in journal.messages if "is ready" in m["MESSAGE"])
    assert ready.keys() == {"MESSAGE", "PRIORITY", "SYSLOG_IDENTIFIER"}
    assert (ready["PRIORITY"], ready["SYSLOG_IDENTIFIER"], node.log) == ("6", "epochd", "")


def test_a_daemon_with_no_standard_streams_works_and_stops_cleanly(scratch):
    command = ("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", BUILD / "epochd")
    with Node(scratch, command=command) as node:
        node.fill([1])
        assert node.restored() == 1
