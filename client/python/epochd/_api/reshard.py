"""Divides the shards of a snapshot among another number of ranks, as parameter servers need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from epochd._api.checkpoint import Checkpoint
from epochd._binding import native
from epochd._errors import Invalid, Mismatch

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Arrays = dict[str, NDArray[Any]]


def owner_of(name: str, world_size: int) -> int:
    """The rank that a dense tensor belongs to: XXH3-64 of its name, modulo the world size."""
    encoded = native.to_text(name, "a tensor's name")
    owner: int = native.library().epochd_owner_of(
        encoded, native.to_integer(world_size, "the world size")
    )
    if owner < 0:
        raise Invalid(f"the world size is {world_size}; it must be at least 1")
    return owner


def _own_rows(shard: Arrays, embeddings: Mapping[str, str], rank: int, world_size: int) -> Arrays:
    rows = {}
    for table, ids_name in embeddings.items():
        if table not in shard and ids_name not in shard:
            continue
        ids, values = shard.get(ids_name), shard.get(table)
        if (
            ids is None
            or values is None
            or ids.dtype.kind not in "iu"
            or ids.shape != values.shape[:1]
            or not ids.ndim
        ):
            raise Mismatch(
                f"in each shard, {ids_name!r} must hold one integer for each row of {table!r}"
            )
        mine = (ids.astype(ids.dtype.kind + "8") % world_size) == rank
        rows[table], rows[ids_name] = values[mine], ids[mine]
    return rows


def _join_rows(pieces: list[Arrays], embeddings: Mapping[str, str]) -> Arrays:
    import numpy as np

    joined = {}
    for table, ids_name in embeddings.items():
        having = [piece for piece in pieces if table in piece]
        if not having:
            raise Mismatch(f"no shard has a tensor {table!r}")
        ids = np.concatenate([piece[ids_name] for piece in having])
        joined[ids_name], order = np.unique(ids, return_index=True)
        if len(order) < len(ids):
            raise Mismatch(f"{ids_name!r} has an id twice, so the row to use is in doubt")
        joined[table] = np.concatenate([piece[table] for piece in having])[order]
    return joined


def reshard(
    checkpoint: Checkpoint,
    rank: int,
    world_size: int,
    *,
    embeddings: Mapping[str, str] | None = None,
) -> Arrays:
    """That rank's share of the tensors in all shards.

    `embeddings` maps the name of each table to that of the tensor with its rows' ids. A row goes to
    the rank that is its id modulo `world_size`, in the order of the ids. Every other tensor goes
    whole to `owner_of` its name.
    """
    if not 0 <= rank < world_size:
        raise Invalid(f"the rank is {rank}; it must be from 0 to {world_size - 1}")
    embeddings = embeddings or {}
    by_row = {*embeddings, *embeddings.values()}
    dense: Arrays = {}
    pieces = []
    for saved_rank in range(checkpoint.world_size):
        shard = checkpoint.shard_tensors(
            saved_rank, where=lambda name: name in by_row or owner_of(name, world_size) == rank
        )
        pieces.append(_own_rows(shard, embeddings, rank, world_size))
        for name in shard.keys() - by_row:
            if name in dense:
                raise Mismatch(
                    f"tensor {name!r} is in several shards; if it is a table, name it in embeddings"
                )
            dense[name] = shard[name]
    return dense | _join_rows(pieces, embeddings)
