"""How each strategy's weights and optimizer states get into a backup, and out again.

A sharded strategy's own way gathers them, or goes through a directory that all ranks share. So it
is replaced while a backup is made or loaded.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from lightning_utilities import apply_to_collection

from epochd._errors import Invalid
from epochd._torch_common import deepspeed_engine
from epochd._torch_common.identity import plain_name
from epochd._torch_common.pickled import Sharded
from epochd._torch_common.saved_states import SavedStates
from epochd._torch_common.sharding import find_rank_states, is_dtensor, reshard
from epochd._torch_common.snapshots import Snapshots
from epochd.lightning import _flat_shards
from epochd.lightning._base import State, Trainer, Wrappers, class_for

# The weights, and the two moments of Adam. A save makes up for any other optimizer.
_COPIES_OF_WEIGHTS = 3


class Whole:
    """Each rank has all of the model, and Lightning saves and loads it."""

    name = "a model that is not sharded"

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        # From `prepare`, for each optimizer: what gives its state dict.
        self._states: list[Callable[[Any], State]] = []

    @property
    def is_sharded(self) -> bool:
        return type(self) is not Whole

    def check(self) -> None:
        """Once the strategy is set up."""

    def reserve(self, snapshots: Snapshots) -> None:
        snapshots.reserve(self._trainer.lightning_module, self._trainer.optimizers)

    def is_between_steps(self) -> bool:
        """False while the strategy has gradients that a backup cannot hold."""
        return True

    def dump(self) -> tuple[State, State, State]:
        """Lightning's checkpoint, and for this class what all ranks share and this rank's own."""
        # Not save_checkpoint, whose barrier a chief that fails to write would miss.
        return self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False), {}, {}

    def prepare(self, checkpoint: State, shared: State, own: State, saved: SavedStates) -> None:
        """Takes this rank's shards from a backup, before Lightning sees its checkpoint."""

    def load_state_dict(
        self, original: Callable[..., None], checkpoint: State, strict: bool
    ) -> None:
        """In place of the strategy's `load_model_state_dict`, for any checkpoint."""
        if "state_dict" in checkpoint or not self.is_sharded:
            original(checkpoint, strict=strict)

    def load_optimizers(self) -> None:
        """Those that Lightning does not load, from the backup that was last prepared."""
        states, self._states = self._states, []
        for optimizer, get_state in zip(self._trainer.optimizers, states, strict=False):
            optimizer.load_state_dict(get_state(optimizer))

    @staticmethod
    def export(checkpoint: State, shared: State, saved: SavedStates, path: Path) -> None:
        torch.save(saved.whole(checkpoint), path)

    def _dump_with(self, weights: Callable[[], State], states: Callable[[Any], State]) -> State:
        with Wrappers() as wrappers:
            strategy = self._trainer.strategy
            wrappers.wrap(strategy, "lightning_module_state_dict", lambda _: weights())
            wrappers.wrap(strategy, "optimizer_state", lambda _, optimizer: states(optimizer))
            return Whole.dump(self)[0]


def _number_groups(optimizer: Any, numbers: dict[Any, list[Any]]) -> list[list[Any]]:  # noqa: ANN401
    """In a gathered checkpoint, Lightning numbers parameters in the model's order."""
    others = itertools.count(sum(map(len, numbers.values())))
    return [
        [number for each in group["params"] for number in numbers.get(each) or [next(others)]]
        for group in optimizer.param_groups
    ]


def _with_numbers(state: State, groups: list[list[Any]], by_number: dict[Any, Any]) -> State:
    pairs = zip(state["param_groups"], groups, strict=True)
    return state | {
        "state": by_number,
        "param_groups": [group | {"params": numbers} for group, numbers in pairs],
    }


def _indices_of(state: State) -> Iterator[int]:
    return (index for group in state["param_groups"] for index in group["params"])


def _with_holders(state: State, by_holder: dict[Any, State], optimizer: Any) -> State:  # noqa: ANN401
    holders = (each for group in optimizer.param_groups for each in group["params"])
    pairs = zip(_indices_of(state), holders, strict=False)
    return state | {"state": {index: by_holder[each] for index, each in pairs if each in by_holder}}


