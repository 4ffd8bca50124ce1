"""Reads what `snapshots` wrote, under any sharding and on any number of ranks.

Nothing here is collective. A rank opens only the shards that it takes to find its own pieces.
"""

import copy
import functools
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import torch

from epochd._api.checkpoint import Checkpoint, names_in
from epochd._binding.arrays import dtype_name
from epochd._errors import Invalid, Mismatch
from epochd._nest.codec import Value
from epochd._nest.store import parsing_metadata, read_document
from epochd._torch_common.file_copies import Contents
from epochd._torch_common.param_groups import weights_of
from epochd._torch_common.pickled import Sharded, unpickle
from epochd._torch_common.sharding import (
    Piece,
    intersect,
    is_dtensor,
    is_sharded,
    pieces_of,
    put_rank_states,
)
from epochd._torch_common.snapshots import DOCUMENT_NAME, FILES_PREFIX, PICKLE_NAME
from epochd._torch_common.tensors import TENSORS

# The tensors that are yet to be read, by their names and what they are for. So ties are kept.
_Wanted = dict[tuple[str, int], tuple[Sharded, torch.Tensor]]


def _allocate_like(like: Any, value: Sharded | torch.Tensor) -> Any:  # noqa: ANN401
    """Sharded as `like` is, or for a state of another shape as it was, on the same mesh."""
    if not is_sharded(like):
        return torch.empty(value.shape, dtype=value.dtype, device="cpu")
    if not is_dtensor(like):
        return like
    if like.shape == value.shape:
        return torch.empty_like(like, dtype=value.dtype)
    from torch.distributed import tensor

    mesh, placements = like.device_mesh, getattr(value, "placements", None)
    placements = placements if len(placements or ()) == mesh.ndim else None
    return tensor.empty(value.shape, dtype=value.dtype, device_mesh=mesh, placements=placements)


def _read_files(read: Callable[..., dict[str, Contents]], start: str) -> dict[str, Contents]:
    found = read(where=lambda name: name.startswith(start))
    return {name.removeprefix(start): contents for name, contents in found.items()}


