"""Which of the program's values a backup can hold, and in what form.

Stored pickles name `_make_tensor`, `_detach` and each `_find_`, which must stay at their paths.
"""

import functools
import io
import itertools
import pickle
import sys
import sysconfig
import types
import weakref
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from epochd._torch_common.devices import device_for
from epochd._torch_common.sharding import address_of, is_sharded

# A larger tensor is not copied into the pickle.
SMALL_ELEMENTS = 1024
_SAMPLE_ELEMENTS = 16
_SAMPLE_MEMBERS = 1024
# Of one value, without its large tensors.
MAX_BYTES = 1 << 26
_MAX_COMPARED_MEMBERS = 1 << 20
# The libraries whose objects are values, and hold no file, thread or connection.
_LIBRARIES = {"builtins", "collections", "datetime", "decimal", "fractions", "numpy", "pathlib"}
_LIBRARIES |= {"argparse", "functools", "random", "torch", "types"}
# These are not the program's, even when they are run from a checkout.
_FRAMEWORKS = {"accelerate", "datasets", "deepspeed", "epochd", "numpy", "torch", "transformers"}
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
SOURCES = (DataLoader, Dataset, Sampler)


class Packed(NamedTuple):
    data: bytes
    large: list[torch.Tensor]

    def equals(self, other: "Packed | None") -> bool:
        if other is None or (self.data, len(self.large)) != (other.data, len(other.large)):
            return False
        pairs = zip(self.large, other.large, strict=True)
        return all(torch.equal(ours.to(theirs.device), theirs) for ours, theirs in pairs)

    def fingerprint(self) -> object:
        """A change through `.data` counts no version, so a sample of the values is in it too."""
        return self.data, [
            (each.is_inference() or each._version, each.data_ptr(), _sample_of(each))
            for each in self.large
        ]


def _sample_of(tensor: torch.Tensor) -> str:
    first_row = tensor[(0,) * (tensor.ndim - 1)]
    return repr(first_row[:_SAMPLE_ELEMENTS].tolist())


