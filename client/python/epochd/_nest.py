"""Between nested values and JSON, with the arrays left to the caller. Nothing here runs pickle.

None, booleans, strings and ordinary numbers stand for themselves. Every other value is a list of a
tag and its contents. Only the types in the tables below are ever made from one.
"""

import base64
import functools
import math
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ._errors import Invalid

# Far more than any real state has, and it ends a walk round a cycle.
MAX_DEPTH = 64
# Bounds the time and memory of a walk. An array counts as one.
MAX_VALUES = 10_000_000

Value: TypeAlias = Any
Node: TypeAlias = Any


class Atom(NamedTuple):
    """A type whose values are stored as text."""

    type: type
    to_text: Callable[[Any], str]
    from_text: Callable[[str], Any]


ATOMS = {
    "int": Atom(int, hex, lambda text: int(text, 16)),
    "float": Atom(float, repr, float),
    "complex": Atom(complex, repr, complex),
    "bytes": Atom(bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
}
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_MAPPINGS: dict[str, type] = {
    kind.__name__: kind for kind in (dict, OrderedDict, Counter, defaultdict)
}
_FACTORIES: dict[str, type] = {
    kind.__name__: kind for kind in (bool, int, float, str, list, set, dict)
}
_CONTAINERS = {kind: tag for tag, kind in (_SEQUENCES | _MAPPINGS).items()}


def is_namedtuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def is_container(value: object) -> bool:
    return type(value) in _CONTAINERS or is_namedtuple(value)


def join_path(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)


def refuse(path: str, reason: str) -> Invalid:
    return Invalid(f"cannot store {path or 'the state'!r}: {reason}")


class Encoder:
    """For one walk. A subclass deals with arrays."""

    def __init__(self, atoms: Mapping[str, Atom]) -> None:
        self._atoms = {atom.type: (tag, atom.to_text) for tag, atom in atoms.items()}
        self._count = 0

    def encode(self, value: Value, path: str = "", depth: int = 0) -> Node:
        kind = type(value)
        if (
            kind is str
            or kind is bool
            or value is None
            or (kind is int and value.bit_length() < 64)
            or (kind is float and math.isfinite(value))
        ):
            return value
        if tag := _CONTAINERS.get(kind):
            extra = self._encode_extra(value, path, depth)
            if tag in _SEQUENCES:
                return [tag, self._encode_children(value, range(len(value)), path, depth), extra]
            keys = [key if type(key) is str else self.encode(key, path, depth + 1) for key in value]
            return [tag, self._encode_children(value.values(), [*value], path, depth), extra, keys]
        if atom := self._atoms.get(kind):
            return [atom[0], atom[1](value)]
        if is_namedtuple(value):
            children = self._encode_children(value, value._fields, path, depth)
            return ["namedtuple", children, kind.__name__, value._fields]
        return self.encode_other(value, path, depth)

    def encode_other(self, value: Value, path: str, depth: int) -> Node:
        name = f"{type(value).__module__}.{type(value).__qualname__}"
        raise refuse(path, f"it is a {name}; turn it into arrays, numbers, text or containers")

    def _encode_children(
        self, values: Iterable[Value], keys: Sequence[object], path: str, depth: int
    ) -> list[Node]:
        self._count += len(keys)
        if depth >= MAX_DEPTH:
            raise refuse(path, f"it is nested over {MAX_DEPTH} deep, or contains itself")
        if self._count > MAX_VALUES:
            raise refuse(path, f"the state has over {MAX_VALUES} values; use arrays for long lists")
        return [
            self.encode(value, join_path(path, key), depth + 1)
            for key, value in zip(keys, values, strict=True)
        ]

    def _encode_extra(self, value: Value, path: str, depth: int) -> Node:
        """What a container has besides its items."""
        kind = type(value)
        if kind is OrderedDict and hasattr(value, "_metadata"):
            # The versions of a model's modules, which steer how PyTorch loads them.
            return self._encode_children([value._metadata], ["_metadata"], path, depth)[0]
        if kind is defaultdict and (factory := value.default_factory):
            if factory not in _FACTORIES.values():
                raise refuse(path, f"its default_factory is not one of {', '.join(_FACTORIES)}")
            return factory.__name__
        return value.maxlen if kind is deque else None


@functools.cache
def _namedtuple_type(name: str, fields: tuple[str, ...]) -> Callable[..., Value]:
    """A stand-in: importing the real class would run code that the checkpoint names."""

    def reduce(self: tuple[Value, ...]) -> object:
        """DCP's planner wants values pickled, and no module has this class."""
        return _make_namedtuple, (name, fields, [*self])

    base = namedtuple(name, fields, rename=True)  # type: ignore[misc]
    return type(name, (base,), {"__slots__": (), "__reduce__": reduce})


def _make_namedtuple(name: str, fields: Sequence[str], values: list[Value]) -> Value:
    return _namedtuple_type(name, tuple(fields))(*values)


def decode(node: Node, atoms: Mapping[str, Atom], array: Callable[[str], Value]) -> Value:
    """`array` gives the array of a name."""
    if type(node) is not list:
        return node
    tag, contents, *rest = node
    if tag == "array":
        return array(contents)
    if tag in atoms:
        return atoms[tag].from_text(contents)

    values = [decode(child, atoms, array) for child in contents]
    if tag == "namedtuple":
        return _make_namedtuple(rest[0], rest[1], values)
    extra = decode(rest[0], atoms, array)
    if tag in _SEQUENCES:
        return deque(values, extra) if tag == "deque" else _SEQUENCES[tag](values)
    items = dict(zip((decode(key, atoms, array) for key in rest[1]), values, strict=True))
    if tag == "defaultdict":
        return defaultdict(_FACTORIES[extra] if extra else None, items)
    mapping = _MAPPINGS[tag](items)
    if extra is not None:
        mapping._metadata = extra
    return mapping
