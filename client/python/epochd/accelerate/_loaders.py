"""Follows the passes over prepared loaders, and takes them up again after a resume.

A program may ask for an iterator before its loop begins, and Python looks `__iter__` up on the
class. So Accelerate's classes are changed on import. A loader that no loop follows works as before.
"""

import copy
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from accelerate import PartialState  # type: ignore[import-untyped]
from accelerate.data_loader import (  # type: ignore[import-untyped]
    DataLoaderDispatcher,
    DataLoaderShard,
)

from epochd._errors import Invalid
from epochd._torch_common.prepared_loaders import Data

State = dict[str, Any]

_ATTRIBUTE = "_epochd"


class Listener(Protocol):
    def before_fetch(self, batches: "Batches") -> None: ...

    def before_drop(self, batches: "Batches") -> None:
        """Its pass has ended, or the program has left it."""


class Batches(Iterator[object]):
    """What `iter` gives for a prepared loader."""

    def __init__(self, loader: Any, iterate: Callable[[Any], Iterator[object]]) -> None:  # noqa: ANN401
        self.loader = loader
        self.is_over = False
        self.loads_when_made = self.followed.loads if self.followed else 0
        self._iterate = iterate
        self._unfollowed: Iterator[object] | None = None

    @property
    def followed(self) -> "Followed | None":
        followed: Followed | None = vars(self.loader).get(_ATTRIBUTE)
        return followed

    def __next__(self) -> object:
        if self.is_over:
            raise StopIteration
        followed = self.followed
        if followed and followed.listener:
            followed.listener.before_fetch(self)
        try:
            if followed and self._unfollowed is None and followed.adopt(self):
                return followed.fetch()
            if followed:
                followed.strays.add(self)
            self._unfollowed = self._unfollowed or self._iterate(self.loader)
            return next(self._unfollowed)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        followed = self.followed
        if followed and followed.listener:
            followed.listener.before_drop(self)
        if followed and followed.is_read_by(self):
            followed.end_pass()
        self.is_over, self._unfollowed = True, None

    __del__ = close


class Followed:
    """One loader, from its first loop on, since a pass may go on from one stage into the next."""

    def __init__(self, loader: Any) -> None:  # noqa: ANN401
        self.listener: Listener | None = None
        self.loads = 0
        self.thread = threading.current_thread()
        # While it asks the loader for iterators itself.
        self.is_reading = False
        # Passes that began before the first loop did, or while another was open.
        self.strays: weakref.WeakSet[Batches] = weakref.WeakSet()
        self._loader = loader
        self._data = Data(loader)
        self._reader: weakref.ref[Batches] | None = None
        self._reader_id = 0
        self._batches: Iterator[object] = iter(())
        self._is_behind = self._is_resumed = self._is_made_anew = False

    @classmethod
    def of(cls, loader: Any) -> "Followed":  # noqa: ANN401
        if not vars(loader).get(_ATTRIBUTE):
            vars(loader)[_ATTRIBUTE] = cls(loader)
        return vars(loader)[_ATTRIBUTE]  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the loader is not followed."""
        return type(None), ()

    @property
    def reader(self) -> Batches | None:
        return self._reader() if self._reader else None

    @property
    def fetched(self) -> int:
        return self._data.current.batches

    @property
    def is_at_last_batch(self) -> bool:
        return self.fetched == self._data.length

    def is_read_by(self, batches: Batches) -> bool:
        """By its id, since a weak reference may be dead by the time that it is dropped."""
        return self._reader_id == id(batches)

    def adopt(self, batches: Batches) -> bool:
        if not self._reader_id:
            self._reader, self._reader_id = weakref.ref(batches), id(batches)
            self._begin(is_new=self._is_made_anew and batches.loads_when_made == self.loads)
        return self.is_read_by(batches)

    def fetch(self) -> object:
        self.thread = threading.current_thread()
        iteration = self._loader.iteration
        try:
            return next(self._batches)
        except StopIteration:
            if self._is_resumed:
                # A replay may read from a shortened copy, and does not run past the last batch.
                self._loader.iteration = iteration + 1
                self._loader.end()
            raise

    def end_pass(self) -> None:
        self._forget_reader()
        self._data.end_pass()

    def check_has_no_strays(self) -> None:
        if any(not each.is_over for each in self.strays):
            raise Invalid(
                "the loop reads from an iterator whose place a backup cannot hold: it gave a batch "
                "before the loop began, or is the second that is open on its loader. Make a new "
                "one for the loop, and prepare a loader for each"
            )

    def state_dict(self, *, is_made_anew: bool = False) -> State:
        """`is_made_anew` says that the program will not come back to an open pass."""
        return {
            "data": copy.deepcopy(self._data.state_dict()),
            "iteration": self._loader.iteration,
            "batches_per_sample": self._batches_per_sample(),
            "is_made_anew": is_made_anew or (self._is_behind and self._is_made_anew),
        }

    def load_state_dict(self, state: State, accumulation: int) -> None:
        """Collective. The replay waits until the loader is next read."""
        self._forget_reader()
        self._data.load_state_dict(copy.deepcopy(state["data"]))
        self._data.restore_generators()
        self._loader.iteration = state["iteration"]
        self._is_behind, self._is_made_anew = True, state["is_made_anew"]
        self.loads += 1
        if (ratio := self._batches_per_sample() / state["batches_per_sample"]) != 1:
            current = self._data.current
            current.batches = int(round(current.batches * ratio, 6)) // accumulation * accumulation
            current.latest, current.interruptions = {}, {}

    def _batches_per_sample(self) -> float:
        """Up to a factor, which is the same for every launch."""
        if self._data.length:
            return self._data.length
        return 1 / ((self._loader.batch_size or 1) * PartialState().num_processes)  # type: ignore[no-any-return]

    def _forget_reader(self) -> None:
        self._reader, self._reader_id, self._batches = None, 0, iter(())

    def _begin(self, *, is_new: bool) -> None:
        data, iteration = self._data, self._loader.iteration
        if is_new and self.fetched:
            data.end_pass()
        self._is_resumed, self._is_made_anew = bool(self.fetched), False
        if not self._is_resumed:
            data.current.epoch, data.current.first = iteration, {}
        self.is_reading = True
        try:
            if self._is_behind:
                self._is_behind = False
                data.replay_later()
                self._loader.iteration = iteration
            data.begin_pass()
            self._batches = data.fetch_from(iter(self._loader))
        finally:
            self.is_reading = False


def can_follow(loader: object) -> bool:
    return issubclass(type(loader), DataLoaderShard | DataLoaderDispatcher)


def _change_class(kind: Any) -> None:  # noqa: ANN401
    original = kind.__iter__

    @functools.wraps(original)
    def iterate(loader: Any) -> Any:  # noqa: ANN401
        followed = vars(loader).get(_ATTRIBUTE)
        return original(loader) if followed and followed.is_reading else Batches(loader, original)

    kind.__iter__ = iterate


_change_class(DataLoaderShard)
_change_class(DataLoaderDispatcher)
