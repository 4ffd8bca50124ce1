"""Lightning's callback among other checkpoints and plug-ins, and with bad input."""

import errno
import pickle
import runpy
import signal
from pathlib import Path
from unittest.mock import Mock

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from harness import SOURCE
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_fits import (
    EACH_STEP,
    Behaviour,
    Model,
    assert_same_end,
    backup,
    fit,
    fit_and_crash,
    own_environment,  # noqa: F401
    positions,
    weights_of,
)

import epochd
import epochd.lightning
from epochd.lightning import BackupAndRestore

pytestmark = pytest.mark.filterwarnings("ignore")


def test_the_other_package_name_works_too(node):
    kind = type("Model", (Behaviour, pytorch_lightning.LightningModule), {})
    options = {"kind": kind, "package": pytorch_lightning}
    options["others"] = lambda: [pytorch_lightning.callbacks.EarlyStopping("score", patience=1)]
    fit_and_crash(backup(node, policy=EACH_STEP), 9, **options)
    assert fit(backup(node), **options).seen == fit(None, **options).seen[9:]
    assert not positions(node)


@pytest.mark.parametrize(("epochs", "goes_on_at"), [(2, 2), (3, 3), (None, 2), (0, 2)])
def test_of_a_backup_and_a_named_checkpoint_the_further_wins(node, caplog, epochs, goes_on_at):
    if epochs:
        fit(None, max_epochs=epochs).trainer.save_checkpoint("named.ckpt")
    elif epochs == 0:
        Path("named.ckpt").touch()
    fit_and_crash(backup(node), 14)
    assert fit(backup(node), path="named.ckpt").seen[0][:2] == (goes_on_at, 0)
    assert ("resuming from named.ckpt" if epochs == 3 else "not from named.ckpt") in caplog.text


@pytest.mark.parametrize(
    ("name", "options"),
    [("epoch=1-step=12", {}), ("epoch=1-step=8", {"every_n_train_steps": 4}), ("trainer", {})],
)
def test_an_imported_checkpoint_resumes_as_it_would_natively(node, scratch, name, options):
    path = scratch / f"{name}.ckpt"
    others = lambda: [ModelCheckpoint(scratch, name, **options)]  # noqa: E731
    fit_and_crash(None, 10 if options else 14, others=others, enable_checkpointing=True)
    node.report("import", "job", path, "--epoch", "1")
    native, resumed = fit(None, path=path), fit(backup(node, policy=EACH_STEP))
    assert resumed.seen == native.seen
    assert_same_end(resumed, native)


def test_an_export_is_lightnings_own_checkpoint(node):
    fit_and_crash(backup(node), 14)
    with epochd.latest("job", address=node.socket) as saved:
        epochd.lightning.export(saved, "export.ckpt")
        with pytest.raises(epochd.Invalid, match="replaces nothing"):
            epochd.lightning.export(saved, "export.ckpt")
    (native := fit(None, max_epochs=2)).trainer.save_checkpoint("native.ckpt")
    # With this, PyTorch refuses any class of ours.
    assert torch.load("export.ckpt", weights_only=True).keys() == torch.load("native.ckpt").keys()
    loaded = Model.load_from_checkpoint("export.ckpt")
    assert weights_of(loaded.state_dict()) == weights_of(native.state_dict())
    assert_same_end(fit(None, path="export.ckpt"), fit(None, path="native.ckpt"))


def test_an_export_of_the_first_releases_backup_and_of_something_else(node):
    sample = SOURCE / "tests/compat/0.1.0/adapters/lightning"
    node.report("import", "job", sample)
    with epochd.latest("job", address=node.socket) as saved:
        epochd.lightning.export(saved, "old.ckpt")
    assert Path("old.ckpt").read_bytes() == (sample / "trainer.ckpt").read_bytes()
    node.fill([0], name="other")
    with pytest.raises(epochd.Invalid, match="no backup of a Lightning fit"):
        epochd.lightning.export(epochd.latest("other", address=node.socket), "other.ckpt")
    with pytest.raises(epochd.Invalid, match="needs a checkpoint"):
        epochd.lightning.export(None, "other.ckpt")
    assert not Path("other.ckpt").exists()


