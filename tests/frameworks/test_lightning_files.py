"""ModelCheckpoint's files: written in the background, and kept right across launches."""

import errno
import io
import pickle
import shutil
import threading
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
from harness import TEST_TIMEOUT
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.io import AsyncCheckpointIO, CheckpointIO
from lightning_fits import (
    Crash,
    Model,
    assert_same_end,
    backup,
    crash,
    fit,
    fit_and_crash,
    own_environment,  # noqa: F401
    shuffled,
)
from torch.utils._pytree import tree_map_only

from epochd._torch_common.background import BackgroundWrite
from epochd.lightning._file_changes import serialize

pytestmark = pytest.mark.filterwarnings("ignore")

RARELY = {"every_steps": 13}
# It allows backups in mid-epoch, but only the files call for any.
STAGED = {"every_steps": 1000, "flush_seconds": 600}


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


@pytest.mark.parametrize(
    ("plugin", "batch"), [(None, 14), (None, 20), (Reversed, 14), (AsyncCheckpointIO, 14)]
)
def test_the_best_model_moves_with_its_directory(node, scratch, plugin, batch):
    fit_and_crash(backup(node), batch, **with_best("old", plugin))
    resumed = fit(backup(node), **with_best("new", plugin))
    assert best_of(resumed) == (1.0, 12, ["epoch=1-step=12.ckpt"])
    assert Path(resumed.trainer.checkpoint_callback.best_model_path).parent == scratch / "new"


def test_the_default_logger_keeps_one_directory_of_checkpoints(node, scratch):
    fit_and_crash(backup(node), 14, logger=True, **with_best())
    assert best_of(fit(backup(node), logger=True, **with_best()))[:2] == (1.0, 12)
    assert [path.parts[-3] for path in scratch.rglob("epoch=*")] == ["version_0"]


@pytest.mark.parametrize(("policy", "batch"), [({"every_steps": 7}, 13), (RARELY, 8), (RARELY, 20)])
def test_files_that_ran_ahead_of_the_backup_are_written_over(node, policy, batch):
    options = {"plugin": Reversed, "save_top_k": 2, "save_last": True}
    fit_and_crash(backup(node, policy=policy), batch, **with_best("best", **options))
    resumed = fit(backup(node), **with_best("best", **options))
    assert best_of(resumed) == best_of(fit(None, **with_best("unbroken", **options)))


def test_a_best_model_that_was_deleted_after_the_backup_is_back(node):
    fit_and_crash(backup(node, policy={"every_steps": 7}), 13, **with_best("best", Reversed))
    assert not Path("best/epoch=0-step=6.ckpt").exists()
    fit_and_crash(backup(node), 8, **with_best("best", Reversed))
    assert Reversed().load_checkpoint("best/epoch=0-step=6.ckpt")["global_step"] == 6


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


@pytest.mark.parametrize("policy", [STAGED | {"every_steps": 1}, STAGED | {"every_steps": 8}])
def test_a_run_that_was_given_up_keeps_its_files_though_it_had_only_staged(node, policy):
    fit_and_crash(backup(node, policy=policy), 9, **with_best("best", Reversed))
    theirs = Path("best/epoch=0-step=6.ckpt").read_bytes()
    fit(backup(node, policy=policy, fresh=True), seed=1, **with_best("best", Reversed))
    assert Path("best/epoch=0-step=6.ckpt").read_bytes() == theirs


class Hookless(Model):
    """With no hook for a batch, which would wait for the files."""

    on_train_batch_start = pl.LightningModule.on_train_batch_start

    def training_step(self, batch, index):
        Model.on_train_batch_start(self, batch, index)
        return self.loss(batch, index)

    def validation_step(self, batch):
        super().validation_step(batch)
        self.head.bias.data += 1


