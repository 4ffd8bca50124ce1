"""The parts of a Checkpointer, and their states."""

import contextlib
import sys
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any, Protocol, TypeGuard

import torch
from torch.utils.data import DataLoader

from ._errors import Invalid
from ._nest import Value
from ._nest_store import Packed
from ._torch import TORCH, get_random_state, set_random_state


class Stateful(Protocol):
    def state_dict(self) -> Value: ...

    def load_state_dict(self, state: Value, /) -> object: ...


class DefaultGenerators:
    state_dict = staticmethod(get_random_state)
    load_state_dict = staticmethod(set_random_state)


Part = Stateful | torch.Generator | dict[Any, Any]
Parts = Mapping[str, Part]


def check_part(name: object, part: object) -> None:
    if not isinstance(name, str):
        raise Invalid(f"the names in per_rank must be strings, not {name!r}")
    is_stateful = hasattr(part, "state_dict") and hasattr(part, "load_state_dict")
    if not (is_stateful or isinstance(part, dict | torch.Generator)):
        raise Invalid(
            f"{name!r} is a {type(part).__name__}, which cannot be restored in place; give a dict, "
            "a torch.Generator, or an object with state_dict and load_state_dict"
        )


def is_dict(part: object) -> TypeGuard[dict[Any, Any]]:
    return isinstance(part, dict) and not hasattr(part, "load_state_dict")


def _get_state(part: Any) -> Value:  # noqa: ANN401
    # Only its items are restored, so its class need not be stored.
    if is_dict(part):
        return part if type(part) in (dict, OrderedDict, Counter) else dict(part)
    return part.get_state() if isinstance(part, torch.Generator) else part.state_dict()


def set_state(part: Any, state: Value) -> None:  # noqa: ANN401
    if is_dict(part):
        part.clear()
        # A Counter's own update would add, and a dict's would upset an OrderedDict.
        for key, value in state.items():
            part[key] = value
    elif isinstance(part, torch.Generator):
        part.set_state(state)
    else:
        part.load_state_dict(state)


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
    quiet = {name: part for name, part in parts.items() if not isinstance(part, DataLoader)}
    Packed(TORCH, present_states(quiet), known)
