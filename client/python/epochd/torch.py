"""PyTorch's state through `snapshot`, with no pickle.

    checkpointer = epochd.torch.Checkpointer(job, model=model, optimizer=optimizer)
    checkpointer.restore()
    for epoch in range(job.resume_at.epoch, 90):
        train_one_epoch()
        checkpointer.save(epoch)

`StorageWriter` and `StorageReader` are for sharded state, through torch.distributed.checkpoint.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import torch

from ._adapter import MAX_FAILURES, Patience
from ._backup import Metrics
from ._checkpoint import Checkpoint
from ._errors import Invalid, Mismatch
from ._job import Job
from ._link import warn
from ._nest import Value
from ._nest_store import Stored, pack, preparing
from ._series import Series
from ._torch import TORCH, get_random_state, set_random_state
from ._torch_overlap import Overlap

if TYPE_CHECKING:
    from ._dcp import StorageReader, StorageWriter

__all__ = ["Checkpointer", "StorageReader", "StorageWriter", "load"]


class _Stateful(Protocol):
    def state_dict(self) -> Value: ...

    def load_state_dict(self, state: Value, /) -> object: ...


class _DefaultGenerators:
    state_dict = staticmethod(get_random_state)
    load_state_dict = staticmethod(set_random_state)


_Part = _Stateful | torch.Generator | dict[Any, Any]


def _check_part(name: object, part: object) -> None:
    if not isinstance(name, str):
        raise Invalid(f"the names in per_rank must be strings, not {name!r}")
    is_stateful = hasattr(part, "state_dict") and hasattr(part, "load_state_dict")
    if not (is_stateful or isinstance(part, dict | torch.Generator)):
        raise Invalid(
            f"{name!r} is a {type(part).__name__}, which cannot be restored in place; give a dict, "
            "a torch.Generator, or an object with state_dict and load_state_dict"
        )


def _get_state(part: _Part) -> Value:
    if isinstance(part, dict):
        return part
    return part.get_state() if isinstance(part, torch.Generator) else part.state_dict()


def _set_state(part: _Part, state: Value) -> None:
    if isinstance(part, dict):
        part.clear()
        # A Counter's own update would add, and a dict's would upset an OrderedDict.
        for key, value in state.items():
            part[key] = value
    elif isinstance(part, torch.Generator):
        part.set_state(state)
    else:
        part.load_state_dict(state)


def _states_of(parts: Mapping[str, _Part]) -> dict[str, Value]:
    return {name: _get_state(part) for name, part in parts.items()}


def _restore(parts: Mapping[str, _Part], saved: Checkpoint, rank: int | None) -> None:
    if not parts:
        return
    for name, state in Stored(TORCH, saved, rank).pick(parts, _states_of(parts)).items():
        try:
            _set_state(parts[name], state)
        except (RuntimeError, ValueError, KeyError) as error:
            raise Mismatch(f"{name!r} does not fit checkpoint {saved.id}: {error}") from error


class Checkpointer:
    """Saves and restores named parts, such as `model=` and `optimizer=`, which all ranks share.

    A part is an object with `state_dict` and `load_state_dict`, a `torch.Generator`, or a dict.
    Those in `per_rank` are kept from every rank, as are the default random generators unless `rng`
    is false. A failed save is a warning, up to `max_failures` in a row.

    With `overlap`, `save` returns at once, and the optimizer's next step waits for the copy. Until
    then, nothing else may change the parameters or the optimizer's state.
    """

    def __init__(
        self,
        saver: Job | Series,
        /,
        *,
        per_rank: Mapping[str, _Part] | None = None,
        rng: bool = True,
        overlap: bool = False,
        max_failures: int = MAX_FAILURES,
        **shared: _Part,
    ) -> None:
        self._saver = saver
        self._rank, self._world_size = saver.rank, saver.world_size
        self._patience = Patience(saver, max_failures)
        self._shared = shared
        self._own = dict(per_rank or {})
        for name, part in (*shared.items(), *self._own.items()):
            _check_part(name, part)
        self._overlap = Overlap(saver, [*shared.values(), *self._own.values()]) if overlap else None
        if rng:
            if "rng" in self._own:
                raise Invalid("the name 'rng' in per_rank is taken; choose another, or rng=False")
            self._own["rng"] = _DefaultGenerators()

    def restore(
        self,
        *,
        best: bool = False,
        id: int | None = None,  # noqa: A002
        epoch: int | None = None,
        step: int | None = None,
    ) -> Checkpoint | None:
        """As `Job.restore`, and loads every part. If nothing is saved, it changes none."""
        saved = self._saver.restore(best=best, id=id, epoch=epoch, step=step)
        if not saved:
            return None
        _restore(self._shared, saved, None)
        if saved.world_size == self._world_size:
            _restore(self._own, saved, self._rank)
        elif self._own:
            warn(
                f"checkpoint {saved.id} is of {saved.world_size} ranks, not {self._world_size}, "
                f"so these are not restored: {', '.join(self._own)}"
            )
        return saved

    def save(self, epoch: int, step: int | None = None, metrics: Metrics | None = None) -> None:
        """All ranks call this. A value that cannot be stored raises `Invalid` at once."""
        with preparing(self._saver, epoch, step):
            # On every rank, since making a state_dict can be a collective operation.
            shared = _states_of(self._shared)
            tensors = pack(TORCH, shared) if self._rank == 0 else {}
            shard = pack(TORCH, _states_of(self._own)) if self._own else None
            if self._overlap:
                self._overlap.copy_unguarded(tensors, shard or {})
        with self._patience.saving():
            self._saver.snapshot(
                epoch, tensors, shard=shard, step=step, metrics=metrics, overlap=bool(self._overlap)
            )


def load(saved: Checkpoint, *, rank: int | None = None) -> dict[str, Any]:
    """The states that a `Checkpointer` saved, by name: the shared ones, or that rank's own."""
    states: dict[str, Any] = Stored(TORCH, saved, rank).read()
    return states


def __getattr__(name: str) -> object:
    """Importing torch.distributed.checkpoint is slow, and some builds lack it."""
    if name not in ("StorageReader", "StorageWriter"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _dcp

    return getattr(_dcp, name)
