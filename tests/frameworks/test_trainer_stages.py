"""What tells a call of `train` from the program's other calls: where it writes, and its data."""

import pytest
import trainer_helpers
from trainer_helpers import ROWS, Crash, crash, every, weights

import epochd

make = trainer_helpers.make


def fold(make, index, backup, events=None):
    rows = {"train_dataset": ROWS[index : index + 10]}
    return make(backup, events, parts=lambda: rows, output_dir=f"{make.output}{index}")


def test_a_program_may_skip_the_folds_that_it_has_saved(make, node):
    new_program = epochd.detach_run("job", address=node.socket)
    fold(make, 0, every(steps=4)).train()
    with pytest.raises(Crash):
        fold(make, 1, every(steps=4), {9: crash}).train()
    epochd.attach_run("job", new_program, address=node.socket)
    (resumed := fold(make, 1, every(steps=4))).train()
    (unbroken := fold(make, 1, None)).train()
    assert resumed.steps[0] == 8
    assert weights(resumed) == weights(unbroken)


def test_after_an_early_return_other_data_is_the_next_stage(make):
    def first_step(index):
        def stop():
            trainer.control.should_training_stop = True

        (trainer := fold(make, index, {}, {1: stop, 3: stop})).train()
        return trainer.steps[0]

    assert [first_step(index) for index in (0, 0, 1)] == [0, 2, 0]
