"""How a loop under Accelerate ends, and what its next launch does."""

import functools
import itertools
import os
import signal

import accelerate_loops as loops
import pytest
from accelerate_launches import (
    EACH_STEP,
    Ticks,
    crashing,
    launch,
    unbroken,
    variation,
)
from repeats import rounds
from safetensors.torch import load_file

import epochd
from epochd.accelerate import export


@pytest.mark.parametrize("checks_first", [False, variation(True)])
def test_a_break_at_a_time_limit_resumes_from_the_backup_before(node, checks_first):
    def until(limit):
        is_time_up = functools.partial(next, itertools.chain([False] * limit, [True]))
        return functools.partial(loops.until, is_time_up=is_time_up, checks_first=checks_first)

    for limit in (2, 7):
        launch(node, until(limit))
    assert launch(node, until(100), ticks := Ticks()) == unbroken(loops.until)
    assert ticks.total() == 12


@pytest.mark.soak
@pytest.mark.parametrize("checks_first", [False, True])
def test_a_break_at_any_batch_changes_nothing(node, checks_first):
    for limit in range(0, 21, rounds(6, 1)):
        is_time_up = functools.partial(next, itertools.chain([False] * limit, [True]))
        program = functools.partial(loops.until, is_time_up=is_time_up, checks_first=checks_first)
        launch(node, program, job=f"job-{limit}")
        assert launch(node, loops.until, job=f"job-{limit}") == unbroken(loops.until), limit


@pytest.mark.parametrize("policy", [EACH_STEP, {"every_epochs": 1}, {"every_epochs": 9}])
def test_a_relaunch_at_the_programs_own_limit_adds_no_step(node, policy):
    for limit in (9, 9, 9, 12):
        program = functools.partial(loops.up_to, limit=limit)
        assert launch(node, program, policy=policy) == unbroken(program)


def test_a_relaunch_after_early_stopping_stops_there_again(node, scratch):
    expected = unbroken(loops.patient)
    for remaining in (14, 1, 1):
        assert launch(node, loops.patient, ticks := Ticks()) == expected
        assert ticks.total() == remaining
    with epochd.latest("job", address=node.socket) as saved:
        export(saved, scratch / "out")
    assert loops.listed(load_file(scratch / "out/model.safetensors")) == expected[0]


def test_a_new_model_after_a_break_is_the_next_stage(node):
    crashing(node, loops.ensemble, 24)
    assert launch(node, loops.ensemble, ticks := Ticks()) == unbroken(loops.ensemble)
    assert ticks.total() == 4


def test_a_pass_without_backups_that_is_left_is_begun_again(node):
    launch(node, functools.partial(loops.cut_short, limit=(1, 2)))
    assert launch(node, loops.cut_short, ticks := Ticks()) == unbroken(loops.cut_short)
    assert ticks.total() == 10


def test_an_epoch_that_a_time_limit_has_cut_short_is_not_taken_for_complete(node):
    answers = itertools.chain([False] * 11, itertools.repeat(True))
    launch(node, functools.partial(loops.asking_at_the_top, is_time_up=answers.__next__))
    assert launch(node, loops.asking_at_the_top) == unbroken(loops.asking_at_the_top)


def test_a_stop_that_the_program_requests_repeats_nothing(node):
    def program(loop, tick, last=None):
        accelerator = loops.begin()
        model, optimizer, loader = loops.prepare(accelerator)
        for epoch in (run := loop(accelerator, 3)):
            for batch in loader:
                loops.train_on(batch, accelerator, model, optimizer, tick)
            if epoch == last:
                run.job.request_stop()
        return loops.outcome(model)

    with pytest.raises(SystemExit):
        launch(node, functools.partial(program, last=0), policy={"every_epochs": 9})
    assert launch(node, program, ticks := Ticks()) == unbroken(program)
    assert ticks.total() == 14


def stopping_early(loop, tick, *, says_so, goes_on=False):
    accelerator = loops.begin()
    model, optimizer, loader = loops.prepare(accelerator)
    for epoch in (run := loop(accelerator, 5)):
        for index, batch in enumerate(loader):
            loops.train_on(batch, accelerator, model, optimizer, tick)
            if index == 3:
                break
        if epoch == 1:
            if says_so:
                run.finish()
            break
    for _ in loop(accelerator, 2) if goes_on else ():
        for batch in loader:
            loops.train_on(batch, accelerator, model, optimizer, tick)
    return loops.outcome(model, epoch)


@pytest.mark.soak
def test_a_break_is_final_if_the_program_says_so_or_goes_on(node):
    finishing = functools.partial(stopping_early, says_so=True)
    assert launch(node, finishing) == launch(node, finishing, Ticks(0))

    going_on = functools.partial(stopping_early, says_so=False, goes_on=True)
    crashing(node, going_on, 11, job="on")
    assert launch(node, going_on, ticks := Ticks(), job="on") == unbroken(going_on)
    assert ticks.total() == 11

    returning = functools.partial(stopping_early, says_so=False)
    launch(node, returning, job="open")
    assert launch(node, returning, ticks := Ticks(), job="open") == unbroken(returning)
    assert ticks.total() == 1


@pytest.mark.soak
def test_a_signal_saves_and_exits(node):
    signalled = Ticks(9, lambda: os.kill(os.getpid(), signal.SIGUSR1))
    with pytest.raises(SystemExit) as stop:
        launch(node, loops.plain, signalled, policy={"every_epochs": 9}, stop_on=[signal.SIGUSR1])
    assert stop.value.code == os.EX_TEMPFAIL
    assert launch(node, loops.plain, ticks := Ticks()) == unbroken(loops.plain)
    assert 0 < ticks.total() <= 11


def test_an_iterator_around_the_loop_that_runs_out_repeats_nothing(node):
    def one_epoch(loop, tick):
        return loops.plain(lambda *each: itertools.islice(loop(*each), 1), tick)

    launch(node, one_epoch, policy={"every_epochs": 9})
    assert launch(node, loops.plain, ticks := Ticks(), policy=None) == unbroken(loops.plain)
    assert ticks.total() == 14
