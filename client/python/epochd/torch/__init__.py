"""PyTorch's state through `snapshot`.

    checkpointer = epochd.torch.Checkpointer(job, model=model, optimizer=optimizer)
    checkpointer.restore()
    for epoch in range(job.resume_at.epoch, 90):
        train_one_epoch()
        checkpointer.save(epoch)
    job.finish()

`StorageWriter` and `StorageReader` are for sharded state, through torch.distributed.checkpoint.

A `Checkpointer` goes like this:

1. `restore` identifies the experiment from the parts, and restores the job.
2. It loads the parts (`_loading`) from a snapshot, or from imported files (`_imported`).
3. `save` takes each part's state (`_parts`), flattens it to named tensors (`epochd._nest`), and
   makes a snapshot. With `overlap`, the optimizer's next step waits for the copy (`overlap`).

What can fail:

- The backup is of another experiment, or a part refuses its state: `Mismatch`, and the parts are
  put back as they were.
- The checkpoint is of another number of ranks: a warning, and only the shared parts are loaded.
- A value cannot be stored: `Invalid`, from the first `restore` or from `save`, which then aborts
  that save for all ranks.
- A save fails: a warning, up to `max_failures` in a row. `Fenced` and `Lost` always raise.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from epochd._adapter.exports import new_output
from epochd._adapter.failures import MAX_FAILURES
from epochd._adapter.saving import Logs, Saving
from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job
from epochd._api.series import Series
from epochd._errors import Invalid
from epochd._log import warn
from epochd._nest.safetensors_file import is_safetensors
from epochd._nest.store import Packed, Stored, check_exportable, has_outline, is_snapshot
from epochd._torch_common.identity import part_traits
from epochd._torch_common.overlap import Overlap
from epochd._torch_common.tensors import TORCH
from epochd.torch._export import export_states
from epochd.torch._imported import read_files
from epochd.torch._loading import Loading
from epochd.torch._parts import (
    DefaultGenerators,
    DictMemory,
    Part,
    check_part,
    check_storable,
    states_to_save,
    with_inner_parts,
)

if TYPE_CHECKING:
    from epochd.torch._dcp.reader import StorageReader
    from epochd.torch._dcp.writer import StorageWriter

__all__ = ["Checkpointer", "StorageReader", "StorageWriter", "export", "load"]


class Checkpointer:
    """Saves and restores named parts, such as `model=` and `optimizer=`, which all ranks share.

    A part is an object with `state_dict` and `load_state_dict`, a random generator, or a dict.
    Those in `per_rank` are kept from every rank, as are the default random generators unless `rng`
    is false. A failed save is a warning, up to `max_failures` in a row.

    With `overlap`, `save` returns at once, and the optimizer's next step waits for the copy. That
    is done only for the tensors that have been seen to change in such steps alone.
    """

    def __init__(
        self,
        saver: Job | Series,
        /,
        *,
        per_rank: Mapping[str, Part] | None = None,
        rng: bool = True,
        overlap: bool = False,
        max_failures: int = MAX_FAILURES,
        **shared: Part,
    ) -> None:
        self._saver = saver
        self._rank, self._world_size = saver.rank, saver.world_size
        own = dict(per_rank or {})
        for name, part in (*shared.items(), *own.items()):
            check_part(name, part)
        self._shared = shared = with_inner_parts(shared, own | shared)
        self._own = with_inner_parts(own, own | shared)
        # What a state may refer to, as a scheduler may to its optimizer.
        self._parts = self._own | shared
        self._saving = Saving(saver, max_failures, part_traits(self._parts))
        self._overlap = Overlap(saver, [*shared.values(), *self._own.values()]) if overlap else None
        if rng:
            if "rng" in self._own:
                raise Invalid("the name 'rng' in per_rank is taken; choose another, or rng=False")
            self._own["rng"] = DefaultGenerators()
        self._memory: dict[bool, DictMemory] = {}

    def restore(
        self,
        *,
        best: bool = False,
        id: int | None = None,  # noqa: A002
        epoch: int | None = None,
        step: int | None = None,
    ) -> Checkpoint | None:
        """As `Job.restore`, and loads every part. If nothing is saved or fits, it changes none.

        A state that could not be saved is refused here, before any training.
        """
        self._saving.identify()
        self._note_memory()
        saved = self._saver.restore(best=best, id=id, epoch=epoch, step=step)
        if not saved:
            check_storable(self._shared, self._parts)
            check_storable(self._own, self._parts)
            return None

        loading = Loading(saved, self._parts)
        own = self._own if saved.world_size == self._world_size else {}
        if is_snapshot(saved):
            loading.add_stored(self._shared, None)
            loading.add_stored(own, self._rank)
            reason = f"is of {saved.world_size} ranks, not {self._world_size}"
        else:
            states = read_files(saved, self._shared, own.keys() & self._parts.keys())
            own = {name: part for name, part in own.items() if name in states}
            loading.add_states(self._shared | own, states)
            reason = "is from torch.save, with no state for each rank"
        loading.load()
        if left := [name for name in self._own if name not in own]:
            warn(f"checkpoint {saved.id} {reason}, so these are not restored: {', '.join(left)}")
        return saved

    def save(self, epoch: int, step: int | None = None, metrics: Logs | None = None) -> None:
        """All ranks call this. A value that cannot be stored raises `Invalid` at once."""
        with self._saving.preparing(epoch, step):
            shared = states_to_save(self._shared, per_rank=False)
            own = states_to_save(self._own, per_rank=True)
            self._note_memory()
            tensors = self._pack(shared, per_rank=False) if self._rank == 0 else {}
            shard = self._pack(own, per_rank=True) if own else None
            overlap = self._overlap.find_fenced(tensors, shard or {}) if self._overlap else ()
        self._saving.snapshot(epoch, step, metrics, tensors, shard, overlap=overlap)

    def _note_memory(self) -> None:
        """Not at construction, when the program may have yet to fill its dicts."""
        self._memory = self._memory or {
            False: DictMemory(self._shared, self._parts),
            True: DictMemory(self._own, self._parts),
        }

    def _pack(self, states: dict[str, Any], *, per_rank: bool) -> dict[str, Any]:
        packed = Packed(TORCH, states, self._parts)
        return packed.tensors(self._memory[per_rank].find_replaced(packed))


def load(saved: Checkpoint, *, rank: int | None = None) -> dict[str, Any]:
    """The states that a `Checkpointer` saved, by name: the shared ones, or that rank's own."""
    states: dict[str, Any] = Stored(TORCH, saved, rank).read()
    return states


def export(saved: Checkpoint, path: str | os.PathLike[str], *, rank: int | None = None) -> None:
    """Writes what PyTorch itself would have. One process calls it.

    That is a DCP directory for a `StorageWriter`'s checkpoint, and for a `Checkpointer`'s a file
    from `torch.save` of what `load` gives. A path that ends in `.safetensors` gets the tensors.
    """
    check_exportable(saved)
    with new_output(path) as draft:
        if has_outline(saved):
            export_states(saved, draft, rank)
            return
        if rank is not None:
            raise Invalid("only a Checkpointer saves states for each rank; give no rank")
        from epochd.torch._dcp.export import export_directory, export_safetensors

        (export_safetensors if is_safetensors(draft) else export_directory)(saved, draft)


def __getattr__(name: str) -> object:
    """Importing torch.distributed.checkpoint is slow, and some builds lack it."""
    if name not in ("StorageReader", "StorageWriter"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from epochd.torch._dcp import reader, writer

    return reader.StorageReader if name == "StorageReader" else writer.StorageWriter
