"""Loops under Accelerate on one rank, which an exception cuts off."""

import copy
import functools
import gc
import importlib
import io
import itertools
import os
import runpy
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import accelerate_loops as loops
import pytest
import torch
from harness import SOURCE
from repeats import rounds
from safetensors.torch import load_file
from torch.utils.data import DataLoader

import epochd
from epochd._adapter import stages
from epochd.accelerate import _run, epochs, export, steps

EACH_STEP = {"every_steps": 1, "every_epochs": 1, "flush_seconds": 600}
NEW_PROGRAM = epochd.detach_run("none")

variation = functools.partial(pytest.param, marks=pytest.mark.soak)

# Each launch goes through the heap, which is mostly these imports.
gc.freeze()
torch.set_num_threads(1)


class Crash(Exception):
    pass


def crash():
    raise Crash


class Ticks:
    """Counts batches, and does something before one of them."""

    def __init__(self, at=None, action=crash):
        self._counter, self._at, self._action = itertools.count(), at, action

    def __call__(self):
        if next(self._counter) == self._at:
            self._action()

    def total(self):
        return next(self._counter)


def unbroken(program):
    return program(lambda _, count: range(count), Ticks())


def launch(node, program, tick=None, kind=epochs, job="job", **options):
    """As a process of its own would, in which no stage has ended yet."""
    node.await_workers(0)
    epochd.attach_run(job, NEW_PROGRAM, address=node.socket)
    stages.returned_early.clear()
    options = {"policy": EACH_STEP, "address": node.socket} | options
    options["ignore"] = ["tick", *options.get("ignore", ())]
    return program(lambda each, count: kind(each, job, count, **options), tick or Ticks())


def crashing(node, program, at, **options):
    with pytest.raises(Crash):
        launch(node, program, Ticks(at), **options)


@pytest.mark.parametrize(
    ("program", "kind", "crashes", "remaining"),
    [
        (loops.usual, epochs, (5, 11, 3, 19), 8),
        (loops.with_phases, epochs, (9, 5), 5),
        (loops.over_steps, steps, (3, 6, 6), 7),
        (loops.without_loader, steps, (2,), 2),
        (loops.holding_groups, epochs, (10,), 4),
        (loops.collecting, epochs, (10,), 4),
        (loops.counting_elsewhere, epochs, (10,), 4),
        (loops.reading_registered, epochs, (10,), 4),
        (loops.with_a_curriculum, epochs, (11, 7), 3),
        (functools.partial(loops.through, wrap=loops.at_random), steps, (9,), 3),
        (functools.partial(loops.reading_registered, size=2000), epochs, (10,), 7),
        (functools.partial(loops.through, wrap=loops.Endless), steps, (9,), 3),
        (functools.partial(loops.through, wrap=loops.a_few_times), steps, (9,), 3),
        variation(loops.by_hand, epochs, (4, 5, 8), 7),
        variation(loops.two_models, epochs, (3, 6), 9),
        variation(loops.streamed, epochs, (3, 8), 10),
        variation(loops.with_workers, epochs, (10,), 11),
        variation(loops.sliced, epochs, (2, 15), 20),
        variation(loops.new_iterators, epochs, (8,), 12),
        variation(loops.over_steps_in_two_stages, steps, (4, 8), 8),
    ],
)
def test_a_loop_resumes_exactly(node, program, kind, crashes, remaining):
    expected = unbroken(program)
    for at in crashes:
        crashing(node, program, at, kind=kind)
    assert launch(node, program, ticks := Ticks(), kind) == expected
    assert ticks.total() == remaining

    # The process has not exited, so this is as after a crash in the code that follows training.
    assert launch(node, program, Ticks(0), kind) == expected


@pytest.mark.soak
@pytest.mark.parametrize(
    ("program", "kind", "batches"),
    [
        (loops.usual, epochs, 42),
        (functools.partial(loops.usual, num_workers=1), epochs, 42),
        (loops.by_hand, epochs, 21),
        (loops.two_models, epochs, 18),
        (loops.with_phases, epochs, 19),
        (loops.streamed, epochs, 21),
        (loops.with_workers, epochs, 21),
        (loops.over_steps, steps, 20),
        (loops.over_steps_in_two_stages, steps, 20),
    ],
)
def test_a_crash_at_any_batch_changes_nothing(node, program, kind, batches):
    expected = unbroken(program)
    for at in range(batches - 1, -1, -rounds(8, 1)):
        crashing(node, program, at, kind=kind, job=f"job-{at}")
        assert launch(node, program, kind=kind, job=f"job-{at}") == expected, at


def test_the_default_policy_stages_and_a_longer_run_trains_on(node):
    launch(node, functools.partial(loops.plain, epochs=2), policy=None)
    assert launch(node, loops.plain, ticks := Ticks(), policy=None) == unbroken(loops.plain)
    assert ticks.total() == 7

    def check_is_staged():
        assert node.slots()
        assert not node.report("ls", "other")
        crash()

    with pytest.raises(Crash):
        launch(node, loops.plain, Ticks(6, check_is_staged), job="other", policy=None)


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


def written(model, _):
    torch.save(model.state_dict(), file := io.BytesIO())
    return loops.listed(torch.load(io.BytesIO(file.getvalue())))


