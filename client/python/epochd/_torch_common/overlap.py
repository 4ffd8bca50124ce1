"""Which tensors are known to stay as they are until a fence, and so can be copied meanwhile.

An optimizer's hook is the fence. It is relied on only for the tensors that, from the end of one
step to the hook of the next, have always been seen to stay unchanged. So a wrapper that runs no
hook, or that moves the weights before the inner step, gets no overlap.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from epochd._api.series import Saver
from epochd._errors import Invalid
from epochd._torch_common.sharding import local_part


def _stepped_by(optimizer: torch.optim.Optimizer, *, with_weights: bool) -> list[torch.Tensor]:
    values = [value for state in optimizer.state.values() for value in state.values()]
    if with_weights:
        values += (value for group in optimizer.param_groups for value in group["params"])
    plain = (torch.Tensor, torch.nn.Parameter)
    return [
        value
        for value in values
        if type(local := local_part(value)) in plain and local.layout is torch.strided
    ]


def runs_hooks(optimizer: object) -> bool:
    """Only PyTorch's own constructor makes a step run hooks, and some wrappers skip it."""
    return hasattr(optimizer, "_optimizer_step_pre_hooks")


def find_fenced(
    observers: Iterable["StepObserver"], *packs: Mapping[str, Any], unfenced: Iterable[Any] = ()
) -> set[str]:
    """For one save: the names that are fenced in all the packs that have them."""
    fenced = {local_part(each).data_ptr() for observer in observers for each in observer.fenced()}
    fenced -= {each.data_ptr() for each in unfenced if torch.is_tensor(each)}
    found: dict[bool, set[str]] = {False: set(), True: set()}
    for pack in packs if fenced else ():
        for name, value in pack.items():
            found[torch.is_tensor(value) and value.data_ptr() in fenced].add(name)
    return found[True] - found[False]


class StepObserver:
    """Of one optimizer. A tensor's version counts its changes in place."""

    def __init__(
        self, saver: Saver, optimizer: torch.optim.Optimizer, *, with_weights: bool
    ) -> None:
        self._saver = saver
        self._with_weights = with_weights
        self._optimizer = optimizer
        self._after_step: list[tuple[torch.Tensor, int]] = []
        self._unfenced: set[int] = set()
        self._has_seen_interval = False
        self._has_stepped_since_save = False
        self._was_captured = False
        uncompiled: Any = torch.compiler.disable
        self._hooks = (
            optimizer.register_step_pre_hook(uncompiled(self._before)),
            optimizer.register_step_post_hook(uncompiled(self._after)),
        )

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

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
        stepped = _stepped_by(self._optimizer, with_weights=self._with_weights)
        self._after_step = [(tensor, tensor._version) for tensor in stepped]


class Overlap:
    """Of a Checkpointer, whose program has asked for it. So the weights count too."""

    def __init__(self, saver: Saver, parts: Sequence[object]) -> None:
        optimizers = [part for part in parts if isinstance(part, torch.optim.Optimizer)]
        if not optimizers:
            raise Invalid("overlap ends at an optimizer's step; give the optimizer as a part")
        self._observers = [
            StepObserver(saver, each, with_weights=True) for each in optimizers if runs_hooks(each)
        ]
        layers = [
            layer for part in parts if isinstance(part, torch.nn.Module) for layer in part.modules()
        ]
        # An embedding with a max_norm rescales its rows as it looks them up.
        self._unfenced = [layer.weight for layer in layers if getattr(layer, "max_norm", None)]

    def find_fenced(self, *packs: Mapping[str, Any]) -> set[str]:
        return find_fenced(self._observers, *packs, unfenced=self._unfenced)
