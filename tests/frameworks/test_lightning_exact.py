"""A fit that is resumed ends as an unbroken one does, whatever its loaders and callbacks."""

import random

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import torchmetrics
from lightning.pytorch import callbacks
from lightning_fits import (
    EACH_STEP,
    ROWS,
    Model,
    assert_resumes_exactly,
    backup,
    fit,
    fit_and_crash,
    own_environment,  # noqa: F401
    positions,
    shuffled,
)
from torch.utils.data import DataLoader, IterableDataset, Subset

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("policy", "crashes", "goes_on_at", "options"),
    [
        (None, [14], 12, {}),
        (None, [14], 12, {"max_steps": 22}),
        ({"every_steps": 6}, [14], 12, {}),
        (EACH_STEP, [2, 4, 8, 12, 15], 15, {"max_steps": 22}),
        (EACH_STEP, [9], 9, {"val_check_interval": 3}),
        (EACH_STEP, [9], 8, {"accumulate_grad_batches": 2}),
        (EACH_STEP, [9], 9, {"enable_progress_bar": True, "precision": "64-true"}),
    ],
)
def test_a_fit_that_raised(node, policy, crashes, goes_on_at, options):
    assert_resumes_exactly(node, policy, crashes, goes_on_at, **options)


class Stream:
    """Its state carries over between epochs, and it has no length."""

    def __init__(self, _=None):
        self.state = {"epoch": 0, "place": 0}

    def __iter__(self):
        if self.state["place"] == 6:
            self.state = {"epoch": self.state["epoch"] + 1, "place": 0}
        while self.state["place"] < 6:
            self.state["place"] += 1
            yield ROWS[self.state["place"] :][:2] + self.state["epoch"]

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class SizedStream(Stream):
    def __len__(self):
        return 6


class ResumesOnce(SizedStream):
    """As torchdata's: only the first iterator after a load goes on, even with nothing left."""

    is_loaded = False

    def __iter__(self):
        if not self.is_loaded:
            self.state = {"epoch": self.state["epoch"] + bool(self.state["place"]), "place": 0}
        self.is_loaded = False
        return super().__iter__() if self.state["place"] < 6 else iter(())

    def load_state_dict(self, state):
        self.state, self.is_loaded = state, True


class Drawn(IterableDataset):
    """Each row depends on all draws before it, some from the generator that dropout uses."""

    def __init__(self):
        self.chance = np.random.default_rng(3)

    def __iter__(self):
        rows = list(ROWS)
        while rows:
            yield rows.pop(int(torch.randint(99, ()) + self.chance.integers(99)) % len(rows))


class Noisy(Subset):
    def __getitems__(self, indices):
        return [ROWS[index] + random.random() + torch.rand(()) for index in indices]

    def __getitem__(self, index):
        return self.__getitems__([index])[0]


def seeded():
    return torch.Generator().manual_seed(5)


def picked(model):
    return DataLoader(ROWS[torch.randperm(12)] + model.current_epoch, 2, shuffle=True)


LOADERS = {
    "own generator": {"loader": lambda _: shuffled(generator=seeded())},
    "workers": {"loader": lambda _: DataLoader(Noisy(ROWS, range(12)), 2, True, num_workers=1)},
    "persistent": {"loader": lambda _: shuffled(num_workers=1, persistent_workers=True)},
    "noise": {"loader": lambda _: DataLoader(Noisy(ROWS, range(12)), 2, True)},
    "iterable": {"loader": lambda _: DataLoader(Drawn(), 2)},
    "stateful": {"loader": SizedStream},
    "stateful, resuming once": {"loader": ResumesOnce},
    "stateful with no length": {"loader": Stream},
    "made at random": {"loader": picked},
    "reloaded": {"loader": picked, "reload_dataloaders_every_n_epochs": 1},
    "reloaded at times": {"loader": picked, "reload_dataloaders_every_n_epochs": 2},
    "cycled": {"loader": lambda _: [shuffled(), DataLoader(ROWS[:4], 2, shuffle=True)]},
    "partly stateful": {"loader": lambda _: [shuffled(), SizedStream()]},
}


@pytest.mark.parametrize("name", LOADERS)
def test_the_order_of_the_data(node, name):
    assert_resumes_exactly(node, EACH_STEP, [3, 9, 11, 12, 18], 18, **LOADERS[name])


class ValidatesAtRandom(Model):
    def val_dataloader(self):
        rows = ROWS[torch.randperm(12)[:8]]
        return DataLoader(rows, 4, True, num_workers=1, persistent_workers=True)

    def validation_step(self, batch):
        super().validation_step(batch)
        self.log("first", batch[0, 0])


@pytest.mark.parametrize("sanity", [0, 2])
def test_the_order_of_the_validation_data(node, sanity):
    options = {"kind": ValidatesAtRandom, "num_sanity_val_steps": sanity, "max_epochs": 2}
    assert_resumes_exactly(node, EACH_STEP, [3, 9], 9, **options)


