"""Which parts of a DTensor or a ShardedTensor this rank has, and who saves them."""

import functools
import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from epochd._errors import Invalid

Box = tuple[slice, ...]


class Piece(NamedTuple):
    """A block of the whole tensor."""

    offsets: tuple[int, ...]
    data: torch.Tensor


@functools.cache
def _kind_of(kind: type) -> str | None:
    """By name, since importing torch.distributed.tensor is slow."""
    names = (base.__name__ for base in kind.__mro__)
    return next((name for name in names if name in ("DTensor", "ShardedTensor")), None)


def is_sharded(value: object) -> bool:
    return _kind_of(type(value)) is not None  # type: ignore[arg-type]


def is_dtensor(value: object) -> bool:
    return _kind_of(type(value)) == "DTensor"  # type: ignore[arg-type]


def local_part(tensor: Any) -> Any:  # noqa: ANN401
    """Not `to_local`, which takes ten times as long."""
    return tensor._local_tensor if is_dtensor(tensor) else tensor


def reshard(model: torch.nn.Module) -> None:
    """After a forward pass with no backward one, FSDP2 leaves gathered copies as the parameters.

    They are not the ones that the optimizer has, nor those that training goes on with.
    """
    if fsdp := sys.modules.get("torch.distributed.fsdp"):
        for layer in model.modules():
            if isinstance(layer, fsdp.FSDPModule):
                layer.reshard()


def _chunk(indices: NDArray[Any], count: int, index: int) -> NDArray[Any]:
    size = -(-len(indices) // count)
    return indices[index * size : (index + 1) * size]


def _runs_of(indices: NDArray[Any]) -> Iterator[tuple[int, slice]]:
    """Each run of consecutive indices: the first, and where the run lies among them."""
    edges = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist(), len(indices)]
    return ((int(indices[a]), slice(a, b)) for a, b in itertools.pairwise(edges) if a < b)


@functools.cache
def _find_blocks(
    shape: tuple[int, ...], placements: tuple[Any, ...], places: tuple[tuple[int, int], ...]
) -> tuple[tuple[int, ...], list[tuple[tuple[int, ...], Box]]]:
    """The local shape, and each block's offsets and place in the local tensor.

    PyTorch's own answer is always one block, though a fused weight's shard is several. `places` has
    the size of each dimension of the mesh, and this rank's index in it.
    """
    indices = [np.arange(size) for size in shape]
    for placement, (count, index) in zip(placements, places, strict=True):
        if placement.is_replicate():
            continue
        if not hasattr(placement, "dim"):
            raise Invalid(f"a DTensor has the placement {placement}; redistribute it first")
        strides = int(getattr(placement, "split_factor", 1))
        parts = (_chunk(indices[placement.dim], strides, stride) for stride in range(strides))
        indices[placement.dim] = np.concatenate([_chunk(part, count, index) for part in parts])
    blocks = [
        (tuple(first for first, _ in runs), tuple(place for _, place in runs))
        for runs in itertools.product(*map(_runs_of, indices))
    ]
    return tuple(map(len, indices)), blocks


def pieces_of(tensor: Any) -> list[Piece]:  # noqa: ANN401
    """Those that this rank has, as views. A plain tensor is its only piece."""
    if not is_sharded(tensor):
        return [Piece((0,) * tensor.ndim, tensor)]
    if not is_dtensor(tensor):
        return [
            Piece(tuple(shard.metadata.shard_offsets), shard.tensor)
            for shard in tensor.local_shards()
        ]
    mesh, local = tensor.device_mesh, local_part(tensor).detach()
    if (coordinate := mesh.get_coordinate()) is None:
        return []
    places = tuple(zip(mesh.shape, coordinate, strict=True))
    shape, blocks = _find_blocks(tuple(tensor.shape), tuple(tensor.placements), places)
    if blocks and local.shape != shape:
        raise Invalid(
            f"a DTensor of {[*tensor.shape]} under {tensor.placements} has {[*local.shape]} on "
            f"this rank, and not {[*shape]}"
        )
    return [Piece(offsets, local[box] if len(blocks) > 1 else local) for offsets, box in blocks]


def pieces_to_save(tensor: Any) -> list[Piece]:  # noqa: ANN401
    """Of ranks that have the same ones, only the first saves them."""
    if is_dtensor(tensor):
        places = zip(tensor.placements, tensor.device_mesh.get_coordinate() or (), strict=False)
        if any(index and placement.is_replicate() for placement, index in places):
            return []
    return pieces_of(tensor)


def intersect(piece: Piece, offsets: list[int], shape: list[int]) -> tuple[Box, Box] | None:
    """What a piece has in common with another block: its place in the piece, and in that block."""
    ours, theirs = [], []
    for at, size, other_at, other_size in zip(
        piece.offsets, piece.data.shape, offsets, shape, strict=True
    ):
        start, end = max(at, other_at), min(at + size, other_at + other_size)
        if start >= end:
            return None
        ours.append(slice(start - at, end - at))
        theirs.append(slice(start - other_at, end - other_at))
    return tuple(ours), tuple(theirs)


def find_rank_states(state: Mapping[str, Any], optimizer: Any) -> dict[int, dict[str, Any]]:  # noqa: ANN401
    """What an optimizer keeps for a sharded weight in plain tensors, and so for this rank alone.

    `state` is its `state_dict`. A count of steps is the same on all ranks.
    """
    weights = (each for group in optimizer.param_groups for each in group["params"])
    found = {
        index: {
            name: value
            for name, value in state["state"][index].items()
            if torch.is_tensor(value) and not is_sharded(value) and name != "step"
        }
        for index, weight in enumerate(weights)
        if is_sharded(weight) and index in state.get("state", ())
    }
    return {index: values for index, values in found.items() if values}


def put_rank_states(
    states: Mapping[int, Any], own: Mapping[int, Mapping[str, Any]], *, is_alike: bool
) -> None:
    """Into the states by index. On another number of ranks, the chief's will do for a scalar."""
    for index, values in own.items():
        if is_alike:
            states[index].update(values)
        elif names := [name for name, value in values.items() if value.ndim]:
            raise Invalid(
                f"the optimizer keeps {names[0]!r} for each rank's shard and not as a DTensor, so "
                "it cannot resume on another number of ranks; launch as before"
            )


def address_of(tensor: Any) -> int:  # noqa: ANN401
    """Of this rank's part, or 0 for a tensor with no memory of its own."""
    try:
        return int(local_part(tensor).data_ptr())
    except RuntimeError:
        return 0
