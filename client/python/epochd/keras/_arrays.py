"""The variables and tensors of each backend as data for a snapshot, without a copy on the CPU."""

import sys
from collections.abc import Callable, Hashable

import numpy as np

from epochd._binding.arrays import DTYPE_CODES, dtype_name
from epochd._nest.array_kinds import ArrayKind, NumpyArrays, NumpyScalars
from epochd._nest.codec import Value
from epochd.keras._base import BACKEND, is_instance, keras, to_numpy, to_tensor

_TENSOR_CLASS = "Array" if BACKEND == "jax" else "Tensor"


def _held_by(value: Value) -> Value:
    return value.value if is_instance(value, "keras", "Variable") else value


def tensor_of(value: Value) -> Value:
    """A variable's value, in the same memory. For a distributed one, this can be a collective."""
    value = _held_by(value)
    if is_instance(value, "tensorflow", "Variable"):
        # After a sparse update, any other read makes a copy. Distributed variables lack this one.
        is_local = hasattr(type(value), "read_value_no_copy")
        return value.read_value_no_copy() if is_local else value.read_value()
    return value.detach() if is_instance(value, "torch", "Tensor") else value


def keeps_its_data(value: Value) -> bool:
    """Whether the data that was taken from it stays as it is, whatever the program does next.

    TensorFlow gives a variable new memory rather than change what a tensor still refers to. JAX
    may donate an array to the next step, so only a copy from a device is certain to stay.
    """
    value = _held_by(value)
    if is_instance(value, "jax", "Array"):
        return all(device.platform != "cpu" for device in value.devices())
    return any(is_instance(value, "tensorflow", name) for name in ("Variable", "Tensor"))


def is_finite(variable: Value) -> bool:
    tensor = tensor_of(variable)
    if BACKEND == "tensorflow":
        tf = sys.modules["tensorflow"]
        if not tensor.dtype.is_floating:
            return True
        total, all_of, each_is_finite = tf.reduce_sum, tf.reduce_all, tf.math.is_finite
    else:
        total, all_of, each_is_finite = keras.ops.sum, keras.ops.all, keras.ops.isfinite
    # A sum needs no memory and is several times faster, but finite numbers can overflow it too.
    return bool(each_is_finite(total(tensor)) or all_of(each_is_finite(tensor)))


class _Arrays(NumpyArrays):
    def owns(self, kind: type) -> bool:
        # A callback's memmap is data, and not state.
        return kind is np.ndarray

    def take(self, value: Value, path: str) -> tuple[str, Value, Hashable]:
        if value.dtype.hasobject:
            raise TypeError("it holds objects")
        return super().take(value, path)


class _OfFramework(_Arrays):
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
        tensor = tensor_of(value)
        if is_instance(tensor, "torch", "Tensor"):
            torch, dtype = sys.modules["torch"], dtype_name(tensor.dtype)
            is_plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
            if is_plain and dtype in DTYPE_CODES:
                return dtype, tensor, id(value)
            tensor = to_numpy(tensor)
        elif is_instance(tensor, "tensorflow", "Tensor") and not tensor.shape.rank:
            # NumPy gets no view of a single bfloat16.
            tensor = to_numpy(tensor)
        if (array := np.asarray(tensor)).dtype.kind == "S":
            raise TypeError("it holds text")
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
