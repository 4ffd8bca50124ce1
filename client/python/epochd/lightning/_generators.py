"""Finds the random generators from which a loader may draw, and copies their states."""

import pickle
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from epochd.lightning._base import classes

# A list or a dict that is longer, or nested deeper, holds samples, not loaders or generators.
MAX_ITEMS = 256
MAX_NESTING = 2
# Of objects that hold each other, as a loader holds its dataset.
MAX_DEPTH = 6

DEFAULT_GENERATORS = {"torch": torch.default_generator, "numpy": np.random, "python": random}

_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_CONTAINERS = (dict, list, tuple)
_SCALARS = {type(None), bool, int, float, str}
_HOLDERS = (DataLoader, Dataset, Sampler, *classes("utilities.CombinedLoader"))
# These may be of any class.
_HOLDING_ATTRIBUTES = ("dataset", "sampler", "collate_fn", "transform")


def find_generators(roots: Mapping[str, object]) -> dict[str, Any]:
    """Those that the roots hold, or their loaders, samplers and datasets, by the path to each."""
    found: dict[str, Any] = {}

    def walk(path: str, holder: object, above: tuple[int, ...]) -> None:
        if id(holder) in above or len(above) == MAX_DEPTH:
            return
        parts = holder if isinstance(holder, _CONTAINERS) else getattr(holder, "__dict__", {})
        for name, part in _flatten(path, parts, MAX_NESTING):
            if isinstance(part, _GENERATORS) and not isinstance(part, random.SystemRandom):
                found[name] = part
            elif isinstance(part, _HOLDERS) or name.endswith(_HOLDING_ATTRIBUTES):
                walk(name, part, (*above, id(holder)))

    for name, root in roots.items():
        walk(name, root, ())
    return found


def _flatten(path: str, value: object, levels: int) -> Iterator[tuple[str, object]]:
    if not isinstance(value, _CONTAINERS):
        yield path, value
    elif levels and len(value) <= MAX_ITEMS:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            # Each layer has some twenty empty tables of hooks, and this runs in every save.
            is_empty = isinstance(item, _CONTAINERS) and not item
            if not is_empty and type(item) not in _SCALARS:
                yield from _flatten(f"{path}.{key}", item, levels - 1)


def get_states(generators: Mapping[str, Any]) -> dict[str, bytes]:
    """As bytes, so that they compare quickly."""
    return {name: _get_state(generator) for name, generator in generators.items()}


def set_states(generators: Mapping[str, Any], states: Mapping[str, bytes]) -> None:
    for name, state in states.items():
        if name in generators:
            _set_state(generators[name], state)


def _get_state(generator: Any) -> bytes:  # noqa: ANN401
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes()
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return pickle.dumps(generator.getstate())
    return pickle.dumps(generator.get_state(legacy=False))


def _set_state(generator: Any, state: bytes) -> None:  # noqa: ANN401
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = pickle.loads(state)
    elif hasattr(generator, "setstate"):
        generator.setstate(pickle.loads(state))
    else:
        generator.set_state(pickle.loads(state))
