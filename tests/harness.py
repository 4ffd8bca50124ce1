"""Real daemons and workers for the tests. EPOCHD_TEST_BUILD names the build directory."""

import contextlib
import itertools
import json
import os
import pickle
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import epochd

SOURCE = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ["EPOCHD_TEST_BUILD"]).resolve()
# Never reached unless a test is failing.
TEST_TIMEOUT = int(os.environ.get("EPOCHD_TEST_TIMEOUT", "60"))

os.environ["EPOCHD_LIBRARY"] = str(BUILD / ".libs/libepochd.so")
# TensorFlow would otherwise ask a cloud's metadata host where it is running.
os.environ["NO_GCE_CHECK"] = "true"


def native_environment(**extra):
    """For our own programs, which carry their sanitizer and, unlike Python, must not leak."""
    inherited = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    return inherited | {"ASAN_OPTIONS": "verify_asan_link_order=0:exitcode=99"} | extra


def capped_daemon(mebibytes=256):
    """A command for a Node, which dies past that much memory. ASan maps too much for an rlimit."""
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):
        # The threads' stacks count in full, however little of them is used.
        return ("prlimit", f"--data={mebibytes << 20}", f"--stack={512 << 10}", BUILD / "epochd")
    options = f"hard_rss_limit_mb={mebibytes}:quarantine_size_mb=4"
    return (
        "env",
        f"ASAN_OPTIONS={native_environment()['ASAN_OPTIONS']}:{options}",
        BUILD / "epochd",
    )


def run(*command, env=None, **options):
    return subprocess.run(
        [str(word) for word in command],
        env=native_environment(**(env or {})),
        capture_output=True,
        text=True,
        timeout=options.pop("timeout", TEST_TIMEOUT),
        check=False,
        **({"stdin": subprocess.DEVNULL} | options),
    )


def succeed(*command, **options):
    """As run(), where it may not fail. Gives what it printed."""
    result = run(*command, **options)
    assert result.returncode == 0, f"{result.args}\n{result.stdout}{result.stderr}"
    return result.stdout


def settings_of(result):
    """What `epochd --check-config` has printed, for a machine whose keys this one lacks."""
    assert result.returncode == 0 or ": there is no file /" in result.stderr, result.stderr
    return result.stdout


def await_condition(condition):
    deadline = time.monotonic() + TEST_TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


def outcomes(*calls):
    """Makes the calls at once. Gives each one's result, or its epochd.Error."""

    def outcome(call):
        try:
            return call()
        except epochd.Error as error:
            return error

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(outcome, calls))


def on_all(jobs, action):
    """As outcomes(), with one action for all ranks."""
    return outcomes(*(lambda job=job: action(job) for job in jobs))


def together(jobs, action):
    """As on_all(), where none may fail."""
    results = on_all(jobs, action)
    for result in results:
        if isinstance(result, epochd.Error):
            raise result
    return results


def assert_all_fail(results, kind, *words):
    for result in results:
        assert isinstance(result, kind), repr(result)
        for word in words:
            assert word in str(result)


def warnings_in(caplog):
    """All but the lines that say where a launch starts."""
    return [
        text for text in caplog.messages if not re.search(" resumes from | starts over, ", text)
    ]


def hand_over(job, epoch, **options):
    with job.backup(epoch, **options) as backup:
        (backup.path / "model").write_text(f"model {epoch}")
        (backup.shard() / "rng").write_text(f"rng {epoch} of {job.rank}")


def save(job, epoch, **options):
    hand_over(job, epoch, **options)
    job.wait()


def restore(job):
    """Restores what save() saved, checks that it is all of one epoch, and gives that."""
    saved = job.restore()
    assert (saved.path / "model").read_text() == f"model {saved.epoch}"
    assert (saved.shard() / "rng").read_text() == f"rng {saved.epoch} of {job.rank}"
    return saved.epoch


