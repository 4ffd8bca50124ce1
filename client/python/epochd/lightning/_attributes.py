"""What the program keeps in plain attributes in the course of an epoch.

A list of outputs, a running sum or a hidden state is set anew for each epoch, so programs leave it
out of their checkpoints. A backup in mid-epoch needs it. Only what this epoch has changed is
saved, since any other attribute may be a setting that the next launch changes on purpose.
"""

import collections
import io
import itertools
import numbers
import types
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric

from epochd._errors import Invalid
from epochd._torch_common.sharding import is_sharded
from epochd._torch_common.snapshots import check_storable
from epochd.lightning._base import State, Trainer, class_for

# Of a longer collection only the length and the end are compared, and of a larger array nothing.
MAX_COMPARED_ITEMS = 256
MAX_COMPARED_BYTES = 1 << 20
MAX_DEPTH = 5

_LIBRARIES = {"abc", "builtins", "epochd", "lightning", "lightning_fabric", "pytorch_lightning"}
_LIBRARIES |= {"torch", "typing"}
_ATOMS = (type(None), numbers.Number, str, bytes, np.generic)
_COLLECTIONS = (list, tuple, dict, set, collections.deque)

# An attribute's owner, and its name.
Key = tuple[str, str]


def _is_programs(owner: object) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(owner).__mro__}
    return not (packages <= _LIBRARIES or isinstance(owner, Metric))


def _is_record(value: object) -> bool:
    """An object that is only its attributes, such as a meter. No layer or source of data."""
    kind = type(value)
    return (
        hasattr(value, "__dict__")
        and not isinstance(value, type | torch.nn.Module)
        and (kind.__new__ is object.__new__ or kind is types.SimpleNamespace)
        and not any(hasattr(kind, name) for name in ("__iter__", "__getitem__"))
    )


def _items_of(value: Any) -> Any:  # noqa: ANN401
    """None unless it holds other values."""
    if isinstance(value, _COLLECTIONS):
        return value.values() if isinstance(value, dict) else value
    return vars(value).values() if _is_record(value) else None


class _Values:
    """Judges values at one moment."""

    def __init__(self, module: torch.nn.Module) -> None:
        # What shares memory with a weight comes back with it.
        weights = [each for each in module.parameters() if type(each) is torch.nn.Parameter]
        self._addresses = {0} | {_address_of(each) for each in weights if not is_sharded(each)}

    def is_plain(self, value: object, depth: int = 0) -> bool:
        if isinstance(value, torch.Tensor):
            return type(value) is torch.Tensor and (
                not value.numel() or _address_of(value) not in self._addresses
            )
        if isinstance(value, (*_ATOMS, np.ndarray)):
            return True
        if depth == MAX_DEPTH or (items := _items_of(value)) is None:
            return False
        return all(self.is_plain(item, depth + 1) for item in items)

    def mark(self, value: Any, depth: int = 0) -> object:  # noqa: ANN401
        """Equal for as long as it is unchanged. None for what this cannot look into."""
        if isinstance(value, _ATOMS):
            return (value,)
        if isinstance(value, torch.Tensor) and self.is_plain(value):
            return _Identity(value), value.is_inference() or value._version
        if isinstance(value, np.ndarray):
            is_small = value.nbytes <= MAX_COMPARED_BYTES
            return _Identity(value), is_small and zlib.crc32(value.tobytes())
        if isinstance(value, Metric):
            return value.update_count
        if depth == MAX_DEPTH or (items := _items_of(value)) is None:
            return None
        if _is_record(value) and not self.is_plain(value, depth):
            return None
        ordered = iter(items) if isinstance(items, set) else reversed(items)
        last = itertools.islice(ordered, MAX_COMPARED_ITEMS)
        return len(items), [self.mark(item, depth + 1) for item in last]


def _address_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else -1


