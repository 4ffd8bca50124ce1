"""Has the Hugging Face Trainer's `train` resume by itself.

    epochd.transformers.attach(trainer, "bert")
    trainer.train()

A callback decides when to save. It is not enough alone: it is never shown the trainer, hears of no
exception, and is first called when the checkpoint to resume from is loaded. So `train` is wrapped.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import Trainer, TrainerCallback
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import has_length

from . import _adapter
from ._checkpoint import Checkpoint
from ._errors import Invalid
from ._job import Job
from ._link import warn

__all__ = ["attach"]

_SHARDINGS = ("is_fsdp_enabled", "is_deepspeed_enabled", "is_distributed_loading_by_transformers")


def attach(
    trainer: Trainer,
    job: str,
    *,
    policy: Mapping[str, Any] | None = None,
    stop_on: Iterable[int] = (),
    max_failures: int = _adapter.MAX_FAILURES,
    **join_options: Any,  # noqa: ANN401
) -> None:
    """Has `trainer.train` back up to that job, resume, and delete the backup when it ends well.

    `policy` holds arguments of `Job.series`; without it, a backup follows each of the Trainer's own
    checkpoints. A signal in `stop_on` acts as `epochctl stop` does: all ranks save, and `train`
    raises `SystemExit(75)`. `max_failures` saves may fail in a row. The other arguments go to
    `epochd.join`.
    """
    if not isinstance(trainer, Trainer):
        raise Invalid(f"attach takes a Trainer first, not {type(trainer).__name__}")
    signals = _adapter.signals_of(stop_on)
    if any(getattr(trainer, name, False) for name in _SHARDINGS):
        raise Invalid("this trainer shards the model, and a backup needs it whole")
    if getattr(trainer.args, "enable_jit_checkpoint", False):
        raise Invalid(
            "with enable_jit_checkpoint, SIGTERM ends train as if it had finished, and the backup "
            "would be deleted; give stop_on=[signal.SIGTERM] instead"
        )
    if hasattr(trainer.train, "epochd_job"):
        raise Invalid(f"this trainer is already attached to the job {trainer.train.epochd_job}")
    if not policy and trainer.args.save_strategy == "no":
        warn('with save_strategy="no" and no policy, a backup is only made on request')
    original = trainer.train

    @functools.wraps(original)
    def train(
        resume_from_checkpoint: object = None, trial: object = None, *rest: object, **named: object
    ) -> object:
        if trial is not None:
            raise Invalid("the trials of a hyperparameter search cannot share one job's backup")
        place = {"rank": trainer.args.process_index, "world_size": trainer.args.world_size}
        joined = _adapter.acquire(job, trainer, **place, **join_options)
        with contextlib.ExitStack() as changes:
            changes.callback(_adapter.release, job, trainer)
            _adapter.begin_backups(joined, job, policy)
            if signals:
                joined.stop_on(*signals)
            patience = _adapter.Patience(joined, max_failures)
            if saved := joined.restore():
                _adapter.warn_of_differences(joined, saved, resume_from_checkpoint)
                _warn_of_what_is_lost(trainer, saved)
                changes.enter_context(_random_state_from_shard(trainer, saved))
                resume_from_checkpoint = str(saved.path)
            trainer.add_callback(callback := _Backups(trainer, joined, patience, bool(policy)))
            changes.callback(trainer.remove_callback, callback)
            output = original(resume_from_checkpoint, trial, *rest, **named)
            patience.delete_backup(joined)
            return output

    vars(train)["epochd_job"] = job
    trainer.train = train


@contextlib.contextmanager
def _random_state_from_shard(trainer: Trainer, saved: Checkpoint) -> Iterator[None]:
    """The Trainer looks for every rank's among the chief's files."""
    load = trainer._load_rng_state
    shard = saved.shard(trainer.args.process_index % saved.world_size)
    trainer._load_rng_state = lambda _: load(str(shard))
    try:
        yield
    finally:
        del trainer._load_rng_state


def _stateful_callbacks(trainer: Trainer) -> list[ExportableState]:
    callbacks = trainer.callback_handler.callbacks
    return [callback for callback in callbacks if isinstance(callback, ExportableState)]


def _warn_of_what_is_lost(trainer: Trainer, saved: Checkpoint) -> None:
    args = trainer.args
    if args.process_index != 0:
        return
    if _stateful_callbacks(trainer) and not args.restore_callback_states_from_checkpoint:
        warn("callbacks start afresh, since restore_callback_states_from_checkpoint is not set")
    if not has_length(trainer.train_dataset) and (saved.epoch > 0 or saved.step is None):
        warn("the dataset has no length, so the Trainer cannot find its place after a whole pass")


class _Backups(TrainerCallback):  # type: ignore[misc]
    """Saves a step as the next begins.

    By then the Trainer has evaluated it, and that is where the Trainer puts a random state back.
    """

    def __init__(
        self, trainer: Trainer, job: Job, patience: _adapter.Patience, has_policy: bool
    ) -> None:
        self._trainer = trainer
        self._job = job
        self._patience = patience
        self._has_policy = has_policy
        self._asked_step = 0
        self._checkpointed_step = 0

    def on_train_begin(self, *_: object, **__: object) -> None:
        self._asked_step = self._trainer.state.global_step

    def on_save(self, *_: object, **__: object) -> None:
        self._checkpointed_step = self._trainer.state.global_step

    def on_epoch_begin(self, *_: object, **__: object) -> None:
        self._save_if_due(ends_epoch=True)

    def on_step_begin(self, *_: object, **__: object) -> None:
        self._save_if_due(ends_epoch=False)

    def _save_if_due(self, ends_epoch: bool) -> None:
        job, state = self._job, self._trainer.state
        if state.global_step == self._asked_step:
            return
        self._asked_step = state.global_step
        epoch, step = math.ceil(state.epoch) - 1, state.global_step - 1
        is_due = job.should_save(epoch, step)
        if not self._has_policy:
            is_due |= self._checkpointed_step == state.global_step
        elif ends_epoch:
            is_due |= job.should_save(epoch)
        if is_due:
            self._save(epoch, None if ends_epoch else step)

    def _save(self, epoch: int, step: int | None) -> None:
        self._patience.save_or_stop(self._job, lambda: self._hand_over(epoch, step))

    def _hand_over(self, epoch: int, step: int | None) -> None:
        # Collective, so it comes before anything that can fail on one rank.
        self._trainer.store_flos()
        with self._job.backup(epoch, step=step) as backup:
            self._write_checkpoint(backup.path)
            self._trainer._save_rng_state(str(backup.shard()))

    def _write_checkpoint(self, path: Path) -> None:
        """Not the Trainer's own routine, which also prunes, uploads and waits at a barrier.

        As there, all ranks make these calls: on XLA, or in a subclass, they may be collective.
        """
        trainer = self._trainer
        try:
            trainer.save_model(str(path), _internal_call=True)
        except SafetensorError as error:
            # As a RuntimeError, it becomes NoSpace if the disk is full.
            raise RuntimeError(str(error)) from error
        trainer._save_optimizer_and_scheduler(str(path))
        trainer._save_scaler(str(path))
        if self._job.is_chief:
            stateful = [*_stateful_callbacks(trainer), trainer.control]
            state = dataclasses.replace(trainer.state, stateful_callbacks=stateful)
            state.save_to_json(str(path / TRAINER_STATE_NAME))
