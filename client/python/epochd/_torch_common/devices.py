"""Which of the node's devices this rank uses."""

from typing import Any

import torch

from epochd._binding.arrays import devices_in_use

# The kinds of device, as modules of torch, whose generators and tensors are put back.
BACKENDS = ("cuda", "xpu")


def main_device(backend: Any) -> int:  # noqa: ANN401
    used = devices_in_use(backend)
    return used[0] if len(used) == 1 else int(backend.current_device())


def device_for(saved: torch.device) -> torch.device:
    """A rank with one device has its own, whichever the rank that saved had."""
    backend = getattr(torch, saved.type) if saved.type in BACKENDS else None
    if not (backend and backend.is_available()):
        return torch.device("cpu")
    used = devices_in_use(backend)
    return saved if saved.index in used else torch.device(saved.type, main_device(backend))
