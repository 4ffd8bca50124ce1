"""Nested values, such as a `state_dict` or a JAX tree, stored in a snapshot without pickle.

`codec` turns them into JSON, `objects` has the rules for classes that it does not know,
`array_kinds` converts a framework's arrays, and `store` puts the result into a snapshot.

A program may pickle a namedtuple that it has restored into a checkpoint, so `_make_namedtuple`
must stay at this path.
"""

import functools
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any


@functools.cache
def namedtuple_type(name: str, fields: tuple[str, ...]) -> Callable[..., Any]:
    """A stand-in for a class that this program does not have."""

    def reduce(self: tuple[Any, ...]) -> object:
        """DCP's planner wants values pickled, and no module has this class."""
        return _make_namedtuple, (name, fields, [*self])

    base = namedtuple(name, fields, rename=True)  # type: ignore[misc]
    return type(name, (base,), {"__slots__": (), "__reduce__": reduce})


def _make_namedtuple(name: str, fields: Sequence[str], values: list[Any]) -> object:
    return namedtuple_type(name, tuple(fields))(*values)
