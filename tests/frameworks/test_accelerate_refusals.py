"""The loops and backups that the Accelerate adapter refuses."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import accelerate_loops as loops
import pytest
import torch
from accelerate_launches import (
    Ticks,
    crashing,
    launch,
)
from torch.utils.data import DataLoader

import epochd
from epochd.accelerate import _run, epochs, steps


def test_another_experiment_is_refused_and_another_batch_size_is_not(node):
    crashing(node, loops.plain, 11)
    for change, message in [({"width": 7}, "model"), ({"rate": 0.1}, "optimizer lr was 0.01")]:
        with pytest.raises(epochd.Mismatch, match=message):
            launch(node, functools.partial(loops.plain, **change))
    with pytest.raises(epochd.Mismatch, match="loop was over epochs"):
        launch(node, loops.plain, kind=steps)
    launch(node, functools.partial(loops.plain, batch_size=2), ticks := Ticks())
    assert ticks.total() == 6 + 14


def misusing(loop, tick, misuse):
    accelerator = loops.begin()
    model, optimizer, loader = loops.prepare(accelerator)
    batches = iter(DataLoader(loops.Noisy(), 4) if misuse == "unprepared" else loader)
    if misuse == "begun":
        next(batches)
    for _ in loop(accelerator, 3):
        loops.train_on(next(batches), accelerator, model, optimizer, tick)
        if misuse == "added":
            loops.prepare(accelerator)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        ("unprepared", "was not prepared"),
        ("begun", "before the loop"),
        ("added", "within the loop"),
    ],
)
def test_a_loop_that_could_not_resume_is_refused_at_its_first_step(node, misuse, message):
    with pytest.raises(epochd.Invalid, match=message):
        launch(node, functools.partial(misusing, misuse=misuse), Ticks(1), steps)


def by_index(loader):
    order = torch.randperm(28)
    while True:
        rows, order = order[:4], order.roll(4)
        yield loader.dataset.rows[rows]


def one_ahead(loader):
    batches = loops.cycle(loader)
    following = next(batches)
    while True:
        batch, following = following, next(batches)
        yield batch


def on_a_thread(loader):
    batches = loops.cycle(loader)
    with ThreadPoolExecutor(1) as pool:
        while True:
            yield pool.submit(next, batches).result()


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (itertools.cycle, "`batches`, whose place depends on the items that itertools.cycle"),
        (by_index, "its variable `order`"),
        (lambda loader: iter([*loader] * 2), "an index into a sequence"),
        (one_ahead, "its variable `following`"),
        (on_a_thread, "reads ahead"),
    ],
)
def test_an_iterator_with_a_state_of_its_own_is_refused(node, wrap, message):
    with pytest.raises(epochd.Invalid, match=message):
        launch(node, functools.partial(loops.through, wrap=wrap), Ticks(2), steps)


def test_a_list_that_is_zipped_with_the_loop_is_refused(node):
    def zipped(loop, tick):
        return loops.plain(lambda *each: zip(loop(*each), [0.1, 0.2, 0.3], strict=True), tick)

    with pytest.raises(epochd.Invalid, match="what it is zipped with"):
        launch(node, zipped, Ticks(14))


@pytest.mark.soak
def test_a_state_that_cannot_be_pickled_is_refused_before_the_first_step(node):
    accelerator, registered = loops.begin(), loops.Registered()
    registered.average = lambda: 0
    accelerator.register_for_checkpointing(registered)
    with pytest.raises(epochd.Invalid, match="the state of the Registered cannot be pickled"):
        launch(node, functools.partial(loops.plain, accelerator=accelerator), Ticks(0))


def test_a_relaunch_that_never_comes_to_the_saved_pass_is_refused(node):
    crashing(node, loops.plain, 3)
    with pytest.raises(epochd.Invalid, match="has not come to it"):
        launch(node, loops.sliced, Ticks(1))


def test_a_newer_format_and_anothers_backup_are_refused(node, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_run, "FORMAT_VERSION", _run.FORMAT_VERSION + 1)
        crashing(node, loops.plain, 1)
    with pytest.raises(epochd.Invalid, match="upgrade"):
        launch(node, loops.plain)
    with node.join("other") as job:
        job.snapshot(0, {"weight": torch.ones(1)})
    with pytest.raises(epochd.Invalid, match="not of an Accelerate loop"):
        launch(node, loops.plain, job="other")


def test_bad_arguments_are_named():
    accelerator = loops.begin()
    with pytest.raises(epochd.Invalid, match="an Accelerator first, not str"):
        epochs("job", accelerator)
    with pytest.raises(epochd.Invalid, match="length is -1"):
        epochs(accelerator, "job", -1)
    with pytest.raises(epochd.Invalid, match="a list of names"):
        epochs(accelerator, "job", ignore="clock")
    with pytest.raises(epochd.Invalid, match="keep is 1"):
        epochs(accelerator, "job", keep=1)
    with pytest.raises(epochd.Invalid, match="not running"):
        epochs(accelerator, "job").finish()
    with pytest.raises(epochd.Invalid, match="to a `for` statement"):
        next(iter(epochs(accelerator, "job")))
    with pytest.raises(epochd.Invalid, match="prepare the model"):
        for _ in epochs(accelerator, "job"):
            pass
