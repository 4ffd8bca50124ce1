"""Keeps a `ModelCheckpoint`'s files and its best model right across launches.

Its files run ahead of the backup: a launch that is killed may have written some, and deleted the
one that the backup knows as the best. So a backup holds a copy of the best. And a journal beside
the files numbers the names that this run has taken, so that a resume writes over its own leftovers,
where Lightning would add "-v1", and never over another run's.

They may also lag behind it, when they are written in the background. The backup then holds the
changes that are still to be made, and a resume makes them.
"""

import contextlib
import hashlib
import io
import itertools
import json
import posixpath  # Not pathlib, which spoils URLs.
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from fsspec.core import url_to_fs  # type: ignore[import-untyped]
from fsspec.implementations.local import LocalFileSystem  # type: ignore[import-untyped]

from epochd._api.job import Job
from epochd.lightning import _best_copy, _file_changes
from epochd.lightning._base import Callback, State, Trainer, Wrappers
from epochd.lightning._best_copy import BestReader, Copy
from epochd.lightning._file_changes import Change

# The directory, the best file, and how many names were taken.
Place = tuple[str, str, int]


def _contents_of(change: Change) -> Copy:
    _file_changes.serialize(change["content"], change["devices"], file := io.BytesIO())
    return {"": np.frombuffer(file.getbuffer(), np.uint8)}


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
        self.callback = callback
        self._job = job
        self._digest = hashlib.sha256(self.key.encode()).hexdigest()[:8]
        self.copy_name = f"best-{self._digest}"
        is_sharded = trainer.strategy.restore_checkpoint_after_setup
        self._best = BestReader(job.rank, job.world_size if is_sharded else 1)
        self._journal_name = ""
        self._has_backup = False
        # How many names this run has taken. Any with a higher number is a leftover.
        self.count = 0
        wrappers.wrap(callback, "file_exists", self._is_taken)
        wrappers.wrap(trainer.strategy, "remove_checkpoint", self._remove)

    def open_journal(self, job_name: str, *, is_resumed: bool) -> None:
        """After the restore, which settles the stage."""
        self._journal_name = f".epochd-{job_name}-{self._job.stage}-{self._digest}"
        self._has_backup = is_resumed
        # A run whose backups are gone was given up on purpose, and keeps its files.
        if self._job.is_chief and not is_resumed and self._load_journal()["has_backup"]:
            self.remove_journal()

    def note_backup(self) -> None:
        """Once one is handed over. The daemon commits a staged one when this process dies."""
        had_backup, self._has_backup = self._has_backup, True
        if self._job.is_chief and not had_backup and (names := self._read_journal()):
            self._write_journal(names)

    def copy_best(self, deferred: list[Change], *, has_ended: bool) -> Copy:
        """Without a metric the best is just the newest, which training replaces."""
        best = self.callback.best_model_path
        if not best or not (self.callback.monitor or has_ended):
            return {}
        if any(change["path"] == best for change in deferred):
            return {}
        _await_writes(self._trainer)
        copy = self._best.read(best)
        if copy and self._job.is_chief and not has_ended:
            self.claim(best)
        return copy

    def claim(self, path: str) -> None:
        """Lets a resume write over it."""
        if path not in self._read_journal():
            self._note(path, 0)

    def make(self, change: Change) -> None:
        """On the chief, on any thread, but on only one at a time."""
        strategy, (files, path) = self._trainer.strategy, url_to_fs(change["path"])
        if change["kind"] == "remove":
            strategy.remove_checkpoint(change["path"])
        elif not isinstance(files, LocalFileSystem):
            strategy.checkpoint_io.save_checkpoint(change["content"], change["path"])
        else:
            draft = Path(url_to_fs(self.callback.dirpath)[1], f"{self._journal_name}.part")
            make = _file_changes.link if change["kind"] == "link" else _file_changes.write_whole
            make(change | {"path": path}, draft)

    def resume(
        self, state: State, copy: Copy, changes: list[Change], count: int, *, has_ended: bool
    ) -> Place:
        """On the chief. Chooses the directory, and puts the files there. For `update_state`."""
        callback, old, best = self.callback, state["dirpath"], state["best_model_path"]
        self.count = count
        if old != callback.dirpath and self._can_reuse_directory(old, has_ended):
            callback.dirpath = old
        for change in changes:
            if change["kind"] == "write" and change["path"] == best:
                copy = _contents_of(change)
        others = [change for change in changes if change["path"] != best]
        if copy and old != callback.dirpath:
            best = posixpath.join(callback.dirpath, posixpath.relpath(best, old))
        best = self._restore_best(copy, best) if copy else best
        for change in others if old == callback.dirpath else ():
            self._make_again(change)
        return callback.dirpath, best, count

    def update_state(self, state: State, dirpath: str, best: str, count: int) -> None:
        """On all ranks. Lightning would forget its scores if the directory had changed."""
        self.count = count
        self.callback.dirpath = dirpath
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
        files, path = self._locate_journal(self.callback.dirpath)
        for each in (path, f"{path}.new", f"{path}.part"):
            with contextlib.suppress(OSError):
                files.rm_file(each)

    def _can_reuse_directory(self, old: str, has_ended: bool) -> bool:
        """A logger gives each launch a new ROOT/VERSION/checkpoints."""
        roots = {
            posixpath.dirname(posixpath.dirname(path)) for path in (old, self.callback.dirpath)
        }
        if not follows_logger(self.callback) or len(roots) > 1:
            return False
        files, journal = self._locate_journal(old)
        return bool(files.exists(old if has_ended else journal))

    def _restore_best(self, copy: Copy, wanted: str) -> str:
        stem, extension = posixpath.splitext(wanted)
        for version in itertools.count():
            path = f"{stem}-v{version}{extension}" if version else wanted
            if _best_copy.is_at(copy, path):
                return path
            if self._is_ours_or_free(path):
                break
        # First, so that a copy that is cut short is known as ours.
        self._note(path, 0)
        _best_copy.put(copy, path)
        return path

    def _make_again(self, change: Change) -> None:
        if self._is_ours_or_free(change["path"]):
            self._note(change["path"], 0)
            self.make(change)

    def _is_ours_or_free(self, path: str) -> bool:
        return not url_to_fs(path)[0].exists(path) or path in self._read_journal()

    def _is_taken(self, original: Callable[..., bool], filepath: str, trainer: Trainer) -> bool:
        """The callback asks this of each name until it hears no, and then writes there."""
        is_taken = original(filepath, trainer)
        if trainer.is_global_zero:
            is_leftover = self._read_journal().get(filepath, 0) > self.count
            if is_leftover and filepath not in self.callback.best_k_models:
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

    def _load_journal(self) -> State:
        files, path = self._locate_journal(self.callback.dirpath)
        blank = {"has_backup": False, "names": {}}
        journal: State = json.loads(files.cat_file(path)) if files.exists(path) else blank
        return journal

    def _read_journal(self) -> dict[str, int]:
        return dict(self._load_journal()["names"])

    def _note(self, name: str, number: int) -> None:
        self._write_journal(self._read_journal() | {name: number})

    def _write_journal(self, names: dict[str, int]) -> None:
        files, path = self._locate_journal(self.callback.dirpath)
        journal = {"has_backup": self._has_backup, "names": names}
        # To a plug-in, the directory may be a mere name. No journal costs only a "-v1".
        with contextlib.suppress(OSError):
            files.makedirs(self.callback.dirpath, exist_ok=True)
            files.pipe_file(f"{path}.new", json.dumps(journal).encode())
            files.mv(f"{path}.new", path)
