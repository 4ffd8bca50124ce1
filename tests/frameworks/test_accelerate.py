"""Loops under Accelerate on one rank, which an exception cuts off."""

import copy
import functools
import io
import runpy
import sys
from unittest.mock import Mock

import accelerate_loops as loops
import pytest
import torch
from accelerate_launches import (
    NEW_PROGRAM,
    Crash,
    Ticks,
    crash,
    crashing,
    launch,
    unbroken,
    variation,
)
from harness import SOURCE
from repeats import rounds

import epochd
from epochd.accelerate import epochs, export, steps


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


@pytest.mark.soak
def test_failed_saves_are_warnings_up_to_a_limit(node, caplog, monkeypatch):
    monkeypatch.setattr(epochd.Job, "snapshot", Mock(side_effect=epochd.NoSpace("full")))
    launch(node, loops.plain, policy={"every_steps": 6})
    assert "a save failed (3 of 3" in caplog.text
    with pytest.raises(epochd.NoSpace):
        launch(node, loops.plain, policy={"every_steps": 5}, job="other")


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
