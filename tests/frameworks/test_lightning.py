"""Lightning's callback: the example under DDP, and the rest in this process."""

import contextlib
import errno
import importlib
import multiprocessing
import os
import runpy
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import lightning.pytorch as pl
import pytest
import torch
from harness import PATIENCE, SOURCE, await_condition
from torch import nn
from torch.utils.data import DataLoader

import epochd
from epochd.lightning import BackupAndRestore

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = torch.linspace(-1, 1, 48).reshape(12, 4)


class Crash(Exception):
    pass


def crash(_):
    raise Crash


class StatefulLoader:
    def __init__(self):
        self.place = 0

    def __len__(self):
        return 6

    def __iter__(self):
        self.place %= len(self)
        while self.place < len(self):
            self.place += 1
            yield ROWS[self.place - 1 : self.place + 1]

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


class Behaviour:
    """Six batches an epoch. `events` maps a count of finished batches to what happens then."""

    def __init__(self, events, loader):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1))
        self.events = events
        self.loader = loader
        self.seen = []

    def train_dataloader(self):
        return self.loader()

    def val_dataloader(self):
        return DataLoader(ROWS, 12)

    def training_step(self, batch, index):
        self.events.get(self.current_epoch * 6 + index, id)(self)
        self.seen.append((self.current_epoch, index, batch.tolist()))
        return self.layers(batch).square().mean()

    def validation_step(self, batch):
        self.log("level", 1.0)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "level"}}


def shuffled(**options):
    return DataLoader(ROWS, 2, shuffle=True, **options)


def fit(callback, events=None, *, loader=shuffled, package=pl, ckpt_path=None, **options):
    package.seed_everything(0, verbose=False)
    model = type("Model", (Behaviour, package.LightningModule), {})(events or {}, loader)
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    options = {"accelerator": "cpu", "max_epochs": 4} | quiet | options
    trainer = package.Trainer(callbacks=[callback] if callback else [], **options)
    trainer.fit(model, ckpt_path=ckpt_path)
    return model


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    """seed_everything leaves variables behind."""
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")


def backup(node, **options):
    return BackupAndRestore("job", address=node.socket, timeout=PATIENCE, copies=1, **options)


def positions(node, name="job"):
    return [(row["epoch"], row["step"]) for row in node.report("ls", name)]


def assert_same_weights(one, other):
    assert one.keys() == other.keys()
    for name, tensor in one.items():
        assert tensor.numpy().tobytes() == other[name].numpy().tobytes(), name


def run_example(environment, *arguments):
    os.environ.update(environment)
    torch.set_num_threads(1)
    sys.argv[1:] = arguments
    runpy.run_path(str(SOURCE / "client/examples/lightning_digits.py"), run_name="__main__")


