"""What the callbacks of one `fit` share: a job, and a place after all other callbacks.

Keras tells a callback neither of the others nor of the data, and calls it wherever it was listed.
Both are local variables of `fit`, so they are found on the stack when training begins.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, ClassVar

from epochd._adapter import jobs
from epochd._adapter.checks import check_count
from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job
from epochd._errors import Error, Invalid
from epochd.keras._base import IS_LEGACY, NAME, WRITE_ERRORS, Logs, Model, WriteFailed, keras
from epochd.keras._iterators import find_source

Callback = Any


def _find_caller() -> tuple[Any, Mapping[str, Any]]:
    """Gives the outermost CallbackList of this fit, and the local variables of `fit` if any."""
    callbacks = None
    frame: FrameType | None = sys._getframe()
    while frame:
        if isinstance(owner := frame.f_locals.get("self"), keras.callbacks.CallbackList):
            callbacks = owner
        elif callbacks is not None and find_source(frame.f_locals) is not None:
            return callbacks, dict(frame.f_locals)
        frame = frame.f_back
    if callbacks is None:
        raise Invalid("this callback needs to be called by fit, or by a keras CallbackList")
    return callbacks, {}


class _TrackedCallbacks(list[Callback]):
    """A list of callbacks that sees which of them stops the training."""

    def __init__(self, callbacks: list[Callback], model: Model) -> None:
        super().__init__(callbacks)
        self.stopper: Callback = None
        self._model = model

    def __iter__(self) -> Iterator[Callback]:
        for callback in super().__iter__():
            was_stopping = getattr(self._model, "stop_training", False)
            yield callback
            if not was_stopping and getattr(self._model, "stop_training", False):
                self.stopper = callback


class InternalCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """A callback that stays in the list for the length of one fit."""


class Fit(InternalCallback):
    """One call of `fit`. It joins once all callbacks have begun, and leaves when all have ended."""

    job: Job
    name: str
    others: list[Callback]
    """The callbacks that Keras was given or has added."""

    _joined: ClassVar[dict[str, Fit]] = {}

    def __init__(self, model: Model, callbacks: Any, arguments: Mapping[str, Any]) -> None:  # noqa: ANN401
        super().__init__()
        self.set_model(model)
        self.callbacks = callbacks
        self.arguments = arguments
        self.members: list[PublicCallback] = []
        self.is_resumed: bool | None = None
        """From a backup. None if no callback makes any."""
        self.backup: Checkpoint | None = None
        """The one that it has resumed from."""
        self.undo = contextlib.ExitStack()
        """Unwound when this is closed."""

    @classmethod
    def register(cls, member: PublicCallback) -> Fit:
        callbacks, arguments = _find_caller()
        fit = callbacks.callbacks[-1]
        if not isinstance(fit, cls) or member in fit.members:
            # Keras is going through this list, so it gets to the new one too.
            callbacks.callbacks.append(fit := cls(member.model, callbacks, arguments))
        fit.members.append(member)
        return fit

    @property
    def stopper(self) -> Callback:
        """The callback that has set `stop_training`, if one has."""
        return self._tracked.stopper

    def on_train_begin(self, logs: Logs = None) -> None:
        if self.callbacks.callbacks[-1] is not self:  # it was left there by a fit that raised
            return
        self.others = [
            each for each in self.callbacks.callbacks if not isinstance(each, InternalCallback)
        ]
        self._tracked = self.callbacks.callbacks = _TrackedCallbacks(
            [*self.others, self], self.model
        )
        if IS_LEGACY:
            self.callbacks._should_call_train_batch_hooks |= any(
                member._backs_up for member in self.members
            )
        else:
            # Keras 3 would call a callback that was given without a list while the next step runs.
            self.callbacks._async_train = False
        self._join()
        try:
            for member in sorted(self.members, key=lambda member: not member._backs_up):
                member._begin(self)
        except BaseException:
            self.close()
            raise

    def on_train_end(self, logs: Logs = None) -> None:
        self.close()

    def surround(self, first: InternalCallback, last: InternalCallback) -> None:
        self._tracked[:] = [first, *self.others, last, self]

    def patch(self, owner: object, name: str, method: Callable[..., Any]) -> None:
        """Stands in for a method of one of Keras's objects, until this is closed."""
        setattr(owner, name, method)
        self.undo.callback(vars(owner).pop, name, None)

    def close(self) -> None:
        # Lets go of the data, and so of the processes that load it.
        self.undo.close()
        self.arguments = {}
        if self.callbacks.callbacks is self._tracked:
            self.callbacks.callbacks = self.others
        if self._joined.get(self.name) is self:
            del self._joined[self.name]
            jobs.release(self.name, self)

    def _join(self) -> None:
        names = sorted({member._job_name for member in self.members if member._job_name})
        if len(names) > 1:
            raise Invalid(f"the callbacks of one fit share a job, but these name {names}")
        if sum(member._backs_up for member in self.members) > 1:
            raise Invalid("a fit has one backup; give it one BackupAndRestore")
        naming = max(self.members, key=lambda member: (bool(member._job_name), member._backs_up))
        self.name = naming._job_name or naming._default_job_name
        # Keras tells no callback that a fit has raised, so the next fit cleans up after it.
        if earlier := self._joined.get(self.name):
            earlier.close()
        options = {key: value for each in self.members for key, value in each._join_options.items()}
        self.job = jobs.acquire(self.name, self, **options)
        self._joined[self.name] = self


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Makes a failed save of whatever keeps Keras from writing."""
    try:
        yield
    except Error:
        raise
    except WRITE_ERRORS as error:
        raise WriteFailed(f"Keras could not write its files: {error}") from error


class PublicCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """The base of both public callbacks."""

    _backs_up = False

    def _configure(self, job: str | None, path: str, max_failures: int, **options: Any) -> None:  # noqa: ANN401
        self._job_name = job
        self._default_job_name = path if "://" in path else os.path.abspath(path)  # noqa: PTH100
        self._max_failures = check_count(max_failures, "max_failures", least=0)
        self._join_options = options

    def set_model(self, model: Model) -> None:
        super().set_model(model)
        if not isinstance(self.model, keras.Model):
            raise Invalid(
                f"epochd.keras is bound to {NAME}, and this model is not; "
                f"set TF_USE_LEGACY_KERAS={int(not IS_LEGACY)} before importing it"
            )

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        Fit.register(self)

    def _begin(self, fit: Fit) -> None:
        """Called once the job is joined."""
        raise NotImplementedError

    def _results(self) -> dict[object, Any]:
        """Called on the chief for the last backup of a fit, which may become a final state."""
        return {}

    def _has_unwritten_file(self) -> bool:
        return False
