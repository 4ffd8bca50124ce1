"""Keras callbacks that take the arguments of the originals.

    from epochd.keras import BackupAndRestore, ModelCheckpoint

    model.fit(data, epochs=90, callbacks=[BackupAndRestore("backup", job="resnet")])

They are for tf-keras if TF_USE_LEGACY_KERAS says so, or if it is unset and `tf_keras` has been
imported already. Otherwise they are for Keras 3.
"""

import json
import math
import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from . import _keras_rotation as rotation
from . import _keras_state as state
from ._adapter import (
    FORMAT_VERSION,
    MAX_FAILURES,
    Patience,
    check_count,
    check_version,
    signals_of,
    warn_of_differences,
)
from ._errors import Invalid
from ._keras_fit import Member
from ._link import warn

__all__ = ["BackupAndRestore", "ModelCheckpoint"]

_Logs = dict[str, Any] | None

# The originals' third and fourth arguments.
_FLAGS = (
    ("delete_checkpoint", "save_before_preemption")
    if state.IS_LEGACY
    else ("double_checkpoint", "delete_checkpoint")
)
# In epochs. A policy without any rule would save after each.
_NEVER = 2**31 - 1
_RECORD = "record.json"


def _to_scalar(value: Any) -> float | None:  # noqa: ANN401
    """None for what cannot be ranked: a missing metric, an array or NaN."""
    if value is None or np.ndim(value):
        return None
    number = float(value)
    return None if math.isnan(number) else number


class BackupAndRestore(Member):
    """Backs a fit up in epochd, resumes it, and deletes the backup when it ends well.

    Nothing is written in `backup_dir`, whose absolute path names the job unless `job` does.
    `double_checkpoint` changes nothing, as two backups are kept anyway. `epochctl stop`, a signal
    in `stop_on`, or SIGTERM with `save_before_preemption` has all workers save and then raise
    `SystemExit(75)`. `options` are those of `epochd.join`.
    """

    _backs_up = True

    def __init__(
        self,
        backup_dir: str | os.PathLike[str] | None = None,
        save_freq: str | int = "epoch",
        *flags: bool,
        delete_checkpoint: bool = True,
        double_checkpoint: bool = False,
        save_before_preemption: bool = False,
        job: str | None = None,
        stop_on: Iterable[int] = (),
        max_failures: int = MAX_FAILURES,
        **options: Any,  # noqa: ANN401
    ) -> None:
        super().__init__()
        if not backup_dir and not job:
            raise Invalid("the job has no name; give backup_dir or job")
        if len(flags) > len(_FLAGS):
            raise TypeError(f"BackupAndRestore takes no positional argument after {_FLAGS[-1]}")
        if save_freq != "epoch" and save_freq is not False:
            check_count(save_freq, 'save_freq, unless "epoch" or False,')
        self._configure(job, os.fspath(backup_dir or ""), max_failures, **options)
        given = dict(zip(_FLAGS, flags, strict=False))
        self.backup_dir = backup_dir
        self.save_freq = save_freq
        self.delete_checkpoint = given.get("delete_checkpoint", delete_checkpoint)
        self._signals = list(signals_of(stop_on))
        if given.get("save_before_preemption", save_before_preemption):
            self._signals.append(signal.SIGTERM)
        # Spares tf-keras a wait for the device after each batch.
        self._supports_tf_logs = True

    def on_train_begin(self, logs: _Logs = None) -> None:
        if not state.IS_LEGACY and not self.model.built:
            raise Invalid("the model has no weights to restore into yet; build it before fit")
        self._job = job = self._fit.join(self)
        self._patience = Patience(job, self._max_failures)
        self._is_due = self._is_stopping = False
        # A fit may be retried from an except block.
        self._outer_exception = sys.exc_info()[1]
        if isinstance(self.save_freq, str) or not self.save_freq:
            job.series("backup", every_epochs=1 if self.save_freq else _NEVER)
        else:
            job.series("backup", every_steps=self.save_freq)
        if self._signals:
            job.stop_on(*self._signals)
        if saved := job.restore():
            warn_of_differences(job, saved)
            state.load(self.model, saved, job.rank)
        state.start_at(self.model, job.resume_at if saved else None)

    def on_epoch_begin(self, epoch: int, logs: _Logs = None) -> None:
        self._epoch = epoch
        state.start_at(self.model, None)
        self._stop_if_asked()

    def on_train_batch_begin(self, batch: int, logs: _Logs = None) -> None:
        self._stop_if_asked()

    def on_train_batch_end(self, batch: int, logs: _Logs = None) -> None:
        self._fit.check_is_between_batches()
        self._is_due = self._job.should_save(self._epoch, batch)
        # After the last batch, the backup waits for validation and for the epoch's callbacks.
        if self._is_due and batch + 1 < (self.params.get("steps") or math.inf):
            self._back_up(batch, logs)

    def on_epoch_end(self, epoch: int, logs: _Logs = None) -> None:
        if self._job.should_save(epoch, last=self._is_due):
            self._back_up(None, logs)

    def on_train_end(self, logs: _Logs = None) -> None:
        state.start_at(self.model, None)
        # Some releases of Keras make this call from a finally block.
        has_raised = sys.exc_info()[1] is not self._outer_exception
        has_diverged = not np.isfinite((logs or {}).get("loss", 0)).all()
        try:
            with self._saving():
                self._job.wait()
            if self.delete_checkpoint and has_diverged:
                warn("the backup stays, since the last loss is not finite")
            elif self.delete_checkpoint and not has_raised:
                with self._saving():
                    self._job.delete_backup()
        finally:
            self._fit.leave(self)

    def _back_up(self, batch: int | None, logs: _Logs) -> None:
        self._is_due, self._is_stopping = False, self._job.should_stop
        scalars = {name: _to_scalar(value) for name, value in (logs or {}).items()}
        metrics = {name: value for name, value in scalars.items() if value is not None}
        own = state.random_state(self.model)
        with (
            self._saving(),
            self._job.backup(self._epoch, step=batch, metrics=metrics, state=own) as backup,
        ):
            state.save_weights(self.model, backup.path)

    def _stop_if_asked(self) -> None:
        """Not right after the backup, so that later callbacks get their turn at that position.

        If `fit` returned, the program would take its model for a trained one.
        """
        if not self._is_stopping:
            return
        try:
            self._job.wait()
        finally:
            self._fit.close()
        raise SystemExit(os.EX_TEMPFAIL)


