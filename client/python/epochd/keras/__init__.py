"""Keras callbacks that take the arguments of the originals.

    from epochd.keras import BackupAndRestore, ModelCheckpoint

    model.fit(data, epochs=90, callbacks=[BackupAndRestore("backup", job="resnet")])

They are for tf-keras if TF_USE_LEGACY_KERAS says so, or if it is unset and `tf_keras` has been
imported already. Otherwise they are for Keras 3.

A fit goes like this:

1. In `on_train_begin` both callbacks register with one `Fit`, which joins the job (`_fit`).
2. `Run` finds this fit's stage and restores its backup (`_run`, `_stage`). Without one, it imports
   any that Keras left in `backup_dir` (`_backup_dir`).
3. It replays the data up to the saved position (`_replay`), loads the variables, the callbacks and
   the random states, and skips the epoch's finished steps (`_state`).
4. After each batch and each epoch, it takes a snapshot if the job says so (`_contents`, `_store`).
   `ModelCheckpoint` publishes its files, and commits a record of the best (`_checkpoint_records`).
5. The last backup comes before Keras's own end of training. It becomes the stage's final state,
   unless a stop flag ended the fit or `delete_checkpoint` is false. `Fit` then leaves the job.

What can fail:

- The backup is of another experiment: `Mismatch`, before anything is loaded.
- A save fails: a warning, up to `max_failures` in a row, and also at the end of training. `Fenced`
  always raises, as do `Lost` during training and the save before a stop.
- `ModelCheckpoint`'s last file could not be written: it raises when training ends.
- Training diverges: a warning, and the backup from before that stays.
- The fit raises: Keras tells no callback, so the job stays joined until the next fit or the exit.
"""

import math
import os
import signal
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from epochd._adapter.checks import check_count, signals_of
from epochd._adapter.failures import MAX_FAILURES
from epochd._errors import Error, Invalid, Unavailable
from epochd.keras import _identity as identity
from epochd.keras import _rotation as rotation
from epochd.keras._backup_dir import Directory
from epochd.keras._base import (
    IS_LEGACY,
    BadKey,
    BadValue,
    Logs,
    WriteFailed,
    is_tensor,
    keras,
    to_numpy,
)
from epochd.keras._callbacks import mode_of
from epochd.keras._checkpoint_records import Records, escape
from epochd.keras._export import export
from epochd.keras._fit import Fit, PublicCallback, writing
from epochd.keras._run import Run, to_number

if IS_LEGACY:
    from tensorflow.io.gfile import makedirs
else:
    from keras.src.utils.file_utils import makedirs

__all__ = ["BackupAndRestore", "ModelCheckpoint", "export"]

# The originals' third and fourth arguments.
_FLAGS = (
    ("delete_checkpoint", "save_before_preemption")
    if IS_LEGACY
    else ("double_checkpoint", "delete_checkpoint")
)
# In epochs. A policy without any rule would save after each.
_NEVER = 2**31 - 1


