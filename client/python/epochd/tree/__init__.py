"""Trees of NumPy and JAX arrays through `snapshot`, with no pickle.

    checkpointer = epochd.tree.Checkpointer(job)
    state = checkpointer.restore(like=state)
    for epoch in range(job.resume_at.epoch, 90):
        state = train_one_epoch(state)
        checkpointer.save(epoch, state)
    job.finish()

It works without JAX, for trees that have only NumPy's arrays.

A `Checkpointer` goes like this:

1. `restore` reads a snapshot into new arrays, or has Orbax read an import (`_orbax`).
2. The result gets the containers and the devices of `like` (`_jax`).
3. `save` flattens the tree to named arrays (`epochd._nest`), and makes a snapshot.

What can fail:

- The saved keys, shapes or dtypes are not those of `like`: `Mismatch`. `like` is never changed.
- A value cannot be stored: `Invalid`, from the first `restore` or from `save`, which then aborts
  that save for all ranks.
- A save fails: a warning, up to `max_failures` in a row. `Fenced` and `Lost` always raise.
"""

from typing import TypeVar, overload

from epochd._adapter.failures import MAX_FAILURES
from epochd._adapter.saving import Logs, Saving
from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job
from epochd._api.series import Series
from epochd._errors import Mismatch
from epochd._nest.array_kinds import NUMPY_KINDS
from epochd._nest.codec import ATOMS, Node, Value, is_container, is_namedtuple, join_path
from epochd._nest.objects import Rules
from epochd._nest.store import Packed, Stored, SupportedTypes, is_snapshot, pack
from epochd.tree._jax import JaxArrays, check_release, open_node, place_like
from epochd.tree._orbax import is_orbax, read_orbax

__all__ = ["Checkpointer", "load"]

_Tree = TypeVar("_Tree")

_TREES = SupportedTypes(
    (*NUMPY_KINDS, JaxArrays()),
    ATOMS,
    Rules(),
    lambda value: node[0] if (node := open_node(value)) else None,
)


class _DryRun(Packed):
    """A walk that refuses what a save would, and leaves the arrays on their devices."""

    def encode_other(self, value: Value, path: str, depth: int) -> Node:
        is_array = hasattr(value, "sharding") and getattr(value, "is_fully_addressable", True)
        return None if is_array else super().encode_other(value, path, depth)


def _outline_of(value: Value) -> str | None:
    """What a saved value and its place in the target must agree on."""
    if is_namedtuple(value):
        return f"a namedtuple of {list(value._fields)}"
    if isinstance(value, dict):
        return f"a dict of {sorted(value, key=repr)}"
    if isinstance(value, list | tuple):
        return f"a sequence of {len(value)}"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    return None


def _shape_like(like: Value, saved: Value, path: str) -> Value:
    """Gives what was saved, in the containers and on the devices of `like`."""
    if not (like is None or is_container(like)) and (node := open_node(like)):
        children, rebuild = node
        return rebuild(_shape_like(children, saved, path).values())

    if not (wanted := _outline_of(like)):
        return saved
    if (found := _outline_of(saved)) != wanted:
        raise Mismatch(
            f"{path or 'the tree'!r} was saved as {found or type(saved).__name__}, not {wanted}; "
            "if this is another experiment, give it another job name, or join with fresh=True"
        )
    if isinstance(like, dict):
        for key, child in like.items():
            # Popping leaves the keys in the target's order.
            saved[key] = _shape_like(child, saved.pop(key), join_path(path, key))
        return saved
    if isinstance(like, list | tuple):
        keys = getattr(like, "_fields", range(len(like)))
        items = [
            _shape_like(child, item, join_path(path, key))
            for key, child, item in zip(keys, like, saved, strict=True)
        ]
        return type(like)(*items) if is_namedtuple(like) else type(like)(items)
    return place_like(like, saved)


@overload
def load(saved: Checkpoint, like: None = None, *, rank: int | None = None) -> Value: ...
@overload
def load(saved: Checkpoint, like: _Tree, *, rank: int | None = None) -> _Tree: ...
def load(saved: Checkpoint, like: Value = None, *, rank: int | None = None) -> Value:
    """The shared tree that a `Checkpointer` saved, or that rank's own, in new arrays.

    `like` is a tree with the same keys, shapes and dtypes, whose classes and shardings the result
    gets. Without it, a registered JAX container comes back as a dict.
    """
    if rank is None and not is_snapshot(saved):
        if not is_orbax(saved):
            raise Mismatch(
                f"checkpoint {saved.id} is neither a Checkpointer's nor Orbax's; "
                "load it yourself from job.restore().path"
            )
        return read_orbax(saved, like)
    return _shape_like(like, Stored(_TREES, saved, rank).read(), "")


class Checkpointer:
    """Saves and restores trees. A failed save is a warning, up to `max_failures` in a row."""

    def __init__(self, saver: Job | Series, *, max_failures: int = MAX_FAILURES) -> None:
        check_release()
        self._saver = saver
        self._rank = saver.rank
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
            return load(saved, like)
        _DryRun(_TREES, like)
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
        """All ranks call this. `tree` is kept from the chief, and `per_rank` from every rank."""
        with self._saving.preparing(epoch, step):
            tensors = pack(_TREES, tree) if self._rank == 0 else {}
            shard = None if per_rank is None else pack(_TREES, per_rank)
        self._saving.snapshot(epoch, step, metrics, tensors, shard)
