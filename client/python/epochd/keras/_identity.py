"""What identifies an experiment in Keras, as traits for `Job.identify`."""

import contextlib
import itertools
import re
import sys
import warnings
import weakref
from typing import Any

import numpy as np

from epochd._adapter.identity import describe_model
from epochd.keras._base import IS_LEGACY, Model, Variable, keras, to_numpy
from epochd.keras._random import global_attribute
from epochd.keras._variables import optimizers

Traits = dict[str, object]

# A job has 64, and the model, the loss, the seed and the launcher need some.
_MAX_SETTINGS = 56
# These follow from the machine, the number of workers or what else the process has made.
_INCIDENTAL = ("name", "jit_compile", "gradient_accumulation_steps")
# A schedule's other settings may follow from the planned length.
_OF_SCHEDULES = ("initial_learning_rate", "warmup_target")

# Callbacks change the settings, and a fit may be retried with the same optimizer.
_initial_settings: weakref.WeakKeyDictionary[Any, Traits] = weakref.WeakKeyDictionary()


def of_weights(listed: list[Variable]) -> Traits:
    def describe(place: int, weight: Any) -> tuple[str, Any, object]:  # noqa: ANN401
        # Without the layer's name and any other number that counts what the process has made.
        name = re.sub(r".*/|(_\d+)?(:\d+)?$", "", weight.name)
        return f"{place} {name}", weight.shape, getattr(weight.dtype, "name", weight.dtype)

    weights = (weight for weight in listed if hasattr(weight, "shape"))
    return {"model": describe_model(itertools.starmap(describe, enumerate(weights)))}


def _read_settings(optimizer: Any) -> Traits:  # noqa: ANN401
    if to_numpy(optimizer.iterations):
        # It was loaded from a file, and nothing tells what it began with.
        return {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a function could not be loaded again
            config = optimizer.get_config()
    except (NotImplementedError, TypeError):  # a schedule that cannot describe itself
        return {}
    if isinstance(rate := config.get("learning_rate"), dict):
        inner = rate["config"] if isinstance(rate.get("config"), dict) else {}
        config |= {name: inner[name] for name in _OF_SCHEDULES if name in inner}
        config["learning_rate"] = rate.get("class_name")
    return {
        # Releases and backends differ in whether they keep a number in single precision.
        name: f"{value:.6g}" if isinstance(value, float | np.floating) else value
        for name, value in config.items()
        if name not in _INCIDENTAL and isinstance(value, float | np.floating | int | str | None)
    }


def _losses_in(loss: Any) -> set[str]:  # noqa: ANN401
    """Alike for a name, a function and an object, since a loaded model may have another form."""
    if isinstance(loss, dict | list | tuple):
        parts = loss.values() if isinstance(loss, dict) else loss
        return {name for part in parts for name in _losses_in(part)}
    if isinstance(loss, str):
        with contextlib.suppress(ValueError):
            loss = keras.losses.get(loss)
    if loss is None:
        return set()
    function = getattr(loss, "fn", loss)
    is_stock = str(getattr(function, "__module__", "")).startswith(("keras.", "tf_keras."))
    # The program may rename its own.
    return {getattr(function, "__name__", type(function).__name__) if is_stock else "custom"}


def _seed() -> object:
    if not IS_LEGACY and (seed := global_attribute("global_random_seed")) is not None:
        return seed
    # Older releases only hand it on.
    context = sys.modules.get("tensorflow.python.eager.context")
    return context and context.global_seed()


def of_training(model: Model) -> Traits:
    """The optimizers with their initial settings, the loss, and the seed."""
    kinds: Traits = {}
    settings: Traits = {}
    for place, optimizer in enumerate(optimizers(model)):
        if optimizer not in _initial_settings:
            _initial_settings[optimizer] = _read_settings(optimizer)
        label = f"optimizer {place + 1}" if place else "optimizer"
        kinds[label] = type(optimizer).__name__
        settings |= {f"{label} {key}": value for key, value in _initial_settings[optimizer].items()}
    traits = dict(itertools.islice((kinds | settings).items(), _MAX_SETTINGS))
    if losses := _losses_in(getattr(model, "loss", None)):
        traits["loss"] = ", ".join(sorted(losses))
    return traits if (seed := _seed()) is None else traits | {"seed": seed}
