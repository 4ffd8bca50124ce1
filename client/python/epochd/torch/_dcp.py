"""torch.distributed.checkpoint (DCP) on snapshots.

Each rank's shard is a dict of the chunks and values that DCP's plan gave that rank. The chief's
part is an index, in JSON, of which rank has what, so that a reader opens only the shards it needs.
Without collectives no rank knows that, and each shard has an index of its own.

DCP passes an exception in any of these methods on to all ranks, as a CheckpointException.
"""

import copy
import io
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import (
    LoadItemType,
    LoadPlan,
    LoadPlanner,
    ReadItem,
    SavePlan,
    SavePlanner,
)
from torch.futures import Future

from epochd._adapter.failures import MAX_FAILURES
from epochd._adapter.saving import Logs, Saving
from epochd._api.checkpoint import Checkpoint, names_in
from epochd._api.job import Job
from epochd._api.series import Series
from epochd._binding.arrays import dtype_name
from epochd._errors import Invalid, Mismatch
from epochd._nest.codec import Value
from epochd._nest.store import (
    Packed,
    Stored,
    Target,
    pack,
    parsing_metadata,
    read_document,
    to_document,
)
from epochd._torch_common.identity import part_traits
from epochd._torch_common.tensors import TORCH, to_dtype

_INDEX = "__epochd_dcp__"


def _key_of(index: MetadataIndex) -> str:
    """The name, and for a chunk where it starts. Only a key with offsets ends in a bracket."""
    if index.offset is None or (not any(index.offset) and not index.fqn.endswith("]")):
        return index.fqn
    return f"{index.fqn}{list(index.offset)}"


def _done(result: Value) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _make_index(plans: Iterable[tuple[int, SavePlan]], is_flattened: bool) -> dict[str, Any]:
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
    return index


def _read_index(saved: Checkpoint) -> dict[str, Any]:
    index = read_document(saved, None, _INDEX, "a StorageWriter")
    if not index.get("in_shards"):
        return index
    index, own = _make_index((), False), dist.get_rank() if dist.is_initialized() else 0
    # Of what several ranks have saved, the last one here counts.
    for rank in sorted(range(saved.world_size), key=lambda rank: rank == own):
        part = read_document(saved, rank, _INDEX, "a StorageWriter")
        for name, tensor in part["tensors"].items():
            chunks = index["tensors"].get(name, {}).get("chunks", []) + tensor["chunks"]
            by_offsets = {tuple(chunk[1]): chunk for chunk in chunks}
            index["tensors"][name] = tensor | {"chunks": [*by_offsets.values()]}
        index["values"] |= part["values"]
        index["paths"] |= part["paths"]
    return index


def _require_a_match(saved: Checkpoint, plans: list[LoadPlan]) -> list[LoadPlan]:
    """DCP loads nothing, and says nothing, into an empty state or with allow_partial_load."""
    if not any(plan.items for plan in plans):
        raise Mismatch(
            f"nothing in the state matches checkpoint {saved.id}; give it the keys that were saved"
        )
    return plans


class _NoPath:
    """DCP's `checkpoint_id` names a path, which a checkpoint here does not have."""

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None:
            raise Invalid("give no checkpoint_id: the job and the position name a checkpoint")

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return False


class StorageWriter(_NoPath, storage.StorageWriter):
    """Make one, and then `dcp.save(state, storage_writer=writer.at(epoch))` for each save.

    A failed snapshot is a warning, up to `max_failures` in a row. `model` and `optimizer` are not
    saved from here: they identify the experiment, so that another's backup is refused.
    """

    def __init__(
        self,
        saver: Job | Series,
        *,
        model: torch.nn.Module | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        max_failures: int = MAX_FAILURES,
    ) -> None:
        self._rank, self._world_size = saver.rank, saver.world_size
        traits = part_traits({"model": model, "optimizer": optimizer})
        self._saving = Saving(saver, max_failures, traits)
        self._saving.check_identity()
        self._is_collective = True
        self._position: tuple[int, int | None] | None = None
        self._metrics: Logs | None = None
        self._plans: list[SavePlan] = []

    def at(
        self, epoch: int, step: int | None = None, metrics: Logs | None = None
    ) -> "StorageWriter":
        """A writer for the save at this position."""
        writer = copy.copy(self)
        writer._position, writer._metrics = (epoch, step), metrics
        return writer

    def set_up_storage_writer(self, is_coordinator: bool, *args: object, **kwargs: object) -> None:
        if not self._position:
            raise Invalid("the save has no position; give storage_writer=writer.at(epoch)")
        if (rank := kwargs.get("rank", self._rank)) != self._rank:
            raise Invalid(f"rank {self._rank} of the job is rank {rank} of the process group")
        self._is_collective = bool(kwargs.get("use_collectives", True))

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        if self._is_collective and len(plans) != self._world_size:
            raise Invalid(
                f"the plan covers {len(plans)} of the job's {self._world_size} ranks; "
                "save with a process group of them all"
            )
        self._plans = plans
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[storage.WriteResult]]:
        assert self._position
        epoch, step = self._position
        with self._saving.preparing(epoch, step):
            items = {_key_of(item.index): planner.resolve_data(item) for item in plan.items}
            shard = pack(TORCH, {key: self._unwrap(data) for key, data in items.items()})
            index = to_document(self._index(planner))
            if not self._is_collective:
                shard[_INDEX], index = index, to_document({"in_shards": True}, 2)
        self._saving.snapshot(epoch, step, self._metrics, {_INDEX: index}, shard)
        return _done([])

    def finish(self, metadata: Metadata, results: list[list[storage.WriteResult]]) -> None:
        """The daemons commit, once they have every rank's part."""

    @staticmethod
    def _unwrap(data: torch.Tensor | io.BytesIO) -> Value:
        """The planner has just pickled each value that is no tensor, in this very process."""
        if isinstance(data, io.BytesIO):
            return torch.load(io.BytesIO(data.getvalue()), weights_only=False)
        return data

    def _index(self, planner: Any) -> dict[str, Any]:  # noqa: ANN401
        # With enable_plan_caching, a plan that has not changed is passed as an unusable blank.
        plans = [
            plan if getattr(plan, "usable", True) else planner.global_plan[rank]
            for rank, plan in enumerate(self._plans)
        ]
        is_flattened = getattr(planner, "flatten_state_dict", False)
        return _make_index(enumerate(plans, 0 if self._is_collective else self._rank), is_flattened)


