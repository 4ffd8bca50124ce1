"""Has `ModelCheckpoint`'s files written from a backup's memory, while training goes on.

1. In one of the callback's hooks, Lightning makes the checkpoint as ever. What it would do to the
   directory is deferred, and the checkpoint keeps the live weights and optimizer states.
2. At the next point that allows one, a backup is taken. It holds the deferred changes, at no cost
   for the tensors that it has anyway, so that a resume can make them if this launch does not.
3. A thread makes the changes, in order, from that snapshot. The loggers are then told.

The program's own hooks may change the weights or read the files. So before each, changes that are
still deferred are made at once, and the thread is waited for. That is also what happens if there is
no backup, or it is not in memory. An error in the thread is raised after the next batch.
"""

import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from epochd._adapter.patches import overriding
from epochd._torch_common.background import BackgroundWrite, HeldSnapshot
from epochd.lightning._base import Callback, State, Trainer, Wrappers, class_for
from epochd.lightning._checkpoint_files import CheckpointFiles
from epochd.lightning._file_changes import Change, Kind, find_devices
from epochd.lightning._program_code import (
    find_hook,
    has_only_stock_methods,
    is_programs_hook,
    is_stock,
)

Method = Callable[..., Any]


def _writes_plain_files(trainer: Trainer) -> bool:
    strategy, plain = trainer.strategy, class_for(trainer, "strategies.Strategy")
    return (
        type(strategy.checkpoint_io) is class_for(trainer, "plugins.io.TorchCheckpointIO")
        and type(strategy).save_checkpoint is plain.save_checkpoint
        and is_stock(strategy.save_checkpoint)
        and is_stock(trainer.save_checkpoint)
    )


def _have_same_callbacks(trainer: Trainer) -> bool:
    """Collective. Otherwise the ranks would not meet before the same hooks."""
    names, strategy = [type(each).__qualname__ for each in trainer.callbacks], trainer.strategy
    return bool(strategy.reduce_boolean_decision(strategy.broadcast(names) == names, all=True))


def _set_aside(trainer: Trainer, checkpoint: State) -> State:
    """A copy of all but the weights and the optimizers' states, which only a step changes."""
    module = trainer.lightning_module
    kept = [*module.parameters(), *module.buffers(), *checkpoint.get("state_dict", {}).values()]
    for optimizer in trainer.optimizers:
        kept += (value for state in optimizer.state.values() for value in _values_of(state))
    return copy.deepcopy(checkpoint, {id(each): each for each in kept if torch.is_tensor(each)})


def _values_of(state: object) -> list[object]:
    return [*state.values()] if isinstance(state, dict) else [state]


