"""Optimizers and schedulers that a hook or a relaunch changes, under Lightning."""

import lightning.pytorch as pl
import pytest
from lightning.pytorch.utilities.types import LRSchedulerConfig
from lightning_fits import (
    EACH_STEP,
    ROWS,
    Model,
    assert_resumes_exactly,
    backup,
    fit,
    fit_and_crash,
    own_environment,  # noqa: F401
)
from torch.optim import SGD, Adam, lr_scheduler
from torch.utils.data import DataLoader

import epochd

pytestmark = pytest.mark.filterwarnings("ignore")


class HeadOnly(Model):
    def configure_optimizers(self):
        return Adam(self.head.parameters(), 0.1)


def add_group(trainer, model):
    trainer.optimizers[0].add_param_group({"params": model.backbone.parameters(), "lr": 0.01})


def switch(trainer, model):
    trainer.optimizers = [SGD(model.parameters(), 0.01, momentum=0.9)]


def switch_with_scheduler(trainer, model):
    switch(trainer, model)
    scheduler = lr_scheduler.ExponentialLR(trainer.optimizers[0], 0.9)
    trainer.strategy.lr_scheduler_configs = [LRSchedulerConfig(scheduler, interval="step")]


def start_anew(trainer, model):
    """The scheduler stays with the old one."""
    trainer.optimizers = [Adam(model.parameters(), 0.1)]


@pytest.mark.parametrize(
    ("kind", "change", "hook", "policy"),
    [
        (HeadOnly, add_group, "on_train_start", None),
        (HeadOnly, add_group, "on_train_epoch_start", EACH_STEP),
        (HeadOnly, add_group, "on_train_epoch_end", EACH_STEP),
        (Model, switch, "on_train_epoch_end", None),
        (Model, switch_with_scheduler, "on_train_epoch_start", EACH_STEP),
        (Model, start_anew, "on_train_epoch_end", None),
    ],
)
def test_a_hook_changes_the_optimizer(node, kind, change, hook, policy):
    def once(self, trainer, model):
        if hook == "on_train_start" or trainer.current_epoch == 1:
            change(trainer, model)

    def others():
        return [type("Change", (pl.Callback,), {hook: once})()]

    assert_resumes_exactly(node, policy, [8, 14], 14 if policy else 12, kind=kind, others=others)


class OneCycle(Model):
    def configure_optimizers(self):
        optimizer, steps = Adam(self.parameters(), 0.1), self.trainer.estimated_stepping_batches
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


@pytest.mark.parametrize(
    ("change", "steps", "length"),
    [({"max_epochs": 5}, 30, 30), ({"loader": lambda _: DataLoader(ROWS, 6)}, 16, 24)],
)
def test_a_schedule_lasts_for_the_new_plan(node, change, steps, length):
    fit_and_crash(backup(node), 14, kind=OneCycle)
    scheduler = fit(backup(node), kind=OneCycle, **change).lr_schedulers()
    assert (scheduler.last_epoch, scheduler.total_steps) == (steps, length)


class Unscheduled(Model):
    def configure_optimizers(self):
        return Adam(self.parameters(), 0.1)


@pytest.mark.parametrize(("kind", "trait"), [(Model, "scheduler"), (HeadOnly, "what trains")])
def test_another_scheduler_or_other_layers_are_another_experiment(node, kind, trait):
    fit_and_crash(backup(node), 8, kind=Unscheduled)
    with pytest.raises(epochd.Mismatch, match=trait):
        fit(backup(node), kind=kind)
