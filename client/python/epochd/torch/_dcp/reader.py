"""DCP's reader for a snapshot, or for an import."""

import io
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.futures import Future

from epochd._api.checkpoint import Checkpoint, names_in
from epochd._errors import Invalid, Mismatch
from epochd._nest.codec import Value
from epochd._nest.store import Stored
from epochd._torch_common.tensors import TENSORS
from epochd.torch._dcp.base import NoPath, done
from epochd.torch._dcp.index import Place, read_index
from epochd.torch._dcp.shards import in_batches, read_batch


def _require_a_match(saved: Checkpoint, plans: list[LoadPlan]) -> list[LoadPlan]:
    """DCP loads nothing, and says nothing, into an empty state or with allow_partial_load."""
    if not any(plan.items for plan in plans):
        raise Mismatch(
            f"nothing in the state matches checkpoint {saved.id}; give it the keys that were saved"
        )
    return plans


def _deliver(item: ReadItem, value: Value, planner: LoadPlanner) -> None:
    if item.type == LoadItemType.BYTE_IO:
        planner.load_bytes(item, io.BytesIO(value))
        return
    if item.lengths != value.shape:
        spans = zip(item.storage_offsets, item.lengths, strict=True)
        value = value[tuple(slice(start, start + size) for start, size in spans)]
    target = planner.resolve_tensor(item).detach()
    # This returns at once if the chunk was read in place.
    target.copy_(value)
    planner.commit_tensor(item, target)


def _direct_target(place: Place, item: ReadItem, planner: LoadPlanner) -> torch.Tensor | None:
    """A whole chunk goes straight to its tensor, if the planner can give that beforehand."""
    if item.lengths != place.sizes or not getattr(planner, "supports_batched_resolve", False):
        return None
    target = planner.resolve_tensor(item).detach()
    return target if TENSORS.holds(target) else None


def _load_batch(shard: Stored, batch: dict[Place, list[ReadItem]], planner: LoadPlanner) -> None:
    into = {place: _direct_target(place, items[0], planner) for place, items in batch.items()}
    for place, value in read_batch(shard, into).items():
        for item in batch[place]:
            _deliver(item, value, planner)


class _NativeReader(FileSystemReader):
    """For a directory that DCP's own storage wrote."""

    def __init__(self, saved: Checkpoint) -> None:
        super().__init__(saved.path)
        self._saved = saved

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return _require_a_match(self._saved, super().prepare_global_plan(plans))


class StorageReader(NoPath, storage.StorageReader):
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
        self._places: dict[MetadataIndex, Place] = {}

    def read_metadata(self) -> Metadata:
        metadata, self._places = read_index(self._saved)
        return metadata

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: object, **kwargs: object
    ) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return _require_a_match(self._saved, plans)

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        wanted: dict[Place, list[ReadItem]] = {}
        for item in plan.items:
            wanted.setdefault(self._places[item.storage_index], []).append(item)
        for shard, batch in in_batches(self._saved, wanted):
            _load_batch(shard, batch, planner)
        return done(None)
