"""Finds the random generators from which a loader may draw, and copies their states."""

import pickle
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from ._lightning_base import classes

# A list or a dict that is longer holds samples, not loaders or generators.
MAX_ITEMS = 256
MAX_DEPTH = 8

DEFAULT_GENERATORS = {"torch": torch.default_generator, "numpy": np.random, "python": random}

_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_HOLDERS = (
    DataLoader,
    Dataset,
    Sampler,
    *classes("utilities.CombinedLoader"),
    *classes("LightningModule"),
    *classes("LightningDataModule"),
)
# These may be of any class.
_HOLDING_ATTRIBUTES = {"dataset", "sampler", "batch_sampler", "collate_fn", "transform"}


def find_generators(roots: Mapping[str, object]) -> dict[str, Any]:
    """Those that loaders, samplers, datasets and modules hold, by the path to each."""
    found: dict[str, Any] = {}

    def walk(path: str, value: object, is_holder: bool, above: tuple[int, ...]) -> None:
        if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            found[path] = value
        elif len(above) < MAX_DEPTH and id(value) not in above:
            for name, part in _parts_of(value, is_holder):
                walk(f"{path}.{name}", part, name in _HOLDING_ATTRIBUTES, (*above, id(value)))

    for name, root in roots.items():
        walk(name, root, True, ())
    return found


def _parts_of(value: object, is_holder: bool) -> Iterator[tuple[object, object]]:
    if isinstance(value, dict | list | tuple):
        if len(value) <= MAX_ITEMS:
            yield from value.items() if isinstance(value, dict) else enumerate(value)
    elif is_holder or isinstance(value, _HOLDERS):
        yield from getattr(value, "__dict__", {}).items()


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
