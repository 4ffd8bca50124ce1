"""What tells a fit from the program's other fits: where it writes, and its data."""

from pathlib import Path

import lightning.pytorch as pl
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning_fits import (
    ROWS,
    Crash,
    Model,
    backup,
    crash,
    fit,
    fit_and_crash,
    make_trainer,
    own_environment,  # noqa: F401
)
from torch.utils.data import DataLoader

import epochd

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "place",
    [
        lambda fold: {"default_root_dir": fold},
        lambda fold: {"logger": CSVLogger("logs", fold)},
        lambda fold: {"others": lambda: [ModelCheckpoint(fold)]},
    ],
)
def test_a_program_may_skip_the_folds_that_it_has_saved(node, place):
    options = {"max_epochs": 2, "enable_checkpointing": True}
    new_program = epochd.detach_run("job", address=node.socket)
    fit(backup(node), **place("first"), **options)
    fit_and_crash(backup(node), 8, **place("second"), **options)
    epochd.attach_run("job", new_program, address=node.socket)
    assert len(fit(backup(node), **place("second"), **options).seen) == 6
    assert not [*Path().rglob(".epochd-job-*")]


class Fold(pl.LightningDataModule):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def train_dataloader(self):
        return DataLoader(self.rows, 2)


@pytest.mark.parametrize("give", [Fold, lambda rows: DataLoader(rows, 2)])
def test_after_an_early_return_other_data_is_the_next_stage(node, give):
    def first_batch(rows):
        model = Model(dict.fromkeys([1, 3], lambda it: setattr(it.trainer, "should_stop", True)))
        make_trainer([backup(node)]).fit(model, give(rows))
        return model.seen[0][:2]

    assert [first_batch(rows) for rows in (ROWS, ROWS, -ROWS)] == [(0, 0), (0, 2), (0, 0)]


def test_checkpoints_stay_in_the_first_directory_after_a_validation(node):
    def launch(events):
        options = {"max_epochs": 2, "enable_checkpointing": True, "logger": CSVLogger("logs")}
        trainer, model = make_trainer([backup(node)], **options), Model(events)
        trainer.validate(model, verbose=False)
        trainer.fit(model)

    with pytest.raises(Crash):
        launch({8: crash})
    launch({})
    assert [path.parts[2] for path in Path("logs").rglob("*.ckpt")] == ["version_0"]
