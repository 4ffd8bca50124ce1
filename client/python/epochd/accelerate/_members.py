"""The variables that are in no dict of the loop's own, in the form of one."""

import sys
import types
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

from accelerate.local_sgd import LocalSGD  # type: ignore[import-untyped]

from epochd.accelerate._values import is_programs

Members = MutableMapping[Any, Any]


class Slots(Members):
    """Each name stands for an attribute of some object."""

    def __init__(self, places: dict[str, tuple[object, str]]) -> None:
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
    """Of the program's classes and closures, and the counts of a progress bar and of LocalSGD."""
    if isinstance(value, type) and is_programs(value.__module__, package):
        names = [name for name, each in vars(value).items() if not hasattr(each, "__get__")]
        return Slots({name: (value, name) for name in names if not name.startswith("__")})
    if isinstance(value, types.FunctionType) and is_programs(value.__module__ or "", package):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        return Slots({name: (cell, "cell_contents") for name, cell in cells})
    if any(kind.__module__ == "tqdm.std" for kind in type(value).__mro__):
        return Slots({name: (value, name) for name in ("n", "last_print_n")})
    if isinstance(value, LocalSGD):
        return Slots({"num_steps": (value, "num_steps")})
    return None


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
        return vars(value).get("__name__")
    return str(value.__module__) if issubclass(type(value), type | types.FunctionType) else None