def summarize(value: object) -> object:
    """Stands for an array or a container that is too large to be pickled at each backup.

    Past the limits, it is taken for data and only a sample is looked at.
    """
    if isinstance(value, np.memmap):
        return None
    if isinstance(value, np.ndarray):
        is_whole = value.nbytes <= MAX_BYTES
        seen = value if is_whole else value.flat[:: value.size // _SAMPLE_MEMBERS + 1]
        return value.shape, zlib.crc32(seen.tobytes("A"))
    if isinstance(value, list | dict | set):
        stride = 1 if len(value) <= _MAX_COMPARED_MEMBERS else len(value) // _SAMPLE_MEMBERS
        members = value.values() if isinstance(value, dict) else value
        return len(value), hash(tuple(map(id, itertools.islice(members, 0, None, stride))))
    return None


@functools.cache
def is_programs(module: str, package: str) -> bool:
    """Whether that module is not installed, or is in the package that has the loop."""
    path = getattr(sys.modules.get(module), "__file__", None)
    is_installed = not path or path.startswith(_INSTALLED) or "-packages/" in path
    top = module.partition(".")[0]
    return top in (package, "__main__") or not (is_installed or top in _FRAMEWORKS)


def _is_method(value: object) -> bool:
    """A copy of one would belong to a copy of its object."""
    is_bound = isinstance(value, types.MethodType | types.BuiltinMethodType)
    return is_bound and not isinstance(value.__self__, type | types.ModuleType | None)  # type: ignore[attr-defined]


def _make_tensor(values: object, shape: list[int], dtype: torch.dtype, device: str) -> torch.Tensor:
    place = device_for(torch.device(device))
    return torch.tensor(values, dtype=dtype, device=place).reshape(shape)


def _detach(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach()


def _find_large(index: int) -> NoReturn:
    """`unpack` puts another function in its place."""
    raise pickle.UnpicklingError(f"tensor {index} is stored apart")


def _find_known(path: object) -> NoReturn:
    """`unpack` puts another function in its place."""
    raise pickle.UnpicklingError(f"{path} is the program's own")


def _find_prepared(index: int) -> NoReturn:
    """`unpack` puts another function in its place."""
    raise pickle.UnpicklingError(f"tensor {index} is a model's own")


class _Refused(Exception):
    pass


class _LimitedFile(io.BytesIO):
    limit = 0

    def write(self, data: Any) -> int:  # noqa: ANN401
        if self.tell() + memoryview(data).nbytes > self.limit:
            raise _Refused
        return super().write(data)


class Packer:
    """`prepared` has the tensors that are saved with the models, and they are stored by index.

    An object in `known` is one that every launch makes, so it is stored as its key there.
    """

    def __init__(self, package: str, prepared: Sequence[torch.Tensor]) -> None:
        self.known: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
        self._keys: dict[int, object] = {}
        self._package = package
        self._prepared = prepared
        self._by_id = {id(each): index for index, each in enumerate(prepared)}
        self._by_address = {address_of(each): each for each in prepared if not is_sharded(each)}
        self._by_address.pop(0, None)

    def add_known(self, key: object, value: object) -> None:
        self.known[key], self._keys[id(value)] = value, key

    def pack(self, value: object, max_bytes: int, *, with_outputs: bool = True) -> Packed | None:
        """None if it is too big, or has something in it that is no value.

        Outputs are large tensors that are part of a backward pass.
        """
        file, large = _LimitedFile(), list[torch.Tensor]()
        file.limit = max_bytes
        reduce = functools.partial(self._reduce, large, with_outputs)

        class Pickler(pickle.Pickler):
            reducer_override = staticmethod(reduce)

        pickler = Pickler(file, protocol=5)
        # Without a memo, equal values give equal bytes.
        pickler.fast = True
        try:
            pickler.dump(value)
        except Exception:
            return None
        return Packed(file.getvalue(), large)

    def _reduce(self, large: list[torch.Tensor], with_outputs: bool, value: Any) -> Any:  # noqa: ANN401
        if isinstance(value, torch.Tensor):
            if not with_outputs and value.grad_fn and value.numel() > SMALL_ELEMENTS:
                raise _Refused
            return self._reduce_tensor(large, value)
        if self.known.get(key := self._keys.get(id(value))) is value:
            return _find_known, (key,)
        kind = type(value)
        is_value = (
            isinstance(value, type | types.FunctionType | torch.nn.Module)
            or kind.__module__.partition(".")[0] in _LIBRARIES
            or is_programs(kind.__module__, self._package)
        )
        if (
            not is_value
            or isinstance(value, (*SOURCES, torch.optim.Optimizer))
            or _is_method(value)
            or self._has_prepared_weights(value)
        ):
            raise _Refused
        return NotImplemented

    def _has_prepared_weights(self, value: object) -> bool:
        weights = value.parameters() if isinstance(value, torch.nn.Module) else ()
        return any(id(each) in self._by_id for each in weights)

    def _reduce_tensor(self, large: list[torch.Tensor], tensor: torch.Tensor) -> Any:  # noqa: ANN401
        if (index := self._by_id.get(id(tensor))) is not None:
            return _find_prepared, (index,)
        is_dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_meta)
        if is_sharded(tensor) or not is_dense:
            raise _Refused
        prepared = self._by_address.get(address_of(tensor))
        if prepared is not None and tensor.is_set_to(prepared):
            return _detach, (prepared,)
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter, (tensor.detach(), tensor.requires_grad)
        if tensor.numel() <= SMALL_ELEMENTS:
            described = [*tensor.shape], tensor.dtype, str(tensor.device)
            return _make_tensor, (tensor.tolist(), *described)
        large.append(tensor.detach())
        return _find_large, (len(large) - 1,)

    def unpack(self, packed: Packed) -> Any:  # noqa: ANN401
        finders = {
            (__name__, _find_large.__name__): packed.large.__getitem__,
            (__name__, _find_prepared.__name__): self._prepared.__getitem__,
            (__name__, _find_known.__name__): self.known.__getitem__,
        }

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> object:
                return finders.get((module, name)) or super().find_class(module, name)

        return Unpickler(io.BytesIO(packed.data)).load()
