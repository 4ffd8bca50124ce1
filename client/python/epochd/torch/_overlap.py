"""Which tensors are known to stay as they are until a fence, and so can be copied meanwhile.

An optimizer's hook is the fence. It is relied on only for the tensors that, from the end of one
step to the hook of the next, have always been seen to stay unchanged. So a wrapper that runs no
hook, or that moves the weights before the inner step, gets no overlap.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from epochd._api.series import Saver
from epochd._binding.arrays import await_pinned
from epochd._errors import Invalid


def _stepped_by(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    values = [value for group in optimizer.param_groups for value in group["params"]]
    values += (value for state in optimizer.state.values() for value in state.values())
    plain = (torch.Tensor, torch.nn.Parameter)
    return [value for value in values if type(value) in plain and value.layout is torch.strided]


class _StepObserver:
    """Of one optimizer. A tensor's version counts its changes in place."""

    def __init__(self, saver: Saver, optimizer: torch.optim.Optimizer) -> None:
        self._saver = saver
        self._optimizer = optimizer
        self._after_step: list[tuple[torch.Tensor, int]] = []
        self._unfenced: set[int] = set()
        self._has_seen_interval = False
        self._has_stepped_since_save = False
        self._was_captured = False
        uncompiled: Any = torch.compiler.disable
        optimizer.register_step_pre_hook(uncompiled(self._before))
        optimizer.register_step_post_hook(uncompiled(self._after))

    def fenced(self) -> list[torch.Tensor]:
        """For one save."""
        has_stepped, self._has_stepped_since_save = self._has_stepped_since_save, False
        # The replay of a CUDA graph runs no hook, and counts no version.
        may_replay = self._was_captured or any(
            group.get("capturable") for group in self._optimizer.param_groups
        )
        if may_replay or not (has_stepped and self._has_seen_interval):
            return []
        self._note_changes()
        return [tensor for tensor, _ in self._after_step if id(tensor) not in self._unfenced]

    def _note_changes(self) -> None:
        self._unfenced.update(
            id(tensor) for tensor, version in self._after_step if tensor._version != version
        )

    def _before(self, *_: object) -> None:
        self._saver.fence()
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            self._was_captured |= torch.cuda.is_current_stream_capturing()
        self._has_seen_interval |= bool(self._after_step)
        self._note_changes()
        self._after_step = []

    def _after(self, *_: object) -> None:
        self._has_stepped_since_save = True
        self._after_step = [(tensor, tensor._version) for tensor in _stepped_by(self._optimizer)]


class Overlap:
    def __init__(self, saver: Saver, parts: Sequence[object]) -> None:
        optimizers = [part for part in parts if isinstance(part, torch.optim.Optimizer)]
        if not optimizers:
            raise Invalid("overlap ends at an optimizer's step; give the optimizer as a part")
        # Only PyTorch's own constructor makes a step run hooks, and some wrappers skip it.
        self._observers = [
            _StepObserver(saver, optimizer)
            for optimizer in optimizers
            if hasattr(optimizer, "_optimizer_step_pre_hooks")
        ]
        layers = [
            layer for part in parts if isinstance(part, torch.nn.Module) for layer in part.modules()
        ]
        # An embedding with a max_norm rescales its rows as it looks them up.
        self._unfenced = [layer.weight for layer in layers if getattr(layer, "max_norm", None)]

    def prepare(self, *packs: dict[str, Any]) -> bool:
        """Whether most bytes are fenced. If so, replaces the rest, such as buffers, with copies."""
        fenced = {tensor.data_ptr() for observer in self._observers for tensor in observer.fenced()}
        fenced -= {tensor.data_ptr() for tensor in self._unfenced if torch.is_tensor(tensor)}
        tensors = [value for pack in packs for value in pack.values() if torch.is_tensor(value)]
        if sum(each.nbytes * (1 if each.data_ptr() in fenced else -1) for each in tensors) <= 0:
            return False
        for pack in packs:
            await_pinned(pack.values())
            for name, value in pack.items():
                if not isinstance(value, torch.Tensor):
                    pack[name] = copy.copy(value)
                elif value.data_ptr() not in fenced:
                    pack[name] = value.clone()
        return True
