"""DCP's writer for a snapshot."""

import copy
import io
from typing import Any

import numpy as np
import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.futures import Future

from epochd._adapter.failures import MAX_FAILURES
from epochd._adapter.saving import Logs, Saving
from epochd._api.job import Job
from epochd._api.series import Series
from epochd._errors import Invalid
from epochd._nest.codec import Value
from epochd._nest.store import pack
from epochd._torch_common.identity import part_traits
from epochd._torch_common.tensors import TORCH
from epochd.torch._dcp.base import NoPath, done
from epochd.torch._dcp.destination import Destination
from epochd.torch._dcp.index import IN_SHARDS, INDEX, key_of_bytes, key_of_chunk, make_index


def _resolve(item: WriteItem, planner: SavePlanner) -> tuple[str, Value]:
    """Only the planner knows what its bytes mean, so they are stored as they are."""
    data = planner.resolve_data(item)
    if isinstance(data, io.BytesIO):
        return key_of_bytes(item.index.fqn), np.frombuffer(data.getvalue(), np.uint8)
    return key_of_chunk(item.index), data.detach()


class StorageWriter(NoPath, storage.StorageWriter):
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
        self._destination: Destination | None = None
        self._plans: list[SavePlan] = []

    def at(
        self, epoch: int, step: int | None = None, metrics: Logs | None = None
    ) -> "StorageWriter":
        """A writer for the save at this position."""
        writer = copy.copy(self)
        writer._saving = self._saving
        writer._destination = Destination(self._saving, epoch, step, metrics)
        return writer

    def __getstate__(self) -> dict[str, Any]:
        """For the process of `async_save`, which reaches the job through the destination."""
        return {name: value for name, value in vars(self).items() if name != "_saving"}

    def set_up_storage_writer(self, is_coordinator: bool, *args: object, **kwargs: object) -> None:
        if not self._destination:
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
        assert self._destination
        self._destination.save(lambda: self._prepare(plan, planner))
        return done([])

    def finish(self, metadata: Metadata, results: list[list[storage.WriteResult]]) -> None:
        """The daemons commit, once they have every rank's part."""

    def _prepare(
        self, plan: SavePlan, planner: SavePlanner
    ) -> tuple[dict[str, Value], dict[str, Value]]:
        shard = pack(TORCH, dict(_resolve(item, planner) for item in plan.items))
        index = {INDEX: self._index(planner)}
        return (index, shard) if self._is_collective else ({INDEX: IN_SHARDS}, shard | index)

    def _index(self, planner: Any) -> Value:  # noqa: ANN401
        # With enable_plan_caching, a plan that has not changed is passed as an unusable blank.
        plans = [
            plan if getattr(plan, "usable", True) else planner.global_plan[rank]
            for rank, plan in enumerate(self._plans)
        ]
        is_flattened = getattr(planner, "flatten_state_dict", False)
        return make_index(enumerate(plans, 0 if self._is_collective else self._rank), is_flattened)
