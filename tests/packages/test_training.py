"""Two ordinary users train through the system service, and each ends as an unbroken run does."""

import contextlib

import pytest
from harness import await_condition
from machine import succeed

import epochd

pytestmark = pytest.mark.root

# Usage: launch JOB [STALL_EPOCH]
LAUNCH = """
launch() {
    for rank in 0 1 2; do
        EPOCHD_RANK=$rank EPOCHD_WORLD_SIZE=3 /opt/charmodel $1 /etc/passwd $1 $2 >>$1.log 2>&1 &
        echo $! >$1.$rank
    done
}
"""


@pytest.fixture
def charmodel(machine):
    """The -dev package's example. It is built with our compiler, and only the machine's files."""
    libraries = machine.root.glob("usr/lib/*/pkgconfig/epochd.pc")
    search = {
        "PKG_CONFIG_LIBDIR": str(next(libraries).parent),
        "PKG_CONFIG_SYSROOT_DIR": str(machine.root),
    }
    flags = succeed("pkg-config", "--cflags", "--libs", "epochd", env=search).split()
    examples = machine.path("/usr/share/doc/libepochd-dev/examples")
    sources = [examples / name for name in ("charmodel.c", "mesh.c", "network.c")]
    program = machine.path("/opt/charmodel")
    succeed("cc", f"--sysroot={machine.root}", "-O2", *sources, "-o", program, *flags, "-lm")


def saved_epochs(machine, user, job):
    return [row["epoch"] for row in machine.report(f"ls {job}", user)]


def test_two_users_are_killed_and_resume(machine, charmodel):
    machine.run(f"{LAUNCH} launch unbroken; wait", "alice")
    unbroken = machine.worker("bob").run("Training('unbroken').finish(8)")

    machine.run(f"{LAUNCH} launch job 4", "alice")
    bob = machine.worker("bob")
    bob.run("training = Training('job'); training.train_until(3)")
    log = machine.path("/home/alice/job.log")
    await_condition(lambda: log.exists() and "halfway through saving epoch 4" in log.read_text())
    machine.run("kill -KILL $(cat job.0)", "alice")
    bob.kill()
    await_condition(lambda: machine.report("status")["workers"] == 0)

    machine.run(f"{LAUNCH} launch job; wait; cmp job unbroken", "alice")
    assert "restored epoch 3" in log.read_text()
    bob = machine.worker("bob")
    assert bob.run("training = Training('job'); training.epoch") == 3
    assert bob.run("training.finish(8)") == unbroken


def test_training_goes_on_through_a_restart_an_upgrade_and_a_crash(machine):
    unbroken = machine.worker("bob").run("Training('unbroken').finish(8)")
    # The cap holds back all but the first block, so a save takes two seconds and a stop meets it.
    machine.configure("save-bandwidth = 4M\n")
    listening = "systemctl show epochd.socket --property=InvocationID"
    socket = machine.run(listening)
    bob = machine.worker("bob")
    bob.run("training = Training('job')")

    restart, upgrade = "systemctl restart epochd", "dpkg --install /opt/epochd_*.deb"
    for epoch, script in enumerate((restart, upgrade)):
        pid = machine.service("MainPID")
        bob.run(f"training.train_until({epoch + 1})")
        machine.run(script)
        assert machine.service("MainPID") not in ("0", pid)
        assert saved_epochs(machine, "bob", "job")[-1] == epoch
        bob.run("training.job.wait()")
    assert machine.run(listening) == socket

    pid = machine.service("MainPID")
    bob.run("training.train_until(3)")
    machine.run("systemctl kill --signal=KILL epochd")
    machine.await_new_daemon(pid)
    # That save may be lost, and he is then told. The next one works.
    with contextlib.suppress(epochd.Unavailable):
        bob.run("training.job.wait()")
    assert saved_epochs(machine, "bob", "job")[-1] in (1, 2)
    bob.run("training.train_until(4); training.job.wait()")
    bob.kill()

    machine.configure("")
    bob = machine.worker("bob")
    assert bob.run("training = Training('job'); training.epoch") == 4
    assert bob.run("training.finish(8)") == unbroken
