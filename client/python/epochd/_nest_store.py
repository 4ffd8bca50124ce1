"""Nested values in a snapshot: each array under its path, and the rest as JSON in one more."""

import contextlib
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._adapter import FORMAT_VERSION, check_version
from ._checkpoint import Checkpoint
from ._errors import Invalid, Mismatch
from ._nest import Atom, Encoder, Node, Value, decode, refuse
from ._nest_kinds import Kind
from ._series import Saver

_OUTLINE = "__epochd_outline__"


class Dialect(NamedTuple):
    """The types that one adapter stores."""

    kinds: Sequence[Kind]
    atoms: Mapping[str, Atom]
    # The children of a container of any other type, or None if it is not one.
    children: Callable[[Value], dict[Any, Value] | None] = lambda _: None


@contextlib.contextmanager
def preparing(saver: Saver, epoch: int, step: int | None) -> Iterator[None]:
    """An error in the block gives up this rank's turn, so that the others stay in step."""
    try:
        yield
    except Exception:
        with saver.backup(epoch, step=step):
            raise


def to_document(content: dict[str, Any]) -> NDArray[np.uint8]:
    text = json.dumps({"version": FORMAT_VERSION} | content, separators=(",", ":"))
    return np.frombuffer(text.encode(), np.uint8)


@contextlib.contextmanager
def understanding(saved: Checkpoint) -> Iterator[None]:
    """Checksums do not show that the program which wrote a document kept to the format."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise Invalid(f"checkpoint {saved.id} has malformed metadata: {error!r}") from error


def read_document(saved: Checkpoint, rank: int | None, name: str, writer: str) -> dict[str, Any]:
    """From that rank's shard, or with None from the chief's part."""
    if rank is None:
        found = saved.tensors(where=name.__eq__)
    else:
        found = saved.shard_tensors(rank, where=name.__eq__)
    if not found:
        part = "the chief's part" if rank is None else f"the shard of rank {rank}"
        raise Mismatch(f"{part} of checkpoint {saved.id} was not saved by {writer}")
    with understanding(saved):
        document: dict[str, Any] = json.loads(found[name].tobytes())
        check_version(saved, document)
    return document


class _Packer(Encoder):
    def __init__(self, dialect: Dialect, state: Value) -> None:
        super().__init__(dialect.atoms)
        self.arrays: dict[str, Value] = {}
        # For each of them: kind, dtype, the data's shape, and the other paths that lead to it.
        self.entries: dict[str, list[Any]] = {}
        self._dialect = dialect
        self._kinds: dict[type, Kind | None] = {}
        # Holds each array, so that no other can get its id or its address.
        self._seen: dict[Hashable, tuple[str, Value]] = {}
        self.root = self.encode(state)

    def encode_other(self, value: Value, path: str, depth: int) -> Node:
        if (owned := type(value)) not in self._kinds:
            owners = (kind for kind in self._dialect.kinds if kind.owns(owned))
            self._kinds[owned] = next(owners, None)
        if kind := self._kinds[owned]:
            return ["array", self._add(kind, value, path)]
        if (children := self._dialect.children(value)) is not None:
            return self.encode(children, path, depth)
        return super().encode_other(value, path, depth)

    def _add(self, kind: Kind, value: Value, path: str) -> str:
        try:
            dtype, data, tie = kind.take(value, path)
        except (TypeError, ValueError, RuntimeError) as error:
            raise refuse(path, str(error)) from error
        if first := self._seen.get(tie):
            self.entries[first[0]][-1].append(path)
            return first[0]

        name = path if path.isprintable() else ascii(path)
        # Keys such as 1 and "1" lead to the same path, and the formats reserve a few names.
        while name in self.arrays or name.startswith("__"):
            name = f"~{name}"
        self._seen[tie] = (name, value)
        self.arrays[name] = data
        self.entries[name] = [kind.name, dtype, [*data.shape], []]
        return name


def pack(dialect: Dialect, state: Value) -> dict[str, Value]:
    """Gives what `snapshot` takes. No array is copied."""
    packer = _Packer(dialect, state)
    return packer.arrays | {_OUTLINE: to_document({"arrays": packer.entries, "root": packer.root})}


class Stored:
    """What `pack` gave, in that rank's shard or, with None, in the chief's part."""

    def __init__(self, dialect: Dialect, saved: Checkpoint, rank: int | None) -> None:
        self._dialect = dialect
        self._kinds = {kind.name: kind for kind in dialect.kinds}
        self._saved = saved
        self._rank = rank
        self._outline = read_document(saved, rank, _OUTLINE, "a Checkpointer")

    def read(self) -> Value:
        with understanding(self._saved):
            return self._read([self._outline["root"]], {})[0]

    def pick(self, keys: Iterable[str], into: dict[str, Value]) -> dict[str, Value]:
        """Reads some items of a dict. Arrays at the same paths in `into` are reused if they fit."""
        with understanding(self._saved):
            _, children, _, names = self._outline["root"]
            nodes, keys = dict(zip(names, children, strict=True)), list(keys)
            if missing := [key for key in keys if key not in nodes]:
                raise Mismatch(
                    f"checkpoint {self._saved.id} has no {missing[0]!r}; it has {names[:10]}"
                )
            return dict(zip(keys, self._read([nodes[key] for key in keys], into), strict=True))

    def _read(self, nodes: list[Node], into: dict[str, Value]) -> list[Value]:
        atoms, entries = self._dialect.atoms, self._outline["arrays"]
        names: list[str] = []
        for node in nodes:
            decode(node, atoms, names.append)

        existing = _Packer(self._dialect, into)
        data = {name: self._make_room(name, existing) for name in dict.fromkeys(names)}
        if self._rank is None:
            self._saved.read_into(data)
        else:
            self._saved.read_shard_into(data, self._rank)
        arrays = {
            name: self._kinds[entries[name][0]].finish(entries[name][1], filled)
            for name, filled in data.items()
        }
        return [decode(node, atoms, arrays.__getitem__) for node in nodes]

    def _make_room(self, name: str, existing: _Packer) -> Value:
        kind_name, dtype, shape, _ = entry = self._outline["arrays"][name]
        if not (kind := self._kinds.get(kind_name)):
            raise Mismatch(
                f"{name!r} is a {kind_name} array; load it with the module that saved it"
            )
        # The ties must agree too, or two saved arrays could land in the same memory.
        if existing.entries.get(name) == entry and kind.can_refill(existing.arrays[name]):
            return existing.arrays[name]
        return kind.allocate(dtype, shape)
