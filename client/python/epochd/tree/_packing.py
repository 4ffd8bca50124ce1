"""A tree as the tensors of a snapshot.

An array that is not sharded is stored whole, beside the tree's outline. A sharded one is stored as
the pieces that its devices have, each once. Those lie beside the outline too if one process has
them all, and otherwise in the shards of the ranks that have them.
"""

import functools
import sys
from collections.abc import Iterator
from typing import Any

from epochd._api.series import Saver
from epochd._nest.codec import Node, Value, refuse
from epochd._nest.store import Packed
from epochd.tree._jax import NUMPY, TREES, OnDevices
from epochd.tree._pieces import Box, name_of_piece, owner_of_piece
from epochd.tree._processes import check_ranks
from epochd.tree._shardings import (
    Layout,
    describe,
    layout_of,
    processes_of,
    spans_processes,
    target_of,
)


def _fetch(shards: dict[str, tuple[Value, tuple[int, ...]]]) -> dict[str, Value]:
    """Takes each with its data's shape. On a CPU this gives views of JAX's own memory."""
    for shard, _ in shards.values():
        shard.copy_to_host_async()
    return {
        name: NUMPY.take(shard, name)[1].reshape(shape) for name, (shard, shape) in shards.items()
    }


class PackedTree(Packed):
    """A tree, walked. That refuses what cannot be saved, and leaves the arrays on their devices."""

    def __init__(self, saver: Saver, tree: Value, *, per_rank: bool = False) -> None:
        super().__init__(TREES, tree)
        self._rank = saver.rank
        # A rank's shard may hold pieces of both its own tree and the shared one.
        self._prefix = "__own__" if per_rank else "__shared__"
        self._on_devices = {
            name: data for name, data in self.arrays.items() if isinstance(data, OnDevices)
        }
        self._spanning = {name for name in self._on_devices if self._spans(name, per_rank)}
        if self._spanning:
            check_ranks(saver)

    def own_part(self) -> dict[str, Value]:
        """The outline, and the arrays that need no other process."""
        shards, sharded = {}, {}
        # Arrays of one shape and sharding share theirs, by its index.
        layouts: dict[object, tuple[int, Node]] = {}
        for name, data in self._on_devices.items():
            del self.arrays[name]
            if not (key := self._keys.get(name)):
                # If NumPy saw a replicated array itself, JAX 0.5 would no longer donate it.
                shards[name] = (data.plain.addressable_data(0), data.shape)
                continue
            if name not in self._spanning:
                shards |= {
                    name_of_piece(key, box): (shard, box.sizes) for box, shard in self._local(name)
                }
            array = self.originals[name]
            if (alike := (array.sharding, array.shape, data.shape)) not in layouts:
                layouts[alike] = (len(layouts), self._describe(name))
            sharded[name] = (key, layouts[alike][0])
        self.arrays |= _fetch(shards)
        if not sharded:
            return self.tensors()
        return self.tensors(sharded=sharded, layouts=[layout for _, layout in layouts.values()])

    def spanning_pieces(self) -> dict[str, Value]:
        """This rank's share of the arrays that are sharded across processes."""
        return _fetch(
            {
                name_of_piece(key, box): (shard, box.sizes)
                for name, key in self._keys.items()
                if name in self._spanning
                for box, shard in self._local(name)
                if owner_of_piece(key, self._layout(name).holders[box]) == self._rank
            }
        )

    def _spans(self, name: str, per_rank: bool) -> bool:
        if not spans_processes(sharding := self.originals[name].sharding):
            return False
        if per_rank:
            raise refuse(name, "it is sharded across processes, so it belongs in the shared tree")
        if len(processes_of(sharding)) == 1:
            # Which cannot tell it from an array of which the chief has its own.
            raise refuse(name, "only another process has it, which must save it in per_rank")
        return True

    @functools.cached_property
    def _keys(self) -> dict[str, str]:
        """Names for the sharded arrays, on which ranks agree whatever the order of their dicts."""
        names: dict[str, str] = {}
        for name in self._on_devices:
            if name in self._spanning or len(self._layout(name).holders) > 1:
                key = f"{self._prefix}{min([name, *self.entries[name][-1]])!a}"
                while key in names:
                    key += "~"
                names[key] = name
        return {name: key for key, name in names.items()}

    def _layout(self, name: str) -> Layout:
        array = self.originals[name]
        return layout_of(array.sharding, array.shape, self._on_devices[name].shape)

    def _local(self, name: str) -> Iterator[tuple[Box, Value]]:
        boxes, plain = self._layout(name).boxes, self._on_devices[name].plain
        yield from {boxes[shard.device]: shard.data for shard in plain.addressable_shards}.items()

    def _describe(self, name: str) -> dict[str, Any]:
        holders = self._layout(name).holders
        return {
            "pieces": [*holders],
            "holders": [*holders.values()] if name in self._spanning else None,
            "sharding": describe(self.originals[name].sharding),
        }


class DryRun(PackedTree):
    """Refuses what a save would, of a tree whose arrays may be abstract."""

    def __init__(self, saver: Saver, like: Value) -> None:
        self._saver = saver
        super().__init__(saver, like)

    def encode_other(self, value: Value, path: str, depth: int) -> Node:
        if not isinstance(value, getattr(sys.modules.get("jax"), "ShapeDtypeStruct", ())):
            return super().encode_other(value, path, depth)
        if (sharding := target_of(value)) and spans_processes(sharding):
            check_ranks(self._saver)
        return None
