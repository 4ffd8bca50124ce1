"""PyTorch's types, and its random state, in nested values."""

import random
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from ._arrays import DTYPE_CODES, check_dense, dtype_name
from ._errors import Invalid
from ._nest import ATOMS, Atom, Value
from ._nest_kinds import NUMPY_KINDS, Kind
from ._nest_store import Dialect


def to_dtype(name: str) -> torch.dtype:
    # Not getattr, which imports some modules by name.
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise Invalid(f"the checkpoint has the dtype {name!r}, which this PyTorch lacks")
    return dtype


class _Tensors(Kind):
    name = "torch"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, torch.Tensor)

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


TORCH = Dialect(
    (_Tensors(), *NUMPY_KINDS),
    ATOMS
    | {
        "torch.dtype": Atom(torch.dtype, dtype_name, to_dtype),
        "torch.device": Atom(torch.device, str, torch.device),
        "torch.Size": Atom(
            torch.Size,
            lambda size: " ".join(map(str, size)),
            lambda text: torch.Size(map(int, text.split())),
        ),
    },
)


def get_random_state() -> dict[str, Any]:
    """That of the default generators of this process."""
    version, words, gauss = random.getstate()
    return {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,  # type: ignore[no-untyped-call]
        "numpy": np.random.get_state(legacy=False),
        # As an array, its 625 words cost no walk.
        "python": (version, np.array(words, np.uint32), gauss),
    }


def set_random_state(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
    np.random.set_state(state["numpy"])
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
