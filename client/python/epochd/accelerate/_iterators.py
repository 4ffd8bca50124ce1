"""Refuses an iterator that lasts from round to round, and whose place a backup cannot hold.

A relaunch makes such an iterator anew, and only the prepared loaders in it go back to their
places. So it may have no state besides theirs.
"""

import collections
import dis
import itertools
import operator
import threading
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from torch.utils._pytree import tree_leaves
from torch.utils.data.dataloader import _BaseDataLoaderIter

from epochd._errors import Invalid
from epochd._torch_common import generators
from epochd.accelerate import _frames as frames
from epochd.accelerate._loaders import Batches, Followed
from epochd.accelerate._steps import Steps
from epochd.accelerate._variables import Variables

_REMEDY = (
    "Take batches from a prepared loader, through nothing but `while True: yield from loader`. If "
    "the iterator has no bearing on training, name it in ignore"
)
_READS_AHEAD = (
    "the loop's iterator reads ahead of training, so a resume would skip the batches that it "
    "holds. A DataLoader's own workers may do so"
)
_OVER_RANGE = type(iter(range(0)))


def _variables_of(generator: Any) -> dict[str, object]:  # noqa: ANN401
    """Those that it reads, unlike the `_` of `for _ in range(epochs)`."""
    if not generator.gi_frame:
        return {}
    loads = (each for each in dis.get_instructions(generator.gi_code) if "LOAD_" in each.opname)
    # Newer Pythons load two in one instruction.
    read = tree_leaves([each.argval for each in loads if "CONST" not in each.opname])
    variables = frames.get_locals(generator.gi_frame)
    return {name: value for name, value in variables.items() if name in read}


def _states_within(iterator: object) -> Iterator[tuple[str, object]]:
    """What it keeps besides prepared loaders, each with words for it."""
    parts = [*frames.within(iterator, Batches)]
    has_loader = any(isinstance(each, Batches) for each in parts)
    for part in parts:
        if isinstance(part, _BaseDataLoaderIter):
            yield "a DataLoader that was not prepared", part._num_yielded
        elif isinstance(part, itertools.cycle):
            # It shows nothing of its place, so it always counts as changed.
            yield "the items that itertools.cycle has stored", object()
        elif isinstance(part, GeneratorType):
            for name, value in _variables_of(part).items():
                if isinstance(value, generators.KINDS):
                    yield f"its variable {name}", generators.get_state(value)
                elif type(value) in (int, float, collections.deque):
                    yield f"its variable {name}", repr(value)
        elif hasattr(part, "__length_hint__") and not (has_loader and type(part) is _OVER_RANGE):
            yield "an index into a sequence", operator.length_hint(part)


class LastingIterators:
    def __init__(self, variables: Variables, loaders: list[Followed], steps: Steps) -> None:
        self._variables = variables
        self._loaders = loaders
        self._steps = steps
        self._first_states = self._get_states()
        # Before the first rounds and after each: the calls of training, and each loader's batches.
        self._counts = [self._count()]

    def check_after_round(self) -> None:
        """The first two show what there is to see."""
        if len(self._counts) > 2:
            return
        self._counts.append(self._count())
        if changed := [each for each in self._get_states() if each not in self._first_states]:
            name, what, _ = changed[0]
            raise Invalid(
                f"the loop goes on reading {name}, whose place depends on {what}, and a backup "
                f"cannot hold that. {_REMEDY}"
            )
        if any(map(self._reads_ahead, self._loaders)):
            raise Invalid(_READS_AHEAD)

    def _lasting(self) -> list[tuple[str, object]]:
        found = self._variables.iterators()
        return [(name, iterator) for name, iterator, is_made_anew in found if not is_made_anew]

    def _get_states(self) -> list[tuple[str, str, object]]:
        return [(name, *state) for name, each in self._lasting() for state in _states_within(each)]

    def _count(self) -> dict[Followed | None, int]:
        return {None: self._steps.work} | {each: each.fetches for each in self._loaders}

    def _reads_ahead(self, loader: Followed) -> bool:
        """On a thread, or in a generator that took more batches at first, for as much training."""
        if not (reader := loader.reader):
            return False
        if loader.thread is not threading.current_thread():
            return True
        is_in_generator = any(
            part is reader
            for _, each in self._lasting()
            if isinstance(each, GeneratorType)
            for part in frames.within(each, Batches)
        )
        if len(self._counts) < 3 or not is_in_generator:
            return False
        first, second = (
            {key: after[key] - before[key] for key in after}
            for before, after in itertools.pairwise(self._counts)
        )
        return first[None] == second[None] and first[loader] > second[loader]
