"""The parts of a Checkpointer, and their states."""

import contextlib
import random
import sys
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any, Protocol, TypeGuard

import numpy as np
import torch
from torch.utils.data import DataLoader

from epochd._errors import Invalid
from epochd._nest.codec import Value
from epochd._nest.store import Packed
from epochd._torch_common.random_state import get_random_state, set_random_state
from epochd._torch_common.tensors import TORCH


class Stateful(Protocol):
    def state_dict(self) -> Value: ...

    def load_state_dict(self, state: Value, /) -> object: ...


class DefaultGenerators:
    state_dict = staticmethod(get_random_state)
    load_state_dict = staticmethod(set_random_state)


_Generator = torch.Generator | np.random.Generator | np.random.RandomState | random.Random
Part = Stateful | _Generator | dict[Any, Any]
Parts = Mapping[str, Part]


def _is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def check_part(name: object, part: object) -> None:
    if not isinstance(name, str):
        raise Invalid(f"the names in per_rank must be strings, not {name!r}")
    if not (_is_stateful(part) or isinstance(part, dict | _Generator)):
        raise Invalid(
            f"{name!r} is a {type(part).__name__}, which cannot be restored in place; give a dict, "
            "a random generator, or an object with state_dict and load_state_dict"
        )


def is_dict(part: object) -> TypeGuard[dict[Any, Any]]:
    return isinstance(part, dict) and not hasattr(part, "load_state_dict")


def with_inner_parts(parts: Parts, known: Parts) -> dict[str, Part]:
    """Adds each model, optimizer or generator that a dict holds, as the part `DICT.KEY`.

    The program has them in hand too, so a copy in their place would leave it the unrestored ones.
    """
    found, seen = dict(parts), {id(part) for part in known.values()}

    def search(name: str, container: Any) -> None:  # noqa: ANN401
        for key, value in container.items() if is_dict(container) else enumerate(container):
            is_part = not isinstance(value, type) and (
                _is_stateful(value) or isinstance(value, _Generator)
            )
            if id(value) in seen or not (
                is_part or is_dict(value) or isinstance(value, list | tuple)
            ):
                continue
            seen.add(id(value))
            inner = f"{name}.{key}".replace("/", ".")
            while inner in found or inner in known:
                inner += "'"
            if is_part:
                found[inner] = value
            else:
                search(inner, value)

    for name, part in parts.items():
        if is_dict(part):
            search(name, part)
    return found


class DictMemory:
    """Tells the arrays of a dict that the program replaces from those that it changes in place.

    What a replaced one began as, such as a slice of the data, must not be overwritten by a restore.
    """

    def __init__(self, parts: Parts, known: Parts) -> None:
        dicts = {name: part for name, part in parts.items() if is_dict(part)}
        walked = Packed(TORCH, present_states(dicts), known)
        self._first = {name: _address_of(array) for name, array in walked.arrays.items()}

    def find_replaced(self, packed: Packed) -> list[str]:
        return [
            name
            for name, address in self._first.items()
            if name in packed.arrays and _address_of(packed.arrays[name]) != address
        ]


def _address_of(array: Any) -> int:  # noqa: ANN401
    return int(array.data_ptr() if torch.is_tensor(array) else array.ctypes.data)


def _get_state(part: Any) -> Value:  # noqa: ANN401
    # Only its items are restored, so its class need not be stored.
    if is_dict(part):
        return part if type(part) in (dict, OrderedDict, Counter) else dict(part)
    if _is_stateful(part):
        return part.state_dict()
    if isinstance(part, np.random.Generator):
        return part.bit_generator.state
    return part.getstate() if isinstance(part, random.Random) else part.get_state()


def set_state(part: Any, state: Value) -> None:  # noqa: ANN401
    if is_dict(part):
        part.clear()
        # A Counter's own update would add, and a dict's would upset an OrderedDict.
        for key, value in state.items():
            part[key] = value
    elif _is_stateful(part):
        part.load_state_dict(state)
    elif isinstance(part, np.random.Generator):
        part.bit_generator.state = state
    elif isinstance(part, random.Random):
        part.setstate(state)
    else:
        part.set_state(state)


def is_zero(part: object) -> bool:
    module = sys.modules.get("torch.distributed.optim")
    return isinstance(part, getattr(module, "ZeroRedundancyOptimizer", ()))


def _gather_zero(optimizer: Any, *, for_all: bool) -> Value:  # noqa: ANN401
    """Its state is spread over the ranks, and each gathering discards the last."""
    state = None
    for rank in range(optimizer.world_size if for_all else 1):
        optimizer.consolidate_state_dict(to=rank)
        if rank == optimizer.rank:
            state = optimizer.state_dict()
    return state


def states_to_save(parts: Parts, *, per_rank: bool) -> dict[str, Value]:
    """Call it on every rank, since making a state_dict can be a collective operation."""
    return {
        name: _gather_zero(part, for_all=per_rank) if is_zero(part) else _get_state(part)
        for name, part in parts.items()
    }


def present_states(parts: Parts) -> dict[str, Value]:
    """Of the parts that have one already: `load_state_dict` alone asks for none."""
    states = {}
    for name, part in parts.items():
        with contextlib.suppress(Exception):
            states[name] = _get_state(part)
    return states


def check_storable(parts: Parts, known: Parts) -> None:
    # Asking a loader for its state starts its first epoch.
    checked = {name: part for name, part in parts.items() if not isinstance(part, DataLoader)}
    Packed(TORCH, present_states(checked), known)
