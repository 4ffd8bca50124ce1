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
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import AsyncCheckpointIO, CheckpointIO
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
)

import epochd
from epochd.lightning import BackupAndRestore

pytestmark = pytest.mark.filterwarnings("ignore")

RARELY = {"every_steps": 13}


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


class Reversed(CheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(pickle.dumps(checkpoint)[::-1])

    def load_checkpoint(self, path, *_, **__):
        return pickle.loads(Path(path).read_bytes()[::-1])

    def remove_checkpoint(self, path):
        Path(path).unlink(missing_ok=True)


def with_best(directory=None, plugin=None, **options):
    return {
        "others": lambda: [ModelCheckpoint(directory, monitor="score", **options)],
        "plugins": plugin and [plugin()],
        "enable_checkpointing": True,
    }


def best_of(model):
    callback = model.trainer.checkpoint_callback
    saved = model.trainer.strategy.load_checkpoint(callback.best_model_path)
    names = sorted(path.name for path in Path(callback.dirpath).iterdir())
    return float(callback.best_model_score), saved["global_step"], names


@pytest.mark.parametrize("plugin", [None, Reversed, AsyncCheckpointIO])
def test_the_best_model_moves_with_its_directory(node, scratch, plugin):
    fit_and_crash(backup(node), 14, **with_best("old", plugin))
    resumed = fit(backup(node), **with_best("new", plugin))
    assert best_of(resumed) == (1.0, 12, ["epoch=1-step=12.ckpt"])
    assert Path(resumed.trainer.checkpoint_callback.best_model_path).parent == scratch / "new"


def test_the_default_logger_keeps_one_directory_of_checkpoints(node, scratch):
    fit_and_crash(backup(node), 14, logger=True, **with_best())
    assert best_of(fit(backup(node), logger=True, **with_best()))[:2] == (1.0, 12)
    assert [path.parts[-3] for path in scratch.rglob("epoch=*")] == ["version_0"]


@pytest.mark.parametrize(("policy", "batch"), [({"every_steps": 7}, 13), (RARELY, 8), (RARELY, 20)])
def test_files_that_ran_ahead_of_the_backup_are_written_over(node, policy, batch):
    options = {"save_top_k": 2, "save_last": True}
    fit_and_crash(backup(node, policy=policy), batch, **with_best("best", **options))
    resumed = fit(backup(node), **with_best("best", **options))
    assert best_of(resumed) == best_of(fit(None, **with_best("unbroken", **options)))


def test_a_best_model_that_was_deleted_after_the_backup_is_back(node):
    fit_and_crash(backup(node, policy={"every_steps": 7}), 13, **with_best("best"))
    assert not Path("best/epoch=0-step=6.ckpt").exists()
    fit_and_crash(backup(node), 8, **with_best("best"))
    assert torch.load("best/epoch=0-step=6.ckpt")["global_step"] == 6


def test_another_runs_file_is_never_written_over(node):
    fit_and_crash(backup(node), 8, **with_best("old"))
    Path("new").mkdir()
    foreign = [Path("new", name) for name in ("epoch=0-step=6.ckpt", "epoch=1-step=12.ckpt")]
    for path in foreign:
        path.write_text("theirs")
    assert best_of(fit(backup(node), **with_best("new")))[:2] == (1.0, 12)
    assert [path.read_text() for path in foreign] == ["theirs"] * 2


def test_a_name_that_the_run_has_given_up_is_free_for_another(node):
    fit_and_crash(backup(node, policy=RARELY), 12, **with_best("best"))
    (foreign := Path("best/epoch=0-step=6.ckpt")).write_text("theirs")
    fit(backup(node), **with_best("best"))
    assert foreign.read_text() == "theirs"


def test_a_remote_directory(node, scratch):
    options = with_best(f"memory://{scratch.name}")
    fit_and_crash(backup(node), 14, **options)
    callback = fit(backup(node), **options).trainer.checkpoint_callback
    assert callback.best_model_path == f"memory://{scratch.name}/epoch=1-step=12.ckpt"


def test_a_state_that_cannot_be_saved_is_refused_after_one_batch(node):
    class Odd(pl.Callback):
        def state_dict(self):
            return {"rule": lambda: None}

    with pytest.raises(epochd.Invalid, match=r"could not resume.*callback .*Odd"):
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
    monkeypatch.setattr(torch, "save", Mock(side_effect=OSError(errno.ENOSPC, "full")))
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


def test_an_old_lightning_is_refused(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.4.0")
    with pytest.raises(epochd.Invalid, match=r"needs Lightning 2\.5 or later, and this is 2\.4"):
        runpy.run_module("epochd.lightning._base")
