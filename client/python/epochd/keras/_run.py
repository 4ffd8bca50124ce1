"""The life of one fit under a BackupAndRestore: when it is backed up, resumed and finished.

The last backup is made before Keras's own end of training, which puts the moving average or the
best weights into the model. A fit that resumes from it trains nothing and repeats that work, and
one that is planned to be longer goes on from the true state.
"""

import functools
import itertools
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from epochd._adapter.checks import warn_of_differences
from epochd._adapter.failures import FailureLimit
from epochd._adapter.stages import note_weights
from epochd._api.checkpoint import Checkpoint
from epochd._log import warn
from epochd._series import Position
from epochd.keras import _stage as stage
from epochd.keras import _variables as variables
from epochd.keras._backup_dir import Directory
from epochd.keras._base import Logs, is_tensor, keras, to_numpy
from epochd.keras._callbacks import can_store
from epochd.keras._fit import Fit, InternalCallback, writing
from epochd.keras._history import History
from epochd.keras._state import State, start_at

# The limits of the metrics that a checkpoint is listed with.
_MAX_METRICS = 256
_MAX_NAME_BYTES = 128


def to_number(value: Any) -> float | None:  # noqa: ANN401
    """None for what is no single number: a missing metric, text or an array."""
    value = to_numpy(value) if is_tensor(value) else value
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if not value.ndim else None
    return float(value) if isinstance(value, int | float) else None


def _to_metrics(logs: dict[str, Any]) -> dict[str, float]:
    def is_listable(name: object) -> bool:
        is_text = isinstance(name, str) and name.isprintable()
        return is_text and 0 < len(str(name).encode()) <= _MAX_NAME_BYTES

    numbers = ((name, to_number(value)) for name, value in logs.items() if is_listable(name))
    known = [(name, value) for name, value in numbers if not (value is None or math.isnan(value))]
    # A policy is most likely to rank by these.
    known.sort(key=lambda pair: pair[0] not in ("loss", "val_loss"))
    return dict(itertools.islice(known, _MAX_METRICS))


def _to_stored(logs: Logs) -> dict[str, Any]:
    """tf-keras gives tensors to some callbacks, and numbers to the others."""
    plain = {
        name: to_numpy(value).tolist() if is_tensor(value) and not len(value.shape) else value
        for name, value in (logs or {}).items()
    }
    return {name: value for name, value in plain.items() if can_store((name, value))}


class _First(InternalCallback):
    """Calls a Run before the other callbacks."""

    def __init__(self, run: "Run") -> None:
        super().__init__()
        self.on_epoch_begin = lambda *_: start_at(run.raw_model, None)
        self.on_train_end = run.before_train_end


