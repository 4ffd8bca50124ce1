"""Random generators of every kind that a fit draws from, with their states as text."""

import json
import random
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from epochd.keras._base import BACKEND, IS_LEGACY, Model, Variable, is_instance, to_numpy

States = dict[str, str]


class Generator(NamedTuple):
    """Its state is whatever JSON and arrays can hold."""

    get: Callable[[], Any]
    set: Callable[[Any], object]


def _of_python(source: Any) -> Generator:  # noqa: ANN401
    return Generator(
        source.getstate, lambda state: source.setstate((state[0], tuple(state[1]), state[2]))
    )


def _of_numpy(source: Any) -> Generator:  # noqa: ANN401
    return Generator(lambda: source.get_state(legacy=False), source.set_state)


def _of_torch(get: Callable[[], Any], put: Callable[[Any], object]) -> Generator:
    torch = sys.modules["torch"]
    return Generator(get, lambda state: put(torch.ByteTensor(state)))


def _of_variable(find: Callable[[], Variable]) -> Generator:
    return Generator(
        lambda: to_numpy(find()),
        lambda state: find().assign(np.array(state, to_numpy(find()).dtype)),
    )


def _of_device(device: Any) -> Generator:  # noqa: ANN401
    module = sys.modules["torch"].get_device_module(device)
    return _of_torch(
        lambda: module.get_rng_state(device), lambda state: module.set_rng_state(state, device)
    )


def _of_object(value: Any) -> Generator | None:  # noqa: ANN401
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return _of_python(value)
    if isinstance(value, np.random.RandomState):
        return _of_numpy(value)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return Generator(lambda: bits.state, lambda state: setattr(bits, "state", state))
    if is_instance(value, "torch", "Generator"):
        return _of_torch(value.get_state, value.set_state)
    if is_instance(value, "keras.random", "SeedGenerator") or is_instance(
        value, "tensorflow.python.ops.stateful_random_ops", "Generator"
    ):
        return _of_variable(lambda: value.state)
    return None


def held_by(owner: object, prefix: str) -> dict[str, Generator]:
    attributes = getattr(owner, "__dict__", {}).items()
    return {f"{prefix}.{name}": found for name, value in attributes if (found := _of_object(value))}


def of_host() -> dict[str, Generator]:
    """The global ones that data is shuffled and augmented with."""
    found = {"python": _of_python(random), "numpy": _of_numpy(np.random)}
    if torch := sys.modules.get("torch"):
        found["torch"] = _of_torch(torch.get_rng_state, torch.set_rng_state)
    return found


def of_model(model: Model, saved: Iterable[str] = ()) -> dict[str, Generator]:
    """The global ones that layers draw from. One that is made on first use is made if `saved`."""
    found = {}
    if not IS_LEGACY and (global_attribute("global_seed_generator") or "keras" in saved):
        from keras.src.random.seed_generator import global_seed_generator

        found["keras"] = _of_variable(lambda: global_seed_generator().state)
    ops = sys.modules.get("tensorflow.python.ops.stateful_random_ops")
    if ops and (ops.global_generator or "tensorflow" in saved):
        found["tensorflow"] = _of_variable(lambda: ops.get_global_generator().state)
    if BACKEND == "torch":
        # By their order, since a rank may get other devices in another launch.
        devices = dict.fromkeys(variable.value.device for variable in model.variables)
        others = (device for device in devices if device.type != "cpu")
        found |= {f"{each.type} {index}": _of_device(each) for index, each in enumerate(others)}
    return found


def global_attribute(name: str) -> Any:  # noqa: ANN401
    """Keras 3 keeps its seed and its generator there, and has no public way to read them."""
    from keras.src.backend.common.global_state import get_global_attribute

    return get_global_attribute(name)


def get_states(generators: Mapping[str, Generator]) -> States:
    return {
        name: json.dumps(generator.get(), default=lambda array: array.tolist())
        for name, generator in generators.items()
    }


def set_states(generators: Mapping[str, Generator], states: States) -> None:
    for name, generator in generators.items():
        if name in states:
            generator.set(json.loads(states[name]))