def flip_a_bit(path, offset=0, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.chmod(0o600)
    path.write_bytes(data)


@contextlib.contextmanager
def scratch_directory(parent="/var/tmp"):
    """Short, since sockets live in it, on a disk, and open to the users that some tests become."""
    with tempfile.TemporaryDirectory(prefix="epochd-", dir=parent) as path:
        Path(path).chmod(0o755)
        yield Path(path)


@contextlib.contextmanager
def mounted(point, *source):
    point.mkdir(exist_ok=True)
    succeed("mount", *source, point)
    try:
        yield point
    finally:
        await_condition(lambda: run("umount", point).returncode == 0)


class Worker:
    """A process that runs the code that it is sent, for tests that stop or kill one."""

    def __init__(self, environment, prefix):
        self.process = subprocess.Popen(
            [*map(str, prefix), sys.executable, str(SOURCE / "tests/worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
        )
        self.pid = self.process.pid

    def start(self, code):
        pickle.dump(code, self.process.stdin)
        self.process.stdin.flush()

    def result(self):
        """The value of the code's last expression. Raises what it raised."""
        assert select.select([self.process.stdout], [], [], TEST_TIMEOUT)[0], "the worker hangs"
        result = pickle.load(self.process.stdout)
        if isinstance(result, BaseException):
            raise result
        return result

    def run(self, code):
        self.start(code)
        return self.result()

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


class Node:
    """One daemon with a state directory of its own. It must stop cleanly at the end."""

    def __init__(
        self, directory, *, name="alpha", state=None, flags=(), command=(BUILD / "epochd",)
    ):
        self.directory = directory
        self.name = name
        self.state = state or directory / "state"
        self.socket = directory / "socket"
        self.flags = flags
        self.command = command
        self.environment = {}
        self.process = None
        self._fault = directory / "fault"
        self._fault_ids = itertools.count()
        self._resources = contextlib.ExitStack()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            if self.process:
                self.process.kill()
            raise
        return self

    def __exit__(self, *exception):
        self.clear_fault()
        self.end_workers()
        if self.process:
            self.stop()

    def start(self):
        assert self.try_to_start(), self.log

    def try_to_start(self):
        """Returns when the daemon tells systemd that it is ready, or has refused to run."""
        shim = self.directory / "faults.so"
        if not shim.exists():
            shutil.copy(BUILD / ".libs/faults.so", shim)
        places = ["--state-dir", self.state, "--socket", self.socket, "--node", self.name]
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
            (self.directory / "log").open("a") as log,
        ):
            notify = self.directory / "notify"
            notify.unlink(missing_ok=True)
            systemd.bind(str(notify))
            notify.chmod(0o666)
            self.process = subprocess.Popen(
                [str(word) for word in (*self.command, *places, *self.flags)],
                stderr=log,
                env=native_environment(
                    NOTIFY_SOCKET=str(notify),
                    LD_PRELOAD=str(shim),
                    EPOCHD_TEST_FAULT=str(self._fault),
                    **self.environment,
                ),
            )
            await_condition(
                lambda: select.select([systemd], [], [], 0)[0] or self.process.poll() is not None
            )
            if self.process.poll() is not None:
                self.await_exit(1)
                return False
            assert systemd.recv(64) == b"READY=1"
            return True

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.await_exit(0)

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def kill(self):
        self.process.kill()
        self.await_exit(-signal.SIGKILL)

    def await_exit(self, expected):
        process, self.process = self.process, None
        try:
            assert process.wait(TEST_TIMEOUT) == expected, self.log
        finally:
            process.kill()

    def wipe(self):
        """The node dies, and its disk with it."""
        if self.process:
            self.kill()
        shutil.rmtree(self.state, ignore_errors=True)

    def end_workers(self):
        """Otherwise they would come back to the next daemon."""
        self._resources.close()

    def restart(self):
        self.stop()
        self.start()

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def join(self, name="job", **options):
        defaults = {"address": self.socket, "timeout": TEST_TIMEOUT, "copies": 1}
        # Entered, so that a second join is a second launch.
        job = epochd.join(name, **(defaults | options)).__enter__()
        self._resources.callback(job.__exit__, Exception, Exception(), None)
        return job

    def join_all(self, world_size, name="job", **options):
        return together(
            range(world_size),
            lambda rank: self.join(name, rank=rank, world_size=world_size, **options),
        )

    def fill(self, epochs, world_size=1, **options):
        """A launch that saves these epochs, and ends."""
        jobs = self.join_all(world_size, **options)
        for epoch in epochs:
            together(jobs, lambda job, epoch=epoch: save(job, epoch))
        together(jobs, epochd.Job.close)

    def restored(self, world_size=1, **options):
        """A launch that restores, and ends. Gives the epoch, which all ranks must agree on."""
        jobs = self.join_all(world_size, **options)
        (epoch,) = set(together(jobs, restore))
        together(jobs, epochd.Job.close)
        return epoch

    def worker(self, prefix=(), **environment):
        worker = Worker({"EPOCHD_ADDRESS": str(self.socket)} | environment, prefix)
        self._resources.callback(worker.kill)
        return worker

    def workers(self, world_size, options=""):
        """Processes that have joined, each with its `job`."""
        workers = [
            self.worker(EPOCHD_RANK=str(rank), EPOCHD_WORLD_SIZE=str(world_size))
            for rank in range(world_size)
        ]
        run_on_all(workers, f"job = epochd.join('job', copies=1, {options})")
        return workers

    def ctl(self, *arguments, **options):
        return run(BUILD / "epochctl", "--address", self.socket, *arguments, **options)

    def report(self, *arguments):
        result = self.ctl(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def epochs(self, name="job"):
        return [checkpoint["epoch"] for checkpoint in self.report("ls", name)]

    def path_of(self, epoch):
        (path,) = (row["path"] for row in self.report("ls", "job") if row["epoch"] == epoch)
        return Path(path)

    def await_workers(self, count):
        await_condition(lambda: self.report("status")["workers"] == count)

    def stored(self):
        return {str(path) for path in self.state.glob("users/*/jobs/*/*")}

    def temporary(self):
        return [*self.state.glob("users/*/work/*"), *self.state.glob("users/*/temp/*")]

    def slots(self):
        return Path(f"/proc/{self.process.pid}/maps").read_text().count("memfd:epochd")

    def await_cleanup(self):
        """Nothing temporary is left, and the store holds exactly what the catalog lists."""

        def listed():
            jobs = self.report("jobs")
            rows = [self.report("ls", job["name"], "--all", f"--user={job['uid']}") for job in jobs]
            return {row["path"] for row in itertools.chain(*rows)}

        def has_slots():
            status = self.report("status")
            in_use = status["snapshot_bytes"] - status["resident_bytes"]
            return in_use or (self.slots() and not status["resident_bytes"])

        await_condition(
            lambda: not self.temporary() and not has_slots() and self.stored() == listed()
        )

    def set_fault(self, action, call, path, skip=0):
        """See faults.c."""
        self.clear_fault()
        draft = self._fault.with_suffix(".draft")
        draft.write_text(f"{next(self._fault_ids)} {action} {skip} {call} {path}")
        draft.rename(self._fault)

    def hold_disk(self):
        """The next save stops on its way to the disk, until clear_fault()."""
        self.set_fault("hold", "sync", "chief")

    def set_clock_ahead(self):
        self._fault.with_suffix(".ahead").touch()

    def fault_was_hit(self):
        return self._fault.with_suffix(".hit").exists()

    def clear_fault(self):
        self._fault.unlink(missing_ok=True)
        self._fault.with_suffix(".hit").unlink(missing_ok=True)


def run_on_all(workers, code):
    for worker in workers:
        worker.start(code)
    return [worker.result() for worker in workers]
