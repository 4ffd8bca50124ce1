"""What the callbacks of one `fit` share: a job."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar

from . import _adapter
from ._errors import Error, Invalid, Unavailable
from ._job import Job
from ._keras_state import IS_LEGACY, WRITE_ERRORS, Model, keras


class Fit:
    """One call of `fit`, known by the dict of parameters that Keras gives to all its callbacks."""

    _known: ClassVar[weakref.WeakValueDictionary[int, Fit]] = weakref.WeakValueDictionary()
    _joined: ClassVar[dict[str, Fit]] = {}

    def __init__(self, params: object) -> None:
        self.members: list[Member] = []
        self._params = params  # so that its id stays taken
        self._thread = threading.get_ident()
        self._present: set[Member] = set()

    @classmethod
    def of(cls, params: object) -> Fit:
        return cls._known.setdefault(id(params), cls(params))

    def join(self, member: Member) -> Job:
        leader = self._choose_leader()
        self._name = leader._job_name or leader._default_job_name
        # Keras tells no callback that a fit has raised, so the next fit cleans up after it.
        if (earlier := self._joined.get(self._name)) and earlier is not self:
            earlier.close()
        options = {key: value for each in self.members for key, value in each._join_options.items()}
        job = _adapter.acquire(self._name, self, **options)
        self._joined[self._name] = self
        self._present.add(member)
        return job

    def leave(self, member: Member) -> None:
        self._present.discard(member)
        if not self._present:
            self.close()

    def close(self) -> None:
        if self._joined.get(self._name) is self:
            del self._joined[self._name]
            _adapter.release(self._name, self)

    def check_is_between_batches(self) -> None:
        """Keras 3 looks into a list alone for callbacks that must not run beside the training."""
        if threading.get_ident() != self._thread:
            raise Invalid(
                "Keras calls this callback while it trains, so a save could be torn; "
                "give fit its callbacks as a list"
            )

    def _choose_leader(self) -> Member:
        names = sorted({member._job_name for member in self.members if member._job_name})
        if len(names) > 1:
            raise Invalid(f"the callbacks of one fit share a job, but these name {names}")
        if sum(member._backs_up for member in self.members) > 1:
            raise Invalid("a fit has one backup; give it one BackupAndRestore")
        return max(self.members, key=lambda member: (bool(member._job_name), member._backs_up))


class Member(keras.callbacks.Callback):  # type: ignore[misc]
    """The base of both callbacks."""

    _backs_up = False
    _fit: Fit
    _job: Job
    _patience: _adapter.Patience

    def _configure(self, job: str | None, path: str, max_failures: int, **options: Any) -> None:  # noqa: ANN401
        self._job_name = job
        self._default_job_name = path if "://" in path else os.path.abspath(path)  # noqa: PTH100
        self._max_failures = _adapter.check_count(max_failures, "max_failures", least=0)
        self._join_options = options

    def set_model(self, model: Model) -> None:
        super().set_model(model)
        if not isinstance(self.model, keras.Model):
            bound, remedy = ("tf-keras", 0) if IS_LEGACY else ("Keras 3", 1)
            raise Invalid(
                f"epochd.keras is bound to {bound}, and this model is not; "
                f"set TF_USE_LEGACY_KERAS={remedy} before importing it"
            )

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params(params)
        self._fit = Fit.of(params)
        self._fit.members.append(self)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        with self._patience.saving():
            try:
                yield
            except Error:
                raise
            except WRITE_ERRORS as error:
                raise Unavailable(f"Keras could not write its files: {error}") from error