def test_an_unknown_way_to_shard_is_refused(node):
    kind = type("Odd", (pl.strategies.SingleDeviceStrategy,), {"restore_checkpoint_after_setup": 1})
    with pytest.raises(epochd.Invalid, match=r"Odd shards the model.*ModelParallelStrategy"):
        fit(backup(node), strategy=kind())


class Lenient(pl.LightningModule):
    def __init__(self, *_):
        super().__init__()
        self.strict_loading = False
        self.other = torch.nn.Linear(1, 1)

    train_dataloader = training_step = configure_optimizers = lambda *_: None


def test_an_import_that_cannot_resume_is_named(node, scratch):
    trainer = fit(None, max_epochs=1).trainer
    trainer.save_checkpoint("whole.ckpt")
    trainer.save_checkpoint("weights.ckpt", weights_only=True)
    torch.save(torch.ones(1), "tensor.ckpt")
    causes = {
        "weights": "has no optimizer_states",
        "tensor": "cannot read",
        "whole": "no weight in",
    }
    for name, cause in causes.items():
        node.report("import", name, scratch / f"{name}.ckpt", "--epoch", "0", "--yes")
        with pytest.raises(epochd.Invalid, match=f"{cause}.*fresh=True"):
            fit(backup(node, name), kind=Lenient)


def test_a_state_that_cannot_be_saved_is_refused_after_one_batch(node):
    class Odd(pl.Callback):
        def state_dict(self):
            return {"rule": lambda: None}

    with pytest.raises(epochd.Invalid, match=r"callback .*Odd.*could not resume"):
        fit(backup(node), {1: lambda _: pytest.fail("it went on")}, others=lambda: [Odd()])


def test_a_layer_that_a_resume_would_lack_is_refused_after_one_batch(node):
    with pytest.raises(epochd.Invalid, match=r"could not resume.*late\.bias"):
        fit(backup(node), {0: lambda model: model.add_module("late", torch.nn.Linear(1, 1))})


def test_a_trainer_can_still_be_pickled_for_a_spawned_data_loader(node):
    class Pickles(pl.Callback):
        def on_train_epoch_end(self, trainer, model):
            assert pickle.loads(pickle.dumps(trainer)).fit_loop.run

        def __reduce__(self):
            return pl.Callback, ()

    assert fit(backup(node), others=lambda: [Pickles()], enable_checkpointing=True, max_epochs=1)


def test_a_hook_that_fails_in_the_last_backup_does_not_cost_the_trained_model(node, caplog):
    class Tidy(Model):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["events"] = self.events

        def on_train_end(self):
            del self.events

    assert len(fit(backup(node), kind=Tidy, max_epochs=1).seen) == 6
    assert "could not be made: AttributeError" in caplog.text


def test_failed_saves_warn_up_to_the_limit_but_a_stop_needs_its_save(node, caplog, monkeypatch):
    full = Mock(side_effect=OSError(errno.ENOSPC, "full"))
    monkeypatch.setattr("epochd._torch_common.snapshots._contents", full)
    assert len(fit(backup(node), max_epochs=4).seen) == 24
    assert "a save failed (3 of 3" in caplog.text
    with pytest.raises(epochd.NoSpace):
        fit(backup(node), max_epochs=5)
    with pytest.raises(epochd.NoSpace):
        fit(backup(node, max_failures=99), {1: lambda _: signal.raise_signal(signal.SIGTERM)})


def test_a_daemon_that_is_gone_does_not_cost_the_trained_model(node, caplog):
    callback = BackupAndRestore("job", address=node.socket, timeout=0.5)
    assert len(fit(callback, {1: lambda _: node.kill()}, max_epochs=1).seen) == 6
    assert "at the end of training" in caplog.text
    node.start()


def test_a_backup_of_a_newer_release_is_refused(node, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("epochd.lightning._backup.FORMAT_VERSION", 3)
        fit_and_crash(backup(node), 8)
    with pytest.raises(epochd.Invalid, match="is in format 3"):
        fit(backup(node))


def test_a_lost_backup_is_not_a_fresh_start(node):
    fit_and_crash(backup(node), 8)
    next(node.path_of(0).rglob("state.safetensors")).unlink()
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


def test_an_old_lightning_is_refused(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.4.0")
    with pytest.raises(epochd.Invalid, match=r"needs Lightning 2\.5 or later, and this is 2\.4"):
        runpy.run_module("epochd.lightning._base")
