"""Nested values in a snapshot: containers, numbers, text, arrays, tensors and variables."""

import contextlib
import functools
import threading
from typing import Any

import numpy as np

from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job
from epochd._errors import Error
from epochd._nest.codec import ATOMS, Node, Value, refuse
from epochd._nest.objects import Rules
from epochd._nest.store import Packed, Stored, SupportedTypes, Target
from epochd.keras._arrays import keeps_its_data, kinds

_AS_SAVED = SupportedTypes(kinds(as_arrays=False), ATOMS, Rules())
_AS_ARRAYS = SupportedTypes(kinds(as_arrays=True), ATOMS, Rules())


@functools.lru_cache
def _is_array(kind: type) -> bool:
    return any(each.owns(kind) for each in _AS_SAVED.kinds)


class PackedValue(Packed):
    def __init__(self, value: Value) -> None:
        super().__init__(_AS_SAVED, value)

    def encode_other(self, value: Value, path: str, depth: int) -> Node:
        kind: type = type(value)
        # An array with fields is stored as an object, and so is its dtype.
        if not (_is_array(kind) or self._open_objects):
            # A callback's other objects are mostly the program's own, and a copy would not do.
            raise refuse(path, f"it is a {kind.__name__}")
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            raise refuse(path, "it holds objects")
        return super().encode_other(value, path, depth)


class Writer:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._holds_data = False

    def snapshot(self, epoch: int, shared: PackedValue, own: PackedValue, **options: Any) -> None:  # noqa: ANN401
        """`options` are those of `Job.snapshot`. Data that cannot change is copied with overlap."""
        steady = {name for name, value in shared.originals.items() if keeps_its_data(value)}
        self._holds_data = bool(steady) and self._job.is_chief
        options["overlap"] = self._holds_data and steady
        self._job.snapshot(epoch, shared.tensors(), shard=own.tensors(), **options)

    def let_go_when_copied(self) -> None:
        """The job holds the data until a fence, and till then TensorFlow copies what it updates.

        Call it just before a step, since other calls on the job wait for the fence.
        """
        if self._holds_data:
            self._holds_data = False
            threading.Thread(target=self._fence, name="epochd-fence").start()

    def _fence(self) -> None:
        # A save that fails is reported by the next one, or by a wait.
        with contextlib.suppress(Error):
            self._job.fence()


def read(saved: Checkpoint, rank: int | None, key: str, *, as_arrays: bool = False) -> Value:
    """One item of that rank's dict, or with None of the chief's."""
    stored = Stored(_AS_ARRAYS if as_arrays else _AS_SAVED, saved, rank)
    return stored.pick([key], Target())[key]