class DistributedTensors(Whole):
    """FSDP2 and tensor parallelism."""

    name = "ModelParallelStrategy"

    def dump(self) -> tuple[State, State, State]:
        module = self._trainer.lightning_module
        checkpoint = self._dump_with(module.state_dict, lambda optimizer: optimizer.state_dict())
        numbers = {each: [number] for number, each in enumerate(module.parameters())}
        groups = [_number_groups(each, numbers) for each in self._trainer.optimizers]
        pairs = zip(checkpoint["optimizer_states"], self._trainer.optimizers, strict=False)
        return (
            checkpoint,
            {"groups": groups},
            {"states": [find_rank_states(*each) for each in pairs]},
        )

    def prepare(self, checkpoint: State, shared: State, own: State, saved: SavedStates) -> None:
        module, states = self._trainer.lightning_module, checkpoint.pop("optimizer_states")
        reshard(module)
        checkpoint["state_dict"] = saved.fit_weights(checkpoint["state_dict"], module)
        self._states = [
            functools.partial(saved.fit_optimizer, state, own=own_state)
            for state, own_state in zip(states, own["states"], strict=False)
        ]
        like = {each.shape: each for each in module.parameters() if is_dtensor(each)}
        # A callback may keep an average of the weights, say.
        for key in checkpoint.keys() - {"state_dict"}:
            checkpoint[key] = apply_to_collection(
                checkpoint[key], Sharded, lambda each: saved.fit(each, like.get(each.shape))
            )

    def load_state_dict(
        self, original: Callable[..., None], checkpoint: State, strict: bool
    ) -> None:
        if "state_dict" in checkpoint:
            self._trainer.lightning_module.load_state_dict(checkpoint["state_dict"], strict=strict)

    @staticmethod
    def export(checkpoint: State, shared: State, saved: SavedStates, path: Path) -> None:
        weights = checkpoint["state_dict"].items()
        checkpoint["state_dict"] = {name.replace("_orig_mod.", ""): each for name, each in weights}
        states = checkpoint["optimizer_states"]
        for place, (state, groups) in enumerate(zip(states, shared["groups"], strict=False)):
            numbers = dict(zip(_indices_of(state), itertools.chain(*groups), strict=True))
            by_number = {numbers[index]: each for index, each in state["state"].items()}
            states[place] = _with_numbers(state, groups, by_number)
        Whole.export(checkpoint, shared, saved, path)


