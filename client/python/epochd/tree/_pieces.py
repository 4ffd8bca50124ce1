"""The pieces of a sharded array: where each lies, who saves it, and under what name."""

import functools
import math
import zlib
from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple

# Of one shape and sharding each. A model has far fewer.
CACHED_LAYOUTS = 1024


class Box(NamedTuple):
    """A rectangular part of an array."""

    starts: tuple[int, ...]
    sizes: tuple[int, ...]

    @classmethod
    def of_index(cls, index: Sequence[slice | int], shape: Sequence[int]) -> "Box":
        """It has all of the axes that the index leaves out. Only `pmap` indexes with numbers."""
        slices = [part if isinstance(part, slice) else slice(part, part + 1) for part in index]
        slices += [slice(None)] * (len(shape) - len(index))
        spans = [range(size)[part] for part, size in zip(slices, shape, strict=True)]
        return cls(tuple(span.start for span in spans), tuple(map(len, spans)))

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    def overlap(self, other: "Box") -> "Box":
        starts = tuple(map(max, self.starts, other.starts))
        ends = map(min, self._ends(), other._ends())
        return Box(starts, tuple(max(end - at, 0) for at, end in zip(starts, ends, strict=True)))

    def within(self, outer: "Box") -> tuple[slice | EllipsisType, ...]:
        """Its index in an array that holds `outer`. The ellipsis makes even one element a view."""
        spans = zip(self.starts, self._ends(), outer.starts, strict=True)
        return (*(slice(start - origin, end - origin) for start, end, origin in spans), ...)

    def _ends(self) -> list[int]:
        return [start + size for start, size in zip(self.starts, self.sizes, strict=True)]


def name_of_piece(key: str, box: Box) -> str:
    return f"{key}{list(box.starts)}"


def owner_of_piece(key: str, holders: Sequence[int]) -> int:
    """Spreads the arrays over the ranks that have replicas, which need not talk to agree."""
    return holders[zlib.crc32(key.encode()) % len(holders)]


@functools.lru_cache(CACHED_LAYOUTS)
def find_overlaps(pieces: tuple[Box, ...], wanted: tuple[Box, ...]) -> dict[Box, dict[Box, Box]]:
    """For each piece that is needed: the wanted boxes that it overlaps, and where."""
    found: dict[Box, dict[Box, Box]] = {}
    for box in wanted:
        overlaps = {piece: common for piece in pieces if (common := piece.overlap(box)).size}
        if sum(common.size for common in overlaps.values()) != box.size:
            raise ValueError(f"the pieces of an array do not make up its {box}")
        for piece, common in overlaps.items():
            found.setdefault(piece, {})[box] = common
    return found
