"""Fresh Debian roots: one that only runs commands, and one that boots with its own systemd."""

import contextlib
import json
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import harness
from harness import SOURCE, Worker, await_condition, mounted, run, scratch_directory

# Never reached unless a test is failing. Building and downloading take minutes on a busy machine.
LONG_TIMEOUT = 900

UIDS = {"root": 0, "alice": 2001, "bob": 2002, "carol": 2003}
CONFIG = "/etc/epochd/epochd.conf"
# What the tests need, beyond what the packages depend on.
TOOLS = ("systemd-sysv", "dbus", "libpam-systemd", "man-db", "python3-numpy")


def succeed(*command, **options):
    return harness.succeed(*command, timeout=LONG_TIMEOUT, **options)


def nspawn(root):
    return ("systemd-nspawn", "--quiet", "--register=no", "--keep-unit", f"--directory={root}")


def apt_before_boot(root, *arguments):
    """With this machine's network."""
    apt = ("apt-get", "-qq", "--no-install-recommends", *arguments)
    succeed(*nspawn(root), "--pipe", "--setenv=DEBIAN_FRONTEND=noninteractive", *apt)


def bootstrap(root, *packages, release=None):
    """From wherever this machine's apt takes its own release, which is the default."""
    own = platform.freedesktop_os_release()["VERSION_CODENAME"]
    wanted = (f"Release: {own}", "Component: main", "Identifier: Packages")
    mirrors = succeed(
        "apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", *wanted
    )
    succeed("debootstrap", "--variant=minbase", release or own, root, mirrors.split()[0])
    (root / "etc/apt/apt.conf.d/host").write_text(succeed("apt-config", "dump", "Acquire"))
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    apt_before_boot(root, "update")
    apt_before_boot(root, "install", *packages)


@contextlib.contextmanager
def in_memory():
    """A directory for roots. Unpacking and removing one on a disk takes a minute more."""
    with (
        scratch_directory() as scratch,
        mounted(scratch / "roots", "-t", "tmpfs", "-o", "mode=755,size=3G", "tmpfs") as directory,
    ):
        yield directory


class MachineWorker(Worker):
    """A Python in the machine, which has only the installed epochd, and the names of guest.py."""

    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


class Container:
    """It has this machine's network. All its processes end with it."""

    init_name = r"\(sd-stubinit\)"
    start = ("--as-pid2", "tail", "--follow", "/dev/null")

    def __init__(self, root, *options):
        """`options` are for systemd-nspawn."""
        self.root = root
        self._options = options

    def __enter__(self):
        self._nspawn = subprocess.Popen(
            ["setpriv", "--pdeathsig=TERM", *nspawn(self.root), *self._options, *self.start],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        try:
            self._init = await_condition(self._find_init)
            await_condition(self._is_ready)
            for user, uid in UIDS.items():
                if uid:
                    self.run(f"useradd --create-home --uid {uid} {user}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._nspawn.terminate()
        self._nspawn.wait(LONG_TIMEOUT)

    def _find_init(self):
        assert self._nspawn.poll() is None, "the container did not start"
        return run("pgrep", "--parent", self._nspawn.pid, "--exact", self.init_name).stdout.strip()

    def _is_ready(self):
        return True

    def _command(self, user, environment, *words):
        """It dies with nsenter, which is the process that we can kill."""
        uid = UIDS[user]
        home = f"/home/{user}" if uid else "/root"
        variables = {"PATH": "/usr/sbin:/usr/bin", "HOME": home, "LANG": "C.UTF-8"} | environment
        return [
            *("nsenter", f"--target={self._init}", "--all", "--root", f"--wdns={home}"),
            *("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--pdeathsig=KILL"),
            *("env", "-i", *(f"{name}={value}" for name, value in variables.items()), *words),
        ]

    def attempt(self, script, user="root", **environment):
        return run(*self._command(user, environment, "sh", "-ec", script))

    def run(self, script, user="root", **environment):
        return succeed(*self._command(user, environment, "sh", "-ec", script)).strip()

    def report(self, arguments, user="root", **environment):
        return json.loads(self.run(f"epochctl {arguments} --json", user, **environment))

    def path(self, path):
        """As this side sees it. /run, /tmp and what is bound are not there."""
        return self.root / Path(path).relative_to("/")


class Machine(Container):
    """It boots, and has no network but its own loopback."""

    init_name = "systemd"
    start = ("--boot", "--private-network", "--link-journal=no")

    def __init__(self, root, disk, packages):
        """`disk` becomes /srv. This downloads what install() will need."""
        super().__init__(root, f"--bind={disk}:/srv")
        self._workers = []
        shutil.copy(SOURCE / "tests/worker.py", root / "opt")
        shutil.copy(SOURCE / "tests/packages/guest.py", root / "opt/harness.py")
        self.packages = [f"/opt/{Path(shutil.copy(deb, root / 'opt')).name}" for deb in packages]
        apt_before_boot(root, "install", "--download-only", *self.packages)

    def __exit__(self, *exception):
        self.end_workers()
        super().__exit__(*exception)

    def _is_ready(self):
        return self.attempt("systemctl is-system-running").returncode == 0

    def worker(self, user, **environment):
        worker = MachineWorker(self._command(user, environment, "python3", "/opt/worker.py"))
        self._workers.append(worker)
        return worker

    def end_workers(self):
        while self._workers:
            self._workers.pop().kill()

    def install(self):
        apt = "DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends"
        return self.run(f"{apt} {shlex.join(self.packages)}")

    def service(self, name):
        """A property of epochd.service."""
        return self.run(f"systemctl show epochd.service --value --property={name}")

    def configure(self, text):
        self.path(CONFIG).write_text(text)
        self.run("systemctl reset-failed; systemctl restart epochd")

    def await_new_daemon(self, old_pid):
        await_condition(lambda: self.service("MainPID") not in ("0", old_pid))
        await_condition(lambda: self.service("ActiveState") == "active")

    def journal(self, matches="_SYSTEMD_UNIT=epochd.service"):
        lines = self.run(f"journalctl --sync; journalctl --output=json {matches}").splitlines()
        return [json.loads(line) for line in lines]
