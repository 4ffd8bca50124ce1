"""The PyTorch example, killed at random. EPOCHD_TEST_SEED replays the choices."""

import json
import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import TEST_TIMEOUT, Node, await_condition, scratch_directory
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader
from torch_ranks import launch, run_example

import epochd

KILLS = 5
EPOCHS = 10
STEPS = EPOCHS * 29
SAVE_EVERY_STEPS = 5


def train(way, output, victim=None, after_steps=None, signal_number=None):
    """One rank, which gives how many steps it took. The victim signals itself."""
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1
        if (int(os.environ["RANK"]), steps) == (victim, after_steps):
            os.kill(os.getpid(), signal_number)

    register_optimizer_step_post_hook(count)
    run_example("ddp_digits.py", f"--save={way}", f"--epochs={EPOCHS}", f"--output={output}")
    return steps


def choose_blow(chance):
    """Late enough that the launch has saved, and early enough that no such launch ends the job."""
    after_steps = chance.randrange(2 * SAVE_EVERY_STEPS, STEPS // (KILLS + 1))
    return chance.randrange(2), after_steps, signal.SIGKILL


def weights_in(path):
    return {name: tensor.numpy().tobytes() for name, tensor in torch.load(path).items()}


@pytest.fixture(scope="module")
def unbroken():
    with scratch_directory() as scratch, Node(scratch) as node:
        assert launch([node] * 2, train, "backup", scratch / "final.pt") == [STEPS] * 2
        return weights_in(scratch / "final.pt")


@pytest.fixture
def chance():
    seed = os.environ.get("EPOCHD_TEST_SEED", str(random.randrange(10**9)))
    print("seed", seed)
    return random.Random(seed)


def shared_memory():
    return set(filter(Path.is_file, Path("/dev/shm").iterdir()))


@pytest.fixture
def output(node, scratch, unbroken):
    """Where the job must end with an unbroken one's weights, leaving only its final state."""
    before = shared_memory()
    yield scratch / "final.pt"
    assert weights_in(scratch / "final.pt") == unbroken
    node.await_cleanup()
    assert set(node.epochs("digits")) == {EPOCHS - 1}
    assert node.report("show", "digits")["state"] == "finished"
    # Another program's may be there for a moment, and its directories for longer.
    await_condition(lambda: shared_memory() <= before)


@pytest.mark.parametrize("way", [pytest.param("backup", marks=pytest.mark.soak), "snapshot"])
def test_a_job_killed_five_times_ends_with_the_same_weights(node, output, chance, way):
    blows = [choose_blow(chance) for _ in range(KILLS)]
    for blow in blows:
        assert launch([node] * 2, train, way, output, *blow) == [None] * 2
        node.await_workers(0)
    steps, _ = launch([node] * 2, train, way, output)
    repeated = sum(after_steps for _, after_steps, _ in blows) + steps - STEPS
    assert 0 < repeated <= KILLS * SAVE_EVERY_STEPS


def test_sigterm_to_one_rank_loses_no_finished_step(node, output):
    taken = 0
    for victim, after_steps in [(1, 11), (0, 32)]:
        steps = launch([node] * 2, train, "snapshot", output, victim, after_steps, signal.SIGTERM)
        assert steps[0] == steps[1] >= after_steps
        assert not output.exists()
        taken += steps[0]
    assert launch([node] * 2, train, "snapshot", output) == [STEPS - taken] * 2


def load_until_stopped(signal_number):
    """As under torchrun, the rank leads a process group, and all of that is signalled."""
    os.setsid()
    if signal_number == signal.SIGTERM:
        os.register_at_fork(after_in_child=os.setpgrp)
    with epochd.join("job") as job:
        job.stop_on(signal_number)
        batches = iter(DataLoader(range(99), num_workers=1, multiprocessing_context="fork"))
        next(batches)
        subprocess.run(
            f"kill -{signal_number:d} -{os.getpid()}", shell=True, check=True, process_group=0
        )
        return len(list(batches)), job.should_save(0, 0), job.should_stop


@pytest.mark.parametrize("signal_number", [signal.SIGUSR1, signal.SIGTERM])
def test_a_data_loader_outlives_the_launchers_signal(node, signal_number):
    assert launch([node], load_until_stopped, signal_number) == [(98, True, True)]


@pytest.mark.soak
def test_torchrun_restarts_a_killed_job_where_it_was(node, output, chance):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    place = {"EPOCHD_ADDRESS": str(node.socket), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    blows = [choose_blow(chance), choose_blow(chance), ()]
    with subprocess.Popen(
        [*torchrun, *local, "--max-restarts=2", __file__, output, json.dumps(blows)],
        env=os.environ | place,
        stdout=subprocess.PIPE,
        text=True,
    ) as launcher:
        try:
            printed, _ = launcher.communicate(timeout=len(blows) * TEST_TIMEOUT)
        finally:
            launcher.terminate()
    assert launcher.returncode == 0
    starts = re.findall(r"rank 0 is pid \d+, and starts at (\(.*?\))", printed)
    assert len(set(starts)) == len(blows)


if __name__ == "__main__":
    restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    train("snapshot", sys.argv[1], *json.loads(sys.argv[2])[restarts])