def prepared_for_training(model, _):
    model.to("cpu").train().requires_grad_().zero_grad()
    return sum(each.numel() for each in model.parameters() if each.requires_grad)


@pytest.mark.parametrize(
    ("begin_epoch", "remaining"),
    [
        (lambda model, loader: [loops.loss_of(model, batch).item() for batch in loader], 7),
        (lambda model, _: model[0].weight.data.clone().tolist(), 7),
        (prepared_for_training, 4),
        variation(written, 7),
        variation(lambda model, _: loops.listed(copy.deepcopy(model).state_dict()), 7),
        variation(lambda model, _: model(torch.eye(4)).tolist(), 7),
    ],
)
def test_an_epoch_that_begins_by_using_the_weights_resumes_from_its_start(
    node, caplog, begin_epoch, remaining
):
    program = functools.partial(loops.beginning_with, begin_epoch=begin_epoch)
    crashing(node, program, 10)
    assert caplog.text.count("only between epochs") == (remaining == 7)
    assert launch(node, program, ticks := Ticks()) == unbroken(program)
    assert ticks.total() == remaining
    assert not torch.overrides.has_torch_function((torch.ones(1),))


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


def test_an_epoch_of_one_step_gives_no_warning(node, caplog):
    def program(loop, tick):
        accelerator = loops.begin()
        model, optimizer, loader = loops.prepare(accelerator)
        for _ in loop(accelerator, 1):
            for batch in loader:
                loops.train_on(batch, accelerator, model, optimizer, tick)
                break

    launch(node, program)
    assert "between epochs" not in caplog.text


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


def test_another_experiment_is_refused_and_another_batch_size_is_not(node):
    crashing(node, loops.plain, 11)
    for change, message in [({"width": 7}, "model"), ({"rate": 0.1}, "optimizer lr was 0.01")]:
        with pytest.raises(epochd.Mismatch, match=message):
            launch(node, functools.partial(loops.plain, **change))
    with pytest.raises(epochd.Mismatch, match="loop was over epochs"):
        launch(node, loops.plain, kind=steps)
    launch(node, functools.partial(loops.plain, batch_size=2), ticks := Ticks())
    assert ticks.total() == 6 + 14


@pytest.mark.soak
def test_failed_saves_are_warnings_up_to_a_limit(node, caplog, monkeypatch):
    monkeypatch.setattr(epochd.Job, "snapshot", Mock(side_effect=epochd.NoSpace("full")))
    launch(node, loops.plain, policy={"every_steps": 6})
    assert "a save failed (3 of 3" in caplog.text
    with pytest.raises(epochd.NoSpace):
        launch(node, loops.plain, policy={"every_steps": 5}, job="other")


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


def test_a_relaunch_that_never_comes_to_the_saved_pass_is_refused(node):
    crashing(node, loops.plain, 3)
    with pytest.raises(epochd.Invalid, match="has not come to it"):
        launch(node, loops.sliced, Ticks(1))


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


def test_an_iterator_around_the_loop_that_runs_out_repeats_nothing(node):
    def one_epoch(loop, tick):
        return loops.plain(lambda *each: itertools.islice(loop(*each), 1), tick)

    launch(node, one_epoch, policy={"every_epochs": 9})
    assert launch(node, loops.plain, ticks := Ticks(), policy=None) == unbroken(loops.plain)
    assert ticks.total() == 14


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


def test_an_export_has_the_files_of_save_state_and_an_import_resumes(node, scratch):
    def saving(loop, tick):
        accelerator = loops.begin()

        def and_save(_, count):
            yield from range(count)
            accelerator.save_state(scratch / "stock")

        loops.plain(and_save, tick, accelerator, 2, width=4)

    unbroken(saving)
    crashing(node, tied := functools.partial(loops.plain, width=4), 14)
    with epochd.latest("job", address=node.socket) as saved:
        export(saved, scratch / "ours")
        with pytest.raises(epochd.Invalid, match="replaces nothing"):
            export(saved, scratch / "ours")
    assert loops.names_in(scratch / "ours") == loops.names_in(scratch / "stock")
    weights = [(scratch / each / "model.safetensors").read_bytes() for each in ("ours", "stock")]
    assert weights[0] == weights[1]

    for name in ("ours", "stock"):
        node.ctl("import", name, scratch / name, "--epoch", 1)
        assert launch(node, tied, job=name) == unbroken(tied)


def test_the_example_trains_on_exactly(node, scratch, monkeypatch, capsys):
    def run(job, count):
        loops.begin()
        epochd.attach_run(job, NEW_PROGRAM)
        arguments = [f"--job={job}", f"--epochs={count}", f"--output={scratch / job}"]
        monkeypatch.setattr(sys, "argv", ["", *arguments])
        runpy.run_path(str(SOURCE / "client/examples/accelerate_loop.py"), run_name="__main__")
        last_line = capsys.readouterr().out.splitlines()[-1]
        return last_line, (scratch / job / "model.safetensors").read_bytes()

    monkeypatch.setenv("EPOCHD_ADDRESS", str(node.socket))
    run("longer", 1)
    assert run("longer", 2) == run("whole", 2)
