"""Tells a scheduler's settings, such as its length, from the progress in the same `state_dict`.

A setting is a value that training has not changed. A resume keeps the new launch's.
"""

import functools
import numbers
import operator
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Any

# The keys that lead to a value in a `state_dict`.
Keys = tuple[str | int, ...]

# By id, since a scheduler that is a dataclass has no hash.
_first_seen: dict[int, dict[Keys, object]] = {}


def _values(state: object, keys: Keys = ()) -> Iterator[tuple[Keys, object]]:
    """Without the rates, which must agree with those that the optimizer gets back."""
    if isinstance(state, Counter):
        yield keys, state.copy()
    elif isinstance(state, numbers.Real | str):
        yield keys, state
    elif isinstance(state, dict | list):
        for key, value in state.items() if isinstance(state, dict) else enumerate(state):
            if isinstance(key, str | int) and not str(key).endswith(("lr", "lrs")):
                yield from _values(value, (*keys, key))


def note_settings(scheduler: Any) -> None:  # noqa: ANN401
    """Call it before the scheduler steps or is loaded."""
    if id(scheduler) not in _first_seen:
        _first_seen[id(scheduler)] = dict(_values(scheduler.state_dict()))
        weakref.finalize(scheduler, _first_seen.pop, id(scheduler))


def find_settings(scheduler: Any) -> list[Keys]:  # noqa: ANN401
    first = _first_seen.get(id(scheduler), {})
    return [keys for keys, value in _values(scheduler.state_dict()) if first.get(keys) == value]


def renew_settings(scheduler: Any, settings: list[Keys]) -> None:  # noqa: ANN401
    """After a load. `settings` is what `find_settings` gave for the state that was loaded."""
    state, first = scheduler.state_dict(), _first_seen.get(id(scheduler), {})
    loaded = dict(_values(state))
    changed = [
        keys
        for keys in map(tuple, settings)
        if keys in first and keys in loaded and first[keys] != loaded[keys]
    ]
    for keys in changed:
        functools.reduce(operator.getitem, keys[:-1], state)[keys[-1]] = first[keys]
    if changed:
        scheduler.load_state_dict(state)
