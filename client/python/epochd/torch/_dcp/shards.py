"""Reading the chunks and values of the shards, a batch at a time."""

import io
from collections.abc import Iterator, Mapping
from typing import TypeVar

import torch

from epochd._api.checkpoint import Checkpoint
from epochd._nest.codec import Value
from epochd._nest.store import Packed, Stored, Target
from epochd._torch_common.tensors import TORCH
from epochd.torch._dcp.index import Place

# Bounds the memory for chunks that cannot be read in place. A larger chunk is a batch by itself.
BATCH_BYTES = 64 << 20

_Item = TypeVar("_Item")


def in_batches(
    saved: Checkpoint, wanted: Mapping[Place, _Item]
) -> Iterator[tuple[Stored, dict[Place, _Item]]]:
    by_rank: dict[int, list[Place]] = {}
    for place in wanted:
        by_rank.setdefault(place.rank, []).append(place)
    for rank, places in by_rank.items():
        shard, nbytes = Stored(TORCH, saved, rank), 0
        batch: dict[Place, _Item] = {}
        for place in places:
            if batch and nbytes + place.nbytes > BATCH_BYTES:
                yield shard, batch
                batch, nbytes = {}, 0
            batch[place] = wanted[place]
            nbytes += place.nbytes
        yield shard, batch


def _as_planner_wrote(place: Place, value: Value) -> Value:
    if place.sizes is not None:
        return value
    if not place.is_decoded:
        return value.tobytes()
    torch.save(value, pickled := io.BytesIO())
    return pickled.getvalue()


def read_batch(shard: Stored, into: Mapping[Place, torch.Tensor | None]) -> dict[Place, Value]:
    """A tensor for each chunk, which is the given one if that fits, and bytes for each value."""
    by_key = {place.key: tensor for place, tensor in into.items()}
    values = shard.pick(by_key, Target(Packed(TORCH, by_key)))
    return {place: _as_planner_wrote(place, values[place.key]) for place in into}
