"""PyTorch's tensors and other types, in nested values."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from epochd._binding.arrays import DTYPE_CODES, check_dense, dtype_name
from epochd._errors import Invalid
from epochd._nest.array_kinds import NUMPY_KINDS, ArrayKind
from epochd._nest.codec import ATOMS, Atom, Value
from epochd._nest.objects import MAKERS, Reduction, Rules
from epochd._nest.store import SupportedTypes
from epochd._torch_common.devices import device_for
from epochd._torch_common.sharding import is_sharded


def _constant(kind: type, name: str) -> Any:  # noqa: ANN401
    # Not getattr, which imports some modules by name.
    if not isinstance(value := vars(torch).get(name), kind):
        raise Invalid(f"the checkpoint has the {kind.__name__} {name!r}, which this PyTorch lacks")
    return value


def to_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = _constant(torch.dtype, name)
    return dtype


class _Tensors(ArrayKind):
    name = "torch"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, torch.Tensor)

    def holds(self, value: Value) -> bool:
        kind = type(value)
        if not (kind is torch.nn.Parameter or (kind is torch.Tensor and not vars(value))):
            # For `take` to refuse, since this rank has only a piece of it.
            return is_sharded(value)
        return value.layout is torch.strided and not (
            value.is_nested or value.is_quantized or value.is_meta
        )

    def take(self, value: Value, path: str) -> tuple[str, Value, Hashable]:
        check_dense(path, value)
        dtype, data = dtype_name(value.dtype), value
        if dtype not in DTYPE_CODES:
            data = value.detach().resolve_conj().resolve_neg().unsqueeze(-1).view(torch.uint8)
        # A state_dict has a new object for each use of a tied weight, so the memory decides.
        if not (address := value.data_ptr()) or value.is_conj() or value.is_neg():
            return dtype, data, id(value)
        return dtype, data, (address, value.get_device(), dtype, value.shape, value.stride())

    def allocate(self, dtype: str, shape: Sequence[int]) -> Value:
        stored = to_dtype(dtype) if dtype in DTYPE_CODES else torch.uint8
        return torch.empty(shape, dtype=stored, device="cpu")

    def finish(self, dtype: str, data: Value) -> Value:
        return data if dtype in DTYPE_CODES else data.view(to_dtype(dtype)).squeeze(-1)

    def can_refill(self, data: Value) -> bool:
        # The elements of an expanded tensor share their memory.
        return bool(data.is_contiguous()) or 0 not in data.stride()

    def notes_on(self, value: Value) -> dict[str, Any]:
        notes = {
            "device": not value.is_cpu and str(value.device),
            # Fused optimizers want their state laid out as the parameters are.
            "order": not value.is_contiguous() and value.dim_order(),
            "grad": value.requires_grad,
            "parameter": type(value) is torch.nn.Parameter,
        }
        return {name: note for name, note in notes.items() if note}

    def adapt(self, array: Value, notes: dict[str, Any], like: Value, *, place: bool) -> Value:
        if order := notes.get("order"):
            array = torch.empty_permuted(array.shape, order, dtype=array.dtype, device="cpu").copy_(
                array
            )
        if place and isinstance(like, torch.Tensor):
            array = array.to(like.device)
        elif place and "device" in notes:
            array = array.to(device_for(torch.device(notes["device"])))
        if "parameter" in notes:
            return torch.nn.Parameter(array, "grad" in notes)
        return array.requires_grad_() if "grad" in notes else array


def _reduction_of(value: object) -> Reduction | None:
    """A storage's own reduction is a pickle. Subclasses and quantized tensors lead to one."""
    dtype = None
    if isinstance(value, torch.TypedStorage):
        dtype = value.dtype
        value = value._untyped_storage
    if not isinstance(value, torch.UntypedStorage):
        return None
    return Reduction(
        "storage", (torch.empty(0, dtype=torch.uint8, device=value.device).set_(value), dtype)
    )


def _make_storage(data: torch.Tensor, dtype: torch.dtype | None) -> object:
    """Typed even if it was not, which is how torch.load gives it to a rebuilder."""
    return torch.TypedStorage(  # type: ignore[no-untyped-call]
        wrap_storage=data.untyped_storage(), dtype=dtype or torch.uint8, _internal=True
    )


def _safe_globals() -> list[object]:
    listed = torch.serialization.get_safe_globals()
    return [entry[0] if isinstance(entry, tuple) else entry for entry in listed]


TENSORS = _Tensors()
TORCH = SupportedTypes(
    (TENSORS, *NUMPY_KINDS),
    ATOMS
    | {
        f"torch.{kind.__name__}": Atom(kind, dtype_name, functools.partial(_constant, kind))
        for kind in (torch.dtype, torch.layout, torch.memory_format, torch.qscheme)
    }
    | {
        "torch.device": Atom(torch.device, str, torch.device),
        "torch.Size": Atom(
            torch.Size,
            lambda size: " ".join(map(str, size)),
            lambda text: torch.Size(map(int, text.split())),
        ),
    },
    Rules(
        MAKERS | {"storage": _make_storage},
        _reduction_of,
        _safe_globals,
        "if you trust it, give it to torch.serialization.add_safe_globals",
    ),
)
