"""Checkpoints that the Trainer's own routines wrote: imports, and the backups of release 0.1.0."""

import dataclasses
import math

import pytest
import torch
import trainer_helpers
from test_trainer_exact import SharedShuffle
from trainer_helpers import JUDGED, ROWS, Crash, Net, crash, every, outcome
from transformers import EarlyStoppingCallback, MixtralConfig, MixtralForCausalLM, TrainerCallback

import epochd

make = trainer_helpers.make


def import_from(node, make, step, **options):
    make.crashing(None, step, **{"save_strategy": "steps", "save_steps": step} | options)
    path = f"{make.output}-plain/checkpoint-{step}"
    assert node.ctl("import", "job", path, "--yes").returncode == 0
    return path


@pytest.mark.parametrize("step", [6, 8])
def test_an_import_resumes_exactly_and_so_do_the_backups_after_it(node, make, step):
    expected = outcome(make(None))[0]
    import_from(node, make, step)
    make.crashing(every(steps=1), step + 2)
    assert outcome(resumed := make(every(steps=1)))[0] == expected
    assert resumed.steps[0] == step + 2


def test_an_import_has_the_order_that_the_trainer_would_give_it(node, make):
    path = import_from(node, make, 4, kind=SharedShuffle)
    expected = outcome(make(None, kind=SharedShuffle), path)[0]
    assert outcome(make({}, kind=SharedShuffle))[0] == expected


def test_an_import_of_only_a_model_resumes_as_it_would_natively(node, make):
    path = import_from(node, make, 4, save_only_model=True)
    expected = outcome(make(None), path)[0]
    assert outcome(make({}))[0] == expected


def test_an_import_keeps_the_count_of_early_stopping(node, make):
    options = JUDGED | {"parts": lambda: {"callbacks": [EarlyStoppingCallback(3)]}}
    expected = outcome(make(None, **options))[0]
    import_from(node, make, 12, **options)
    assert outcome(resumed := make({}, **options))[0] == expected
    assert resumed.steps == [12, 13]


def test_an_import_of_a_model_whose_tensors_are_renamed_on_disk_loads_them(node, make):
    def parts():
        sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_local_experts": 2}
        counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
        rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(4) + i) for i in range(12)]
        return {
            "model": MixtralForCausalLM(MixtralConfig(**sizes, **counts)),
            "train_dataset": rows,
        }

    expected = outcome(make(None, parts=parts, max_steps=4))[0]
    import_from(node, make, 2, parts=parts, max_steps=4)
    make.crashing(every(steps=1), 3, parts=parts, max_steps=4)
    assert outcome(make({}, parts=parts, max_steps=4))[0] == expected


def test_an_import_that_matches_nothing_is_an_error(node, make):
    class Other(Net):
        def __init__(self):
            torch.nn.Module.__init__(self)
            self.other = Net().layers

    import_from(node, make, 8)
    with pytest.raises(epochd.Invalid, match=r"no weights for 6 .* other\.0\.weight"):
        make({}, parts=lambda: {"model": Other()}).train()


def test_another_frameworks_checkpoint_is_an_error(node, make):
    with node.join() as job, job.backup(0) as backup:
        (backup.path / "last.ckpt").touch()
    with pytest.raises(epochd.Invalid, match=r"not the Trainer's: it has last\.ckpt"):
        make({}).train()


class FirstFormat(TrainerCallback):
    """Backs up as release 0.1.0 did: with the Trainer's routines, as the next step began."""

    def __init__(self, node, trainer, step):
        self.node, self.trainer, self.step = node, trainer, step

    def on_epoch_begin(self, args, state, control, **_):
        self.back_up(state, None)

    def on_step_begin(self, args, state, control, **_):
        self.back_up(state, state.global_step - 1)

    def back_up(self, state, step):
        if state.global_step != self.step:
            return
        trainer = self.trainer
        with self.node.join() as job, job.backup(math.ceil(state.epoch) - 1, step=step) as backup:
            trainer.save_model(str(backup.path), _internal_call=True)
            trainer._save_optimizer_and_scheduler(str(backup.path))
            stored = dataclasses.replace(state, stateful_callbacks=[trainer.control])
            stored.save_to_json(str(backup.path / "trainer_state.json"))
            trainer._save_rng_state(str(backup.shard()))
        crash()


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(ROWS)


STREAM = {"parts": lambda: {"train_dataset": Stream()}, "max_steps": 18}


@pytest.mark.parametrize(("step", "options"), [(6, {}), (8, {}), (6, STREAM), (8, STREAM)])
def test_a_backup_of_the_first_release_resumes(node, make, step, options):
    expected = outcome(make(None, **options))[0]
    old = make(None, **options)
    old.add_callback(FirstFormat(node, old, step))
    with pytest.raises(Crash):
        old.train()
    assert outcome(resumed := make({}, **options))[0] == expected
    assert resumed.steps[0] == step