class ModelCheckpoint(Member, state.keras.callbacks.ModelCheckpoint):  # type: ignore[misc]
    """As the original, but the chief publishes each file atomically, and the best survives a kill.

    With `keep` or `keep_best`, only that many of the last and of the best by `monitor` stay. The
    newest always does. The job is that of the fit's other callbacks, or is named after `filepath`.
    """

    best: float | None

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        *args: Any,  # noqa: ANN401
        job: str | None = None,
        keep: int | None = None,
        keep_best: int | None = None,
        max_failures: int = MAX_FAILURES,
        **kwargs: Any,  # noqa: ANN401
    ) -> None:
        super().__init__(os.fspath(filepath), *args, **kwargs)
        if "://" in self.filepath:
            raise Invalid(f"{self.filepath} cannot be replaced atomically; give a local path")
        self._configure(job, self.filepath, max_failures)
        self._keep = 0 if keep is None else check_count(keep, "keep")
        self._keep_best = 0 if keep_best is None else check_count(keep_best, "keep_best")
        self._entries: list[rotation.Entry] = []

    def on_train_begin(self, logs: _Logs = None) -> None:
        super().on_train_begin(logs)
        self._job = self._fit.join(self)
        # Not by its path, which may differ between workers.
        peers = [member for member in self._fit.members if not member._backs_up]
        self._series = self._job.series(f"model-checkpoint-{peers.index(self)}", keep=2)
        self._patience = Patience(self._series, self._max_failures)
        self._has_recalled = False

    def on_epoch_begin(self, epoch: int, logs: _Logs = None) -> None:
        super().on_epoch_begin(epoch, logs)
        # Only now is it known whether this fit goes on from an earlier one.
        if not self._has_recalled:
            self._has_recalled = True
            self._recall(is_resumed=epoch > 0 or self._job.resume_at.step > 0)

    def on_train_end(self, logs: _Logs = None) -> None:
        try:
            with self._saving():
                self._job.wait()
        finally:
            self._fit.leave(self)

    def _save_model(self, epoch: int, batch: int | None, logs: _Logs) -> None:
        """The original calls this whenever `save_freq` says so."""
        self._fit.check_is_between_batches()
        if state.IS_LEGACY and batch is None:
            if self.epochs_since_last_save < self.period:
                return
            self.epochs_since_last_save: int = 0
        logs = logs or {}
        value = _to_scalar(logs.get(self.monitor))
        if value is None and (self.save_best_only or self._keep_best):
            warn(f"{self.monitor} is missing, NaN or not a scalar, so this model is not the best")
        if self.save_best_only:
            if value is None or (self.best is not None and not self._beats(value, self.best)):
                self._say(epoch, f"{self.monitor} did not improve from {self.best}")
                return
            self.best = value
        target = self._fill_in(epoch, batch, logs)
        self._say(epoch, f"saving model to {target}")
        with self._saving():
            paths = self._publish(target)
            if self._job.is_chief:
                self._rotate(paths, value)
                self._remember(epoch)

    def _beats(self, value: float, other: float) -> bool:
        if self.monitor_op is None:
            self._set_monitor_op()
        # As a difference, since Keras 3 would compare the two in single precision.
        return bool(self.monitor_op(np.sign(value - other), 0.0))

    def _say(self, epoch: int, text: str) -> None:
        if self.verbose:
            print(f"\nEpoch {epoch + 1}: {text}")

    def _fill_in(self, epoch: int, batch: int | None, logs: dict[str, Any]) -> str:
        place = {"epoch": epoch + 1} | ({} if batch is None else {"batch": batch + 1})
        values = place | {name: np.asarray(value).tolist() for name, value in logs.items()}
        try:
            return str(self.filepath.format_map(values))
        except KeyError as error:
            raise Invalid(f"{self.filepath} names {error}; there are only {[*values]}") from None

    def _publish(self, target: str) -> list[Path]:
        """Every worker writes, since reading a variable can be a collective operation."""
        save = self.model.save_weights if self.save_weights_only else self.model.save
        takes_options = state.IS_LEGACY and not target.endswith((".keras", ".weights.h5"))
        output = self._job.output(target.replace("{", "{{").replace("}", "}}"))
        with output as path:
            save(str(path), **({"options": self._options} if takes_options else {}))
            names = [each.relative_to(path.parent) for each in path.parent.rglob("*")]
        return [output.target.parent / name for name in names]

    def _rotate(self, paths: list[Path], value: float | None) -> None:
        if self._keep or self._keep_best:
            self._entries = rotation.prune(
                rotation.add(self._entries, paths, value),
                self._keep or 1,
                self._keep_best,
                lowest_wins=bool(self._keep_best) and self._beats(0, 1),
            )

    def _remember(self, epoch: int) -> None:
        """In a series of its own, since files are also written after the last backup."""
        record = {
            "version": FORMAT_VERSION,
            "monitor": self.monitor,
            "best": _to_scalar(self.best),
            "files": self._entries,
        }
        with self._series.backup(epoch, alone=True) as backup:
            (backup.path / _RECORD).write_text(json.dumps(record))

    def _recall(self, *, is_resumed: bool) -> None:
        if not (saved := self._series.restore()):
            return
        with saved:
            record = json.loads((saved.path / _RECORD).read_text())
        check_version(saved, record)
        if is_resumed and record["monitor"] == self.monitor:
            self._entries = record["files"]
            if self.save_best_only and record["best"] is not None:
                self.best = record["best"]
        elif self._job.is_chief:
            # The record is of another run, and must not come back if this one is resumed.
            with self._saving():
                self._remember(0)
