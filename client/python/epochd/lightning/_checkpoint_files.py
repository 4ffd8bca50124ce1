"""Keeps a `ModelCheckpoint`'s files and its best model right across launches.

Its files run ahead of the backup: a launch that is killed may have written some, and deleted the
one that the backup knows as the best. So a backup holds a copy of the best. And a journal beside
the files numbers the names that this run has taken, so that a resume writes over its own leftovers,
where Lightning would add "-v1", and never over another run's.
"""

import contextlib
import hashlib
import itertools
import json
import posixpath  # Not pathlib, which spoils URLs.
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fsspec.core import url_to_fs  # type: ignore[import-untyped]

from epochd._api.job import Job
from epochd.lightning._base import Callback, State, Trainer, Wrappers

# The directory, the best file, and how many names were taken.
Place = tuple[str, str, int]


def _is_same_file(copy: Path, path: str) -> bool:
    files, _ = url_to_fs(path)
    if copy.is_dir():
        return bool(files.isdir(path))
    with copy.open("rb") as ours, files.open(path, "rb") as theirs:
        while chunk := ours.read(1 << 20):
            if chunk != theirs.read(len(chunk)):
                return False
        return not theirs.read(1)


def _await_writes(trainer: Trainer) -> None:
    """The asynchronous plug-in has one thread, which writes in order."""
    if executor := getattr(trainer.strategy.checkpoint_io, "_executor", None):
        executor.submit(int).result()


def follows_logger(callback: Callback) -> bool:
    """Whether it was given no `dirpath`. Ask before its first `setup`, which chooses one."""
    return bool(callback.__dict__.setdefault("_epochd_follows_logger", callback.dirpath is None))


