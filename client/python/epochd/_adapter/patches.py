"""Changes to one object that last for a `with` block."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

Method = Callable[..., Any]


@contextlib.contextmanager
def overriding(owner: object, **attributes: object) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            own.pop(name, None)
        own.update(before)


def intercepting(owner: object, **hooks: Method) -> contextlib.AbstractContextManager[None]:
    """Each hook is called in place of the method of its name, and is given that method first."""
    wrapped = {name: wrap(getattr(owner, name), hook) for name, hook in hooks.items()}
    return overriding(owner, **wrapped)


def wrap(method: Method, hook: Method) -> Method:
    return functools.update_wrapper(functools.partial(hook, method), method)
