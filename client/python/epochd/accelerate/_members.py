"""The variables that are in no dict of the loop's own, in the form of one."""

import functools
import sys
import types
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

from accelerate import Accelerator  # type: ignore[import-untyped]
from accelerate.local_sgd import LocalSGD  # type: ignore[import-untyped]
from torch.utils.data import IterableDataset, Sampler

from epochd._torch_common.generators import objects_within
from epochd.accelerate._values import is_programs

Members = MutableMapping[Any, Any]
Places = dict[str, tuple[object, str]]


class Slots(Members):
    """Each name stands for an attribute of some object."""

    def __init__(self, places: Places) -> None:
        self._places = places

    def __getitem__(self, name: str) -> object:
        try:
            return getattr(*self._places[name])
        except (AttributeError, ValueError):
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: object) -> None:
        if name in self._places:
            setattr(*self._places[name], value)

    def __delitem__(self, name: str) -> None:
        delattr(*self._places[name])

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._places if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def hidden_members(value: object, package: str) -> Members | None:
    """Of the program's classes and functions, and what a loop changes in libraries' objects."""
    if isinstance(value, type) and is_programs(value.__module__, package):
        names = [name for name, each in vars(value).items() if not hasattr(each, "__get__")]
        return _attributes(value, (name for name in names if not name.startswith("__")))
    if isinstance(value, types.FunctionType) and is_programs(value.__module__ or "", package):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        attributes: Places = {
            name: (value, name) for name in vars(value) if not name.startswith("__")
        }
        return Slots(attributes | {name: (cell, "cell_contents") for name, cell in cells})
    if any(kind.__module__ == "tqdm.std" for kind in type(value).__mro__):
        return _attributes(value, ("n", "last_print_n"))
    if isinstance(value, LocalSGD):
        return _attributes(value, ("num_steps",))
    if isinstance(value, Accelerator):
        return _attributes(value, ("flag_tensor", "gradient_accumulation_steps"))
    return None


def _attributes(value: object, names: Iterable[str]) -> Members:
    return Slots({name: (value, name) for name in names})


def settings_of(loaders: list[Any]) -> dict[str, Members]:
    """What a curriculum may change in their datasets, transforms, samplers and collators.

    A stream's attributes follow its place, to which a resume brings it by reading.
    """
    found = {}
    for n, loader in enumerate(loaders, 1):
        base = loader.base_dataloader
        parts = objects_within(
            dataset=base.dataset,
            sampler=[base.sampler, base.batch_sampler],
            collator=getattr(base.collate_fn, "collate", base.collate_fn),
        )
        for path, part in parts.items():
            is_setting = functools.partial(_is_setting, part)
            if not isinstance(part, IterableDataset) and (
                names := [*filter(is_setting, vars(part))]
            ):
                found[f"loader {n} {path}"] = _attributes(part, names)
    return found


def _is_setting(part: object, name: str) -> bool:
    if name.startswith("_") or type(part).__module__.startswith("accelerate."):
        return False
    is_choice = isinstance(part, Sampler) and name in ("weights", "indices")
    return is_choice or type(vars(part)[name]) in (bool, int, float, str)


def programs_modules(importers: Iterable[Members], package: str) -> dict[str, Members]:
    """The globals of the program's modules that these import, or import from, and so on."""
    found: dict[str, Members] = {}
    # The list grows.
    pending = list(importers)
    for members in pending:
        for name in filter(None, map(_module_of, [*members.values()])):
            if name not in found and name in sys.modules and is_programs(name, package):
                pending.append(found.setdefault(name, vars(sys.modules[name])))
    return found


def _module_of(value: Any) -> str | None:  # noqa: ANN401
    if issubclass(type(value), types.ModuleType):
        return str(vars(value).get("__name__"))
    return str(value.__module__) if issubclass(type(value), type | types.FunctionType) else None
