"""Sees whether the code at the top of an epoch uses the weights.

After a resume in mid-epoch that code runs again, but with the weights of the backup.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from epochd._torch_common.sharding import address_of

# Its stack of modes is private, and has no annotations.
_stack: Any = torch.overrides
# These give nothing of a tensor's values.
_ABOUT_FORM = {"__hash__", "__len__", "__set__", "_has_compatible_shallow_copy_type", "dim"}
_ABOUT_FORM |= {"element_size", "is_complex", "is_floating_point", "nelement", "numel", "size"}


class Watch(torch.overrides.TorchFunctionMode):
    """It sees each call of PyTorch on this thread, from `start` to `stop`."""

    def __init__(self, tensors: Collection[torch.Tensor]) -> None:
        super().__init__()
        self.has_seen_use = self._is_on = False
        self._ids = set(map(id, tensors))
        self._addresses = set(map(address_of, tensors)) - {0}

    def start(self) -> None:
        self._is_on = True
        _stack._push_mode(self)

    def stop(self) -> None:
        """The program may be within a mode of its own by now."""
        if self._is_on:
            self._is_on = False
            modes = [_stack._pop_mode() for _ in _stack._get_current_function_mode_stack()]
            for mode in reversed(modes):
                if mode is not self:
                    _stack._push_mode(mode)

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> object:
        result = func(*args, **(kwargs or {}))
        if torch.compiler.is_compiling():
            self.has_seen_use = True
        elif not self.has_seen_use:
            self.has_seen_use = self._is_use(func, args, kwargs, result)
        return result

    def _is_use(self, func: Any, args: tuple[Any, ...], kwargs: object, result: object) -> bool:  # noqa: ANN401
        name = getattr(func, "__name__", "")
        if name == "__get__":
            # What is then done with a weight's `data` is seen by its address.
            is_tensor = isinstance(result, torch.Tensor) and func.__self__.__name__ != "grad"
            return is_tensor and self._is_watched(args[0]) and not self._is_watched(result)
        if name in _ABOUT_FORM:
            return False
        # A change in place is undone when the backup's weights are loaded.
        inputs = args[1:] if args and result is args[0] else args
        return any(map(self._is_watched, tree_leaves((inputs, kwargs))))

    def _is_watched(self, value: object) -> bool:
        is_tensor = isinstance(value, torch.Tensor)
        return is_tensor and (id(value) in self._ids or address_of(value) in self._addresses)
