"""The weights that each rank trains by itself, so that the chief's cannot stand for them.

These are the ones that DDP was not given, and those that took a step under its `no_sync`, as with
LocalSGD.
"""

import gc
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from epochd._torch_common.param_groups import weights_of
from epochd._torch_common.sharding import is_sharded

# By a weight's index in its optimizer: its values, and the optimizer's state for it.
Own = dict[int, tuple[torch.Tensor, dict[str, Any]]]


def _find_wrappers(models: list[torch.nn.Module]) -> list[Any]:
    """An Accelerator keeps only what is within them. This goes through the whole heap."""
    found = [each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel)]
    return [each for model in models for each in found if model in each.modules()]


class Replicas:
    def __init__(self, models: list[torch.nn.Module], ranks: int) -> None:
        self._wrappers = _find_wrappers(models) if ranks > 1 else []
        self._in_step = {each for wrapper in self._wrappers for each in wrapper.parameters()}
        self._unsynced: list[torch.nn.Module] = []

    def note_backward(self) -> None:
        self._unsynced = [each for each in self._wrappers if not each.require_backward_grad_sync]

    def note_step(self, optimizer: Any) -> None:  # noqa: ANN401
        for wrapper in self._unsynced if self._in_step else ():
            self._in_step -= {*wrapper.parameters()} & {*weights_of(optimizer)}

    @property
    def takes_chiefs_buffers(self) -> list[bool]:
        """At the next forward pass, as DDP does unless the last was without gradients or sync."""
        return [each.require_forward_param_sync for each in self._wrappers]

    @takes_chiefs_buffers.setter
    def takes_chiefs_buffers(self, flags: list[bool]) -> None:
        for wrapper, flag in zip(self._wrappers, flags, strict=False):
            wrapper.require_forward_param_sync = flag

    def get_own(self, optimizer: Any, state: dict[str, Any]) -> Own:  # noqa: ANN401
        """`state` is the optimizer's `state_dict`."""
        return {
            index: (weight.detach(), state.get("state", {}).get(index, {}))
            for index, weight in enumerate(weights_of(optimizer))
            if weight not in self._in_step and not is_sharded(weight)
        }

    def load_own(self, optimizer: Any, state: dict[str, Any], own: Own) -> None:  # noqa: ANN401
        """Into the weights, and into the `state_dict` that the optimizer is about to load."""
        weights = weights_of(optimizer)
        for index, (values, own_state) in own.items():
            if not is_sharded(weight := weights[index]):
                self._in_step.discard(weight)
                weight.detach().copy_(values)
                if own_state:
                    state["state"][index] = own_state