class _Identity:
    """Equal only for the same object, which it does not keep alive."""

    def __init__(self, value: object) -> None:
        self._value = weakref.ref(value)

    def __eq__(self, other: object) -> bool:
        is_alive = self._value() is not None
        return is_alive and isinstance(other, _Identity) and self._value() is other._value()

    __hash__ = None  # type: ignore[assignment]


def _refill(live: Any, saved: Any) -> bool:  # noqa: ANN401
    """In place, since something else may hold it too. Gives whether that could be done."""
    if type(live) is not type(saved) or isinstance(live, (*_ATOMS, tuple)):
        return False
    if isinstance(live, torch.Tensor | np.ndarray):
        if (live.shape, live.dtype) != (saved.shape, saved.dtype):
            return False
        with torch.inference_mode(torch.is_tensor(live) and live.is_inference()), torch.no_grad():
            live[...] = saved
    elif isinstance(live, _COLLECTIONS):
        live.clear()  # type: ignore[union-attr]
        (live.update if isinstance(live, dict | set) else live.extend)(saved)  # type: ignore[union-attr]
    else:
        vars(live).update(vars(saved))
    return True


class Attributes:
    """Of the program's own layers, callbacks and data module."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        blanks = (class_for(trainer, each)() for each in ("LightningModule", "LightningDataModule"))
        self._lightnings = {name for blank in blanks for name in vars(blank)}
        # Before and after the hooks that start the epoch.
        self._before: dict[Key, object] = {}
        self._after: dict[Key, object] = {}
        self._ids: dict[Key, int] = {}

    def note_before_hooks(self) -> None:
        self._before = self._mark(self._find())

    def note_after_hooks(self) -> None:
        found = self._find()
        self._after, self._ids = self._mark(found), {key: id(each) for key, each in found.items()}

    def find_changed(self) -> tuple[dict[Key, tuple[object, bool]], list[str]]:
        """Each value with whether it changed in place, and the names of what cannot be saved."""
        found, values = self._find(), _Values(self._trainer.lightning_module)
        changed, lost = {}, []
        for key, value in found.items():
            mark = values.mark(value)
            is_as_hooks_left_it = mark == self._after.get(key)
            if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
                lost.append(".".join(key))
            elif mark is None or (is_as_hooks_left_it and mark == self._before.get(key)):
                continue
            elif values.is_plain(value) and _can_pickle(value):
                changed[key] = (value, id(value) == self._ids.get(key))
            elif not is_as_hooks_left_it:
                lost.append(".".join(key))
        return changed, lost

    def restore(self, changed: dict[Key, tuple[object, bool]]) -> None:
        owners = self._find_owners()
        for (path, name), (value, is_in_place) in changed.items():
            if path in owners:
                buffers = getattr(owners[path], "_buffers", {})
                place: Any = buffers if name in buffers else vars(owners[path])
                if not (is_in_place and _refill(place.get(name), value)):
                    place[name] = value

    def _find_owners(self) -> State:
        trainer = self._trainer
        owners = dict(trainer.lightning_module.named_modules(prefix="module"))
        owners["datamodule"] = trainer.datamodule
        for callback in trainer.callbacks:
            # Callbacks with no state may have the same key.
            name = callback.state_key
            while name in owners:
                name += "'"
            owners[name] = callback
        return {path: owner for path, owner in owners.items() if _is_programs(owner)}

    def _find(self) -> dict[Key, Any]:
        found: dict[Key, Any] = {}
        for path, owner in self._find_owners().items():
            own = vars(owner)
            unsaved = own.get("_non_persistent_buffers_set", ())
            values = own | {name: own["_buffers"].get(name) for name in unsaved}
            # DeepSpeed notes its own counts on each layer.
            names = (name for name in values.keys() - self._lightnings if name[:3] != "ds_")
            found |= {(path, name): values[name] for name in names}
        return found

    def _mark(self, found: dict[Key, Any]) -> dict[Key, object]:
        values = _Values(self._trainer.lightning_module)
        return {key: values.mark(value) for key, value in found.items()}


def _can_pickle(value: object) -> bool:
    try:
        check_storable(value, "it")
    except Invalid:
        return False
    return True
