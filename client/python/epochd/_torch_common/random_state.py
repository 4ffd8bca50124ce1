"""The state of the default random generators of Python, NumPy and PyTorch."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from epochd._binding.arrays import devices_in_use
from epochd._torch_common.devices import BACKENDS, main_device


def _get_device_states(backend: Any) -> dict[str, Any]:  # noqa: ANN401
    return {
        "states": backend.get_rng_state_all(),
        "used": devices_in_use(backend),
        "main": main_device(backend),
    }


def _set_device_states(backend: Any, states: Sequence[Any], used: list[int], main: int) -> None:  # noqa: ANN401
    for device, state in enumerate(states[: backend.device_count()]):
        backend.set_rng_state(state, device)
    # After a relaunch, a rank may have another of the node's devices.
    if (own := main_device(backend)) not in used:
        backend.set_rng_state(states[main], own)


def get_random_state() -> dict[str, Any]:
    """That of the default generators of this process, on the CPU and on every device."""
    version, words, gauss = random.getstate()
    devices = {
        name: _get_device_states(backend)
        for name in BACKENDS
        if (backend := getattr(torch, name)).is_initialized()
    }
    cuda = devices.get("cuda")
    return {
        "torch": torch.get_rng_state(),
        "cuda": cuda and cuda["states"][cuda["main"]],
        "devices": devices,
        "numpy": np.random.get_state(legacy=False),
        # As an array, its 625 words cost no walk.
        "python": (version, np.array(words, np.uint32), gauss),
    }


def set_random_state(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    # 0.1.0 stored only "cuda".
    devices = state.get("devices", {})
    for name in BACKENDS:
        backend = getattr(torch, name)
        if (name not in devices and state.get(name) is None) or not backend.is_available():
            continue
        # A state that is set before the backend starts is overwritten by any earlier manual_seed.
        backend.init()
        if name in devices:
            _set_device_states(backend, **devices[name])
        else:
            backend.set_rng_state(state[name], main_device(backend))
    np.random.set_state(state["numpy"])
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
