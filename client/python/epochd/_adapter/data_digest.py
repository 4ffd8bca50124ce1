"""Tells one fit's training data from another's, without reading it through its own methods."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

# Enough for a loader around a subset of a dataset that holds a list of dicts of tensors.
_MAX_DEPTH = 6
_SAMPLES = 16
# These follow a loader's progress, or draw its order.
_CHANGING = ("iterator", "generator", "cache", "buffer")


def _sampled(items: Any) -> Iterator[Any]:  # noqa: ANN401
    return (items[index] for index in range(0, len(items), max(1, len(items) // _SAMPLES)))


def _is_array(value: object) -> bool:
    """Not a dataset on a disk that only has a shape, which it could take long to read."""
    return isinstance(value, np.ndarray) or hasattr(value, "__dlpack__")


def _features_of(value: Any, depth: int) -> Iterator[object]:  # noqa: ANN401
    if isinstance(fingerprint := getattr(value, "_fingerprint", None), str):
        yield fingerprint  # of a Hugging Face dataset
    elif _is_array(value):
        yield tuple(value.shape)
        for row in _sampled(value) if len(value.shape) else ():
            flat = row.reshape(-1) if hasattr(row, "reshape") else np.reshape(row, -1)
            yield [str(item) for item in _sampled(flat)]
    elif depth < _MAX_DEPTH and isinstance(value, list | tuple | range):
        # A subclass may draw random numbers as it is indexed.
        items = list.copy(value) if isinstance(value, list) else value[:]
        yield len(items)
        for item in _sampled(items):
            is_plain = isinstance(item, str | int | float)
            yield from [item] if is_plain else _features_of(item, depth + 1)
    elif depth < _MAX_DEPTH and not isinstance(value, type) and not callable(value):
        members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for name, member in itertools.islice(members.items(), 4 * _SAMPLES):
            if not any(word in str(name) for word in _CHANGING):
                yield from _features_of(member, depth + 1)


def digest_of(data: object) -> str | None:
    """From a sample of the arrays and lists that it holds. None if it shows none."""
    try:
        features = [*_features_of(data, 0)]
    except Exception:
        # Such as a sparse array. The data is the program's, and no reason for its fit to fail.
        return None
    return hashlib.sha256(repr(features).encode()).hexdigest() if features else None
