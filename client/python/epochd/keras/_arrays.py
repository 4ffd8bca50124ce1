"""The variables and tensors of each backend as data for a snapshot, without a copy on the CPU."""

import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from epochd._binding.arrays import DTYPE_CODES, dtype_name
from epochd._nest.array_kinds import ArrayKind, NumpyArrays, NumpyScalars
from epochd._nest.codec import Value
from epochd.keras._base import BACKEND, IS_LEGACY, is_instance, keras, to_numpy, to_tensor

_TENSOR_CLASS = "Array" if BACKEND == "jax" else "Tensor"


def _held_by(value: Value) -> Value:
    return value.value if not IS_LEGACY and isinstance(value, keras.Variable) else value


def _read(variable: Value) -> Value:
    """Of TensorFlow. For a distributed variable, this can be a collective operation."""
    if not hasattr(type(variable), "read_value_no_copy"):
        return variable.read_value()
    # As that method, in a third of the time. After a sparse update, each read would make a copy.
    operations = sys.modules["tensorflow"].raw_ops
    operations.DisableCopyOnRead(resource=variable.handle)
    return operations.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)


def _tensor_of(value: Value) -> Value:
    """A variable's value, in the same memory."""
    value = _held_by(value)
    if is_instance(value, "torch", "Tensor"):
        return value.detach()
    return _read(value) if is_instance(value, "tensorflow", "Variable") else value


@functools.cache
def _has_jax_devices() -> bool:
    return bool(sys.modules["jax"].default_backend() != "cpu")


def keeps_its_data(value: Value) -> bool:
    """Whether the data that was taken from it stays as it is, whatever the program does next.

    TensorFlow gives a variable new memory rather than change what a tensor still refers to. JAX
    may donate an array to the next step, so only a copy from a device is certain to stay.
    """
    if BACKEND == "torch" or isinstance(value, (np.ndarray, np.generic)):
        return False
    if BACKEND == "tensorflow":
        return True
    if not (_has_jax_devices() and is_instance(array := _held_by(value), "jax", "Array")):
        return False
    return all(device.platform != "cpu" for device in array.devices())


def _sum_of(tensor: Value) -> Value:
    if BACKEND != "tensorflow":
        return tensor.sum()
    return sys.modules["tensorflow"].reduce_sum(tensor) if tensor.dtype.is_floating else 0


def non_finite(variables: Sequence[Value]) -> list[Value]:
    """A sum needs no memory and is several times faster, but finite numbers can overflow it too."""
    sums = [_sum_of(_tensor_of(variable)) for variable in variables]
    suspects = itertools.compress(variables, (not np.isfinite(to_numpy(each)) for each in sums))
    return [variable for variable in suspects if not np.isfinite(to_numpy(variable)).all()]


class _Arrays(NumpyArrays):
    def owns(self, kind: type) -> bool:
        # A callback's memmap is data, and not state.
        return kind is np.ndarray


class _OfFramework(NumpyArrays):
    """Instances of that class. They are read as arrays, and then given to `make`."""

    def __init__(self, name: str, owner: tuple[str, str], make: Callable[[Value], Value]) -> None:
        self.name = name
        self._owner = owner
        self._make = make

    def owns(self, kind: type) -> bool:
        module, name = self._owner
        return issubclass(kind, getattr(sys.modules.get(module), name, ()))

    def holds(self, value: Value) -> bool:
        return True

    def take(self, value: Value, path: str) -> tuple[str, Value, Hashable]:
        tensor = _tensor_of(value)
        if is_instance(tensor, "torch", "Tensor"):
            torch, dtype = sys.modules["torch"], dtype_name(tensor.dtype)
            is_plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
            if is_plain and dtype in DTYPE_CODES:
                return dtype, tensor, id(value)
            tensor = to_numpy(tensor)
        elif is_instance(tensor, "tensorflow", "Tensor") and not tensor.shape.rank:
            # NumPy gets no view of a single bfloat16.
            tensor = to_numpy(tensor)
        if (array := np.asarray(tensor)).dtype.kind in "SO":
            raise TypeError("it holds text or objects")
        return *super().take(array, path)[:2], id(value)

    def finish(self, dtype: str, data: Value) -> Value:
        return self._make(super().finish(dtype, data))


def _make_variable(array: Value) -> Value:
    return keras.Variable(array, dtype=array.dtype.name, trainable=False)


def _make_tf_variable(array: Value) -> Value:
    return sys.modules["tensorflow"].Variable(array, trainable=False)


def kinds(*, as_arrays: bool) -> list[ArrayKind]:
    """With `as_arrays`, variables and tensors come back as arrays for the caller to assign."""
    # In this order, since a variable may count as a tensor.
    table = {
        "keras variable": (("keras", "Variable"), _make_variable),
        "tensorflow variable": (("tensorflow", "Variable"), _make_tf_variable),
        "keras tensor": ((BACKEND, _TENSOR_CLASS), to_tensor),
    }
    of_framework = (
        _OfFramework(name, owner, np.asarray if as_arrays else make)
        for name, (owner, make) in table.items()
    )
    return [_Arrays(), NumpyScalars(), *of_framework]
