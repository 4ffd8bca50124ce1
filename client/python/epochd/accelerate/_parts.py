"""The state of what an Accelerator has prepared or been given for its checkpoints.

`get_states` has the large parts, which only training changes. `get_settings` has those that the
code around training may change too, and is small enough to copy at each epoch.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from accelerate import DistributedType  # type: ignore[import-untyped]
from accelerate.utils.deepspeed import DeepSpeedSchedulerWrapper  # type: ignore[import-untyped]
from torch.utils._pytree import tree_leaves, tree_leaves_with_path, tree_map, tree_map_with_path

from epochd._errors import Invalid, Mismatch
from epochd._torch_common import deepspeed_engine
from epochd._torch_common.identity import part_traits, plain_name, scheduler_traits
from epochd._torch_common.param_groups import get_groups, keeping_groups, set_groups, weights_of
from epochd._torch_common.saved_states import SavedStates
from epochd._torch_common.schedulers import find_settings, note_settings, renew_settings
from epochd._torch_common.sharding import find_rank_states, is_sharded, local_part
from epochd._torch_common.snapshots import Snapshots, check_storable
from epochd.accelerate._replicas import Replicas
from epochd.accelerate._values import SMALL_ELEMENTS

State = dict[str, Any]

_KINDS = {
    "_models": "models",
    "_optimizers": "optimizers",
    "_schedulers": "schedulers",
    "_custom_objects": "objects registered for checkpointing",
}


def _check_supported(accelerator: Any) -> None:  # noqa: ANN401
    kind = accelerator.distributed_type
    if kind in (DistributedType.XLA, DistributedType.MEGATRON_LM):
        raise Invalid(f"epochd cannot back up a loop under {kind.value}; use save_state")
    if kind == DistributedType.FSDP and not accelerator.is_fsdp2:
        raise Invalid("epochd cannot back up a loop under the first FSDP; set fsdp_version to 2")
    if not accelerator._models or not accelerator._optimizers:
        raise Invalid("prepare the model and its optimizer before the loop, with this Accelerator")


class Parts:
    def __init__(self, accelerator: Any) -> None:  # noqa: ANN401
        _check_supported(accelerator)
        self.accelerator = accelerator
        self._counts = self._count()
        self._prepared = list(accelerator._models)
        is_deepspeed = accelerator.distributed_type == DistributedType.DEEPSPEED
        # An engine has its optimizer. One that has none does not change.
        engines = [each for each in self._prepared if is_deepspeed and _is_engine(each)]
        self.engines = list(filter(deepspeed_engine.trains, engines))
        self.optimizers = [] if is_deepspeed else list(accelerator._optimizers)
        self._models = torch.nn.ModuleList(each for each in self._prepared if each not in engines)
        self._schedulers = [each.scheduler for each in accelerator._schedulers]
        self._objects = list(accelerator._custom_objects)
        self.replicas = Replicas([*self._models], accelerator.num_processes)
        for engine in self.engines:
            deepspeed_engine.check_supported(engine)
        for scheduler in self._schedulers:
            note_settings(scheduler)

    def _count(self) -> dict[str, int]:
        return {what: len(getattr(self.accelerator, name)) for name, what in _KINDS.items()}

    def _layers(self) -> list[torch.nn.Module]:
        return [layer for model in self._prepared for layer in model.modules()]

    def weights(self) -> list[torch.Tensor]:
        return [each for model in self._prepared for each in model.parameters()]

    def members(self) -> Iterator[object]:
        """All the objects whose state is here."""
        yield from (self.accelerator, self.accelerator.scaler, *self._layers(), *self._objects)
        yield from (*self._schedulers, *self.accelerator._schedulers)
        for optimizer in self.accelerator._optimizers:
            yield from (optimizer, optimizer.optimizer)
        yield from (engine.basic_optimizer for engine in self.engines)

    def tensors(self) -> list[torch.Tensor]:
        return [*self.weights(), *(each for model in self._prepared for each in model.buffers())]

    def trained_tensors(self) -> list[torch.Tensor]:
        """All that a step changes, and that the start of an epoch has no copy of."""
        states = tree_leaves([[*each.state.values()] for each in self.optimizers])
        registered = filter(_is_large, tree_leaves([each.state_dict() for each in self._objects]))
        found = (*self.tensors(), *self._loose_weights(), *states, *registered)
        return [each for each in found if isinstance(each, torch.Tensor)]

    def named_layers(self) -> dict[str, torch.nn.Module]:
        """A wrapper, which may come or go, has the name of its layer, and so is left out."""
        return {
            plain_name(name): layer
            for n, model in enumerate(self._prepared)
            for name, layer in model.named_modules(prefix=f"model {n + 1}")
        }

    def groups(self) -> list[State]:
        return [group for each in self.accelerator._optimizers for group in each.param_groups]

    def traits(self) -> dict[str, object]:
        named: dict[str, object] = {}
        for kind, parts in (("model", self._prepared), ("optimizer", self.accelerator._optimizers)):
            named |= {f"{kind} {n + 1}" if n else kind: each for n, each in enumerate(parts)}
        return part_traits(named) | scheduler_traits(self._schedulers)

    def check_can_be_saved(self) -> None:
        for each in (*self._schedulers, *self._objects):
            check_storable(each.state_dict(), f"the state of the {type(each).__name__}")

    def check_none_were_added(self) -> None:
        if self._count() != self._counts:
            raise Invalid(
                "something was prepared or registered within the loop, so a relaunch would not "
                "have it; do that before the loop, or end the loop there and begin another"
            )

    def reserve(self, snapshots: Snapshots) -> None:
        snapshots.reserve(self._models, [each.optimizer for each in self.optimizers])
        snapshots.reserve_bytes(sum(map(deepspeed_engine.estimate_bytes, self.engines)))

    def can_hold_gradients(self) -> bool:
        """FSDP and DeepSpeed gather them out of sight."""
        return not self.engines and not any(map(is_sharded, self.weights()))

    def get_states(self, waiting: list[Any]) -> tuple[State, State]:
        """What all ranks share, and this rank's own, with the gradients of these optimizers."""
        accelerator = self.accelerator
        weights = [model.state_dict() for model in self._models]
        engines = [deepspeed_engine.get_states(engine) for engine in self.engines]
        optimizers = [each.state_dict() for each in self.optimizers]
        objects = [each.state_dict() for each in self._objects]
        sharded = {n for n, state in enumerate(objects) if any(map(is_sharded, tree_leaves(state)))}
        shared = {
            "counts": self._counts,
            "models": weights,
            "optimizers": optimizers,
            "groups": [get_groups(self._models, each) for each in self.optimizers],
            "loose": self._loose_weights(),
            "engines": [state for state, _ in engines],
            "objects": {n: objects[n] for n in sharded},
            "scaler": accelerator.scaler and accelerator.scaler.state_dict(),
            "files": self._describe_files(),
        }
        own = {
            "replicas": {
                n: self.replicas.get_own(self.optimizers[n], state)
                for n, state in enumerate(() if accelerator.is_main_process else optimizers)
            },
            "buffers": [] if accelerator.is_main_process else self._buffers_among(weights),
            "optimizers": list(map(find_rank_states, optimizers, self.optimizers)),
            "engines": [state for _, state in engines],
            "objects": {n: state for n, state in enumerate(objects) if n not in sharded},
            "gradients": {
                n: [each.grad for each in weights_of(optimizer)]
                for n, optimizer in enumerate(self.optimizers)
                if optimizer in waiting
            },
        }
        return shared, own

    def check_fits(self, shared: State) -> None:
        for what, count in self._counts.items():
            if (before := shared["counts"][what]) != count:
                raise Mismatch(f"the backup has {before} {what}, and this launch has {count}")
        if len(shared["engines"]) != len(self.engines):
            raise Invalid("a backup resumes with DeepSpeed only if it was made so, and only then")
        for engine, state in zip(self.engines, shared["engines"], strict=True):
            deepspeed_engine.check_fits(engine, state)

    def load(self, states: SavedStates, shared: State, own: State) -> list[Any]:
        """Collective. Gives the optimizers whose gradients are waiting for a step."""
        accelerator = self.accelerator
        has_same_ranks = states.checkpoint.world_size == accelerator.num_processes
        for n, (model, weights) in enumerate(zip(self._models, shared["models"], strict=True)):
            weights.update(own["buffers"][n] if own["buffers"] else {})
            model.load_state_dict(states.fit_weights(_named_as_in(model, weights), model))
        for optimizer, groups in zip(self.optimizers, shared["groups"], strict=True):
            set_groups(self._models, optimizer, groups)
        for weight, saved in zip(self._loose_weights(), shared["loose"], strict=True):
            weight.copy_(saved)
        for n, optimizer in enumerate(self.optimizers):
            # So that the device never has both.
            optimizer.state.clear()
            state = states.fit_optimizer(shared["optimizers"][n], optimizer, own["optimizers"][n])
            self.replicas.load_own(optimizer, state, own["replicas"].get(n, {}))
            with keeping_groups(optimizer):
                optimizer.load_state_dict(state)
        for engine, *saved in zip(self.engines, shared["engines"], own["engines"], strict=True):
            deepspeed_engine.load(engine, *saved)
        for n, each in enumerate(self._objects):
            is_own = n in own["objects"]
            each.load_state_dict(
                own["objects"][n] if is_own else states.fit_weights(shared["objects"][n], each)
            )
        if accelerator.scaler and shared["scaler"]:
            accelerator.scaler.load_state_dict(shared["scaler"])
        return self._load_gradients(own["gradients"] if has_same_ranks else {})

    def get_small_states(self) -> dict[int, State]:
        """Copies of the registered objects' states, with None for each large tensor."""
        return {
            n: tree_map(
                lambda leaf: None if _is_large(leaf) else copy.deepcopy(leaf), each.state_dict()
            )
            for n, each in enumerate(self._objects)
        }

    def load_small_states(self, states: Mapping[int, State]) -> None:
        """The large tensors stay as they are."""
        for n, state in states.items():
            self._objects[n].load_state_dict(_with_large(state, self._objects[n].state_dict()))

    def get_settings(self) -> State:
        accelerator = self.accelerator
        return {
            "groups": copy.deepcopy(
                [
                    [{**group, "params": None} for group in each.param_groups]
                    for each in accelerator._optimizers
                ]
            ),
            "schedulers": copy.deepcopy([each.state_dict() for each in self._schedulers]),
            "unchanged": [find_settings(each) for each in self._schedulers],
            "is_training": bytes(layer.training for layer in self._layers()),
            "requires_grad": bytes(each.requires_grad for each in self.weights()),
            "batches": accelerator.step,
            "accumulation": accelerator.gradient_accumulation_steps,
            "sync_gradients": accelerator.sync_gradients,
            "takes_chiefs_buffers": self.replicas.takes_chiefs_buffers,
        }

    def load_settings(self, settings: State) -> None:
        accelerator = self.accelerator
        for optimizer, groups in zip(accelerator._optimizers, settings["groups"], strict=True):
            # The epoch that begins again will add the later ones itself.
            while len(optimizer.param_groups) > len(groups):
                for weight in optimizer.param_groups.pop()["params"]:
                    optimizer.state.pop(weight, None)
            for group, saved in zip(optimizer.param_groups, copy.deepcopy(groups), strict=False):
                group.update(saved, params=group["params"])
        for scheduler, state, unchanged in zip(
            self._schedulers, settings["schedulers"], settings["unchanged"], strict=True
        ):
            scheduler.load_state_dict(copy.deepcopy(state))
            renew_settings(scheduler, unchanged)
        # Wrappers, such as that of torch.compile, may have come or gone.
        if len(layers := self._layers()) == len(settings["is_training"]):
            for layer, is_training in zip(layers, settings["is_training"], strict=True):
                layer.training = bool(is_training)
        for weight, requires_grad in zip(self.weights(), settings["requires_grad"], strict=False):
            weight.requires_grad_(bool(requires_grad))
        is_alike = settings["accumulation"] == accelerator.gradient_accumulation_steps
        accelerator.step = settings["batches"] if is_alike else 0
        accelerator.sync_gradients = settings["sync_gradients"]
        self.replicas.takes_chiefs_buffers = settings["takes_chiefs_buffers"]

    def _loose_weights(self) -> list[torch.Tensor]:
        """Those that an optimizer trains and that no prepared model has, such as a temperature."""
        known = set(self.weights())
        found = (each for optimizer in self.optimizers for each in weights_of(optimizer))
        return [each.detach() for each in found if each not in known]

    def _buffers_among(self, weights: list[State]) -> list[State]:
        return [
            {
                name: each
                for name, each in model.named_buffers()
                if name in state and not is_sharded(each)
            }
            for model, state in zip(self._models, weights, strict=True)
        ]

    def _load_gradients(self, gradients: Mapping[int, list[Any]]) -> list[Any]:
        for n, saved in gradients.items():
            for weight, gradient in zip(weights_of(self.optimizers[n]), saved, strict=True):
                weight.grad = None if gradient is None else torch.zeros_like(weight)
                if gradient is not None:
                    local_part(weight.grad).add_(gradient)
        return [self.optimizers[n] for n in gradients]

    def _describe_files(self) -> State:
        """What an export must know to lay the state out as `save_state` does."""
        accelerator = self.accelerator
        is_fsdp = accelerator.distributed_type == DistributedType.FSDP
        return {
            "fsdp": is_fsdp and accelerator.state.fsdp_plugin.state_dict_type.name,
            "models": [self._prepared.index(each) for each in self._models],
            "engines": [self._prepared.index(each) for each in self.engines],
            "schedulers": [
                n
                for n, each in enumerate(accelerator._schedulers)
                if not isinstance(each, DeepSpeedSchedulerWrapper)
            ],
        }


def _is_large(value: object) -> bool:
    return isinstance(value, torch.Tensor) and (is_sharded(value) or value.numel() > SMALL_ELEMENTS)


def _with_large(small: State, whole: State) -> Any:  # noqa: ANN401
    large = {path: leaf for path, leaf in tree_leaves_with_path(whole) if _is_large(leaf)}
    return tree_map_with_path(
        lambda path, leaf: large.get(path) if leaf is None else copy.deepcopy(leaf), small
    )


def _is_engine(model: torch.nn.Module) -> bool:
    return hasattr(type(model), "zero_optimization_stage")


def _named_as_in(model: torch.nn.Module, weights: State) -> State:
    """A relaunch may compile the model, or no longer do so."""
    present = model.state_dict().keys()
    if present == weights.keys():
        return weights
    names = {plain_name(name): name for name in present}
    return {names.get(plain_name(name), name): each for name, each in weights.items()}
