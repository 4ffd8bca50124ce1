"""Between arrays and epochd_tensor. It needs NumPy, and takes PyTorch's tensors as they are."""

import functools
import struct
import sys
from array import array
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochd._binding import native
from epochd._errors import Invalid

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
DTYPE_CODES = {name: code for code, name in _DTYPE_NAMES.items()}

# native.Tensor. Packing one is several times cheaper than setting its fields through ctypes.
_TENSOR = struct.Struct("PiNPP")


@functools.cache
def dtype_name(dtype: object) -> str:
    """NumPy's or PyTorch's. Cached, since NumPy works it out anew each time."""
    return str(dtype).removeprefix("torch.")


def check_dense(name: str, tensor: Any) -> None:  # noqa: ANN401
    """Refuses a PyTorch tensor whose memory is not simply its elements."""
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Invalid(
            f"tensor {name!r} is a {type(tensor).__name__}, which has no memory of its own; "
            "save a sharded state through epochd.torch.StorageWriter"
        )
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise Invalid(f"tensor {name!r} is sparse, nested or quantized; give its dense parts")
    if tensor.is_meta:
        raise Invalid(f"tensor {name!r} is on the meta device, and has no data")


def _as_array(name: str, value: object, to_fill: bool) -> NDArray[Any]:
    try:
        given = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Invalid(f"tensor {name!r} is not an array that NumPy can see: {error}") from error
    if to_fill and ((given is not value and given.flags.owndata) or not given.flags.writeable):
        raise Invalid(f"tensor {name!r} cannot be filled in place; give a writable array")
    return given


def devices_in_use(backend: Any) -> list[int]:  # noqa: ANN401
    """Of `torch.cuda` or its like. A program need never make any of them the current one."""
    count = backend.device_count() if backend.is_initialized() else 0
    return [device for device in range(count) if backend.memory_reserved(device)]


def await_pinned(values: Iterable[Any]) -> None:
    """A copy to pinned memory with `non_blocking` may still be under way, from any device."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return
    if any(torch.is_tensor(value) and value.is_cpu and value.is_pinned() for value in values):
        for device in devices_in_use(torch.cuda):
            torch.cuda.current_stream(device).synchronize()


class Gpu:
    """The device whose tensors the library reads itself, in one snapshot.

    It makes a context there, and can use only one for a job. So this is not the current device,
    which a program need never set, but that of the first CUDA tensor that the job saves.
    """

    def __init__(self, device: int | None) -> None:
        self.device = device
        self.stream: native.CudaStream | None = None  # once it has taken a tensor

    def takes(self, tensor: Any) -> bool:  # noqa: ANN401
        torch = sys.modules["torch"]
        # ROCm's tensors say is_cuda too.
        if not (tensor.is_cuda and torch.version.cuda):
            return False
        if self.device is None:
            self.device = tensor.device.index
        if tensor.device.index != self.device:
            return False
        if not self.stream:
            handle = torch.cuda.current_stream(self.device).cuda_stream
            self.stream = native.CudaStream(self.device, handle)
        return True


class Tensors:
    """Arrays as the library wants them. Those laid out otherwise are stood in for by copies.

    If some are named to come `last`, `first_count` is the number of the others.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        *,
        to_fill: bool = False,
        gpu: Gpu | None = None,
        last: Collection[str] | None = None,
    ) -> None:
        if not isinstance(values, Mapping):
            raise Invalid(f"tensors must be a dict of names to arrays, not {type(values).__name__}")
        self._to_fill = to_fill
        self._gpu = gpu
        # What `described` points into.
        self._arrays: list[tuple[Any, Any]] = []
        self._names = array("B")
        self._shapes = array("Q")

        await_pinned(values.values())
        torch_tensor = getattr(sys.modules.get("torch"), "Tensor", ())
        rows = []
        first = [] if last is None else [name for name in values if name not in last]
        self.first_count = len(first)
        for name in dict.fromkeys([*first, *values]):
            value = values[name]
            take = self._take_tensor if isinstance(value, torch_tensor) else self._take_array
            plain, address = take(name, value)
            if not (code := DTYPE_CODES.get(dtype_name(plain.dtype))):
                raise Invalid(
                    f"tensor {name!r} has the dtype {plain.dtype}, which safetensors lacks"
                )
            rows.append((len(self._names), code, plain.ndim, len(self._shapes), address))
            self._names.frombytes(native.to_text(name, "a tensor's name") + b"\0")
            self._shapes.extend(plain.shape)

        names, shapes = self._names.buffer_info()[0], self._shapes.buffer_info()[0]
        width = self._shapes.itemsize
        packed = [
            _TENSOR.pack(names + name_at, code, ndim, shapes + shape_at * width, address)
            for name_at, code, ndim, shape_at, address in rows
        ]
        self.count = len(rows)
        self.described = (native.Tensor * self.count).from_buffer_copy(b"".join(packed))

    def copy_back(self) -> None:
        for given, plain in self._arrays:
            if plain is not given:
                given[...] = plain

    def _take_array(self, name: str, value: object) -> tuple[Any, int]:
        plain = given = _as_array(name, value, self._to_fill)
        if not (given.flags.c_contiguous and given.dtype.isnative):
            plain = given.astype(given.dtype.newbyteorder("="), order="C")
        self._arrays.append((given, plain))
        return plain, plain.ctypes.data

    def _take_tensor(self, name: str, given: Any) -> tuple[Any, int]:  # noqa: ANN401
        check_dense(name, given)
        # An alias keeps the memory, even if the program gives its own tensor other data.
        plain = given = given.detach()
        is_plain = given.is_contiguous() and not (given.is_conj() or given.is_neg())
        if not (is_plain and (given.is_cpu or (self._gpu and self._gpu.takes(given)))):
            plain = given.new_empty(given.shape, device="cpu")
            if not self._to_fill:
                plain.copy_(given)
        self._arrays.append((given, plain))
        return plain, plain.data_ptr()


def allocate(tensor: native.Tensor) -> NDArray[Any]:
    name = _DTYPE_NAMES.get(tensor.dtype, "a newer type")
    try:
        dtype = np.dtype(name)
    except TypeError:
        raise Invalid(
            f"tensor {tensor.name.decode()!r} is of {name}, which NumPy lacks; import ml_dtypes"
        ) from None
    return np.empty(tensor.shape[: tensor.ndim], dtype)
