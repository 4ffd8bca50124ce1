"""A small model for Lightning's tests, and fits of it in this process."""

import weakref

import lightning.pytorch as pl
import pytest
import torch
from harness import TEST_TIMEOUT
from torch import nn
from torch.utils.data import DataLoader

from epochd.lightning import BackupAndRestore

ROWS = torch.linspace(-1, 1, 48).reshape(12, 4)
EACH_EPOCH = {"every_epochs": 1}
EACH_STEP = {"every_steps": 1}
QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)


# Not in an attribute, which a resume in mid-epoch would bring back.
_seen = weakref.WeakKeyDictionary()


class Crash(Exception):
    pass


def crash(_):
    raise Crash


def shuffled(_=None, **options):
    return DataLoader(ROWS, 2, shuffle=True, **options)


class Behaviour:
    """Six batches an epoch. `events` maps a count of finished batches to what happens then."""

    def __init__(self, events=None, loader=shuffled):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
        self.head = nn.Linear(8, 1)
        self.events = events or {}
        self.loader = loader

    @property
    def seen(self):
        return _seen.setdefault(self, [])

    def train_dataloader(self):
        return self.loader(self)

    def val_dataloader(self):
        return DataLoader(ROWS, 12)

    def on_train_start(self):
        """What came before was a tuner's."""
        self.seen.clear()

    def on_train_batch_start(self, batch, index):
        self.events.get(self.current_epoch * 6 + index, id)(self)

    def loss(self, batch, index):
        rows = torch.cat(batch) if isinstance(batch, list) else batch
        self.seen.append((self.current_epoch, index, rows.tolist()))
        return self.head(self.backbone(rows)).square().mean()

    def training_step(self, batch, index):
        return self.loss(batch, index)

    def validation_step(self, batch):
        self.log("level", 1.0)
        self.log("score", [3.0, 1.0, 2.0, 4.0][self.current_epoch % 4])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam([p for p in self.parameters() if p.requires_grad], 0.1)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "level"}}


class Model(Behaviour, pl.LightningModule):
    pass


def make_trainer(callbacks, package=pl, **options):
    options = {"accelerator": "cpu", "max_epochs": 4} | QUIET | options
    return package.Trainer(callbacks=[each for each in callbacks if each], **options)


def fit(
    callback, events=None, *, kind=Model, loader=shuffled, others=list, seed=0, path=None, **options
):
    """`others` makes more callbacks. The other options go to the trainer."""
    pl.seed_everything(seed, verbose=False)
    model = kind(events, loader)
    make_trainer([callback, *others()], **options).fit(model, ckpt_path=path)
    return model


def fit_and_crash(callback, batch, **options):
    with pytest.raises(Crash):
        fit(callback, {batch: crash}, **options)


def backup(node, name="job", policy=EACH_EPOCH, **options):
    """The default policy goes by the clock."""
    options |= {"address": node.socket, "timeout": TEST_TIMEOUT, "copies": 1}
    return BackupAndRestore(name, policy=policy, **options)


def positions(node, name="job"):
    rows = node.report("ls", name)
    return [(row["epoch"], row["step"]) for row in rows if row["series"] == "backup"]


def weights_of(state):
    return {name: tensor.numpy().tobytes() for name, tensor in state.items()}


def assert_same_end(one, other):
    assert weights_of(one.state_dict()) == weights_of(other.state_dict())
    assert one.trainer.callback_metrics == other.trainer.callback_metrics
    assert one.global_step == other.global_step


def assert_resumes_exactly(node, policy, crashes, goes_on_at, **options):
    unbroken = fit(None, **options)
    draw = torch.rand(())
    for batch in crashes:
        fit_and_crash(backup(node, policy=policy), batch, **options)
    resumed = fit(backup(node, policy=policy), **options)
    assert resumed.seen == [each for each in unbroken.seen if each[:2] >= divmod(goes_on_at, 6)]
    assert_same_end(resumed, unbroken)
    assert torch.rand(()) == draw
    assert not positions(node)


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, scratch):
    """seed_everything leaves variables behind, and Lightning writes where it is run."""
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")
    monkeypatch.chdir(scratch)