def test_another_batch_size_goes_on_from_the_same_share_of_the_epoch(node):
    fit_and_crash(backup(node, policy=EACH_STEP), 10)
    resumed = fit(backup(node), loader=lambda _: DataLoader(ROWS, 4))
    assert [place[:2] for place in resumed.seen[:2]] == [(1, 2), (2, 0)]


class Unscheduled(Model):
    lr = 0.1
    batch_size = 2

    def configure_optimizers(self):
        return torch.optim.Adam([p for p in self.parameters() if p.requires_grad], self.lr)


class Counter(pl.Callback):
    """Its hooks at the start reset the state that it saves."""

    def on_train_start(self, trainer, model):
        self.total = 0

    def on_train_epoch_start(self, trainer, model):
        self.in_epoch = 0
        model.head.bias.data += 1

    def on_train_batch_end(self, trainer, model, *_):
        self.total, self.in_epoch = self.total + 1, self.in_epoch + 1
        model.head.bias.data += self.total * self.in_epoch

    def state_dict(self):
        return {"total": self.total, "in_epoch": self.in_epoch}

    def load_state_dict(self, state):
        self.total, self.in_epoch = state["total"], state["in_epoch"]


CALLBACKS = {
    "averaging": lambda: callbacks.StochasticWeightAveraging(0.05, 2, 3, device=None),
    "fine-tuning": lambda: callbacks.BackboneFinetuning(1, train_bn=False, should_align=False),
    "pruning": lambda: callbacks.ModelPruning("l1_unstructured", amount=0.1),
    "lasting pruning": lambda: callbacks.ModelPruning(
        "random_unstructured",
        amount=0.1,
        make_pruning_permanent=False,
        use_global_unstructured=False,
        use_lottery_ticket_hypothesis=False,
    ),
    "rate finder": lambda: callbacks.LearningRateFinder(num_training_steps=3, update_attr=False),
    "counter": Counter,
}
if hasattr(callbacks, "EMAWeightAveraging"):
    CALLBACKS["moving average"] = lambda: callbacks.EMAWeightAveraging(decay=0.5)


@pytest.mark.parametrize("name", CALLBACKS)
def test_callbacks(node, name):
    options = {"kind": Unscheduled, "others": lambda: [CALLBACKS[name]()]}
    assert_resumes_exactly(node, EACH_STEP, [9, 12, 20], 20, **options)


def test_accumulation_that_a_callback_sets(node):
    others = lambda: [callbacks.GradientAccumulationScheduler({1: 2})]  # noqa: E731
    assert_resumes_exactly(node, EACH_STEP, [15], 14, others=others)


class Sums(Model):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.mean = torchmetrics.MeanMetric()
        self.ever = torchmetrics.CatMetric()

    def training_step(self, batch, index):
        loss = self.loss(batch, index)
        self.mean(loss.detach())
        self.ever.update(loss.detach())
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        self.log("most", loss, on_step=False, on_epoch=True, reduce_fx="max")
        return loss

    def on_train_epoch_end(self):
        self.log("ever", self.ever.compute().sum())


def test_metrics_that_are_summed_over_an_epoch(node):
    assert_resumes_exactly(node, EACH_STEP, [6, 7, 10], 10, kind=Sums, max_epochs=2)


class Manual(Model):
    """Its second optimizer adds up three batches, and Lightning does not know of its third."""

    is_counted = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.automatic_optimization = False
        self.own = torch.optim.Adam([self.head.bias], 0.1)

    def training_step(self, batch, index):
        first, second = self.optimizers(use_pl_optimizer=self.is_counted)
        self.manual_backward(self.loss(batch, index))
        for optimizer in (first, self.own, *[second] * (index % 3 == 2)):
            optimizer.step()
            optimizer.zero_grad()

    def configure_optimizers(self):
        groups = (self.backbone.parameters(), [self.head.weight])
        return [torch.optim.Adam(group, 0.1) for group in groups]


class Raw(Manual):
    is_counted = False


class NoOptimizer(Manual):
    def training_step(self, batch, index):
        self.head.bias.data -= self.loss(batch, index).detach()

    def configure_optimizers(self):
        return None


class FetchesItself(Model):
    def on_train_batch_start(self, *_):
        pass

    def training_step(self, dataloader_iter):
        batch, index, _ = next(dataloader_iter)
        super().on_train_batch_start(batch, index)
        return self.loss(batch, index)


@pytest.mark.parametrize("kind", [Manual, Raw, NoOptimizer, FetchesItself])
def test_a_module_that_steps_or_fetches_by_itself(node, kind):
    assert_resumes_exactly(node, EACH_STEP, [4, 14], 14, kind=kind)


def test_the_steps_of_raw_optimizers_are_counted_across_launches(node):
    for batch in (4, 15):
        fit_and_crash(backup(node, policy={"every_steps": 2}), batch, kind=Raw)
    assert positions(node)[-1] == (2, 13)
