"""Lightning under its two names, and the wrapping of its methods for the length of a fit."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.metadata
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

from epochd._adapter.checks import require_release
from epochd._errors import Invalid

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
    failure: Exception = ModuleNotFoundError("No module named 'lightning'", name="lightning")
    for name in ("lightning.pytorch", "pytorch_lightning"):
        try:
            version = importlib.metadata.version(name.partition(".")[0])
            require_release("Lightning", version, OLDEST)
        except importlib.metadata.PackageNotFoundError:
            continue
        except Invalid as error:
            failure = error
        else:
            packages.append(importlib.import_module(name))
    if not packages:
        raise failure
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


@dataclasses.dataclass
class Wrapped:
    """Stands for a method. `wrapper` gets the original, and then its arguments."""

    original: Callable[..., Any]
    wrapper: Callable[..., Any]
    applies: Callable[[], bool] = lambda: True

    def __call__(self, *arguments: object, **options: object) -> object:
        if self.applies():
            return self.wrapper(self.original, *arguments, **options)
        return self.original(*arguments, **options)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy of the trainer, such as a spawned data loader's, gets the original."""
        return functools.partial, (self.original,)


class Wrappers(contextlib.ExitStack):
    """Wraps methods of single objects until it is closed."""

    def __init__(self, applies: Callable[[], bool] = lambda: True) -> None:
        super().__init__()
        self._applies = applies

    def wrap(self, owner: object, name: str, wrapper: Callable[..., object]) -> None:
        original = getattr(owner, name)
        if name in vars(owner):
            self.callback(setattr, owner, name, original)
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, Wrapped(original, wrapper, self._applies))