def launch(node, output, ranks, kill_when=bool):
    """Gives the exit statuses. The ranks are forked from a server, which imports for them all."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["epochd.lightning", "torch._dynamo", "sklearn.datasets"])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    place |= {"EPOCHD_ADDRESS": str(node.socket), "GLOO_SOCKET_IFNAME": "lo"}
    place |= {"OMP_NUM_THREADS": "1"}
    arguments = ("--epochs=12", f"--output={output}")
    processes = [context.Process(target=run_example, args=(place | r, *arguments)) for r in ranks]
    with contextlib.ExitStack() as stack:
        for process in processes:
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        await_condition(lambda: not any(each.is_alive() for each in processes) or kill_when())
    return [process.exitcode for process in processes]


def test_ddp_killed_in_mid_epoch_ends_with_the_same_weights(node, scratch):
    both = [{"LOCAL_RANK": "0"}, {"LOCAL_RANK": "1"}]
    assert launch(node, scratch / "unbroken.pt", both) == [0, 0]

    assert -signal.SIGKILL in launch(
        node, scratch / "final.pt", both, lambda: node.epochs("digits")
    )
    node.await_workers(0)
    assert positions(node, "digits")[-1][1] is not None

    # This time Lightning starts the second rank itself.
    assert launch(node, scratch / "final.pt", [{}]) == [0]
    assert_same_weights(torch.load(scratch / "final.pt"), torch.load(scratch / "unbroken.pt"))
    assert node.report("show", "digits")["state"] == "finished"
    node.await_no_litter()


@pytest.mark.parametrize(
    ("policy", "crashes", "goes_on_at", "options"),
    [
        (None, [14], 12, {}),
        (None, [14], 12, {"max_steps": 22}),
        (None, [14], 12, {"loader": lambda: shuffled(num_workers=1)}),
        (None, [14], 12, {"loader": StatefulLoader}),
        ({"every_steps": 6}, [14], 12, {}),
        ({"every_steps": 1}, [2, 4], 4, {}),
        ({"every_steps": 1}, [2], 2, {"loader": lambda: shuffled(num_workers=1)}),
        ({"every_steps": 1}, [8, 10, 12, 15], 15, {}),
        ({"every_steps": 1}, [9], 9, {"val_check_interval": 3}),
        ({"every_steps": 1}, [9], 8, {"accumulate_grad_batches": 2}),
        ({"every_steps": 1}, [9], 9, {"loader": StatefulLoader}),
    ],
)
def test_a_fit_that_raised_resumes_exactly(node, policy, crashes, goes_on_at, options):
    unbroken = fit(None, **options)
    callback = backup(node, policy=policy)
    for batch in crashes:
        with pytest.raises(Crash):
            fit(callback, {batch: crash}, **options)
    resumed = fit(callback, **options)
    assert resumed.seen == unbroken.seen[goes_on_at:]
    assert_same_weights(resumed.state_dict(), unbroken.state_dict())
    assert not positions(node)


def test_the_older_package_name_works_too(node):
    package = importlib.import_module("pytorch_lightning")
    with pytest.raises(Crash):
        fit(backup(node, policy={"every_steps": 1}), {9: crash}, package=package)
    assert fit(backup(node), package=package).seen == fit(None).seen[9:]


def terminate(_):
    signal.raise_signal(signal.SIGTERM)


def test_a_signal_saves_exits_and_keeps_the_backup(node):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="75"):
        fit(backup(node, stop_on=[signal.SIGTERM]), {8: terminate})
    assert signal.getsignal(signal.SIGTERM) == handler
    assert positions(node) == [(0, None), (1, 8)]


def test_a_signal_is_caught_by_the_time_that_data_loaders_are_forked(node):
    with pytest.raises(SystemExit, match="75"):
        fit(backup(node, stop_on=[signal.SIGTERM]), loader=lambda: terminate(None) or shuffled())
    assert positions(node) == [(0, 0)]


def test_epochctl_stops_a_fit(node):
    with ThreadPoolExecutor(1) as pool, pytest.raises(SystemExit, match="75"):
        stop = {1: lambda _: pool.submit(node.ctl, "stop", "job")}
        fit(backup(node, policy={"every_epochs": 10**6}), stop, max_epochs=10**4)
    assert len(positions(node)) == 1


def test_an_early_stop_is_remembered(node):
    class Failing(BackupAndRestore):
        def on_train_end(self, trainer, pl_module):
            raise Crash

    def stop_early(model):
        model.trainer.should_stop = True

    with pytest.raises(Crash):
        fit(Failing("job", address=node.socket), {8: stop_early})
    assert not fit(backup(node)).seen
    assert not positions(node)


def test_other_uses_of_a_trainer_leave_the_backup_alone(node):
    with pytest.raises(Crash):
        fit(backup(node), {8: crash})
    model = fit(backup(node), fast_dev_run=True)
    model.trainer.validate(model, verbose=False)
    assert positions(node) == [(0, None)]


def test_the_backup_wins_over_a_given_checkpoint_and_a_new_start_is_told(node, scratch, caplog):
    fit(None, max_epochs=1).trainer.save_checkpoint(given := scratch / "given.ckpt")
    with pytest.raises(Crash):
        fit(backup(node), {14: crash}, ckpt_path=given)
    assert fit(backup(node), ckpt_path=given).seen[0][:2] == (2, 0)
    assert f"not from {given}" in caplog.text
    assert len(fit(backup(node)).seen) == 24
    assert "has finished before" in caplog.text


def test_failed_saves_warn_up_to_the_limit_but_a_stop_needs_its_save(node, caplog, monkeypatch):
    monkeypatch.setattr(torch, "save", Mock(side_effect=OSError(errno.ENOSPC, "full")))
    assert len(fit(backup(node), max_epochs=3).seen) == 18
    assert "a save failed (3 of 3" in caplog.text
    with pytest.raises(epochd.NoSpace):
        fit(backup(node))
    with pytest.raises(epochd.NoSpace):
        fit(backup(node, stop_on=[signal.SIGTERM], max_failures=99), {1: terminate})


def test_a_daemon_that_is_gone_does_not_cost_the_trained_model(node, caplog):
    callback = BackupAndRestore("job", address=node.socket, timeout=1)
    assert len(fit(callback, {1: lambda _: node.kill()}, max_epochs=1).seen) == 6
    assert "a save failed" in caplog.text
    node.start()


def test_a_backup_of_a_newer_release_is_refused(node, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("epochd._adapter.FORMAT_VERSION", 2)
        fit(backup(node), {8: crash})
    with pytest.raises(epochd.Invalid, match="is in format 2"):
        fit(backup(node))


def test_a_lost_backup_is_not_a_fresh_start(node):
    with pytest.raises(Crash):
        fit(backup(node), {8: crash})
    next(node.path_of(0).rglob("trainer.ckpt")).unlink()
    with pytest.raises(epochd.Lost):
        fit(backup(node))
    assert len(fit(backup(node, fresh=True)).seen) == 24


def test_bad_input_is_named_and_leaves_the_job_free(node):
    with pytest.raises(epochd.Invalid, match="list of signals"):
        backup(node, stop_on=signal.SIGTERM)
    with pytest.raises(epochd.Invalid, match="every_steps"):
        fit(backup(node, policy={"every_steps": -1}))
    with pytest.raises(epochd.Invalid, match="max_failures is None"):
        fit(backup(node, max_failures=None))
    node.join().close()