class _NativeReader(FileSystemReader):
    """For a directory that DCP's own storage wrote."""

    def __init__(self, saved: Checkpoint) -> None:
        super().__init__(saved.path)
        self._saved = saved

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return _require_a_match(self._saved, super().prepare_global_plan(plans))


class StorageReader(_NoPath, storage.StorageReader):
    """For `dcp.load(state, storage_reader=StorageReader(saved))`, on any number of ranks."""

    def __new__(cls, saved: Checkpoint) -> Any:  # noqa: ANN401
        if not isinstance(saved, Checkpoint):
            raise Invalid(
                f"a StorageReader needs a Checkpoint, not {saved!r}; "
                "if restore() gives None, nothing is saved, so skip the load"
            )
        is_native = any(name.endswith(".metadata") for name in names_in(saved))
        return _NativeReader(saved) if is_native else super().__new__(cls)

    def __init__(self, saved: Checkpoint) -> None:
        self._saved = saved
        # For each chunk and value: the rank that saved it, and a chunk's size.
        self._places: dict[MetadataIndex, tuple[int, torch.Size | None]] = {}

    def read_metadata(self) -> Metadata:
        items: dict[str, TensorStorageMetadata | BytesStorageMetadata] = {}
        with parsing_metadata(self._saved):
            index = _read_index(self._saved)
            for name, tensor in index["tensors"].items():
                chunks = []
                for rank, offsets, sizes in tensor["chunks"]:
                    chunks.append(ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)))
                    self._places[MetadataIndex(name, offsets)] = (rank, torch.Size(sizes))
                properties = TensorProperties(to_dtype(tensor["dtype"]))
                items[name] = TensorStorageMetadata(properties, torch.Size(tensor["size"]), chunks)
            for name, rank in index["values"].items():
                items[name] = BytesStorageMetadata()
                self._places[MetadataIndex(name)] = (rank, None)
            paths = {name: tuple(path) for name, path in index["paths"].items()}
        return Metadata(items, planner_data=paths or None)

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: object, **kwargs: object
    ) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return _require_a_match(self._saved, plans)

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        by_rank = defaultdict(list)
        for item in plan.items:
            by_rank[self._places[item.storage_index][0]].append(item)
        for rank, items in by_rank.items():
            self._read_shard(rank, items, planner)
        return _done(None)

    def _read_shard(self, rank: int, items: list[ReadItem], planner: LoadPlanner) -> None:
        keys = [_key_of(item.storage_index) for item in items]
        # Whole chunks go straight to their tensors, if the planner can give those beforehand.
        into = {
            key: planner.resolve_tensor(item)
            for key, item in zip(keys, items, strict=True)
            if getattr(planner, "supports_batched_resolve", False)
            and item.lengths == self._places[item.storage_index][1]
        }
        values = Stored(TORCH, self._saved, rank).pick(keys, Target(Packed(TORCH, into)))
        for key, item in zip(keys, items, strict=True):
            if item.type == LoadItemType.BYTE_IO:
                # The planner unpickles what it is given, so it only ever gets our own pickle.
                pickled = io.BytesIO()
                torch.save(values[key], pickled)
                planner.load_bytes(item, io.BytesIO(pickled.getvalue()))
            else:
                spans = zip(item.storage_offsets, item.lengths, strict=True)
                piece = values[key][tuple(slice(start, start + size) for start, size in spans)]
                target = planner.resolve_tensor(item).detach()
                # This returns at once if the chunk was read in place.
                target.copy_(piece)
                planner.commit_tensor(item, target)
