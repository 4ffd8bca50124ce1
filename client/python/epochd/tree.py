"""Trees of NumPy and JAX arrays through `snapshot`, with no pickle.

    checkpointer = epochd.tree.Checkpointer(job)
    state = checkpointer.restore(like=state)
    for epoch in range(job.resume_at.epoch, 90):
        state = train_one_epoch(state)
        checkpointer.save(epoch, state)

It works without JAX, for trees that have only NumPy's arrays.
"""

from typing import TypeVar, overload

from ._adapter import MAX_FAILURES, Patience
from ._backup import Metrics
from ._checkpoint import Checkpoint
from ._errors import Mismatch
from ._jax import JaxArrays, open_node, place_like
from ._job import Job
from ._nest import ATOMS, Value, is_container, is_namedtuple, join_path
from ._nest_kinds import NUMPY_KINDS
from ._nest_store import Dialect, Stored, pack, preparing
from ._series import Series

__all__ = ["Checkpointer", "load"]

_Tree = TypeVar("_Tree")

_TREES = Dialect(
    (*NUMPY_KINDS, JaxArrays()),
    ATOMS,
    lambda value: node[0] if (node := open_node(value)) else None,
)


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
            f"{path or 'the tree'!r} was saved as {found or type(saved).__name__}, not {wanted}"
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
    return _shape_like(like, Stored(_TREES, saved, rank).read(), "")


class Checkpointer:
    """Saves and restores trees. A failed save is a warning, up to `max_failures` in a row."""

    def __init__(self, saver: Job | Series, *, max_failures: int = MAX_FAILURES) -> None:
        self._saver = saver
        self._rank = saver.rank
        self._patience = Patience(saver, max_failures)

    @overload
    def restore(self, like: None = None) -> Value: ...
    @overload
    def restore(self, like: _Tree) -> _Tree: ...
    def restore(self, like: Value = None) -> Value:
        """The newest shared tree, as from `load`, or `like` itself if nothing is saved."""
        saved = self._saver.restore()
        return load(saved, like) if saved else like

    def save(
        self,
        epoch: int,
        tree: object,
        *,
        per_rank: object = None,
        step: int | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        """All ranks call this. `tree` is kept from the chief, and `per_rank` from every rank."""
        with preparing(self._saver, epoch, step):
            tensors = pack(_TREES, tree) if self._rank == 0 else {}
            shard = None if per_rank is None else pack(_TREES, per_rank)
        with self._patience.saving():
            self._saver.snapshot(epoch, tensors, shard=shard, step=step, metrics=metrics)
