"""The state of a fit's other callbacks.

Keras gives callbacks no way to offer their state. So it is taken to be those of their attributes
that have changed since training began. The rest are settings, which are each launch's own.
"""

import collections
import contextlib
import hashlib
import operator
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from epochd._errors import Invalid
from epochd.keras import _random as randomness
from epochd.keras._base import is_instance, is_variable, keras, to_numpy
from epochd.keras._store import PackedValue

Callback = Any
State = dict[str, dict[str, Any]]

# A larger array is compared by a sample of this many elements. It is most likely data.
_MAX_COMPARED = 2**20
# Keras's own references, a setting whose sign it flips at the first comparison, and one set here.
_NEVER_SAVED = ("model", "_model", "params", "validation_data", "min_delta", "append_header")
# The rest of its attributes describe the files and the profiler of one process.
_OF_TENSORBOARD = ("_global_train_batch", "_global_test_batch", "_previous_epoch_iterations")


def _pack(value: object) -> PackedValue | None:
    """None for what cannot be stored."""
    try:
        return PackedValue(value)
    except (Invalid, TypeError, ValueError, RuntimeError):  # also a tensor that has no value
        return None


def can_store(value: object) -> bool:
    return _pack(value) is not None


def _sample_of(data: Any) -> bytes:  # noqa: ANN401
    array = data if isinstance(data, np.ndarray) else to_numpy(data)
    return bytes(array.flat[:: array.size // _MAX_COMPARED + 1].tobytes())


def _digests(packed: PackedValue) -> Iterator[bytes]:
    """Of its outline and then of each array, so that a comparison can end at the first change."""
    *arrays, outline = packed.tensors().values()
    yield hashlib.blake2b(outline).digest()
    for data in arrays:
        yield hashlib.blake2b(_sample_of(data)).digest()


def _attributes(callback: Callback) -> dict[str, Any]:
    if isinstance(callback, keras.callbacks.History | keras.callbacks.ProgbarLogger):
        return {}
    if isinstance(callback, keras.callbacks.TensorBoard):
        return {name: value for name, value in vars(callback).items() if name in _OF_TENSORBOARD}
    return {name: value for name, value in vars(callback).items() if name not in _NEVER_SAVED}


def _merge(current: Any, saved: Any) -> Any:  # noqa: ANN401
    """In place where that is possible, since the program may hold the same object."""
    if is_variable(current) and is_variable(saved):
        current.assign(saved.numpy())
    elif is_instance(current, "torch.nn", "Parameter"):
        current.data.copy_(saved)
    elif type(current) is type(saved) is list:
        current[:] = [*map(_merge, current, saved), *saved[len(current) :]]
    elif type(current) is type(saved) is tuple:
        return (*map(_merge, current, saved), *saved[len(current) :])
    elif isinstance(current, dict) and isinstance(saved, dict):
        merged = {key: _merge(current.get(key), value) for key, value in saved.items()}
        current.clear()
        current.update(merged)
    else:
        return saved
    return current


def _empties_its_log(callback: Callback) -> bool:
    """Whenever a fit begins, and so also when one resumes."""
    is_logger = isinstance(callback, keras.callbacks.CSVLogger)
    return is_logger and not callback.append and "://" not in callback.filename


def mode_of(callback: Callback) -> str:
    """Gives "min" or "max" wherever that shows before the first epoch, however it was asked for."""
    if (mode := getattr(callback, "mode", None)) is None:
        # tf-keras keeps only the comparison.
        return "max" if getattr(callback, "monitor_op", None) is np.greater else "min"
    if mode == "auto" and callback.monitor.endswith(("loss", "error")):
        return "min"
    if mode == "auto" and callback.monitor.endswith(("acc", "accuracy", "auc")):
        return "max"
    return mode if isinstance(mode, str) else "auto"


def _kind_of(callback: Callback) -> str:
    """A best value and a count of epochs mean nothing for another metric or mode."""
    name, monitor = type(callback).__name__, getattr(callback, "monitor", None)
    return f"{name} {mode_of(callback)} {monitor}" if isinstance(monitor, str) else name


class Callbacks:
    """Make it once they have all begun. Each is known by its kind, and its place among those."""

    def __init__(self, callbacks: list[Callback], undo: contextlib.ExitStack) -> None:
        self._undo = undo
        counts: collections.Counter[str] = collections.Counter()
        self._callbacks = {}
        for callback in callbacks:
            counts[name := _kind_of(callback)] += 1
            self._callbacks[f"{name} {counts[name]}"] = callback
        self._began = time.time()
        self._unchanged = {
            (key, name): [*_digests(packed)]
            for key, callback in self._callbacks.items()
            for name, value in _attributes(callback).items()
            if (packed := _pack(value))
        }

    def generators(self) -> dict[str, randomness.Generator]:
        held = (randomness.held_by(callback, key) for key, callback in self._callbacks.items())
        return {name: generator for each in held for name, generator in each.items()}

    def save(self, but: Callback) -> State:
        state: State = {}
        for key, callback in self._callbacks.items():
            if callback is but:
                continue
            attributes = _attributes(callback).items()
            changed = {
                name: value for name, value in attributes if self._is_state(key, name, value)
            }
            state[key] = {"attributes": changed}
            # Until it has written, its file may still be that of an earlier run.
            if _empties_its_log(callback) and (callback.writer or not callback.append_header):
                state[key]["log"] = Path(callback.filename).read_bytes()
        return state

    def load(self, state: State) -> None:
        for key in self._callbacks.keys() & state.keys():
            callback = self._callbacks[key]
            for name, value in state[key]["attributes"].items():
                callback.__dict__[name] = _merge(vars(callback).get(name), value)
                self._unchanged.pop((key, name), None)
            if "log" in state[key] and _empties_its_log(callback) and callback.append_header:
                callback.csv_file.write(state[key]["log"].decode())
                callback.csv_file.flush()
                callback.append_header = False
                self._undo.callback(setattr, callback, "append_header", True)

    def _is_state(self, key: str, name: str, value: object) -> bool:
        # A reading of the clock would make a time limit count the time that the job was down.
        if isinstance(value, float) and self._began <= value <= time.time():
            return False
        if not (packed := _pack(value)):
            return False
        began_with = self._unchanged.get((key, name))
        return not began_with or any(map(operator.ne, began_with, _digests(packed)))
