"""The program's variables in the backups of a loop under Accelerate."""

import functools
import importlib
import signal
import sys

import accelerate_loops as loops
import pytest
import torch
from accelerate_launches import (
    Ticks,
    crashing,
    launch,
    unbroken,
)
from torch.utils.data import DataLoader

from epochd.accelerate import steps


def test_the_globals_of_the_programs_other_modules_come_back(node, scratch, monkeypatch):
    (scratch / "tally.py").write_text("count = 0\ndef add():\n    global count\n    count += 1\n")
    monkeypatch.syspath_prepend(scratch)

    def program(loop, tick):
        sys.modules.pop("tally", None)
        tally = importlib.import_module("tally")
        monkeypatch.setattr(loops, "add", tally.add, raising=False)
        return loops.plain(loop, lambda: (tick(), tally.add())), tally.count

    crashing(node, program, 10)
    assert launch(node, program) == unbroken(program)


def test_an_epoch_that_changes_what_cannot_be_kept_resumes_from_its_start(node, caplog):
    def program(loop, tick):
        accelerator = loops.begin()
        model, optimizer, loader = loops.prepare(accelerator)
        for _ in loop(accelerator, 1):
            pending = []
            for batch in loader:
                loops.train_on(batch, accelerator, model, optimizer, tick)
                pending.append(lambda: None)
        return loops.outcome(model, len(pending))

    crashing(node, program, 3)
    assert "only between epochs: the loop changes pending" in caplog.text
    assert launch(node, program) == unbroken(program)


def test_a_resume_names_the_containers_that_it_cannot_put_back(node, caplog):
    def program(loop, tick):
        accelerator = loops.begin()
        model, optimizer, loader = loops.prepare(accelerator)
        best, results, waiting = None, {}, {"first": 1, "second": 2}
        for epoch in loop(accelerator, 2):
            loops.train_on(next(iter(loader)), accelerator, model, optimizer, tick)
            best = results[epoch] = [torch.ones(2000), lambda: None]
            waiting.popitem()
        return waiting, len(best)

    crashing(node, program, 1, kind=steps)
    assert launch(node, program, kind=steps) == ({}, 2)
    assert "had changed best, results.0, which" in caplog.text


@pytest.mark.soak
def test_settings_flags_of_signals_and_ignored_names_are_the_relaunchs_own(node):
    def program(loop, tick, limit):
        def on_signal():
            nonlocal was_signalled
            was_signalled = True

        accelerator = loops.begin()
        model, optimizer, loader = loops.prepare(accelerator)
        settings, clock, was_signalled = {"limit": limit, "rounds": 0}, 0, False
        previous = signal.signal(signal.SIGUSR2, lambda *_: on_signal())
        try:
            for _ in loop(accelerator, 3):
                loops.train_on(next(iter(loader)), accelerator, model, optimizer, tick)
                settings["rounds"], clock = settings["rounds"] + 1, clock + 1
                if limit == 1:
                    signal.raise_signal(signal.SIGUSR2)
        finally:
            signal.signal(signal.SIGUSR2, previous)
        return settings, clock, was_signalled

    options = {"kind": steps, "ignore": ["clock"]}
    crashing(node, functools.partial(program, limit=1), 2, **options)
    relaunch = functools.partial(program, limit=2)
    assert launch(node, relaunch, **options) == ({"limit": 2, "rounds": 3}, 1, False)


@pytest.mark.soak
def test_a_schedulers_length_is_the_relaunchs_own(node):
    def program(loop, tick, length):
        accelerator = loops.begin()
        model, optimizer, loader = loops.prepare(accelerator)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, length)
        prepared = accelerator.prepare(schedule)
        for _ in loop(accelerator, 1):
            for batch in loader:
                loops.train_on(batch, accelerator, model, optimizer, tick)
                prepared.step()
        return schedule.T_max, schedule.last_epoch

    crashing(node, functools.partial(program, length=10), 3)
    assert launch(node, functools.partial(program, length=20), ticks := Ticks()) == (20, 7)
    assert ticks.total() == 4


@pytest.mark.soak
def test_a_resume_names_what_it_cannot_put_back(node, caplog):
    def program(loop, tick):
        accelerator = loops.begin()
        model, optimizer, loader = loops.prepare(accelerator)
        for _ in loop(accelerator, 2):
            loader = accelerator.prepare(DataLoader(loops.Noisy(8), 4))
            for batch in loader:
                loops.train_on(batch, accelerator, model, optimizer, tick)
        return loops.outcome(model)

    crashing(node, program, 3)
    assert launch(node, program) == unbroken(program)
    assert "the loop had changed loader," in caplog.text
    assert "backups come only between epochs" in caplog.text
