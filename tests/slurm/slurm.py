"""A real Slurm, with four nodes that each have their own processes, address and disk."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, await_condition, run, succeed
from runs import descendants
from training import Events

PACKAGES = SOURCE / "build/tools/slurm"
FREEZER = Path("/sys/fs/cgroup/freezer")
HERE = Path(__file__).resolve().parent
NODES = ("n1", "n2", "n3", "n4")
UID = 2001
HOME = Path("/home/alice")
AS_USER = ("setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups")


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


class Slurm:
    """`directory` is /home on all machines. Jobs are an ordinary user's."""

    def __init__(self, directory):
        if not PACKAGES.exists() or not FREEZER.exists():
            pytest.skip(f"this test needs Slurm in {PACKAGES}, and version 1 of the freezer cgroup")
        if run(*AS_USER, "test", "-x", BUILD / "epochctl").returncode != 0:
            pytest.skip("this test needs a build that other users can run")
        self.directory = directory
        self.home = directory / HOME.name
        self._cgroup = FREEZER / directory.name
        self._processes = {}

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._write_files()
            isolated = ("unshare", "--mount", "--net", "--uts", "--ipc", "--pid", "--mount-proc")
            boot = (HERE / "boot.sh", "controller", self.directory, PACKAGES)
            self._start("controller", *isolated, "--kill-child", *boot)
            await_condition((self.directory / "slurmctld.log").exists)
            for node in NODES:
                self._start(
                    node,
                    *self._on("controller"),
                    HERE / "boot.sh",
                    "node",
                    node[1:],
                    self._cgroup / node,
                )
            await_condition(lambda: self.run("sinfo -h -p usual -o '%D %t'") == "4 idle")
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        logs = (*self.directory.glob("boot-*.log"), *self.directory.glob("slurmctld.log"))
        for log in (*logs, *sorted(self.home.glob("*.out"))):
            print(f"--- {log.name}\n{log.read_text()[-6000:]}")
        for process in self._processes.values():
            process.kill()
            process.wait()
        await_condition(self._remove_cgroups)

    def _remove_cgroups(self):
        for path, _, _ in os.walk(self._cgroup, topdown=False):
            with contextlib.suppress(OSError):
                Path(path).rmdir()
        return not self._cgroup.exists()

    def _write_files(self):
        etc, programs = self.directory / "etc", self.directory / "usr"
        hosts = "".join(f"10.77.0.{node[1:]} {node}\n" for node in NODES)
        write(etc / "hosts", f"127.0.0.1 localhost\n10.77.0.100 controller\n{hosts}")
        write(etc / "passwd", f"root:x:0:0::/root:/bin/sh\nalice:x:{UID}:{UID}::{HOME}:/bin/sh\n")
        write(etc / "slurm/slurm.conf", (HERE / "slurm.conf").read_text())
        write(etc / "slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        for name, command in {
            "bin/python": sys.executable,
            "bin/torchrun": f"{sys.executable} -m torch.distributed.run",
        }.items():
            write(programs / name, f'#!/bin/sh\nexec {command} "$@"\n', 0o755)
        (programs / "bin/epochctl").symlink_to(BUILD / "epochctl")
        (programs / "sbin").mkdir()
        for name in ("slurmctld", "slurmd", "slurmstepd"):
            (programs / "sbin" / name).symlink_to(f"{name}-wlm")
        shutil.copytree(SOURCE / "client/examples/slurm", self.home)
        os.chown(self.home, UID, UID)

    def _start(self, name, *command):
        with (self.directory / f"boot-{name}.log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *map(str, command)],
                env={"PATH": "/usr/sbin:/usr/bin"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )

    def _first_process(self, machine):
        """Of its namespaces. Before it come unshare and, for a node, nsenter."""
        return descendants(self._processes[machine].pid)[machine in NODES]

    def _on(self, machine):
        return ("nsenter", f"--target={self._first_process(machine)}", "--all", "--wdns=/home")

    def run(self, script, *, as_root=False, on="controller"):
        kept = ("EPOCHD_LIBRARY", "PYTHONPATH", "PYTHONPYCACHEPREFIX")
        variables = {"PATH": "/usr/bin", "HOME": HOME, "OMP_NUM_THREADS": 1}
        variables |= {name: os.environ[name] for name in kept if name in os.environ}
        return succeed(
            *(*self._on(on), *(() if as_root else AS_USER), "env", "-i", f"--chdir={HOME}"),
            *(*(f"{name}={value}" for name, value in variables.items()), "sh", "-ec", script),
        ).strip()

    def write_program(self, *options, world_size=4):
        """As train.py. Each task of an array has a directory and a job of its own."""
        write(
            self.home / "train.py",
            "import os, sys, training\n"
            "task = os.environ.get('SLURM_ARRAY_TASK_ID', '')\n"
            "os.makedirs(f'events{task}', exist_ok=True)\n"
            f"sys.argv[1:] = [f'events{{task}}', f'--job=job{{task}}', *{list(options)!r}]\n"
            "if __name__ == '__main__': training.main()\n",
        )
        return Events(self.home / "events", world_size)

    def submit(self, *arguments):
        return self.run(f"sbatch --parsable --job-name=run {shlex.join(arguments)}")

    def field(self, job, name):
        return self.run(f"squeue -h --states=all --jobs={job} --Format={name}")

    def await_end(self, job, state="COMPLETED"):
        await_condition(lambda: not self.run(f"squeue -h --jobs={job}"))
        assert self.field(job, "State") == state

    def cut_power(self, node):
        self.run(f"ip link set veth{node[1:]} down", as_root=True)
        os.kill(self._first_process(node), signal.SIGKILL)

    def stores(self, node):
        return list((self.directory / "disks" / node).glob("tmp/upper/epochd-*/*/store"))

    def start_services(self):
        """As an administrator would: on the default socket, and outside any allocation."""
        self.run("epochctl keygen /home/key", as_root=True)
        flags = "--listen [::]:7470 --key-file /home/key --catalog epochd://n1:7470"
        for node in NODES:
            self.run(
                f"{BUILD}/epochd {flags} >/home/boot-epochd-{node}.log 2>&1 &",
                as_root=True,
                on=node,
            )
            await_condition(lambda node=node: self.run("epochctl ping || true", on=node))
