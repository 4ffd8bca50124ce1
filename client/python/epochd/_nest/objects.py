"""Other objects in nested values: taken apart as for pickle, and put together under stricter rules.

A checkpoint may refer to the classes and functions of packages that the program has imported, and
to a few harmless ones of the standard library. Of the functions, only known rebuilders are called.
The same rules are applied when saving, so that what is saved can be loaded.
"""

import copyreg
import enum
import functools
import importlib
import re
import sys
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

_PROTOCOL = 4
_SAFE_NAME = re.compile(
    r"(argparse:Namespace|array:\w+|collections:\w+|datetime:\w+|decimal:Decimal|fractions:Fraction"
    r"|functools:partial|_io:(Bytes|String)IO|itertools:(count|cycle|repeat)|logging:getLogger"
    r"|math:\w+|_?operator:(add|sub|mul|truediv|pow|neg|[gl][et]|eq|ne|itemgetter)"
    r"|pathlib[\w.]*:\w*Path|random:Random|re:_compile|statistics:\w+|types:SimpleNamespace"
    r"|uuid:(Safe)?UUID|zoneinfo:ZoneInfo|builtins:(bool|int|float|complex|str|bytes|bytearray"
    r"|list|tuple|dict|set|frozenset|range|slice|object|iter|abs|len|max|min|round|sum))"
)
_REBUILDER = re.compile(
    r"torch\.[\w.]+:_rebuild_\w+|array:_array_reconstructor|builtins:iter|logging:getLogger"
    r"|re:_compile|numpy\.[\w.]+:(_(ma)?reconstruct|scalar|__\w+_ctor|__pyx_unpickle_\w+)"
)


def _new(kind: type, arguments: tuple[Any, ...], options: dict[str, Any]) -> object:
    return kind.__new__(kind, *arguments, **options)


def _method(owner: object, name: str) -> object:
    if owner is None:  # a part that the reader does not have
        return None
    if getattr(method := getattr(owner, name), "__self__", None) is not owner:
        raise TypeError(f"{name!r} is not a method")
    return method


MAKERS: dict[str, Callable[..., Any]] = {"new": _new, "method": _method}


class Reduction(NamedTuple):
    """As from `__reduce__`. A maker that is text is a key of `Rules.makers`."""

    maker: Any
    arguments: tuple[Any, ...]
    state: Any = None
    items: Any = None
    pairs: Any = None


def _module_of(value: object) -> str:
    return getattr(value, "__module__", None) or type(value).__module__


def _look_up(module: object, name: str) -> object:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)


def name_of(value: object) -> str | None:
    """As "module:name", for what can be found again by its name, as a class or a function can."""
    module = _module_of(value)
    for attribute in ("__qualname__", "__name__") if callable(value) else ():
        name = getattr(value, attribute, None)
        if isinstance(name, str) and _look_up(sys.modules.get(module), name) is value:
            return f"{module}:{name}"
    return None


class Rules(NamedTuple):
    makers: Mapping[str, Callable[..., Any]] = MAKERS
    # For the values whose own reduction will not do.
    reduction_of: Callable[[Any], Reduction | None] = lambda _: None
    # What the program has said that a checkpoint may name and call, and how it says so.
    trusted: Callable[[], Collection[object]] = tuple
    remedy: str = "keep it out of the state"

    def take_apart(self, value: object) -> Reduction:
        if reduction := self.reduction_of(value):
            return reduction
        if isinstance(value, enum.Enum):
            return Reduction(type(value), (value.value,))
        if isinstance(value, types.FunctionType | type):
            raise TypeError("it has no name to be found by; define it at the top of a module")
        own = copyreg.dispatch_table.get(type(value))
        reduced = own(value) if own else value.__reduce_ex__(_PROTOCOL)
        if isinstance(reduced, str):
            raise TypeError(f"its module does not have it as {reduced!r}")
        maker, arguments, *rest = reduced
        if maker is copyreg.__newobj__:  # type: ignore[attr-defined]
            maker, arguments = "new", (arguments[0], arguments[1:], {})
        elif maker is copyreg.__newobj_ex__:  # type: ignore[attr-defined]
            maker = "new"
        elif maker is getattr:
            _method(*arguments)
            maker = "method"
        else:
            self.check_call(maker, arguments)
        state, items, pairs = [*rest, None, None, None][:3]
        return Reduction(maker, arguments, state, items and [*items], pairs and [*pairs])

    def check_name(self, value: object, name: str) -> None:
        is_standard = name.partition(":")[0].partition(".")[0] in sys.stdlib_module_names
        if is_standard and not _SAFE_NAME.fullmatch(name) and not self._is_trusted(value):
            raise TypeError(f"a checkpoint may not name {name}; {self.remedy}")

    def check_call(self, maker: object, arguments: tuple[Any, ...]) -> None:
        name = name_of(maker) or repr(maker)
        if self._is_trusted(maker) or (isinstance(maker, type) and _is_made_by_call(maker, name)):
            return
        if not _REBUILDER.fullmatch(name):
            raise TypeError(f"a checkpoint may not have {name} called; {self.remedy}")
        self._check_passed_on(arguments)

    def find(self, name: str) -> object:
        module, _, inside = name.partition(":")
        package = module.partition(".")[0]
        is_ours = package in sys.modules and package not in sys.stdlib_module_names
        if (is_ours or _SAFE_NAME.fullmatch(name)) and "__main__" not in module:
            importlib.import_module(module)
        value = _look_up(sys.modules.get(module), inside)
        if value is None:
            raise ImportError(f"it needs {name}; import or define that before the restore")
        # By its own name, since a module also holds whatever it has imported.
        self.check_name(value, name_of(value) or f"builtins:{name}")
        return value

    def make(self, maker: Any, arguments: tuple[Any, ...]) -> Any:  # noqa: ANN401
        if isinstance(maker, str):
            return self.makers[maker](*arguments)
        self.check_call(maker, arguments)
        return maker(*arguments)

    def _is_trusted(self, value: object) -> bool:
        return any(value is other for other in self.trusted())

    def _check_passed_on(self, arguments: tuple[Any, ...]) -> None:
        """Some rebuilders call the function that they are given."""
        for argument in arguments:
            if isinstance(argument, tuple):
                self._check_passed_on(argument)
            elif callable(argument) and not isinstance(argument, type):
                self.check_call(argument, ())


def _is_made_by_call(kind: Any, name: str) -> bool:  # noqa: ANN401
    """A class without a `__reduce__` is made without its `__init__`."""
    has_own = (kind.__reduce__, kind.__reduce_ex__) != (object.__reduce__, object.__reduce_ex__)
    return has_own or bool(_SAFE_NAME.fullmatch(name))


def fill(value: Any, state: Any, items: Any, pairs: Any) -> None:  # noqa: ANN401
    for item in items or ():
        value.append(item)
    for key, item in pairs or ():
        value[key] = item
    if state is None:
        return
    if hasattr(value, "__setstate__"):
        value.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(value).update(attributes)
    for name, item in slots.items():
        setattr(value, name, item)
