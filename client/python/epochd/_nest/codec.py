"""Between nested values and JSON, with the arrays left to the caller. Nothing here runs pickle.

None, booleans, strings and ordinary numbers stand for themselves. Every other value is a list of a
tag and its contents. The types in the tables below are made directly, and any other
object from its reduction.
"""

import base64
import itertools
import math
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from epochd._errors import Invalid
from epochd._nest import namedtuple_type
from epochd._nest.objects import Rules, fill, name_of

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
    "ellipsis": Atom(type(...), str, lambda _: ...),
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


def _has_odd_factory(value: object) -> bool:
    return type(value) is defaultdict and value.default_factory not in (None, *_FACTORIES.values())


def join_path(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)


def refuse(path: str, reason: str) -> Invalid:
    return Invalid(f"cannot store {path or 'the state'!r}: {reason}")


class Encoder:
    """For one walk. A subclass deals with arrays.

    `parts` are objects that the program has under these names when it loads too, and so are only
    referred to.
    """

    def __init__(
        self, atoms: Mapping[str, Atom], rules: Rules, parts: Mapping[str, object]
    ) -> None:
        self.has_objects = False
        self._atoms = {atom.type: (tag, atom.to_text) for tag, atom in atoms.items()}
        self._rules = rules
        self._parts = {id(part): name for name, part in parts.items()}
        self._count = 0
        self._open_objects = 0
        self._indices = itertools.count()
        # Those met inside the outermost open one, by id. That can be read without the rest.
        self._objects: dict[int, tuple[int, object]] = {}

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
        if (tag := _CONTAINERS.get(kind)) and not _has_odd_factory(value):
            extra = self._encode_extra(value, path, depth)
            if tag in _SEQUENCES:
                return [tag, self._encode_children(value, range(len(value)), path, depth), extra]
            keys = [key if type(key) is str else self.encode(key, path, depth + 1) for key in value]
            return [tag, self._encode_children(value.values(), [*value], path, depth), extra, keys]
        if atom := self._atoms.get(kind):
            return [atom[0], atom[1](value)]
        if is_namedtuple(value):
            children = self._encode_children(value, value._fields, path, depth)
            return ["namedtuple", children, kind.__name__, value._fields, kind.__module__]
        return self.encode_other(value, path, depth)

    def encode_other(self, value: Value, path: str, depth: int) -> Node:
        self.has_objects = True
        # At the top, it is the part's own state.
        if depth > 1 and id(value) in self._parts:
            return ["part", self._parts[id(value)]]
        if met := self._objects.get(id(value)):
            return ["same", met[0]]
        try:
            if name := name_of(value):
                self._rules.check_name(value, name)
                return ["name", name]
            maker, arguments, state, items, pairs = self._rules.take_apart(value)
        except Exception as error:
            kind = f"{type(value).__module__}.{type(value).__qualname__}"
            raise refuse(path, f"it is a {kind}, and {error}") from error

        self._open_objects += 1
        start = self._encode_children([maker, arguments], ["maker", "arguments"], path, depth)
        # Only now, since a reader cannot refer to it before it has made it.
        self._objects[id(value)] = (index := next(self._indices), value)
        rest = self._encode_children(
            [state, items, pairs], ["state", "items", "pairs"], path, depth
        )
        self._open_objects -= 1
        if not self._open_objects:
            self._objects.clear()
        return ["object", start, rest, index]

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
            return factory.__name__
        return value.maxlen if kind is deque else None


def _find_namedtuple(name: str, fields: list[str], module: str = "") -> Any:  # noqa: ANN401
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    is_tuple = isinstance(kind, type) and issubclass(kind, tuple)
    fits = is_tuple and [*getattr(kind, "_fields", ())] == fields
    return kind if fits else namedtuple_type(name, tuple(fields))


class Decoder:
    """`array` and `part` give the array, and the program's own object, of a name."""

    def __init__(
        self,
        atoms: Mapping[str, Atom],
        rules: Rules,
        array: Callable[[str], Value],
        part: Callable[[str], Value],
    ) -> None:
        self._atoms = atoms
        self._rules = rules
        self._objects: dict[int, Value] = {}
        self._references: dict[str, Callable[[Any], Value]] = {
            "array": array,
            "part": part,
            "name": rules.find,
            "same": self._objects.__getitem__,
        }

    def decode(self, node: Node) -> Value:
        if type(node) is not list:
            return node
        tag, contents, *rest = node
        if tag in self._references:
            return self._references[tag](contents)
        if tag in self._atoms:
            return self._atoms[tag].from_text(contents)

        values = [self.decode(child) for child in contents]
        if tag == "namedtuple":
            return tuple.__new__(_find_namedtuple(*rest), values)
        if tag == "object":
            # It is known before its state is, which may refer back to it.
            made = self._objects[rest[1]] = self._rules.make(*values)
            fill(made, *map(self.decode, rest[0]))
            return made
        extra = self.decode(rest[0])
        if tag in _SEQUENCES:
            return deque(values, extra) if tag == "deque" else _SEQUENCES[tag](values)
        items = dict(zip(map(self.decode, rest[1]), values, strict=True))
        if tag == "defaultdict":
            return defaultdict(_FACTORIES[extra] if extra else None, items)
        mapping = _MAPPINGS[tag](items)
        if extra is not None:
            mapping._metadata = extra
        return mapping


def references(node: Node, tag: str) -> Iterator[str]:
    """The names that follow this tag. It makes nothing. A list of keys may add false ones."""
    if type(node) is list:
        if len(node) == 2 and node[0] == tag and type(node[1]) is str:
            yield node[1]
        for child in node:
            yield from references(child, tag)