class BackupAndRestore(PublicCallback):
    """Backs a fit up in epochd, and resumes it as if it had never been interrupted.

    Nothing is written into `backup_dir`. Its absolute path names the job unless `job` does, and a
    backup that the original has left there is resumed.
    `double_checkpoint` changes nothing, as two backups are kept anyway. `policy` holds arguments of
    `Job.series`, which apply beside `save_freq`. `epochctl stop`, a signal in `stop_on`, or SIGTERM
    with `save_before_preemption` has all workers save and then raise `SystemExit(75)`. Without
    `replay_data`, data that runs on across epochs is read from its start again, and not up to where
    it stood. `options` are those of `epochd.join`.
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
        policy: Mapping[str, Any] | None = None,
        stop_on: Iterable[int] = (),
        max_failures: int = MAX_FAILURES,
        replay_data: bool = True,
        **options: Any,  # noqa: ANN401
    ) -> None:
        super().__init__()
        if not backup_dir and not job:
            raise BadValue("Empty `backup_dir` argument passed; give backup_dir or job")
        if len(flags) > len(_FLAGS):
            raise TypeError(f"BackupAndRestore takes no positional argument after {_FLAGS[-1]}")
        if save_freq != "epoch" and not (isinstance(save_freq, int) and save_freq >= 0):
            raise BadValue(
                f'Invalid value for save_freq: {save_freq!r}; give "epoch", a number of batches, '
                "or False"
            )
        self._configure(job, os.fspath(backup_dir or ""), max_failures, **options)
        given = dict(zip(_FLAGS, flags, strict=False))
        self.backup_dir = backup_dir
        self.save_freq = save_freq
        self.double_checkpoint = given.get("double_checkpoint", double_checkpoint)
        self.delete_checkpoint = given.get("delete_checkpoint", delete_checkpoint)
        self.save_before_preemption = given.get("save_before_preemption", save_before_preemption)
        self._signals = [*signals_of(stop_on), *[signal.SIGTERM] * self.save_before_preemption]
        self._policy = dict(policy or {})
        self._replay_data = replay_data
        # Spares tf-keras a wait for the device after each batch.
        self._supports_tf_logs = True

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params(params)
        if self.model is not None:
            # Notes the optimizers' settings before any callback has changed them.
            identity.of_training(self.model)

    def _begin(self, fit: Fit) -> None:
        is_by_batch = bool(self.save_freq) and not isinstance(self.save_freq, str)
        if is_by_batch:
            rule: dict[str, Any] = {"every_steps": int(self.save_freq)}
        else:
            rule = {"every_epochs": 1 if self.save_freq else _NEVER}
        fit.job.series("backup", **rule | self._policy)
        if self._signals:
            fit.job.stop_on(*self._signals)
        is_fresh = bool(self._join_options.get("fresh"))
        directory = Directory(self.backup_dir, is_by_batch=is_by_batch, is_fresh=is_fresh)
        run = Run(fit, self._max_failures, directory, finishes=self.delete_checkpoint)
        run.begin(replay_data=self._replay_data)


class ModelCheckpoint(PublicCallback, keras.callbacks.ModelCheckpoint):  # type: ignore[misc]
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
        self._configure(job, self.filepath, max_failures)
        self._keep = 0 if keep is None else check_count(keep, "keep")
        self._keep_best = 0 if keep_best is None else check_count(keep_best, "keep_best")
        if "://" in self.filepath and (keep or keep_best):
            raise Invalid(f"keep and keep_best need a local path, and not {self.filepath}")
        self._entries: list[rotation.Entry] = []
        self._best_target: str | None = None
        # The files or directories of the best save, or without `save_best_only` of the last.
        self._copies: list[str] = []
        self._failure: Error | None = None

    def _begin(self, fit: Fit) -> None:
        self._fit, self._job, self._failure = fit, fit.job, None
        place = [member for member in fit.members if not member._backs_up].index(self)
        path = Path(self.filepath)
        owner = {"monitor": self.monitor, "mode": mode_of(self), "name": path.name}
        is_fixed = "{" not in self.filepath and "://" not in self.filepath
        self._records = Records(fit, place, owner, path if is_fixed else None, self._max_failures)
        if fit.is_resumed:
            self._records.restore(is_resumed=True)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_begin(epoch, logs)
        # Without a backup, only the epoch shows whether this fit goes on from an earlier launch.
        if not self._records.is_restored:
            self._records.restore(is_resumed=epoch > 0 and not self._job.stage)

    def on_train_end(self, logs: Logs = None) -> None:
        try:
            with self._records.failure_limit.tolerate():
                self._job.wait()
            # Else the program would count on a file that is not there.
            if self._failure:
                raise self._failure
        except BaseException:
            self._fit.close()
            raise

    def _results(self) -> dict[object, Any]:
        self._apply_record()
        return self._records.results(self._copies)

    def _has_unwritten_file(self) -> bool:
        return self._failure is not None

    def _save_model(self, epoch: int, batch: int | None, logs: Logs) -> None:
        """The original calls this whenever `save_freq` says so."""
        if IS_LEGACY and batch is None:
            if self.epochs_since_last_save < self.period:
                return
            self.epochs_since_last_save: int = 0
        self._apply_record()
        logs = logs or {}
        target, value = self._fill_in(epoch, batch, logs), to_number(logs.get(self.monitor))
        if self.save_best_only and not self._is_wanted(target, value):
            self._print_progress(epoch, f"{self.monitor} did not improve from {self.best}")
            return
        if value is None and self._keep_best and not self.save_best_only:
            warnings.warn(f"keep_best needs a single number in {self.monitor}", stacklevel=2)
        self._print_progress(epoch, f"saving model to {target}")
        if (paths := self._publish(target)) is None:
            return
        if self.save_best_only and value is not None:
            self.best, self._best_target = value, target
        if value is not None or not self.save_best_only:
            self._copies = [str(path) for path in paths if path.parent == min(paths).parent]
        if self._job.is_chief:
            self._rotate(paths, None if value is None or math.isnan(value) else value)
        record = {"best": to_number(self.best), "target": self._best_target}
        # Any other file is written anew by the fit that resumes.
        copies = self._copies if self.save_best_only else []
        self._records.write(epoch, record | {"copies": copies, "files": self._entries})

    def _apply_record(self) -> None:
        """The record is at least as new as what a backup has put into this callback."""
        record, self._records.restored = self._records.restored, {}
        if record:
            self._entries = record["files"]
        if self.save_best_only and record.get("best") is not None:
            self.best, self._copies = record["best"], record.get("copies", [])
            self._best_target = record.get("target", self.filepath)

    def _is_wanted(self, target: str, value: float | None) -> bool:
        if value is not None:
            return not math.isnan(value) and (
                self.best is None or self._is_better(value, self.best)
            )
        warnings.warn(
            f"Can save best model only with {self.monitor} available, as a single number",
            stacklevel=2,
        )
        # Keras 3 saves all the same, so that there is a model. It must not replace the best.
        return not IS_LEGACY and target != self._best_target

    def _is_better(self, value: float, other: float) -> bool:
        if self.monitor_op is None:
            self._set_monitor_op()
        # By their order, since Keras 3 would compare the two in single precision.
        return bool(self.monitor_op(float(value > other), float(value < other)))

    def _print_progress(self, epoch: int, text: str) -> None:
        if self.verbose:
            print(f"\nEpoch {epoch + 1}: {text}")

    def _fill_in(self, epoch: int, batch: int | None, logs: dict[str, Any]) -> str:
        values = {"epoch": epoch + 1} | ({} if batch is None else {"batch": batch + 1})
        for name, value in logs.items():
            values[name] = to_numpy(value).tolist() if is_tensor(value) else value
        try:
            return str(self.filepath.format_map(values))
        except KeyError as error:
            raise BadKey(f"{self.filepath} names {error}; there are only {[*values]}") from None

    def _publish(self, target: str) -> list[Path] | None:
        """Gives the local paths that it has made, or None after a failure that is allowed."""
        with self._records.failure_limit.tolerate():
            try:
                with writing():
                    paths = self._upload(target) if "://" in target else self._replace(target)
            except Error as error:
                # The original raises OSError for a path that it cannot write at.
                self._failure = WriteFailed(error) if type(error) is Unavailable else error
                raise self._failure from error.__cause__
            self._failure = None
            return paths
        return None

    def _replace(self, target: str) -> list[Path]:
        output = self._job.output(escape(target))
        with output as path:
            self._write(str(path))
            names = [each.relative_to(path.parent) for each in path.parent.rglob("*")]
        return [output.target.parent / name for name in names]

    def _upload(self, target: str) -> list[Path]:
        directory, _, name = target.rpartition("/")
        if self._job.is_chief:
            makedirs(directory)
            self._write(target)
        else:
            with tempfile.TemporaryDirectory() as elsewhere:
                self._write(f"{elsewhere}/{name}")
        return []

    def _write(self, path: str) -> None:
        """Every worker writes, since reading a variable can be a collective operation."""
        save = self.model.save_weights if self.save_weights_only else self.model.save
        takes_options = IS_LEGACY and not path.endswith((".keras", ".weights.h5"))
        save(path, **({"options": self._options} if takes_options else {}))

    def _rotate(self, paths: list[Path], value: float | None) -> None:
        if self._keep or self._keep_best:
            self._entries = rotation.prune(
                rotation.add(self._entries, paths, value),
                self._keep or 1,
                self._keep_best,
                lowest_wins=bool(self._keep_best) and self._is_better(0, 1),
            )
