"""The original's `backup_dir`, which may still hold the backup that Keras itself made there."""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job
from epochd._errors import Invalid
from epochd._log import warn
from epochd.keras._base import IS_LEGACY
from epochd.keras._fit import writing

if IS_LEGACY:
    import tensorflow as tf

_WEIGHTS, _METADATA = "latest.weights.h5", "training_metadata.json"
_PATTERNS = ("chief/ckpt-*", "chief/checkpoint") if IS_LEGACY else (f"{_WEIGHTS}*", f"{_METADATA}*")


class _Backup(NamedTuple):
    epoch: int
    step: int | None
    files: dict[str, Path]
    """By the names that they get in a checkpoint."""


def _read_keras_3(directory: Path, suffix: str = "") -> _Backup | None:
    import h5py  # type: ignore[import-untyped]

    weights, metadata = (directory / f"{name}{suffix}" for name in (_WEIGHTS, _METADATA))
    if not metadata.exists():
        return None
    try:
        h5py.File(weights).close()
        position = json.loads(metadata.read_text())
        epoch, batch = position["epoch"], position["batch"]
    except (OSError, ValueError, KeyError) as error:
        # With double_checkpoint, the backup before it is there too.
        if not suffix and (earlier := _read_keras_3(directory, ".bkp")):
            return earlier
        raise _unreadable(directory, error) from error
    # It counts the epochs that are finished. At the very first batch, too little is lost to count.
    epoch, step = (epoch, batch) if batch else (epoch - 1, None)
    return _Backup(epoch, step, {_WEIGHTS: weights}) if epoch >= 0 else None


def _read_tf_keras(directory: Path, *, is_by_batch: bool) -> _Backup | None:
    try:
        if not (latest := tf.train.latest_checkpoint(str(directory / "chief"))):
            return None
        epoch, batch = (
            int(tf.train.load_variable(latest, f"ckpt_saved_{name}/.ATTRIBUTES/VARIABLE_VALUE"))
            for name in ("epoch", "batch")
        )
    except (tf.errors.OpError, ValueError) as error:
        raise _unreadable(directory, error) from error
    files = {path.name: path for path in Path(latest).parent.glob(f"{Path(latest).name}.*")}
    return _Backup(epoch, batch if batch > 0 or is_by_batch else None, files)


def _unreadable(directory: Path, error: Exception) -> Invalid:
    return Invalid(
        f"Keras's own backup in {directory} cannot be read: {error}; "
        "remove it, or start over with fresh=True"
    )


class Directory:
    """All of this does nothing for a URL, or without a path."""

    def __init__(
        self, path: str | os.PathLike[str] | None, *, is_by_batch: bool, is_fresh: bool
    ) -> None:
        self._path = Path(path) if path and "://" not in os.fspath(path) else None
        self._is_by_batch = is_by_batch
        self._is_fresh = is_fresh

    def import_backup(self, job: Job) -> Checkpoint | None:
        """Makes the chief's that of a job which has none, and restores it. All ranks call it."""
        if not self._path or self._is_fresh:
            return None
        if job.is_chief and (found := self._read(self._path)):
            warn(f"importing Keras's own backup from {self._path}")
            with writing(), job.backup(found.epoch, step=found.step, alone=True) as backup:
                for name, source in found.files.items():
                    shutil.copyfile(source, backup.path / name)
        elif job.world_size == 1:
            return None
        return job.restore()

    def remove_backup(self) -> None:
        """As the original does when a fit returns. Else the next one would resume from it too."""
        if not self._path:
            return
        try:
            for path in [path for pattern in _PATTERNS for path in self._path.glob(pattern)]:
                path.unlink(missing_ok=True)
        except OSError as error:
            warn(f"cannot remove Keras's own backup: {error}")
        with contextlib.suppress(OSError):
            (self._path / "chief").rmdir()

    def mark(self, *, is_unfinished: bool) -> None:
        """Programs tell an unfinished fit by this directory. No backup depends on it."""
        with contextlib.suppress(OSError):
            if self._path and is_unfinished:
                self._path.mkdir(parents=True, exist_ok=True)
            elif self._path:
                self._path.rmdir()

    def _read(self, path: Path) -> _Backup | None:
        if IS_LEGACY:
            return _read_tf_keras(path, is_by_batch=self._is_by_batch)
        return _read_keras_3(path)