class FlatShards(Whole):
    """The first FSDP. The checkpoint has the buffers and the optimizers' settings."""

    name = "FSDPStrategy"

    def reserve(self, snapshots: Snapshots) -> None:
        spans = _flat_shards.find_spans(self._trainer.strategy.model)
        snapshots.reserve_bytes(_COPIES_OF_WEIGHTS * sum(span.data.nbytes for span in spans))

    def is_between_steps(self) -> bool:
        """While it accumulates, each rank has gradients of the whole model."""
        return not self._trainer.fit_loop._should_accumulate()

    def dump(self) -> tuple[State, State, State]:
        model, optimizers = self._trainer.strategy.model, self._trainer.optimizers
        spans = _flat_shards.find_spans(model)
        checkpoint = self._dump_with(
            self._get_buffers, lambda optimizer: optimizer.state_dict() | {"state": {}}
        )
        # Lightning cannot number parameters that the optimizer knows only as a flat one.
        has_names = not self._trainer.strategy.kwargs.get("use_orig_params")
        keys = [span.name if has_names else number for number, span in enumerate(spans)]
        numbers: dict[Any, list[Any]] = {}
        for key, span in zip(keys, spans, strict=True):
            numbers.setdefault(span.holder, []).append(key)
        shared = {
            "keys": keys,
            "parameters": [(span.name, span.shape, span.data.dtype) for span in spans],
            "ties": _flat_shards.find_ties(model),
            "groups": [_number_groups(each, numbers) for each in optimizers],
        }
        return checkpoint, shared, _flat_shards.get_pieces(spans, optimizers)

    def prepare(self, checkpoint: State, shared: State, own: State, saved: SavedStates) -> None:
        trainer, ranks = self._trainer, saved.checkpoint.world_size
        _flat_shards.reshard(model := trainer.strategy.model)
        place = trainer.global_rank * ranks / trainer.world_size
        nearest = sorted(range(ranks), key=lambda rank: abs(rank - place))
        shards = itertools.chain([own], (saved.own(rank)["sharding"] for rank in nearest))
        spans = _flat_shards.find_spans(model)
        settings = checkpoint.pop("optimizer_states")
        pairs = zip(settings, _flat_shards.fill(spans, shards, len(settings)), strict=True)
        self._states = [functools.partial(_with_holders, *each) for each in pairs]
        buffers = checkpoint.pop("state_dict")
        errors: list[str] = []
        for prefix, layer in self._layers():
            layer._load_from_state_dict(buffers, prefix, {}, False, [], [], errors)
        if errors:
            raise Invalid(f"the backup does not fit this model: {errors[0]}")

    @staticmethod
    def export(checkpoint: State, shared: State, saved: SavedStates, path: Path) -> None:
        weights = {
            name: torch.empty(shape, dtype=dtype) for name, shape, dtype in shared["parameters"]
        }
        spans = [
            _flat_shards.Span(name, each.shape, 0, each.view(-1), key, each.shape)
            for key, (name, each) in zip(shared["keys"], weights.items(), strict=True)
        ]
        shards = (saved.own(rank)["sharding"] for rank in range(saved.checkpoint.world_size))
        found = _flat_shards.fill(spans, shards, len(shared["groups"]))
        tied = {name: weights[first] for name, first in shared["ties"].items()}
        checkpoint["state_dict"] = weights | tied | checkpoint["state_dict"]
        parts = zip(checkpoint["optimizer_states"], shared["groups"], found, strict=True)
        checkpoint["optimizer_states"] = [_with_numbers(*each) for each in parts]
        Whole.export(checkpoint, shared, saved, path)

    def _layers(self) -> Iterator[tuple[str, Any]]:
        """Without FSDP's wrappers, and those of activation checkpointing."""
        layers = self._trainer.lightning_module.named_modules(remove_duplicate=False)
        innermost = {plain_name(path): layer for path, layer in layers}
        return ((f"{path}." if path else "", layer) for path, layer in innermost.items())

    def _get_buffers(self) -> State:
        """And the layers' extra states. Not through `state_dict`, whose hooks gather."""
        found: State = {}
        for prefix, layer in self._layers():
            layer._save_to_state_dict(found, prefix, False)
            for name in layer._parameters:
                found.pop(prefix + name, None)
        return found


class DeepSpeed(Whole):
    name = "DeepSpeedStrategy"

    def check(self) -> None:
        deepspeed_engine.check_supported(self._trainer.strategy.model)

    def reserve(self, snapshots: Snapshots) -> None:
        snapshots.reserve_bytes(deepspeed_engine.estimate_bytes(self._trainer.strategy.model))

    def is_between_steps(self) -> bool:
        return deepspeed_engine.is_between_steps(self._trainer.strategy.model)

    def dump(self) -> tuple[State, State, State]:
        strategy = self._trainer.strategy
        checkpoint = self._dump_with(self._trainer.lightning_module.state_dict, lambda _: {})
        for key in ("state_dict", "optimizer_states"):
            checkpoint.pop(key, None)
        lacks_frozen = getattr(strategy, "exclude_frozen_parameters", False)
        return checkpoint, *deepspeed_engine.get_states(strategy.model, exclude_frozen=lacks_frozen)

    def prepare(self, checkpoint: State, shared: State, own: State, saved: SavedStates) -> None:
        deepspeed_engine.load(self._trainer.strategy.model, shared, own)

    @staticmethod
    def export(checkpoint: State, shared: State, saved: SavedStates, path: Path) -> None:
        owns = (saved.own(rank)["sharding"] for rank in range(saved.checkpoint.world_size))
        deepspeed_engine.write_checkpoint(shared, owns, path, "checkpoint", client_state=checkpoint)


KINDS = {kind.name: kind for kind in (Whole, DistributedTensors, FlatShards, DeepSpeed)}


def sharding_of(trainer: Trainer) -> Whole:
    strategy = trainer.strategy
    for kind in (DistributedTensors, FlatShards, DeepSpeed):
        if isinstance(strategy, class_for(trainer, f"strategies.{kind.name}")):
            return kind(trainer)
    if strategy.restore_checkpoint_after_setup:
        raise Invalid(
            f"{type(strategy).__name__} shards the model in a way that this callback does not "
            "know; use ModelParallelStrategy, FSDPStrategy or DeepSpeedStrategy"
        )
    return Whole(trainer)
