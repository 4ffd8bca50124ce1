"""The PyTorch example under torchrun, killed at random. EPOCHD_TEST_SEED replays the choices."""

import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from harness import SOURCE, Node, scratch_directory

KILLS = 5
EPOCHS = 40


def launch(node, way, output):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    example = SOURCE / "client/examples/ddp_digits.py"
    arguments = [f"--save={way}", f"--epochs={EPOCHS}", f"--output={output}"]
    place = {"EPOCHD_ADDRESS": str(node.socket), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [*torchrun, *local, f"--max-restarts={KILLS}", example, *arguments],
        env=os.environ | place,
        stdout=subprocess.PIPE,
        text=True,
    )


def train(node, way, output, kill_in_epochs=(), chance=None):
    """Gives the position at which each launch started."""
    pids, starts, targets = {}, [], list(kill_in_epochs)
    with launch(node, way, output) as torchrun:
        try:
            for line in torchrun.stdout:
                for rank, pid, start in re.findall(r"rank (\d) is pid (\d+).*?(\(.*?\))", line):
                    pids[rank] = int(pid)
                    starts += [start] * (rank == "0")
                epoch = re.search(r"epoch (\d+):", line)
                if epoch and targets and int(epoch[1]) >= targets[0] and len(pids) == 2:
                    # This is the random moment, not a wait for anything.
                    time.sleep(chance.uniform(0, 0.05))
                    os.kill(pids[chance.choice("01")], signal.SIGKILL)
                    pids.clear()
                    del targets[0]
        except BaseException:
            torchrun.terminate()
            raise
    assert torchrun.returncode == 0
    return starts


@pytest.fixture(scope="module")
def unbroken():
    with scratch_directory() as scratch, Node(scratch) as node:
        assert train(node, "backup", scratch / "final.pt") == ["(0, 0)"]
        return torch.load(scratch / "final.pt")


@pytest.mark.parametrize("way", ["backup", "snapshot"])
def test_a_job_killed_five_times_ends_with_the_same_weights(node, scratch, unbroken, way):
    seed = os.environ.get("EPOCHD_TEST_SEED", str(random.randrange(10**9)))
    print("seed", seed)
    chance = random.Random(seed)
    shared_memory = set(Path("/dev/shm").iterdir())

    epochs = sorted(chance.sample(range(1, EPOCHS // 2), KILLS))
    starts = train(node, way, scratch / "final.pt", epochs, chance)
    assert len(starts) == KILLS + 1
    assert "(0, 0)" not in starts[1:]
    weights = torch.load(scratch / "final.pt")
    assert weights.keys() == unbroken.keys()
    for name, expected in unbroken.items():
        assert weights[name].numpy().tobytes() == expected.numpy().tobytes()

    node.await_no_litter()
    assert not node.stored()
    assert node.report("show", "digits")["state"] == "finished"
    assert set(Path("/dev/shm").iterdir()) <= shared_memory