class CheckpointFiles:
    """Those of one `ModelCheckpoint`."""

    def __init__(self, trainer: Trainer, callback: Callback, job: Job, wrappers: Wrappers) -> None:
        self.key: str = callback.state_key
        self._trainer = trainer
        self._callback = callback
        self._job = job
        self._digest = hashlib.sha256(self.key.encode()).hexdigest()[:8]
        self._copy_name = f"best-{self._digest}"
        self._journal_name = ""
        self._is_resumed = False
        # How many names this run has taken. Any with a higher number is a leftover.
        self.count = 0
        wrappers.wrap(callback, "file_exists", self._is_taken)
        wrappers.wrap(trainer.strategy, "remove_checkpoint", self._remove)

    def name_journal(self, job_name: str) -> None:
        """After the restore, which settles the stage."""
        self._journal_name = f".epochd-{job_name}-{self._job.stage}-{self._digest}"

    def copy_best(self, directory: Path, *, has_ended: bool) -> None:
        """On the chief. Without a metric the best is just the newest, which training replaces."""
        _await_writes(self._trainer)
        best = self._callback.best_model_path
        if not best or not (self._callback.monitor or has_ended):
            return
        files, _ = url_to_fs(best)
        if files.isdir(best):
            files.get(best, str(directory / self._copy_name), recursive=True)
        elif files.exists(best):
            files.get_file(best, str(directory / self._copy_name))
        else:
            return
        if not has_ended and best not in self._read_journal():
            self._note(best, 0)

    def resume(self, state: State, directory: Path, count: int, has_ended: bool) -> Place:
        """On the chief. Chooses the directory, and puts the best file there. For `update_state`."""
        callback, old, best = self._callback, state["dirpath"], state["best_model_path"]
        self._is_resumed, self.count = True, count
        if old != callback.dirpath and self._can_reuse_directory(old, has_ended):
            callback.dirpath = old
        copy = directory / self._copy_name
        if not copy.exists():
            return callback.dirpath, best, count
        if old != callback.dirpath:
            best = posixpath.join(callback.dirpath, posixpath.relpath(best, old))
        return callback.dirpath, self._restore_best(copy, best), count

    def update_state(self, state: State, dirpath: str, best: str, count: int) -> None:
        """On all ranks. Lightning would forget its scores if the directory had changed."""
        self._is_resumed, self.count = True, count
        self._callback.dirpath = dirpath
        moved = {state["best_model_path"]: best}
        if state["dirpath"] != dirpath:
            state["last_model_path"] = ""
        state["dirpath"] = dirpath
        for name in ("best_model_path", "kth_best_model_path"):
            state[name] = moved.get(state[name], state[name])
        state["best_k_models"] = {
            moved.get(path, path): score for path, score in state["best_k_models"].items()
        }

    def remove_journal(self) -> None:
        files, path = self._locate_journal(self._callback.dirpath)
        for each in (path, f"{path}.new"):
            with contextlib.suppress(OSError):
                files.rm_file(each)

    def _can_reuse_directory(self, old: str, has_ended: bool) -> bool:
        """A logger gives each launch a new ROOT/VERSION/checkpoints."""
        roots = {
            posixpath.dirname(posixpath.dirname(path)) for path in (old, self._callback.dirpath)
        }
        if not follows_logger(self._callback) or len(roots) > 1:
            return False
        files, journal = self._locate_journal(old)
        return bool(files.exists(old if has_ended else journal))

    def _restore_best(self, copy: Path, wanted: str) -> str:
        files, _ = url_to_fs(wanted)
        stem, extension = posixpath.splitext(wanted)
        journal = self._read_journal()
        for version in itertools.count():
            path = f"{stem}-v{version}{extension}" if version else wanted
            if files.exists(path) and _is_same_file(copy, path):
                return path
            if not files.exists(path) or path in journal:
                break
        # First, so that a copy that is cut short is known as ours.
        self._note(path, 0)
        files.makedirs(posixpath.dirname(path), exist_ok=True)
        if copy.is_dir():
            files.put(f"{copy}/", path, recursive=True)
        else:
            files.put_file(str(copy), path)
        return path

    def _is_taken(self, original: Callable[..., bool], filepath: str, trainer: Trainer) -> bool:
        """The callback asks this of each name until it hears no, and then writes there."""
        is_taken = original(filepath, trainer)
        if trainer.is_global_zero:
            is_leftover = self._read_journal().get(filepath, 0) > self.count
            if is_leftover and filepath not in self._callback.best_k_models:
                is_taken = False
            if not is_taken:
                self.count += 1
                self._note(filepath, self.count)
        return bool(trainer.strategy.broadcast(is_taken))

    def _remove(self, original: Callable[[str], None], filepath: str) -> None:
        """Another run may take the name from then on."""
        original(filepath)
        if self._trainer.is_global_zero and filepath in (names := self._read_journal()):
            del names[filepath]
            self._write_journal(names)

    def _locate_journal(self, directory: str) -> tuple[Any, str]:
        return url_to_fs(directory)[0], posixpath.join(directory, self._journal_name)

    def _has_backup(self) -> bool:
        return self._is_resumed or self._job.saved_id is not None

    def _read_journal(self) -> dict[str, int]:
        files, path = self._locate_journal(self._callback.dirpath)
        if not files.exists(path):
            return {}
        journal = json.loads(files.cat_file(path))
        # A run whose backups are gone was given up on purpose, and keeps its files.
        return journal["names"] if self._has_backup() or not journal["has_backup"] else {}

    def _note(self, name: str, number: int) -> None:
        self._write_journal(self._read_journal() | {name: number})

    def _write_journal(self, names: dict[str, int]) -> None:
        files, path = self._locate_journal(self._callback.dirpath)
        journal = {"has_backup": self._has_backup(), "names": names}
        # To a plug-in, the directory may be a mere name. No journal costs only a "-v1".
        with contextlib.suppress(OSError):
            files.makedirs(self._callback.dirpath, exist_ok=True)
            files.pipe_file(f"{path}.new", json.dumps(journal).encode())
            files.mv(f"{path}.new", path)
