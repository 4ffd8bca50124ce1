"""Nested values in a snapshot: each array under its path, and the rest as JSON in one more."""

import contextlib
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from epochd._adapter.checks import check_version
from epochd._api.checkpoint import Checkpoint, names_in
from epochd._errors import Invalid, Mismatch
from epochd._nest.array_kinds import ArrayKind
from epochd._nest.codec import Atom, Decoder, Encoder, Node, Value, references, refuse
from epochd._nest.objects import Rules

_OUTLINE = "__epochd_outline__"
# Version 2 added objects, sharded JAX arrays, and DCP's bytes and its index in the shards. A
# document without those says 1.
NEWEST_VERSION = 2


class SupportedTypes(NamedTuple):
    """The types that one adapter stores."""

    kinds: Sequence[ArrayKind]
    atoms: Mapping[str, Atom]
    rules: Rules
    # The children of a container of any other type, or None if it is not one.
    children: Callable[[Value], dict[Any, Value] | None] = lambda _: None


def to_document(content: dict[str, Any], version: int = 1) -> NDArray[np.uint8]:
    text = json.dumps({"version": version} | content, separators=(",", ":"))
    return np.frombuffer(text.encode(), np.uint8)


@contextlib.contextmanager
def parsing_metadata(saved: Checkpoint) -> Iterator[None]:
    """Checksums do not show that the program which wrote a document kept to the format."""
    try:
        yield
    except ImportError as error:
        raise Mismatch(f"checkpoint {saved.id} cannot be loaded: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise Invalid(f"checkpoint {saved.id} has malformed metadata: {error!r}") from error


def is_snapshot(saved: Checkpoint) -> bool:
    """Whether the chief's part is as `snapshot` leaves it, and not a framework's own files."""
    return names_in(saved) <= {"state.safetensors"}


def has_outline(saved: Checkpoint) -> bool:
    """Whether the chief's part of a snapshot is from `pack`."""
    return bool(saved.tensors(where=_OUTLINE.__eq__))


def check_exportable(saved: Checkpoint) -> None:
    if not isinstance(saved, Checkpoint):
        raise Invalid(f"an export needs a Checkpoint, not {saved!r}; None means nothing is saved")
    if not is_snapshot(saved):
        raise Mismatch(
            f"checkpoint {saved.id} is no snapshot, but files; copy them with `epochctl export`"
        )


def read_document(saved: Checkpoint, rank: int | None, name: str, writer: str) -> dict[str, Any]:
    """From that rank's shard, or with None from the chief's part."""
    if rank is None:
        found = saved.tensors(where=name.__eq__)
    else:
        found = saved.shard_tensors(rank, where=name.__eq__)
    if not found:
        part = "the chief's part" if rank is None else f"the shard of rank {rank}"
        raise Mismatch(f"{part} of checkpoint {saved.id} was not saved by {writer}")
    with parsing_metadata(saved):
        document: dict[str, Any] = json.loads(found[name].tobytes())
        check_version(saved, document, NEWEST_VERSION)
    return document


class Packed(Encoder):
    """A state, walked. No array is copied."""

    def __init__(
        self, supported: SupportedTypes, state: Value, parts: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(supported.atoms, supported.rules, parts or {})
        self.arrays: dict[str, Value] = {}
        # For each of them: kind, dtype, the data's shape, and the other paths that lead to it.
        self.entries: dict[str, list[Any]] = {}
        # The values that they are the data of, which keeps any other from getting such an id.
        self.originals: dict[str, Value] = {}
        self.in_objects: set[str] = set()
        self._notes: dict[str, dict[str, Any]] = {}
        self._supported = supported
        self._kinds: dict[type, ArrayKind | None] = {}
        self._seen: dict[Hashable, str] = {}
        self._root = self.encode(state)

    def encode_other(self, value: Value, path: str, depth: int) -> Node:
        if (owned := type(value)) not in self._kinds:
            owners = (kind for kind in self._supported.kinds if kind.owns(owned))
            self._kinds[owned] = next(owners, None)
        if (kind := self._kinds[owned]) and kind.holds(value):
            name = self._add(kind, value, path)
            if self._open_objects:
                self.in_objects.add(name)
            return ["array", name]
        if not self._open_objects and (children := self._supported.children(value)) is not None:
            return self.encode(children, path, depth)
        return super().encode_other(value, path, depth)

    def tensors(self, replaced: Sequence[str] = (), **more: Node) -> dict[str, Value]:
        """What `snapshot` takes. The arrays named in `replaced` are never read back in place.

        `more` is added to the outline, and is of version 2.
        """
        outline = {
            "arrays": self.entries,
            "notes": self._notes,
            "replaced": replaced,
            "root": self._root,
        }
        version = 2 if self.has_objects or more else 1
        return self.arrays | {_OUTLINE: to_document(outline | more, version)}

    def _add(self, kind: ArrayKind, value: Value, path: str) -> str:
        try:
            dtype, data, tie = kind.take(value, path)
        except (TypeError, ValueError, RuntimeError) as error:
            raise refuse(path, str(error)) from error
        if (first := self._seen.get(tie)) is not None:
            self.entries[first][-1].append(path)
            return first

        name = path if path.isprintable() else ascii(path)
        # Keys such as 1 and "1" lead to the same path, and the formats reserve a few names.
        while name in self.arrays or name.startswith("__"):
            name = f"~{name}"
        self._seen[tie] = name
        self.originals[name], self.arrays[name] = value, data
        self.entries[name] = [kind.name, dtype, [*data.shape], []]
        if notes := kind.notes_on(value):
            self._notes[name] = notes
        return name


def pack(
    supported: SupportedTypes, state: Value, parts: Mapping[str, object] | None = None
) -> dict[str, Value]:
    return Packed(supported, state, parts).tensors()


class Layout(NamedTuple):
    """Stands for an array that has not been read."""

    shape: tuple[int, ...]


class Target(NamedTuple):
    """What a read has to do with the program's present state."""

    present: Packed | None = None
    # By an array's path: whether the present one may be overwritten, and whether a new one belongs
    # on a device.
    refills: Callable[[str], bool] = lambda _: True
    places: Callable[[str], bool] = lambda _: False
    part: Callable[[str], Value] = lambda _: None


class Stored:
    """What `pack` gave, in that rank's shard or, with None, in the chief's part."""

    def __init__(self, supported: SupportedTypes, saved: Checkpoint, rank: int | None) -> None:
        self._supported = supported
        self._kinds = {kind.name: kind for kind in supported.kinds}
        self._saved = saved
        self._rank = rank
        self._outline = read_document(saved, rank, _OUTLINE, "a Checkpointer")

    def read(self) -> Value:
        with parsing_metadata(self._saved):
            return self._read([self._outline["root"]], Target())[0]

    def pick(self, keys: Iterable[str], target: Target) -> dict[str, Value]:
        """Reads some items of a dict."""
        with parsing_metadata(self._saved):
            nodes = self._nodes_of(keys)
            return dict(zip(nodes, self._read([*nodes.values()], target), strict=True))

    def preview(self, keys: Iterable[str]) -> dict[str, Value]:
        """Those of these items that hold no objects, with a `Layout` for each array."""
        with parsing_metadata(self._saved):
            decoder = self._decoder(self._layout_of, Target())
            return {
                key: decoder.decode(node)
                for key, node in self._nodes_of(keys).items()
                if not any(references(node, "name")) and not any(references(node, "part"))
            }

    def _layout_of(self, name: str) -> Layout:
        return Layout(tuple(self._outline["arrays"][name][2]))

    def _decoder(self, array: Callable[[str], Value], target: Target) -> Decoder:
        return Decoder(self._supported.atoms, self._supported.rules, array, target.part)

    def _nodes_of(self, keys: Iterable[str]) -> dict[str, Node]:
        _, children, _, names = self._outline["root"]
        nodes, keys = dict(zip(names, children, strict=True)), list(keys)
        if missing := [key for key in keys if key not in nodes]:
            raise Mismatch(
                f"checkpoint {self._saved.id} has no {missing[0]!r}; it has {names[:10]}"
            )
        return {key: nodes[key] for key in keys}

    def _read(self, nodes: list[Node], target: Target) -> list[Value]:
        entries, present = self._outline["arrays"], target.present or Packed(self._supported, None)
        names = dict.fromkeys(name for name in references(nodes, "array") if name in entries)
        refilled = {name for name in names if self._can_refill(name, present, target)}
        refilled.difference_update(self._outline.get("replaced", ()))
        data = {
            name: present.arrays[name]
            if name in refilled
            else self._kind_of(name).allocate(*entries[name][1:3])
            for name in names
        }
        if self._rank is None:
            self._saved.read_into(data)
        else:
            self._saved.read_shard_into(data, self._rank)
        arrays = {}
        for name in names:
            kind = self._kind_of(name)
            arrays[name] = kind.finish(entries[name][1], data.pop(name))
            if name not in refilled:
                notes, like = self._outline.get("notes", {}).get(name), present.originals.get(name)
                arrays[name] = kind.adapt(
                    arrays[name], notes or {}, like, place=target.places(name)
                )
        return [*map(self._decoder(arrays.__getitem__, target).decode, nodes)]

    def _kind_of(self, name: str) -> ArrayKind:
        kind_name = self._outline["arrays"][name][0]
        if not (kind := self._kinds.get(kind_name)):
            raise Mismatch(
                f"{name!r} is a {kind_name} array; load it with the module that saved it"
            )
        return kind

    def _can_refill(self, name: str, present: Packed, target: Target) -> bool:
        # The ties must agree too, or two saved arrays could land in the same memory.
        return (
            present.entries.get(name) == (entry := self._outline["arrays"][name])
            and name not in present.in_objects
            and all(map(target.refills, (name, *entry[-1])))
            and self._kind_of(name).can_refill(present.arrays[name])
        )
