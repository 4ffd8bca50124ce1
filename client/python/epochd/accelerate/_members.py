"""The variables that are in no dict, in the form of one."""

import types
from collections.abc import Iterator, MutableMapping
from typing import Any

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
    """Of the program's classes and closures, and the count of a progress bar."""
    if isinstance(value, type) and is_programs(value.__module__, package):
        names = [name for name, each in vars(value).items() if not hasattr(each, "__get__")]
        return Slots({name: (value, name) for name in names if not name.startswith("__")})
    if isinstance(value, types.FunctionType) and is_programs(value.__module__ or "", package):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        return Slots({name: (cell, "cell_contents") for name, cell in cells})
    if any(kind.__module__ == "tqdm.std" for kind in type(value).__mro__):
        return Slots({name: (value, name) for name in ("n", "last_print_n")})
    return None
