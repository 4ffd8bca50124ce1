"""Trees of NumPy and JAX arrays through `snapshot`, with no pickle.

    checkpointer = epochd.tree.Checkpointer(job)
    state = checkpointer.restore(like=state)
    for epoch in range(job.resume_at.epoch, 90):
        state = train_one_epoch(state)
        checkpointer.save(epoch, state)
    job.finish()

It works without JAX, for trees that have only NumPy's arrays.

A `Checkpointer` goes like this:

1. `restore` opens a snapshot (`_stored`), or has Orbax read an import (`_orbax`).
2. It reads each array straight to its sharding in `like`, whose containers the result gets
   (`_fitting`). A process reads only the pieces that overlap its own devices' (`_pieces`).
3. `save` flattens the tree to named arrays and pieces of arrays (`_packing`), and makes a snapshot.

What can fail:

- The saved keys, shapes or dtypes are not those of `like`: `Mismatch`. `like` is never changed.
- A value cannot be stored, or the ranks of a sharded tree are not JAX's processes: `Invalid`, from
  the first `restore` or from `save`, which then aborts that save for all ranks.
- A save fails: a warning, up to `max_failures` in a row. `Fenced` and `Lost` always raise.
- One of JAX's processes ends with any error: it exits without the others (`_processes`).
"""

import os
from collections.abc import Callable
from typing import TypeVar, overload

from epochd._adapter.exports import new_output
from epochd._adapter.failures import MAX_FAILURES
from epochd._adapter.saving import Logs, Saving
from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job
from epochd._api.series import Series
from epochd._errors import Invalid, Mismatch
from epochd._nest.codec import Value
from epochd._nest.safetensors_file import is_safetensors
from epochd._nest.store import check_exportable, is_snapshot
from epochd.tree._export import export_orbax, export_safetensors
from epochd.tree._fitting import Fitting
from epochd.tree._jax import check_release
from epochd.tree._orbax import is_orbax, read_orbax
from epochd.tree._packing import DryRun, PackedTree
from epochd.tree._processes import check_ranks, end_promptly_after_errors, is_distributed
from epochd.tree._stored import StoredTree

__all__ = ["Checkpointer", "export", "load"]

_Tree = TypeVar("_Tree")

# On import, since `join` too can fail in one process alone.
end_promptly_after_errors()


def _load(
    saved: Checkpoint, like: Value, rank: int | None, on_spanning: Callable[[], None]
) -> Value:
    if rank is None and not is_snapshot(saved):
        if not is_orbax(saved):
            raise Mismatch(
                f"checkpoint {saved.id} is neither a Checkpointer's nor Orbax's; "
                "load it yourself from job.restore().path"
            )
        return read_orbax(saved, like)
    with StoredTree(saved, rank) as stored:
        return Fitting(on_spanning).fit(like, stored.unread())


@overload
def load(saved: Checkpoint, like: None = None, *, rank: int | None = None) -> Value: ...
@overload
def load(saved: Checkpoint, like: _Tree, *, rank: int | None = None) -> _Tree: ...
def load(saved: Checkpoint, like: Value = None, *, rank: int | None = None) -> Value:
    """The shared tree that a `Checkpointer` saved, or that rank's own, in new arrays.

    `like` is a tree with the same keys, shapes and dtypes, whose classes and shardings the result
    gets. Without it, a registered JAX container comes back as a dict.
    """
    return _load(saved, like, rank, lambda: None)


def export(saved: Checkpoint, path: str | os.PathLike[str], *, rank: int | None = None) -> None:
    """Writes the shared tree, or that rank's own, with its arrays whole. One process calls it.

    A path that ends in `.safetensors` gets the arrays in one file, and any other is for Orbax.
    """
    check_exportable(saved)
    with new_output(path) as draft, StoredTree(saved, rank) as stored:
        write = export_safetensors if is_safetensors(draft) else export_orbax
        write(stored.unread(), draft)


class Checkpointer:
    """Saves and restores trees. A failed save is a warning, up to `max_failures` in a row."""

    def __init__(self, saver: Job | Series, *, max_failures: int = MAX_FAILURES) -> None:
        check_release()
        self._saver = saver
        # No traits: `load` compares the tree's names, shapes and types.
        self._saving = Saving(saver, max_failures, {})

    @overload
    def restore(self, like: None = None) -> Value: ...
    @overload
    def restore(self, like: _Tree) -> _Tree: ...
    def restore(self, like: Value = None) -> Value:
        """The newest shared tree, as from `load`, or `like` itself if nothing is saved.

        A `like` that could not be saved is refused here, before any training.
        """
        if saved := self._saver.restore():
            return _load(saved, like, None, lambda: check_ranks(self._saver))
        DryRun(self._saver, like)
        return like

    def save(
        self,
        epoch: int,
        tree: object,
        *,
        per_rank: object = None,
        step: int | None = None,
        metrics: Logs | None = None,
    ) -> None:
        """All ranks call this. It returns once the arrays are copied, so they may be donated.

        `tree` is kept from the chief, but for its arrays that are sharded across processes: each
        rank saves its pieces of those. `per_rank` is kept from every rank.
        """
        with self._saving.preparing(epoch, step):
            tensors, shard = self._pack_shared(tree)
            if per_rank is not None:
                shard |= PackedTree(self._saver, per_rank, per_rank=True).own_part()
        self._saving.snapshot(epoch, step, metrics, tensors, shard or None)

    def _pack_shared(self, tree: object) -> tuple[dict[str, Value], dict[str, Value]]:
        is_chief = self._saver.is_chief
        if not (is_chief or is_distributed()):
            return {}, {}
        if tree is None and not is_chief:
            raise Invalid(
                "each of JAX's processes saves its own pieces, so give the tree on all of them, or "
                "if there is none, give {}"
            )
        packed = PackedTree(self._saver, tree)
        return packed.own_part() if is_chief else {}, packed.spanning_pieces()
