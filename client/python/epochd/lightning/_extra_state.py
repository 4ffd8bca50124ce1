"""What bears on the rest of a run, and Lightning leaves out of its checkpoints."""

import hashlib
import io
import pickle
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from epochd._torch_common.identity import plain_name
from epochd._torch_common.sharding import is_dtensor, is_sharded, local_part
from epochd.lightning._base import Module, State, Trainer, callbacks_of

# What a fine-tuning callback changes in a layer, besides `requires_grad`.
_LAYER_FLAGS = ("training", "track_running_stats")
_CALLBACK_ATTRIBUTES = {
    "ModelCheckpoint": (
        "current_score",
        "_last_global_step_saved",
        "_last_checkpoint_saved",
        "_defer_save_until_validation",
    ),
    "StochasticWeightAveraging": ("_accumulate_grad_batches",),
}


class _Hasher(pickle.Pickler):
    """Pickles as `torch.save` would, but leaves out where each tensor lives."""

    def __init__(self) -> None:
        self._text = io.BytesIO()
        super().__init__(self._text)
        self._hash = hashlib.sha256()
        self._has_shards = False

    def persistent_id(self, value: object) -> str | None:
        if not isinstance(value, torch.Tensor):
            return None
        if is_sharded(value):
            self._has_shards = True
        else:
            dense = value.detach().cpu().to_dense()
            dense = dense.int_repr() if dense.is_quantized else dense
            self._hash.update(dense.contiguous().view(-1).view(torch.uint8).numpy().data)
        return f"{value.dtype} {value.shape}"

    def digest(self, value: object) -> bytes:
        self.dump(value)
        self._hash.update(self._text.getvalue())
        return b"" if self._has_shards else self._hash.digest()


def digest_of(value: object) -> bytes:
    """The same for all values with a sharded tensor, which only the ranks together have."""
    return _Hasher().digest(value)


def _own_optimizers(trainer: Trainer) -> dict[str, Any]:
    """Optimizers and schedulers that the module keeps, and has not given to Lightning."""
    given = [*trainer.optimizers, *(config.scheduler for config in trainer.lr_scheduler_configs)]
    return {
        name: value
        for name, value in vars(trainer.lightning_module).items()
        if isinstance(value, Optimizer | LRScheduler) and value not in given
    }


def _callback_attributes(trainer: Trainer) -> Iterator[tuple[str, object, str]]:
    for kind, names in _CALLBACK_ATTRIBUTES.items():
        for callback in callbacks_of(trainer, kind):
            yield from ((f"{callback.state_key}.{name}", callback, name) for name in names)


def get_common(trainer: Trainer) -> State:
    """What is the same on all ranks."""
    module = trainer.lightning_module
    return {
        "requires_grad": {name: each.requires_grad for name, each in module.named_parameters()},
        "layers": {
            name: {flag: vars(layer)[flag] for flag in _LAYER_FLAGS if flag in vars(layer)}
            for name, layer in module.named_modules()
        },
        "optimizers": {name: each.state_dict() for name, each in _own_optimizers(trainer).items()},
        "callbacks": {
            key: getattr(callback, name)
            for key, callback, name in _callback_attributes(trainer)
            if hasattr(callback, name)
        },
    }


def set_common(trainer: Trainer, state: State) -> None:
    module = trainer.lightning_module
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(state["requires_grad"].get(name, parameter.requires_grad))
    for name, layer in module.named_modules():
        vars(layer).update(state["layers"].get(name, {}))
    for name, optimizer in _own_optimizers(trainer).items():
        if name in state["optimizers"]:
            optimizer.load_state_dict(state["optimizers"][name])
    for key, callback, name in _callback_attributes(trainer):
        if key in state["callbacks"]:
            setattr(callback, name, state["callbacks"][key])


def get_gradients(trainer: Trainer) -> State:
    """Only where the next step may use them, which manual optimization does not tell."""
    module = trainer.lightning_module
    if module.automatic_optimization and not trainer.fit_loop._should_accumulate():
        return {}
    return {
        name: (each.grad, each.grad.placements if is_dtensor(each.grad) else None)
        for name, each in module.named_parameters()
        if each.grad is not None
    }


def set_gradients(module: Module, gradients: State) -> None:
    """A sharded one is this rank's part."""
    for name, parameter in module.named_parameters():
        local, placements = gradients.get(name, (None, None))
        if local is None or local.shape != local_part(parameter).shape:
            continue
        gradient = local.to(parameter.device)
        if placements:
            mesh, shape, stride = parameter.device_mesh, parameter.shape, parameter.stride()
            kind = type(parameter.detach())
            gradient = kind.from_local(gradient, mesh, placements, shape=shape, stride=stride)
        parameter.grad = gradient


def get_differences(trainer: Trainer, checkpoint: State) -> dict[tuple[str, ...], Any]:
    """The parts of this rank's checkpoint that are not as the chief's, by their keys. Collective.

    Lightning would give all ranks the chief's.
    """
    if trainer.world_size == 1:
        return {}
    weights = "current_model_state" if "current_model_state" in checkpoint else "state_dict"
    names = [name for name, _ in trainer.lightning_module.named_buffers()]
    buffers = {*names, *map(plain_name, names)} & checkpoint.get(weights, {}).keys()
    parts: dict[tuple[str, ...], Any] = {
        (weights, key): checkpoint[weights][key] for key in buffers
    }
    parts |= {("callbacks", key): state for key, state in checkpoint["callbacks"].items()}
    if (data := type(trainer.datamodule).__qualname__) in checkpoint:
        parts[(data,)] = checkpoint[data]
    digests = {keys: digest_of(part) for keys, part in parts.items()}
    chiefs = trainer.strategy.broadcast(digests)
    return {keys: part for keys, part in parts.items() if digests[keys] != chiefs.get(keys)}


def set_differences(checkpoint: State, differences: dict[tuple[str, ...], Any]) -> None:
    for (*outer, key), part in differences.items():
        (checkpoint[outer[0]] if outer else checkpoint)[key] = part
