"""A saved tree, in the containers and on the devices of the program's own."""

import copy
import operator
import sys
from collections import deque
from collections.abc import Callable

import numpy as np

from epochd._errors import Mismatch
from epochd._nest.codec import Value, is_container, is_namedtuple, join_path
from epochd.tree._jax import open_node
from epochd.tree._shardings import spans_processes, target_of
from epochd.tree._stored import SavedArray


def map_leaves(change: Callable[[Value, str], Value], saved: Value, path: str = "") -> Value:
    """Unlike JAX's `tree.map`, this needs no JAX, and keeps the order of a dict of any keys."""
    if not (is_container(saved) and isinstance(saved, dict | list | tuple | deque)):
        return change(saved, path)
    if isinstance(saved, tuple):
        items = zip(getattr(saved, "_fields", range(len(saved))), saved, strict=True)
        changed = [map_leaves(change, item, join_path(path, key)) for key, item in items]
        return tuple.__new__(type(saved), changed)
    result = copy.copy(saved)
    for key, item in saved.items() if isinstance(saved, dict) else enumerate(saved):
        result[key] = map_leaves(change, item, join_path(path, key))
    return result


def _read(leaf: Value, path: str) -> Value:
    return leaf.read() if isinstance(leaf, SavedArray) else leaf


def _outline_of(value: Value) -> str | None:
    """What a saved value and its place in the target must agree on."""
    if isinstance(value, SavedArray):
        return f"{value.abstract.dtype}{list(value.abstract.shape)}"
    if is_namedtuple(value):
        return f"a namedtuple of {list(value._fields)}"
    if isinstance(value, dict):
        return f"a dict of {sorted(value, key=repr)}"
    if isinstance(value, list | tuple):
        return f"a sequence of {len(value)}"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    return None


class Fitting:
    """For one tree. `on_spanning` is called before each array that is to span processes."""

    def __init__(self, on_spanning: Callable[[], None]) -> None:
        self._on_spanning = on_spanning
        # Each registered container of `like` by its id, and what has been made in its image.
        self._made: dict[int, tuple[Value, Value]] = {}

    def fit(self, like: Value, saved: Value, path: str = "") -> Value:
        if not (like is None or is_container(like)) and (node := open_node(like)):
            children, rebuild = node
            return self._tie(like, rebuild(self.fit(children, saved, path).values()))

        if not (wanted := _outline_of(like)):
            return map_leaves(_read, saved)
        if (found := _outline_of(saved)) != wanted:
            raise Mismatch(
                f"{path or 'the tree'!r} was saved as {found or type(saved).__name__}, not "
                f"{wanted}; if this is another experiment, give it another job name, or join with "
                "fresh=True"
            )
        if isinstance(like, dict):
            for key, child in like.items():
                # Popping leaves the keys in the target's order.
                saved[key] = self.fit(child, saved.pop(key), join_path(path, key))
            return saved
        if isinstance(like, list | tuple):
            keys = getattr(like, "_fields", range(len(like)))
            items = [
                self.fit(child, item, join_path(path, key))
                for key, child, item in zip(keys, like, saved, strict=True)
            ]
            return type(like)(*items) if is_namedtuple(like) else type(like)(items)
        return self._place(like, saved, path)

    def _place(self, like: Value, saved: Value, path: str) -> Value:
        if (sharding := target_of(like)) is None:
            return _read(saved, path)
        if spans_processes(sharding):
            self._on_spanning()
        try:
            sharding.shard_shape(like.shape)
        except (ValueError, IndexError) as error:
            raise Mismatch(f"{path!r} cannot have its sharding in `like`: {error}") from error
        if isinstance(saved, SavedArray):
            return saved.read(sharding)
        # Not `device_put`, which would wait for the other processes to compare their values.
        return sys.modules["jax"].make_array_from_callback(
            like.shape, sharding, np.asarray(saved).__getitem__
        )

    def _tie(self, like: Value, made: Value) -> Value:
        """A variable that two of NNX's modules share must stay one, or training would part them."""
        leaves_of = sys.modules["jax"].tree.leaves
        _, first = self._made.setdefault(id(like), (like, made))
        if first is made or not all(map(operator.is_, leaves_of(first), leaves_of(made))):
            return made
        return first