class Writes:
    """Notes each file that is written. Those in the background wait for `gate`, or fail."""

    def __init__(self, monkeypatch):
        self.in_background, self.failing_step = [], None
        self.gate = threading.Event()
        self.gate.set()
        self._save = torch.save
        monkeypatch.setattr(torch, "save", self)

    def __call__(self, checkpoint, file):
        self.in_background.append(threading.current_thread() is not threading.main_thread())
        if self.in_background[-1]:
            assert self.gate.wait(TEST_TIMEOUT)
            if checkpoint["global_step"] == self.failing_step:
                raise OSError(errno.ENOSPC, "full")
        self._save(checkpoint, file)


@pytest.fixture
def writes(monkeypatch):
    return Writes(monkeypatch)


def take_files():
    """All that the directory holds, which is then deleted."""

    def read(path):
        plain = tree_map_only(torch.Tensor, lambda it: (it.dtype, it.tolist()), torch.load(path))
        return path.is_symlink() and path.readlink(), plain

    found = {path.name: read(path) for path in Path("files").iterdir()}
    shutil.rmtree("files")
    return found


def with_files(*settings, kind=Hookless, others=list, **options):
    def make():
        return [*others(), *(ModelCheckpoint("files", **each) for each in settings or [{}])]

    return {"kind": kind, "others": make, "enable_checkpointing": True} | options


BEST_TWO = {"monitor": "score", "save_top_k": 2, "save_last": True}
FILES = {
    "default": with_files(enable_progress_bar=True),
    "forks": with_files(loader=lambda _: shuffled(num_workers=1), max_epochs=2),
    "best and last": with_files(BEST_TWO),
    "link": with_files({"monitor": "score", "save_last": "link"}),
    "steps": with_files({"every_n_train_steps": 3, "save_top_k": -1}),
    "validations": with_files(BEST_TWO | {"save_weights_only": True}, val_check_interval=3),
    "two callbacks": with_files({"filename": "newest"}, {"monitor": "score"}),
}


@pytest.mark.parametrize("name", FILES)
def test_the_same_files_are_written_in_the_background(node, writes, name):
    fit(None, **FILES[name])
    expected, count = take_files(), len(writes.in_background)
    fit(backup(node, policy=STAGED), **FILES[name])
    assert take_files() == expected
    assert writes.in_background[count:] == [True] * count


def test_two_callbacks_that_come_to_the_same_name(node):
    options = with_files({"save_top_k": -1}, {"monitor": "score"})
    fit(None, **options)
    expected = take_files()
    fit(backup(node), **options)
    assert take_files() == expected


def test_training_goes_on_during_a_write_and_the_old_file_stays(node, writes):
    def names():
        return [path.name for path in Path("files").glob("*.ckpt")]

    def look(model):
        seen.append((names(), model.head.weight.tolist()))

    seen = []
    events = {11: lambda _: writes.gate.clear(), 12: look, 15: look}
    events[16] = lambda _: writes.gate.set()
    model = fit(backup(node), events, **with_files({"monitor": "score"}))
    assert [files for files, _ in seen] == [["epoch=0-step=6.ckpt"]] * 2
    assert names() == ["epoch=1-step=12.ckpt"]
    model.trainer.validate(model, ckpt_path="best", verbose=False)
    assert seen[0][1] == model.head.weight.tolist() != seen[1][1]


@pytest.mark.parametrize("name", ["default", "best and last", "link", "steps"])
def test_a_write_that_fails_is_raised_and_a_resume_makes_up_for_it(node, writes, name):
    unbroken = fit(None, **FILES[name], max_epochs=3)
    expected, writes.failing_step = take_files(), 12
    with pytest.raises(OSError, match="full"):
        fit(backup(node, policy=STAGED), **FILES[name], max_epochs=3)
    assert Path("files/epoch=0-step=6.ckpt").exists()
    assert not [*Path("files").glob("*step=12*")]
    writes.failing_step = None
    resumed = fit(backup(node, policy=STAGED), **FILES[name], max_epochs=3)
    assert len(resumed.seen) == 6
    assert_same_end(resumed, unbroken)
    assert {name: (link, saved["state_dict"]) for name, (link, saved) in take_files().items()} == {
        name: (link, saved["state_dict"]) for name, (link, saved) in expected.items()
    }


