"""The index of what each rank has saved, and the keys in a shard."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import SavePlan

from epochd._api.checkpoint import Checkpoint
from epochd._binding.arrays import dtype_name
from epochd._nest.store import parsing_metadata, read_document, to_document
from epochd._torch_common.tensors import to_dtype

INDEX = "__epochd_dcp__"
# What the chief's part has in its place after a save without collectives.
IN_SHARDS = to_document({"in_shards": True}, 2)


class Place(NamedTuple):
    """Where a chunk or a value is stored."""

    rank: int
    key: str
    nbytes: int = 0  # of a chunk
    sizes: torch.Size | None = None  # of a chunk
    # Version 1 has the value itself, and not the bytes that the planner made of it.
    is_decoded: bool = False


def key_of_chunk(index: MetadataIndex) -> str:
    """The name, and where it starts. Only a key with offsets ends in a digit and a bracket."""
    if index.offset is None or (not any(index.offset) and not index.fqn.endswith("]")):
        return index.fqn
    return f"{index.fqn}{list(index.offset)}"


def key_of_bytes(name: str) -> str:
    return f"{name}[bytes]"


def make_index(plans: Iterable[tuple[int, SavePlan]], is_flattened: bool) -> NDArray[np.uint8]:
    """From the plans, since DCP hands over its own metadata only after all ranks have written."""
    index: dict[str, Any] = {"tensors": {}, "values": {}, "paths": {}}
    for rank, plan in plans:
        index["paths"] |= plan.planner_data if is_flattened else {}
        for item in plan.items:
            if data := item.tensor_data:
                whole = {"dtype": dtype_name(data.properties.dtype), "size": data.size}
                tensor = index["tensors"].setdefault(item.index.fqn, whole | {"chunks": []})
                tensor["chunks"].append((rank, data.chunk.offsets, data.chunk.sizes))
            else:
                index["values"][item.index.fqn] = rank
    return to_document(index, 2 if index["values"] else 1)


def _merged_index(saved: Checkpoint) -> dict[str, Any]:
    index = read_document(saved, None, INDEX, "a StorageWriter")
    if not index.get("in_shards"):
        return index
    index |= {"tensors": {}, "values": {}, "paths": {}}
    own = dist.get_rank() if dist.is_initialized() else 0
    # Of what several ranks have saved, the last one here counts.
    for rank in sorted(range(saved.world_size), key=lambda rank: rank == own):
        part = read_document(saved, rank, INDEX, "a StorageWriter")
        for name, tensor in part["tensors"].items():
            chunks = index["tensors"].get(name, {}).get("chunks", []) + tensor["chunks"]
            by_offsets = {tuple(chunk[1]): chunk for chunk in chunks}
            index["tensors"][name] = tensor | {"chunks": [*by_offsets.values()]}
        index["values"] |= part["values"]
        index["paths"] |= part["paths"]
    return index


def read_index(saved: Checkpoint) -> tuple[Metadata, dict[MetadataIndex, Place]]:
    items: dict[str, TensorStorageMetadata | BytesStorageMetadata] = {}
    places = {}
    with parsing_metadata(saved):
        index = _merged_index(saved)
        for name, tensor in index["tensors"].items():
            chunks, dtype = [], to_dtype(tensor["dtype"])
            for rank, offsets, sizes in tensor["chunks"]:
                chunks.append(chunk := ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)))
                at, nbytes = MetadataIndex(name, offsets), chunk.sizes.numel() * dtype.itemsize
                places[at] = Place(rank, key_of_chunk(at), nbytes, chunk.sizes)
            size = torch.Size(tensor["size"])
            items[name] = TensorStorageMetadata(TensorProperties(dtype), size, chunks)
        is_decoded = index["version"] == 1
        for name, rank in index["values"].items():
            items[name] = BytesStorageMetadata()
            key = name if is_decoded else key_of_bytes(name)
            places[MetadataIndex(name)] = Place(rank, key, is_decoded=is_decoded)
        paths = {name: tuple(path) for name, path in index["paths"].items()}
    return Metadata(items, planner_data=paths or None), places
