"""A saved tree, whose arrays are read one at a time, and only as far as they are needed."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from epochd._api.checkpoint import Checkpoint, open_part
from epochd._binding.arrays import DTYPE_CODES
from epochd._nest.array_kinds import ArrayKind, NumpyScalars
from epochd._nest.codec import Decoder, Node, Value
from epochd._nest.store import Stored, parsing_metadata
from epochd.tree import _shardings
from epochd.tree._jax import NUMPY, TREES, Dtype, abstract_keys, assemble
from epochd.tree._pieces import Box, find_overlaps, name_of_piece, owner_of_piece

# Well within the usual limit of 1,024 open files.
_MAX_OPEN_PARTS = 128


class _SavedLayout(NamedTuple):
    # For each piece, the ranks of which one has saved it, or None if it is beside the outline.
    holders: Mapping[Box, list[int] | None]
    sharding: dict[str, Node] | None = None

    @classmethod
    def parse(cls, node: Node) -> "_SavedLayout":
        boxes = [Box(tuple(starts), tuple(sizes)) for starts, sizes in node["pieces"]]
        holders = node["holders"] or [None] * len(boxes)
        return cls(dict(zip(boxes, holders, strict=True)), node["sharding"])


class SavedArray:
    """Stands for an array that has not been read."""

    def __init__(
        self,
        tree: "StoredTree",
        kind: ArrayKind,
        name: str,
        entry: list[Any],
        sharded: tuple[str, _SavedLayout] | None,
    ) -> None:
        self._tree, self._kind, self._name = tree, kind, name
        self._stored_dtype = entry[1]
        self.data_dtype = Dtype.parse(entry[1])
        self.whole = Box.of_index((), entry[2])
        self._key = sharded[0] if sharded else None
        self._layout = sharded[1] if sharded else _SavedLayout({self.whole: None})
        # By sharding, so that arrays which were tied are so again.
        self._results: dict[Value, Value] = {}

    @functools.cached_property
    def abstract(self) -> Value:
        """Has the array's shape and dtype, and no data."""
        dtype, shape = self.data_dtype, self.whole.sizes
        if dtype.algorithm:
            return abstract_keys(dtype, shape)
        if dtype.plain in DTYPE_CODES:
            return _Abstract(shape, NUMPY.allocate(dtype.plain, ()).dtype)
        return _Abstract(shape[:-1], NUMPY.finish(dtype.plain, self.allocate(shape[-1:])).dtype)

    def read(self, sharding: Value = None) -> Value:
        """Without a sharding, as it was saved if these devices allow, and otherwise whole."""
        with parsing_metadata(self._tree.saved):
            if sharding is None and self._layout.sharding:
                is_local = not any(self._layout.holders.values())
                sharding = _shardings.rebuild(self._layout.sharding, is_local=is_local)
        if sharding not in self._results:
            self._results[sharding] = (
                self._kind.finish(self._stored_dtype, self.read_data())
                if sharding is None
                else self._read_sharded(sharding)
            )
        return self._results[sharding]

    def read_data(self) -> Value:
        self.fill({self.whole: (data := self.allocate(self.whole.sizes))})
        return data

    def allocate(self, shape: tuple[int, ...]) -> Value:
        return NUMPY.allocate(self.data_dtype.plain, shape)

    def fill(self, blocks: Mapping[Box, Value]) -> None:
        """Reads each piece that overlaps the blocks once, in place if one has all of it."""
        with parsing_metadata(self._tree.saved):
            needed = find_overlaps(tuple(self._layout.holders), tuple(blocks))
        for piece, overlaps in needed.items():
            around = next((box for box, common in overlaps.items() if common == piece), None)
            data = blocks[around][piece.within(around)] if around else self.allocate(piece.sizes)
            self._read_piece(piece, data)
            for box, common in overlaps.items():
                if box != around:
                    blocks[box][common.within(box)] = data[common.within(piece)]

    def _read_piece(self, piece: Box, data: Value) -> None:
        if self._key is None:
            self._tree.read_into({self._name: data})
            return
        holders = self._layout.holders[piece]
        rank = owner_of_piece(self._key, holders) if holders else None
        self._tree.read_into({name_of_piece(self._key, piece): data}, rank)

    def _read_sharded(self, sharding: Value) -> Value:
        shape, data_shape = self.abstract.shape, self.whole.sizes
        boxes = _shardings.layout_of(sharding, shape, data_shape).boxes
        local = sorted({boxes[device] for device in sharding.addressable_devices})
        self.fill(blocks := {box: self.allocate(box.sizes) for box in local})
        target = _Abstract(shape, self.abstract.dtype, sharding)
        return assemble(self.data_dtype, target, data_shape, blocks)


class _Abstract(NamedTuple):
    shape: tuple[int, ...]
    dtype: Value
    sharding: Value = None


class _LazyDecoder(Decoder):
    """Leaves the arrays unread, but for those that an object needs in order to be made."""

    def __init__(self, array: Callable[[str], Value]) -> None:
        super().__init__(TREES.atoms, TREES.rules, array, lambda _: None)
        self._open_objects = 0

    def decode(self, node: Node) -> Value:
        is_object = type(node) is list and node[0] == "object"
        self._open_objects += is_object
        value = super().decode(node)
        self._open_objects -= is_object
        return value.read() if self._open_objects and isinstance(value, SavedArray) else value


class StoredTree(Stored, contextlib.AbstractContextManager["StoredTree"]):
    """The shared tree or that rank's own. Its arrays can be read until the `with` block ends."""

    def __init__(self, saved: Checkpoint, rank: int | None) -> None:
        super().__init__(TREES, saved, rank)
        self.saved = saved
        self._closing = contextlib.ExitStack()
        self._open_parts: dict[int | None, Callable[[Mapping[str, Value]], None]] = {}

    def __exit__(self, *exception: object) -> None:
        self._closing.close()

    def unread(self) -> Value:
        """The tree, with a `SavedArray` for each array."""
        with parsing_metadata(self.saved):
            layouts = [*map(_SavedLayout.parse, self._outline.get("layouts", ()))]
            sharded = {
                name: (key, layouts[index])
                for name, (key, index) in self._outline.get("sharded", {}).items()
            }

            @functools.cache
            def array(name: str) -> Value:
                kind, entry = self._kind_of(name), self._outline["arrays"][name]
                found = SavedArray(self, kind, name, entry, sharded.get(name))
                # These may be in sets and keys.
                return found.read() if isinstance(kind, NumpyScalars) else found

            return _LazyDecoder(array).decode(self._outline["root"])

    def read_into(self, tensors: Mapping[str, Value], rank: int | None = None) -> None:
        """From that rank's shard, or from beside the outline."""
        rank = self._rank if rank is None else rank
        if rank not in self._open_parts:
            if len(self._open_parts) == _MAX_OPEN_PARTS:
                self._closing.close()
                self._open_parts.clear()
            self._open_parts[rank] = self._closing.enter_context(open_part(self.saved, rank))
        self._open_parts[rank](tensors)
