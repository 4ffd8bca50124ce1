"""PyTorch's types, and its random state, in nested values."""

import functools
import random
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from ._adapter import require_release
from ._arrays import DTYPE_CODES, check_dense, devices_in_use, dtype_name
from ._errors import Invalid
from ._nest import ATOMS, Atom, Value
from ._nest_kinds import NUMPY_KINDS, Kind
from ._nest_objects import MAKERS, Recipe, Rules
from ._nest_store import Dialect

require_release("PyTorch", torch.__version__, "2.6")

# The kinds of device, as modules of torch, whose generators and tensors are put back.
_BACKENDS = ("cuda", "xpu")


def _constant(kind: type, name: str) -> Any:  # noqa: ANN401
    # Not getattr, which imports some modules by name.
    if not isinstance(value := vars(torch).get(name), kind):
        raise Invalid(f"the checkpoint has the {kind.__name__} {name!r}, which this PyTorch lacks")
    return value


def to_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = _constant(torch.dtype, name)
    return dtype


def _main_device(backend: Any) -> int:  # noqa: ANN401
    used = devices_in_use(backend)
    return used[0] if len(used) == 1 else int(backend.current_device())


def _device_for(saved: torch.device) -> torch.device:
    """A rank with one device has its own, whichever the rank that saved had."""
    backend = getattr(torch, saved.type) if saved.type in _BACKENDS else None
    if not (backend and backend.is_available()):
        return torch.device("cpu")
    used = devices_in_use(backend)
    return saved if saved.index in used else torch.device(saved.type, _main_device(backend))


def _is_sharded(kind: type) -> bool:
    return any(base.__name__ in ("DTensor", "ShardedTensor") for base in kind.__mro__)


class _Tensors(Kind):
    name = "torch"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, torch.Tensor)

    def holds(self, value: Value) -> bool:
        kind = type(value)
        if not (kind is torch.nn.Parameter or (kind is torch.Tensor and not vars(value))):
            # For `take` to refuse, since this rank has only a piece of it.
            return _is_sharded(kind)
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
            array = array.to(_device_for(torch.device(notes["device"])))
        if "parameter" in notes:
            return torch.nn.Parameter(array, "grad" in notes)
        return array.requires_grad_() if "grad" in notes else array


def _recipe_of(value: object) -> Recipe | None:
    """A storage's own recipe is a pickle. Subclasses and quantized tensors lead to one."""
    dtype = None
    if isinstance(value, torch.TypedStorage):
        dtype = value.dtype
        value = value._untyped_storage
    if not isinstance(value, torch.UntypedStorage):
        return None
    return Recipe(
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


TORCH = Dialect(
    (_Tensors(), *NUMPY_KINDS),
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
        _recipe_of,
        _safe_globals,
        "if you trust it, give it to torch.serialization.add_safe_globals",
    ),
)


def _get_device_states(backend: Any) -> dict[str, Any]:  # noqa: ANN401
    return {
        "states": backend.get_rng_state_all(),
        "used": devices_in_use(backend),
        "main": _main_device(backend),
    }


def _set_device_states(backend: Any, states: Sequence[Any], used: list[int], main: int) -> None:  # noqa: ANN401
    for device, state in enumerate(states[: backend.device_count()]):
        backend.set_rng_state(state, device)
    # After a relaunch, a rank may have another of the node's devices.
    if (own := _main_device(backend)) not in used:
        backend.set_rng_state(states[main], own)


def get_random_state() -> dict[str, Any]:
    """That of the default generators of this process, on the CPU and on every device."""
    version, words, gauss = random.getstate()
    devices = {
        name: _get_device_states(backend)
        for name in _BACKENDS
        if (backend := getattr(torch, name)).is_initialized()
    }
    cuda = devices.get("cuda")
    return {
        "torch": torch.get_rng_state(),
        "cuda": cuda and cuda["states"][cuda["main"]],
        "devices": devices,
        "numpy": np.random.get_state(legacy=False),
        # As an array, its 625 words cost no walk.
        "python": (version, np.array(words, np.uint32), gauss),
    }


def set_random_state(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    # 0.1.0 stored only "cuda".
    devices = state.get("devices", {})
    for name in _BACKENDS:
        backend = getattr(torch, name)
        if (name not in devices and state.get(name) is None) or not backend.is_available():
            continue
        # A state that is set before the backend starts is overwritten by any earlier manual_seed.
        backend.init()
        if name in devices:
            _set_device_states(backend, **devices[name])
        else:
            backend.set_rng_state(state[name], _main_device(backend))
    np.random.set_state(state["numpy"])
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