class Run(InternalCallback):
    """Comes after all other callbacks, so that a backup has what they did at its position."""

    def __init__(
        self, fit: Fit, max_failures: int, directory: Directory, *, finishes: bool
    ) -> None:
        """Unless it `finishes` its stage, its backups stay."""
        super().__init__()
        self.set_model(fit.model)
        # On JAX, `self.model` takes the variables back from the train function each time.
        self.raw_model = fit.model
        self._fit = fit
        self._job = fit.job
        self._directory = directory
        self._finishes = finishes
        self._failure_limit = FailureLimit(fit.job, max_failures)
        self._planned: int = fit.arguments.get("epochs", sys.maxsize)
        self._history = History({})
        self._logs: dict[str, Any] = {}
        self._epoch: int | None = None
        self._non_finite: set[int] = set()
        self._to_skip = 0
        self._end_skipping: Callable[[], None] = lambda: None
        self._is_due = self._is_cut = self._has_ended = self._has_diverged = False
        self._is_saved = True
        self._is_followed = self._has_stepped = False
        # A fit may be retried from an except block.
        self._outer_exception = sys.exc_info()[1]

    def begin(self, *, replay_data: bool) -> None:
        fit, job = self._fit, self._job
        fit.surround(_First(self), self)
        had_finished = job.finished
        saved = stage.restore(fit, has_stages=self._finishes) or self._directory.import_backup(job)
        self._state = State(fit)
        self._steps = self._state.feed.steps if self._state.feed else None
        fit.is_resumed = saved is not None and not self._is_superseded(saved)
        if saved and fit.is_resumed:
            fit.backup = saved
            self._is_followed = saved.final and not had_finished
            warn_of_differences(job, saved)
            self._resume(saved, replay_data=replay_data)
        # Such as a mask that is infinite by design.
        self._non_finite = variables.non_finite(self.model)
        if variables.are_all_made(self.model):
            self._state.prepare()
        self._directory.mark(is_unfinished=True)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch
        if steps := self._to_skip:
            self._to_skip = 0
            self._end_skipping = self._state.skip(steps, self._logs)

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._batch = batch
        self._state.writer.let_go_when_copied()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        assert self._epoch is not None
        if not self._has_stepped:
            # The first step may have made variables, such as the optimizer's.
            self._has_stepped = True
            self._state.prepare()
        feed = self._state.feed
        step = max(batch, self._batch + (feed.steps_per_call if feed else 1) - 1)
        self._is_saved = False
        self._is_due = self._job.should_save(self._epoch, step)
        # After the last batch, the backup waits for validation and for the epoch's callbacks.
        if step + 1 >= (self._steps or math.inf):
            return
        if self._is_due or self._has_stop_flag():
            self._logs = _to_stored(logs)
            self._back_up(step, is_last=self._has_stop_flag())
            self._exit_if_asked()
        self._is_cut = self._has_stop_flag()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._end_skipping()
        # Keras validates and ends an epoch that was cut short. The next launch does the rest of it.
        if self._is_cut:
            return
        self._is_saved = False
        self._logs = _to_stored(logs)
        self._history.add(epoch, self._logs)
        self._has_ended = epoch + 1 >= self._planned or self._has_stopped_early(epoch)
        is_last = self._has_ended or self._has_stop_flag()
        if self._job.should_save(epoch, last=self._is_due or is_last):
            self._back_up(None, is_last=is_last)
            if not self._has_ended:
                self._exit_if_asked()

    def before_train_end(self, logs: dict[str, Any]) -> None:
        """A fit that had nothing left to train reports what the one that did had reported."""
        start_at(self.raw_model, None)
        if self._epoch is None and (saved := self._fit.backup):
            logs.update(self._logs)
            self._history.end_at(saved.epoch, self._logs)
            self._history.report(self._fit.others, is_followed=self._is_followed)

    def on_train_end(self, logs: Logs = None) -> None:
        # A loop of the program's own may make this call from a finally block.
        has_raised = sys.exc_info()[1] is not self._outer_exception
        if has_raised or self._has_diverged:
            with self._failure_limit.tolerate():
                self._job.wait()
        if has_raised:
            return
        hand_over = None
        if self._has_diverged:
            # The model is no result, so the next fit resumes this one even with the same weights.
            note_weights(self._fit.name, [])
            # Else the next trial would take over the stage, and a relaunch meet its backup here.
            is_done = self._finishes and self._job.saved_epoch < 0
            if is_done:
                # Takes the job back to the start, so that it misses no backup of what followed.
                with self._failure_limit.tolerate():
                    self._job.restore()
        else:
            self._has_ended = self._has_ended or not self._has_stop_flag()
            is_done = self._finishes and self._has_ended
            # The data has run out, or the last save has failed.
            if self._has_ended and not self._is_saved:
                hand_over = functools.partial(self._hand_over, None, time.monotonic())
        self._failure_limit.end_training(self._job, hand_over, done=is_done)
        if self._finishes and self._job.is_chief:
            self._directory.remove_backup()
        if is_done:
            self._directory.mark(is_unfinished=False)

    def _is_superseded(self, saved: Checkpoint) -> bool:
        """Whether the program has loaded a later model by itself."""
        given = self._fit.arguments.get("initial_epoch") or 0
        if given <= saved.epoch + (saved.step is None):
            return False
        if self._job.is_chief:
            warn(f"going on from initial_epoch={given}, which is further on than the backup")
        return True

    def _resume(self, saved: Checkpoint, *, replay_data: bool) -> None:
        progress, (epoch, step) = self._state.open(saved), self._job.resume_at
        self._history, self._logs = History(progress), progress.get("logs", {})
        if step and self._steps:
            # With another batch size, the same share of the epoch is done.
            step = min(step * self._steps // (progress.get("steps") or self._steps), self._steps)
        if not self._state.feed:
            step = 0
        elif step and "logs" not in progress:
            # An epoch with no batch left to train would end without the logs that callbacks need.
            if not self._steps:
                step = max(step - self._state.feed.steps_per_call, 0)
            elif step == self._steps:
                epoch, step = epoch + 1, 0
        # A fit that was stopped has ended only if the program went on to its next stage.
        had_ended = progress.get("has_ended") or (saved.final and progress.get("was_stopped"))
        is_same_plan = progress.get("epochs", 0) >= self._planned
        self._has_ended = epoch >= self._planned or bool(had_ended and is_same_plan)
        self._to_skip = 0 if self._has_ended else step
        position = Position(min(epoch, self._planned), self._to_skip)
        self._state.resume(position, is_over=self._has_ended, replay_data=replay_data)
        start_at(self.raw_model, self._planned if self._has_ended else epoch)
        if epoch < self._planned and self._has_ended and self._state.feed:
            self._state.feed.end()

    def _has_stop_flag(self) -> bool:
        return bool(getattr(self.raw_model, "stop_training", False))

    def _has_stopped_early(self, epoch: int) -> bool:
        return self._has_stop_flag() and any(
            isinstance(each, keras.callbacks.EarlyStopping) and each.stopped_epoch == epoch > 0
            for each in self._fit.others
        )

    def _back_up(self, step: int | None, *, is_last: bool) -> None:
        """Not of a model that has diverged, which would replace those that can be used.

        The loss alone shows that only at the end: with loss scaling, training outlives a bad one.
        """
        self._is_due, began = False, time.monotonic()
        is_loss_bad = not math.isfinite(to_number(self._logs.get("loss")) or 0)
        is_model_bad = bool(variables.non_finite(self.model) - self._non_finite)
        had_diverged, self._has_diverged = (
            self._has_diverged,
            is_model_bad or (is_last and is_loss_bad),
        )
        if self._has_diverged:
            if not had_diverged and self._job.is_chief:
                warn("training has diverged, so the backup from before that stays")
            return
        # A relaunch from the last position would train nothing, and so never write that file.
        if self._has_ended and any(member._has_unwritten_file() for member in self._fit.members):
            return
        if self._job.should_stop:
            # Earlier saves may have failed, but the one before a stop must not.
            with self._failure_limit.tolerate():
                self._job.wait()
            self._hand_over(step, began)
        else:
            with self._failure_limit.tolerate():
                self._hand_over(step, began)

    def _hand_over(self, step: int | None, began: float) -> None:
        assert self._epoch is not None
        progress = self._history.to_progress() | {
            "steps": self._steps,
            "logs": self._logs,
            "epochs": self._planned,
            "has_ended": self._has_ended,
            "was_stopped": self._has_stop_flag(),
        }
        # A time limit that has run out must count from the start of the next launch.
        stopper = None if self._has_ended else self._fit.stopper
        with writing():
            self._state.save(self._epoch, step, _to_metrics(self._logs), progress, stopper, began)
        self._is_saved = True

    def _exit_if_asked(self) -> None:
        """If `fit` returned, the program would take its model for a trained one."""
        if not self._job.should_stop:
            return
        try:
            self._job.wait()
        finally:
            self._fit.close()
        raise SystemExit(os.EX_TEMPFAIL)
