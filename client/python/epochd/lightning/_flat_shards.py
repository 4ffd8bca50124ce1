"""The first FSDP's shards, as pieces of the model's own parameters.

That FSDP joins parameters into a flat one, and gives each rank an equal range of it. Its own state
dicts gather each flat parameter, even those that it calls sharded. Here a rank saves only the
ranges that it has, under the parameters' names, so that any number of ranks can take theirs.
"""

import copy
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from epochd._errors import Invalid
from epochd._torch_common.identity import plain_name
from epochd.lightning._base import Module, State


@dataclasses.dataclass
class Span:
    """What this rank has of one parameter, which may be nothing."""

    name: str
    shape: torch.Size
    # Where it begins in the flattened parameter.
    start: int
    data: torch.Tensor
    # What an optimizer knows it by, that one's shape on this rank, and where it begins there.
    holder: Any
    holder_shape: tuple[int, ...]
    offset: int = 0

    def within(self, state: torch.Tensor) -> torch.Tensor:
        return state.reshape(-1)[self.offset :][: len(self.data)]


def _handles_of(model: Module) -> list[Any]:
    return [handle for each in model.modules() if (handle := vars(each).get("_handle"))]


def _paths_of(model: Module) -> dict[torch.nn.Module, str]:
    return {layer: path for path, layer in model.named_modules()}


def find_spans(model: Module) -> list[Span]:
    """In the order of the model's parameters."""
    paths, spans = _paths_of(model), []
    flats = [handle.flat_param for handle in _handles_of(model)]
    for flat in flats:
        # After a validation the flat parameter may still be gathered.
        local = getattr(flat, "_local_shard", flat).detach()
        parts = zip(flat._param_infos, flat._shapes, flat._shard_param_infos, strict=True)
        for index, (info, shape, place) in enumerate(parts):
            name = plain_name(f"{paths[info.module]}.{info.param_name}")
            offset, start = place.offset_in_shard or 0, place.intra_param_start_idx or 0
            data = local[offset:][: place.numel_in_shard or 0]
            if flat._params is None:
                spans.append(Span(name, shape, start, data, flat, local.shape, offset))
            else:
                spans.append(Span(name, shape, start, data, flat._params[index], data.shape))
    names = {span.name for span in spans}
    order = {plain_name(name): each for name, each in model.named_parameters()}
    # FSDP was told to ignore these.
    spans += (
        Span(name, each.shape, 0, each.detach().view(-1), each, each.shape)
        for name, each in order.items()
        if name not in names and not name.endswith("_flat_param")
    )
    places = {name: index for index, name in enumerate(order)}
    return sorted(spans, key=lambda span: places.get(span.name, 0))


def find_ties(model: Module) -> dict[str, str]:
    """Each further name of a parameter, with its first."""
    paths = _paths_of(model)
    return {
        plain_name(f"{paths[tie.module]}.{tie.param_name}"): plain_name(
            f"{paths[tie.prim_module]}.{tie.prim_param_name}"
        )
        for handle in _handles_of(model)
        for tie in handle.flat_param._shared_param_infos
    }


def reshard(model: Module) -> None:
    """A forward pass with no backward one leaves the outermost parameters gathered."""
    for handle in _handles_of(model):
        if handle.uses_sharded_strategy and not handle.is_sharded(handle.flat_param):
            handle.reshard(True)


def get_pieces(spans: list[Span], optimizers: Iterable[Any]) -> State:
    """By name: the piece's start, its weights, and for each optimizer its ranges and the rest."""
    pieces = {}
    for span in (each for each in spans if len(each.data)):
        states = []
        for optimizer in optimizers:
            state = optimizer.state.get(span.holder, {})
            ranges = {
                key: span.within(value)
                for key, value in state.items()
                if torch.is_tensor(value) and value.ndim and value.shape == span.holder_shape
            }
            states.append((ranges, {key: state[key] for key in state if key not in ranges}))
        pieces[span.name] = {"start": span.start, "weights": span.data, "states": states}
    return pieces


def fill(spans: list[Span], shards: Iterable[State], optimizers: int) -> list[dict[Any, State]]:
    """Fills the spans from as many ranks' pieces as it takes. Gives the states, by holder."""
    states: list[dict[Any, State]] = [{} for _ in range(optimizers)]
    lacking = {span.name: len(span.data) for span in spans if len(span.data)}
    # Replicas have the same pieces.
    seen: set[tuple[str, int]] = set()
    for pieces in shards:
        for span, piece, ours, theirs in _overlaps(spans, pieces):
            if (span.name, piece["start"]) in seen:
                continue
            seen.add((span.name, piece["start"]))
            lacking[span.name] -= ours.stop - ours.start
            span.data[ours] = piece["weights"][theirs]
            for by_holder, (ranges, rest) in zip(states, piece["states"], strict=False):
                if ranges or rest:
                    _fill_state(by_holder.setdefault(span.holder, {}), span, ranges, ours, theirs)
                    # An optimizer counts its steps in place, for each holder.
                    by_holder[span.holder] |= copy.deepcopy(rest)
        if not any(lacking.values()):
            return states
    name = next(name for name, count in lacking.items() if count)
    raise Invalid(f"the backup lacks a part of the parameter {name}")


def _overlaps(spans: list[Span], pieces: State) -> Iterator[tuple[Span, State, slice, slice]]:
    for span in spans:
        if piece := pieces.get(span.name):
            start = max(span.start, piece["start"])
            end = min(span.start + len(span.data), piece["start"] + len(piece["weights"]))
            if start < end:
                ours = slice(start - span.start, end - span.start)
                yield span, piece, ours, slice(start - piece["start"], end - piece["start"])


def _fill_state(state: State, span: Span, ranges: State, ours: slice, theirs: slice) -> None:
    for key, saved in ranges.items():
        if key not in state:
            state[key] = torch.zeros(span.holder_shape, dtype=saved.dtype, device="cpu")
        span.within(state[key])[ours] = saved[theirs]