class SavedStates:
    def __init__(self, saved: Checkpoint) -> None:
        self.checkpoint = saved
        self._document = functools.cache(
            lambda rank: read_document(saved, rank, DOCUMENT_NAME, "this adapter")
        )

    @classmethod
    def of(cls, saved: Checkpoint) -> "SavedStates | None":
        """None if something else wrote it."""
        is_snapshot = names_in(saved) == {"state.safetensors"}
        return cls(saved) if is_snapshot and saved.tensors(where=DOCUMENT_NAME.__eq__) else None

    def shared(self) -> Value:
        """A new copy on the CPU, with a `Sharded` for each tensor that was."""
        return self._read(None, place=False)

    def own(self, rank: int, *, place: bool = False) -> Value:
        """With `place`, what was on a device goes to this rank's."""
        return self._read(rank, place=place)

    def files(self, prefix: str = "") -> dict[str, Contents]:
        """Those whose names begin so, by the rest of their names."""
        return _read_files(self.checkpoint.tensors, FILES_PREFIX + prefix)

    def own_files(self, rank: int) -> dict[str, Contents]:
        return _read_files(functools.partial(self.checkpoint.shard_tensors, rank), FILES_PREFIX)

    def fit_weights(self, weights: Mapping[str, Value], module: torch.nn.Module) -> Value:
        """For `module.load_state_dict`. The names must be the module's."""
        wanted: _Wanted = {}
        present, fitted = module.state_dict(), copy.copy(weights)
        for name, value in weights.items():
            like: Any = present.get(name)
            if is_sharded(like) and like.size() != value.shape:
                raise Mismatch(f"{name} was saved as {[*value.shape]}, not {[*like.size()]}")
            fitted[name] = self._fit(value, like, wanted)  # type: ignore[index]
        self._fill(wanted)
        return fitted

    def fit_optimizer(
        self,
        state: Mapping[str, Value],
        optimizer: Any,  # noqa: ANN401
        own: Mapping[int, Mapping[str, Value]] | None = None,
    ) -> Value:
        """For `optimizer.load_state_dict`. It must have the groups that it was saved with.

        `own` is what `find_rank_states` gave.
        """
        if not state.keys() >= {"state", "param_groups"}:
            return self.whole(state)
        wanted: _Wanted = {}
        indices = (index for group in state["param_groups"] for index in group["params"])
        weight_at = dict(zip(indices, weights_of(optimizer), strict=False))
        fitted = {
            index: self._fit(values, weight_at.get(index), wanted)
            for index, values in state["state"].items()
        }
        self._fill(wanted)
        ranks = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
        is_alike = ranks == self.checkpoint.world_size and any(map(is_sharded, weight_at.values()))
        put_rank_states(fitted, own or {}, is_alike=is_alike)
        return {**state, "state": fitted}

    def whole(self, value: Value) -> Value:
        """With a plain tensor for each `Sharded` in its dicts, lists and tuples."""
        return self.fit(value, None)

    def fit(self, value: Value, like: Value) -> Value:
        """As `whole`, but with each sharded as the tensor `like` is."""
        wanted: _Wanted = {}
        value = self._fit(value, like, wanted)
        self._fill(wanted)
        return value

    def _read(self, rank: int | None, *, place: bool) -> Value:
        saved, document = self.checkpoint, self._document(rank)
        with parsing_metadata(saved):
            entries = document["tensors"]
            data = {name: TENSORS.allocate(*entry[:2]) for name, entry in entries.items()}
        if rank is None:
            saved.read_into(data)
            pickled = saved.tensors(where=PICKLE_NAME.__eq__)
        else:
            saved.read_shard_into(data, rank)
            pickled = saved.shard_tensors(rank, where=PICKLE_NAME.__eq__)
        for name, (dtype, _, notes) in entries.items():
            data[name] = TENSORS.adapt(TENSORS.finish(dtype, data[name]), notes, None, place=place)
        try:
            return unpickle(pickled[PICKLE_NAME].data, data)
        except (ImportError, AttributeError, pickle.UnpicklingError) as error:
            raise Mismatch(f"checkpoint {saved.id} cannot be loaded: {error}") from error

    def _fit(self, value: Value, like: Value, wanted: _Wanted) -> Value:
        if isinstance(value, dict):
            fitted = copy.copy(value)
            for key, item in value.items():
                fitted[key] = self._fit(item, like, wanted)
            return fitted
        if type(value) in (list, tuple):
            return type(value)(self._fit(item, like, wanted) for item in value)
        if isinstance(value, Sharded):
            if (key := (value.name, id(like))) not in wanted:
                wanted[key] = (value, _allocate_like(like, value))
            return wanted[key][1]
        # It was saved by a launch that did not shard it.
        if (
            torch.is_tensor(value)
            and value.ndim
            and is_sharded(like)
            and value.shape == like.size()
        ):
            tensor = _allocate_like(like, value)
            for piece in pieces_of(tensor):
                if places := intersect(piece, [0] * value.ndim, [*value.shape]):
                    piece.data.detach().copy_(value[places[1]])
            return tensor
        return value

    def _nearest_ranks(self) -> list[int]:
        """Shards lie in the order of the ranks, so this rank's pieces are near its own place."""
        distributed, count = torch.distributed, self.checkpoint.world_size
        is_member = distributed.is_available() and distributed.is_initialized()
        place = (distributed.get_rank() + 0.5) / distributed.get_world_size() if is_member else 0
        return sorted(range(count), key=lambda rank: abs(rank + 0.5 - place * count))

    def _fill(self, tensors: _Wanted) -> None:
        wanted = [(value, piece) for value, each in tensors.values() for piece in pieces_of(each)]
        lacking = [piece.data.numel() for _, piece in wanted]
        for rank in self._nearest_ranks():
            if not any(lacking):
                return
            for index, count in self._fill_from(rank, wanted):
                lacking[index] -= count
        for (value, _), count in zip(wanted, lacking, strict=True):
            if count:
                raise Invalid(f"checkpoint {self.checkpoint.id} lacks a part of {value.name!r}")

    def _fill_from(self, rank: int, wanted: list[tuple[Sharded, Piece]]) -> list[tuple[int, int]]:
        """Gives the index of each piece that it has added to, and how many elements."""
        data: dict[str, Any] = {}
        copies, counts = [], []
        for index, (value, piece) in enumerate(wanted):
            for key, offsets, shape in self._document(rank)["blocks"].get(value.name, ()):
                if not (places := intersect(piece, offsets, shape)):
                    continue
                target = piece.data.detach()[places[0]]
                counts.append((index, target.numel()))
                if key not in data and [*target.shape] == shape:
                    data[key] = TENSORS.take(target, key)[1]
                    continue
                if key not in data:
                    data[key] = TENSORS.take(
                        torch.empty(shape, dtype=value.dtype, device="cpu"), key
                    )[1]
                copies.append((target, key, dtype_name(value.dtype), places[1]))
        self.checkpoint.read_shard_into(data, rank)
        for target, key, dtype, place in copies:
            target.copy_(TENSORS.finish(dtype, data[key])[place])
        return counts
