"""Refuses an iterator that lasts from round to round, and whose place a backup cannot hold.

A relaunch makes such an iterator anew, and only the prepared loaders in it go back to their
places. So it may have no state besides theirs.
"""

import collections
import inspect
import itertools
import operator
import threading
from collections.abc import Iterator
from types import FrameType, GeneratorType
from typing import Any

from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

from epochd._errors import Invalid
from epochd._torch_common import generators
from epochd.accelerate import _frames as frames
from epochd.accelerate._bytecode import is_assigned_later, is_read_later
from epochd.accelerate._loaders import Batches, Followed
from epochd.accelerate._variables import Variables

_REMEDY = (
    "Take batches from a prepared loader, through nothing but `while True: yield from loader`. If "
    "the iterator has no bearing on training, name it in ignore"
)
_OVER_RANGE = type(iter(range(0)))
_CHANGING_A_LIST = {"append", "extend", "pop", "shuffle"}


def _is_state(frame: FrameType, name: str, value: object) -> bool:
    """Whether a variable of a waiting generator carries something from one item to the next."""
    if isinstance(value, Iterator | DataLoader) or not is_read_later(frame, name):
        return False
    is_buffer = isinstance(value, list) and not _CHANGING_A_LIST.isdisjoint(frame.f_code.co_names)
    changes_in_place = is_buffer or isinstance(value, (*generators.KINDS, collections.deque))
    is_argument = name in frame.f_code.co_varnames[: frame.f_code.co_argcount]
    return is_assigned_later(frame, name) or (changes_in_place and not is_argument)


def _states_within(iterator: object) -> Iterator[tuple[str, object]]:
    """What it keeps besides prepared loaders: words for it, and what changes as it goes on.

    A new object stands for a state that shows nothing, and so always counts as changed.
    """
    parts = [*frames.within(iterator, Batches)]
    has_loader = any(isinstance(each, Batches) for each in parts)
    for part in parts:
        if isinstance(part, _BaseDataLoaderIter):
            yield "a DataLoader that was not prepared", part._num_yielded
        elif isinstance(part, itertools.cycle):
            yield "the items that itertools.cycle has stored", object()
        elif isinstance(part, GeneratorType) and (frame := part.gi_frame):
            has_begun = inspect.getgeneratorstate(part) == inspect.GEN_SUSPENDED
            for name, value in frames.get_locals(frame).items() if has_begun else ():
                if _is_state(frame, name, value):
                    yield f"its variable `{name}`", object()
        elif hasattr(part, "__length_hint__") and not (has_loader and type(part) is _OVER_RANGE):
            yield "an index into a sequence", operator.length_hint(part)


class LastingIterators:
    """Those in the program's variables, and those in a `zip` with the loop."""

    def __init__(self, variables: Variables, loaders: list[Followed], wrappers: list[Any]) -> None:
        self._variables = variables
        self._loaders = loaders
        self._zipped = [
            each
            for wrapper in wrappers
            if type(wrapper) is zip
            for each in frames.inputs_of(wrapper)
            if not any(map(_is_running, frames.within(each, Batches)))
        ]
        self._first_states = self._get_states()
        self._rounds = 0

    def check_after_round(self) -> None:
        # One that is read only now and then may not have begun in the first rounds.
        self._rounds += 1
        if self._rounds.bit_count() > 1:
            return
        if changed := [each for each in self._get_states() if each not in self._first_states]:
            name, what, _ = changed[0]
            raise Invalid(
                f"the loop goes on reading {name}, whose place depends on {what}, and a backup "
                f"cannot hold that. {_REMEDY}"
            )
        if any(
            each.reader and each.thread is not threading.current_thread() for each in self._loaders
        ):
            raise Invalid(
                "a thread reads ahead of training, so a resume would skip the batches that it "
                "holds. Leave that to the DataLoader's own workers"
            )

    def _get_states(self) -> list[tuple[str, str, object]]:
        found = self._variables.iterators()
        named = [(f"`{name}`", each) for name, each, is_made_anew in found if not is_made_anew]
        named += [("what it is zipped with", each) for each in self._zipped]
        return [(name, *state) for name, each in named for state in _states_within(each)]


def _is_running(value: object) -> bool:
    """As the loop's own generator is."""
    return isinstance(value, GeneratorType) and value.gi_running
