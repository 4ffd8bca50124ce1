"""Nested values in a snapshot: containers, numbers, text, arrays, tensors and variables."""

import contextlib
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

# For an overlap, the arrays that may change are copied first. Beyond this share, that gains little.
_MAX_SHARE_COPIED = 1 / 16


class PackedValue(Packed):
    def __init__(self, value: Value) -> None:
        super().__init__(_AS_SAVED, value)

    def encode_other(self, value: Value, path: str, depth: int) -> Node:
        is_array = any(kind.owns(type(value)) for kind in _AS_SAVED.kinds)
        # An array with fields is stored as an object, and so is its dtype.
        if not (is_array or self._open_objects):
            # A callback's other objects are mostly the program's own, and a copy would not do.
            raise refuse(path, f"it is a {type(value).__name__}")
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            raise refuse(path, "it holds objects")
        return super().encode_other(value, path, depth)


def _prepare_overlap(*parts: PackedValue) -> bool:
    """Whether nearly all data stays as it is. If so, replaces the rest with copies."""
    changing = [
        (part.arrays, name)
        for part in parts
        for name, value in part.originals.items()
        if not keeps_its_data(value)
    ]
    total = sum(data.nbytes for part in parts for data in part.arrays.values())
    if sum(arrays[name].nbytes for arrays, name in changing) >= total * _MAX_SHARE_COPIED:
        return False
    for arrays, name in changing:
        arrays[name] = np.array(arrays[name])
    return True


def _fence(job: Job) -> None:
    with contextlib.suppress(Error):
        job.fence()


def snapshot(job: Job, epoch: int, shared: PackedValue, own: PackedValue, **options: Any) -> None:  # noqa: ANN401
    """`options` are those of `Job.snapshot`."""
    overlap = job.is_chief and _prepare_overlap(shared, own)
    job.snapshot(epoch, shared.tensors(), shard=own.tensors(), overlap=overlap, **options)
    if overlap:
        # The job holds the data until a fence, and meanwhile TensorFlow copies what it updates.
        threading.Thread(target=_fence, args=[job], name="epochd-fence").start()


def read(saved: Checkpoint, rank: int | None, key: str, *, as_arrays: bool = False) -> Value:
    """One item of that rank's dict, or with None of the chief's."""
    stored = Stored(_AS_ARRAYS if as_arrays else _AS_SAVED, saved, rank)
    return stored.pick([key], Target())[key]
