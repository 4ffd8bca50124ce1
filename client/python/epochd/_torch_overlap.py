"""Which tensors stay as they are until an optimizer's step, and so can be copied meanwhile."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from ._errors import Invalid
from ._series import Saver


class Overlap:
    def __init__(self, saver: Saver, parts: Sequence[object]) -> None:
        self._optimizers = [part for part in parts if isinstance(part, torch.optim.Optimizer)]
        if not self._optimizers:
            raise Invalid("overlap ends at an optimizer's step; give the optimizer as a part")
        for optimizer in self._optimizers:
            optimizer.register_step_pre_hook(lambda *_: saver.fence())
        layers = [
            layer for part in parts if isinstance(part, torch.nn.Module) for layer in part.modules()
        ]
        # An embedding with a max_norm rescales its rows as it looks them up.
        self._restless = [layer.weight for layer in layers if getattr(layer, "max_norm", None)]

    def copy_unguarded(self, *packs: dict[str, Any]) -> None:
        """Replaces what may change before the step, such as buffers, with copies."""
        guarded = {tensor.data_ptr() for tensor in self._stepped()}
        guarded -= {tensor.data_ptr() for tensor in self._restless if torch.is_tensor(tensor)}
        for pack in packs:
            for name, value in pack.items():
                if not isinstance(value, torch.Tensor):
                    pack[name] = copy.copy(value)
                elif value.data_ptr() not in guarded:
                    pack[name] = value.clone()

    def _stepped(self) -> list[torch.Tensor]:
        values = []
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                values += group["params"]
            for state in optimizer.state.values():
                values += state.values()
        return [value for value in values if isinstance(value, torch.Tensor)]
