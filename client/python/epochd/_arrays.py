"""Between NumPy arrays and epochd_tensor. The only module that needs NumPy."""

from collections.abc import Mapping
from ctypes import Array, c_uint64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import Invalid

# By their values in epochd_dtype. NumPy knows bfloat16 and float8 once ml_dtypes is imported.
_DTYPE_NAMES = {
    1: "bool",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "uint32",
    7: "int32",
    8: "uint64",
    9: "int64",
    10: "float16",
    11: "bfloat16",
    12: "float32",
    13: "float64",
    14: "float8_e4m3fn",
    15: "float8_e5m2",
    16: "complex64",
}
_DTYPE_CODES = {name: code for code, name in _DTYPE_NAMES.items()}


def _as_array(name: str, value: object) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Invalid(f"tensor {name!r} is not an array that NumPy can see: {error}") from error
    if array.dtype.name not in _DTYPE_CODES:
        raise Invalid(f"tensor {name!r} has the dtype {array.dtype}, which safetensors lacks")
    return array


def _as_destination(name: str, value: object) -> NDArray[Any]:
    array = _as_array(name, value)
    was_copied = array is not value and array.flags.owndata
    if was_copied or not array.flags.writeable:
        raise Invalid(f"tensor {name!r} cannot be filled in place; give a writable array")
    return array


class Tensors:
    """Arrays as the library wants them. Those laid out otherwise are stood in for by copies."""

    def __init__(self, values: Mapping[str, Any], *, to_fill: bool = False) -> None:
        if not isinstance(values, Mapping):
            raise Invalid(f"tensors must be a dict of names to arrays, not {type(values).__name__}")
        self.count = len(values)
        self.described: Array[_native.Tensor] = (_native.Tensor * self.count)()
        self._arrays: list[tuple[NDArray[Any], NDArray[Any]]] = []
        for tensor, (name, value) in zip(self.described, values.items(), strict=True):
            given = _as_destination(name, value) if to_fill else _as_array(name, value)
            plain = given
            if not (given.flags.c_contiguous and given.dtype.isnative):
                plain = given.astype(given.dtype.newbyteorder("="), order="C")
            self._arrays.append((given, plain))
            tensor.name = _native.to_text(name, "a tensor's name")
            tensor.dtype = _DTYPE_CODES[plain.dtype.name]
            tensor.ndim = plain.ndim
            tensor.shape = (c_uint64 * plain.ndim)(*plain.shape)
            tensor.data = plain.ctypes.data

    def copy_back(self) -> None:
        for given, plain in self._arrays:
            if plain is not given:
                np.copyto(given, plain)


def allocate(tensor: _native.Tensor) -> NDArray[Any]:
    name = _DTYPE_NAMES.get(tensor.dtype, "a newer type")
    try:
        dtype = np.dtype(name)
    except TypeError:
        raise Invalid(
            f"tensor {tensor.name.decode()!r} is of {name}, which NumPy lacks; import ml_dtypes"
        ) from None
    return np.empty(tensor.shape[: tensor.ndim], dtype)
