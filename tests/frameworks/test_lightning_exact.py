"""A fit that is resumed ends as an unbroken one does, whatever its loaders and callbacks."""

import random
import types

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import torchmetrics
from lightning.pytorch import callbacks
from lightning_fits import (
    EACH_EPOCH,
    EACH_STEP,
    ROWS,
    Crash,
    Model,
    assert_resumes_exactly,
    backup,
    crash,
    fit,
    fit_and_crash,
    own_environment,  # noqa: F401
    positions,
    shuffled,
)
from torch.utils.data import DataLoader, IterableDataset, Subset

from epochd._adapter.jobs import STAGED_POLICY

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("policy", "crashes", "goes_on_at", "options"),
    [
        (EACH_EPOCH, [14], 12, {}),
        (EACH_EPOCH, [14], 12, {"max_steps": 22}),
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


@pytest.fixture
def default(monkeypatch):
    """The default policy, as if the time for a backup had come at each step."""
    monkeypatch.setitem(STAGED_POLICY, "every_steps", 1)


@pytest.mark.parametrize("name", LOADERS)
def test_the_order_of_the_data(node, default, name):
    assert_resumes_exactly(node, None, [3, 9, 11, 12, 18, 21], 21, **LOADERS[name])


def test_the_default_stages_a_backup_in_the_first_epoch(node):
    def look(_):
        staged.append(node.report("show", "job"))

    staged = []
    with pytest.raises(Crash):
        fit(backup(node, policy=None), {4: look, 5: crash})
    assert staged[0]["staged"] and not staged[0]["checkpoints"]
    assert len(fit(backup(node, policy=None)).seen) < 24


class Keeps(Model):
    """All of this is set anew for each epoch, and is in no checkpoint."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.losses, self.order, self.rate = [], list(range(12)), 1
        self.alias = self.losses
        self.biases = [self.head.bias.detach()]

    def train_dataloader(self):
        return DataLoader(ROWS, 2, sampler=self.order)

    def on_train_epoch_start(self):
        self.order[:] = random.sample(range(12), 12)
        self.hidden, self.count = torch.zeros(()), 0
        self.meter = types.SimpleNamespace(total=np.zeros(1))

    def training_step(self, batch, index):
        loss = self.loss(batch, index) * (1 + self.hidden)
        self.hidden, self.count = loss.detach().tanh(), self.count + 1
        self.meter.total += loss.item()
        self.losses.append(loss.detach())
        return loss

    def on_train_epoch_end(self):
        self.biases[0] += (sum(self.alias) + self.meter.total[0]) / self.count
        self.losses.clear()


def test_what_a_program_keeps_for_the_length_of_an_epoch(node, default):
    assert_resumes_exactly(node, None, [3, 9, 10], 10, kind=Keeps)


def test_an_attribute_that_the_epoch_has_not_changed_is_the_new_launchs(node):
    class Faster(Keeps):
        def setup(self, stage):
            self.rate = 2

    fit_and_crash(backup(node, policy=EACH_STEP), 9, kind=Keeps)
    assert fit(backup(node), kind=Faster).rate == 2


class ShufflesInHook(Model):
    def train_dataloader(self):
        self.rows = Subset(ROWS, range(12))
        return DataLoader(self.rows, 2)

    def on_train_epoch_start(self):
        self.rows.indices = torch.randperm(12).tolist()


def test_data_that_a_hook_shuffles(node, default):
    assert_resumes_exactly(node, None, [9, 10], 10, kind=ShufflesInHook)


class ChoosesHardRows(ShufflesInHook):
    def on_train_epoch_start(self):
        self.rows.indices = self.head(self.backbone[0](ROWS)).flatten().argsort().tolist()


class OnPolicy(IterableDataset):
    def __init__(self, model):
        self.act = lambda rows: rows + model.backbone[0](rows)[:, :4].detach()

    def __iter__(self):
        rows = ROWS[:2]
        for _ in range(6):
            yield (rows := self.act(rows).tanh())


class KnowsOnlyItsEpoch(Stream):
    def __iter__(self):
        self.state = {"epoch": self.state["epoch"] + 1}
        yield from (ROWS + self.state["epoch"]).split(2)


class ReadsASecondLoader(Model):
    def on_train_epoch_start(self):
        self.more = iter(ROWS.split(2))

    def training_step(self, batch, index):
        return self.loss(batch + next(self.more), index)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kind": ChoosesHardRows}, "the model runs"),
        ({"loader": lambda model: DataLoader(OnPolicy(model), None)}, "the model runs"),
        ({"loader": KnowsOnlyItsEpoch}, "state_dict stays the same"),
        ({"kind": ReadsASecondLoader}, "module.more changes"),
        (LOADERS["iterable"], "too many turns"),
    ],
)
def test_the_default_keeps_to_epochs_where_only_those_resume_exactly(
    node, default, caplog, monkeypatch, options, cause
):
    monkeypatch.setattr("epochd.lightning._data.MAX_NOTED_FETCHES", 3)
    assert_resumes_exactly(node, None, [10], 6, **options)
    assert cause in caplog.text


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
