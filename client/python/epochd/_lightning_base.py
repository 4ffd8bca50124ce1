"""Lightning under its two names, and the wrapping of its methods for the length of a fit."""

import contextlib
import functools
import importlib
import importlib.metadata
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

from . import _adapter
from ._errors import Invalid

OLDEST = "2.5"

# Either package's.
Trainer: TypeAlias = Any
Module: TypeAlias = Any
Callback: TypeAlias = Any
Loop: TypeAlias = Any
# What is saved, by name.
State: TypeAlias = dict[str, Any]


def _import_packages() -> list[ModuleType]:
    """Both, if both are there, since the program may not have imported its own yet."""
    packages = []
    trouble: Exception = ModuleNotFoundError("No module named 'lightning'", name="lightning")
    for name in ("lightning.pytorch", "pytorch_lightning"):
        try:
            version = importlib.metadata.version(name.partition(".")[0])
            _adapter.require_release("Lightning", version, OLDEST)
        except importlib.metadata.PackageNotFoundError:
            continue
        except Invalid as error:
            trouble = error
        else:
            packages.append(importlib.import_module(name))
    if not packages:
        raise trouble
    return packages


PACKAGES = _import_packages()


def classes(path: str) -> tuple[Any, ...]:
    """Each package's class at a path such as "callbacks.Timer"."""
    module, _, name = f".{path}".rpartition(".")
    return tuple(
        getattr(importlib.import_module(each.__name__ + module), name) for each in PACKAGES
    )


def class_for(trainer: Trainer, path: str) -> Any:  # noqa: ANN401
    pairs = zip(classes("Trainer"), classes(path), strict=True)
    return next(found for kind, found in pairs if isinstance(trainer, kind))


def callbacks_of(trainer: Trainer, name: str) -> list[Callback]:
    kinds = classes(f"callbacks.{name}")
    return [callback for callback in trainer.callbacks if isinstance(callback, kinds)]


class Wrappers(contextlib.ExitStack):
    """Wraps methods of single objects until it is closed."""

    def __init__(self, applies: Callable[[], bool] = lambda: True) -> None:
        super().__init__()
        self._applies = applies

    def wrap(self, owner: object, name: str, wrapper: Callable[..., object]) -> None:
        """`wrapper` gets the original method, and then its arguments."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*arguments: object, **options: object) -> object:
            if self._applies():
                return wrapper(original, *arguments, **options)
            return original(*arguments, **options)

        if name in vars(owner):
            self.callback(setattr, owner, name, original)
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, call)
