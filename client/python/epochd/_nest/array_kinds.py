"""What it takes to store one framework's arrays, and NumPy's."""

import abc
import importlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from epochd._binding.arrays import DTYPE_CODES, dtype_name
from epochd._nest.codec import Value


class ArrayKind(abc.ABC):
    """An array's "data" is what goes into the file.

    That is the array itself or, where safetensors lacks its dtype, its bytes along one more axis.
    """

    name: str

    @abc.abstractmethod
    def owns(self, kind: type) -> bool: ...

    def holds(self, value: Value) -> bool:
        """Whether its elements are all there is to it. If not, it is stored as an object."""
        return True

    @abc.abstractmethod
    def take(self, value: Value, path: str) -> tuple[str, Value, Hashable]:
        """Gives its dtype, its data, and a key that only the arrays tied to it have."""

    @abc.abstractmethod
    def allocate(self, dtype: str, shape: Sequence[int]) -> Value:
        """Gives data to read into."""

    @abc.abstractmethod
    def finish(self, dtype: str, data: Value) -> Value:
        """Gives the array that has this data."""

    def can_refill(self, data: Value) -> bool:
        """Whether a restore should overwrite this data instead of allocating."""
        return False

    def notes_on(self, value: Value) -> dict[str, Any]:
        """What `adapt` needs to know of it, besides its elements."""
        return {}

    def adapt(self, array: Value, notes: dict[str, Any], like: Value, *, place: bool) -> Value:
        """For a new array. With `place` it goes to a device: that of `like`, if there is one."""
        return array


def _numpy_dtype(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        # It teaches NumPy bfloat16, float8 and the like.
        importlib.import_module("ml_dtypes")
        return np.dtype(name)


class NumpyArrays(ArrayKind):
    name = "numpy"

    def owns(self, kind: type) -> bool:
        # Other subclasses, such as masked arrays, have more state than their elements.
        return kind is np.ndarray or kind is np.memmap

    def holds(self, value: Value) -> bool:
        return not (value.dtype.hasobject or value.dtype.names is not None)

    def take(self, value: Value, path: str) -> tuple[str, Value, Hashable]:
        data = np.asarray(value)
        dtype = dtype_name(data.dtype)
        return dtype, data if dtype in DTYPE_CODES else data[..., None].view(np.uint8), id(value)

    def allocate(self, dtype: str, shape: Sequence[int]) -> Value:
        return np.empty(shape, _numpy_dtype(dtype) if dtype in DTYPE_CODES else np.uint8)

    def finish(self, dtype: str, data: Value) -> Value:
        return data if dtype in DTYPE_CODES else data.view(_numpy_dtype(dtype))[..., 0]


class NumpyScalars(NumpyArrays):
    name = "numpy scalar"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, np.generic)

    def finish(self, dtype: str, data: Value) -> Value:
        return super().finish(dtype, data)[()]


NUMPY_KINDS = (NumpyArrays(), NumpyScalars())