class CheckpointWrites:
    def __init__(
        self,
        trainer: Trainer,
        files: list[CheckpointFiles],
        background: BackgroundWrite,
        wrappers: Wrappers,
    ) -> None:
        self._trainer = trainer
        self._background = background
        plain = files if _writes_plain_files(trainer) else []
        self._files = {each.key: each for each in plain if has_only_stock_methods(each.callback)}
        self._classify = functools.cache(self._classify_action)
        # Whose hook Lightning is running, and whether that is in its `_save_checkpoint`.
        self._active: CheckpointFiles | None = None
        self._is_saving = False
        # On all ranks: since the last point for a backup, and since they last met after a write.
        self.has_saved = self._may_lag = False
        # The rest is the chief's.
        self.deferred: list[Change] = []
        # For each file that the loggers have not heard of, its callback and that one's attributes.
        self._untold: list[tuple[Callback, State]] = []
        if self._files:
            wrappers.wrap(trainer.profiler, "profile", self._enter_action)
            wrappers.wrap(trainer.strategy, "save_checkpoint", self._write)
        for each in self._files.values():
            wrappers.wrap(each.callback, "file_exists", self._exists)
            wrappers.wrap(each.callback, "_save_checkpoint", self._save)
            wrappers.wrap(each.callback, "_link_checkpoint", self._link)
            wrappers.wrap(each.callback, "_remove_checkpoint", self._remove)

    def need_backup(self) -> bool:
        """At a point for a backup, on all ranks. Follow it with one, or with `write_deferred`."""
        has_saved, self.has_saved = self.has_saved, False
        return has_saved and bool(self._trainer.strategy.broadcast(bool(self.deferred)))

    def start(self, held: HeldSnapshot) -> None:
        """After the backup that holds the deferred changes."""
        get_changes, self.deferred = held.freeze(self.deferred), []
        self._background.start(lambda: self._make(get_changes()), held)

    def write_deferred(self) -> None:
        if self.deferred:
            self.settle()

    def poll(self) -> None:
        if self._untold and self._background.is_done():
            self.wait()

    def wait(self) -> None:
        """For the thread. Raises its error."""
        if not self.deferred:
            self.settle()

    def settle(self) -> None:
        """Leaves the directory, and the loggers, as Lightning would have by now."""
        changes, self.deferred = self.deferred, []
        untold, self._untold = self._untold, []
        self._background.wait()
        self._make(changes)
        for callback, attributes in untold:
            with overriding(callback, **attributes):
                tell_loggers(self._trainer, callback)

    def settle_on_all_ranks(self) -> None:
        """On a shared file system, any of them may read the files next."""
        self.settle()
        if self._may_lag:
            self._may_lag = False
            self._trainer.strategy.barrier()

    def _make(self, changes: list[Change]) -> None:
        for change in changes:
            self._files[change["owner"]].make(change)

    def _classify_action(self, action: str) -> tuple[bool, CheckpointFiles | None]:
        """Whether it is the program's code, and whose files it may write."""
        owners, hook = find_hook(self._trainer, action)
        own = (each for each in self._files.values() if each.callback in owners)
        return any(is_programs_hook(self._trainer, each, hook) for each in owners), next(own, None)

    def _enter_action(self, original: Method, action: str) -> object:
        is_programs, files = self._classify(action)
        if is_programs:
            self.settle_on_all_ranks()
        return self._deferring(files, original(action)) if files else original(action)

    @contextlib.contextmanager
    def _deferring(self, files: CheckpointFiles, timed: Any) -> Iterator[object]:  # noqa: ANN401
        """Not if the program calls the callback, since it may then go on to do anything."""
        self._active = files
        try:
            with timed as name:
                yield name
        finally:
            self._active = None

    def _defer(self, files: CheckpointFiles, kind: Kind, path: str, content: object) -> None:
        has_devices = self._trainer.strategy.root_device.type != "cpu"
        devices = find_devices(content) if has_devices else {}
        files.claim(path)
        self.deferred.append(
            Change(owner=files.key, kind=kind, path=path, content=content, devices=devices)
        )

    def _exists(self, original: Method, filepath: str, trainer: Trainer) -> bool:
        self.wait()
        # Two callbacks may come to the same name.
        if any(change["path"] == filepath for change in self.deferred):
            self.settle()
        return bool(original(filepath, trainer))

    def _save(self, original: Method, trainer: Trainer, filepath: str) -> None:
        if not (self._active and _have_same_callbacks(trainer)):
            original(trainer, filepath)
            return
        self.wait()
        self.has_saved = self._may_lag = self._is_saving = True
        try:
            with Wrappers() as wrappers:
                for logger in trainer.loggers:
                    wrappers.wrap(logger, "after_save_checkpoint", lambda *_: None)
                original(trainer, filepath)
        finally:
            self._is_saving = False
        if trainer.is_global_zero:
            callback = self._active.callback
            attributes = vars(callback) | {"best_k_models": dict(callback.best_k_models)}
            self._untold.append((callback, attributes))
            self.wait()

    def _write(self, original: Method, checkpoint: State, filepath: str, **options: object) -> None:
        trainer, files = self._trainer, self._active
        if files and self._is_saving and trainer.is_global_zero:
            # What cannot be copied may still be written.
            with contextlib.suppress(Exception):
                self._defer(files, "write", filepath, _set_aside(trainer, checkpoint))
                return
        self.settle()
        original(checkpoint, filepath, **options)

    def _link(self, original: Method, trainer: Trainer, filepath: str, linkpath: str) -> None:
        self.wait()
        if not (self._active and self.deferred):
            original(trainer, filepath, linkpath)
            return
        self._defer(self._active, "link", linkpath, filepath)
        # The other ranks come to this in the original.
        trainer.strategy.barrier()

    def _remove(self, original: Method, trainer: Trainer, filepath: str) -> None:
        self.wait()
        if not (self._active and self.deferred):
            original(trainer, filepath)
            return
        self._defer(self._active, "remove", filepath, None)


def tell_loggers(trainer: Trainer, callback: Callback) -> None:
    for logger in trainer.loggers:
        logger.after_save_checkpoint(weakref.proxy(callback))