def test_a_failed_write_does_not_hide_the_programs_error(node, writes, caplog):
    def fail_both(model):
        writes.gate.set()
        crash(model)

    writes.failing_step = 6
    with pytest.raises(Crash):
        fit(backup(node), {5: lambda _: writes.gate.clear(), 6: fail_both}, **with_files())
    assert "could not be written: OSError" in caplog.text


def test_a_resume_does_not_make_up_for_a_write_over_another_runs_file(node, writes):
    options = with_files({"monitor": "level", "save_top_k": -1})
    fit_and_crash(backup(node), 14, **options)
    shutil.rmtree("files")
    Path("files").mkdir()
    (foreign := Path("files/epoch=1-step=12.ckpt")).write_text("theirs")
    fit(backup(node), **options)
    assert foreign.read_text() == "theirs"


class Swaps(Hookless):
    def on_train_batch_end(self, *_):
        self.head.weight.data += 1


class Saves(pl.Callback):
    def on_train_batch_end(self, trainer, model, *_):
        trainer.checkpoint_callback.on_train_batch_end(trainer, model, None, None, 0)
        model.head.weight.data += 1


class Uploads(ModelCheckpoint):
    def _save_checkpoint(self, trainer, filepath):
        super()._save_checkpoint(trainer, filepath)
        assert Path(filepath).exists()


@pytest.mark.parametrize(
    "options",
    [
        with_files({"every_n_train_steps": 4}, kind=Swaps),
        with_files({"every_n_train_steps": 4}, others=lambda: [Saves()]),
        with_files() | {"others": lambda: [Uploads("files")]},
    ],
)
def test_a_file_is_written_at_once_if_the_programs_code_comes_next(node, writes, options):
    fit(None, **options)
    expected = take_files()
    fit(backup(node, policy=STAGED), **options)
    assert take_files() == expected
    assert not any(writes.in_background)


def test_a_policy_of_epochs_gets_no_backup_in_mid_epoch(node):
    options = with_files({"every_n_train_steps": 4})
    fit_and_crash(backup(node), 10, **options)
    assert len(fit(backup(node), **options).seen) == 18


def test_hooks_loggers_and_the_programs_own_saves_find_the_files(node, writes, monkeypatch):
    def wait_for_thread(background):
        writes.gate.set()
        wait(background)
        writes.gate.clear()

    def note(callback):
        paths = {callback.best_model_path, callback.last_model_path} - {""}
        found.append({Path(path).name: Path(path).exists() for path in paths})

    class Reads(pl.Callback):
        def on_train_epoch_start(self, trainer, model):
            note(trainer.checkpoint_callback)

    class Uploading(DummyLogger):
        def after_save_checkpoint(self, callback):
            note(callback)

    def run(callback):
        events = {18: lambda model: model.trainer.save_checkpoint("files/own.ckpt")}
        options = with_files(BEST_TWO, others=lambda: [Reads()], logger=Uploading())
        fit(callback, events, **options)
        return found.copy(), take_files()

    # No write gets anywhere until it is waited for.
    wait, found = BackgroundWrite.wait, []
    monkeypatch.setattr(BackgroundWrite, "wait", wait_for_thread)
    expected = run(None)
    found.clear()
    assert run(backup(node)) == expected
    assert any(writes.in_background)


def test_a_file_names_the_devices_that_its_tensors_were_on():
    checkpoint, places = {"state_dict": {"weight": torch.ones(2), "count": torch.ones(1)}}, []
    serialize(checkpoint, {"state_dict/weight": "cuda:1"}, file := io.BytesIO())
    file.seek(0)
    torch.load(file, map_location=lambda storage, place: places.append(place) or storage)
    assert places == ["cuda:1", "cpu"]
