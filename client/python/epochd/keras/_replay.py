"""Brings the data of a resumed fit to where it stood.

The order of an epoch depends on the epochs before it: Keras counts them, tf.data reshuffles for
each iterator, and a PyDataset changes itself when one ends. None of that can be read or set. So the
earlier epochs are replayed without training, with the random states that they met the first time.
A pass is one iterator over the data. Only the first batch of an earlier pass is read.
"""

import abc
import inspect
import itertools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from epochd.keras import _random as randomness
from epochd.keras._base import BACKEND, Model

Batches = Any
State = dict[str, Any]
Patch = Callable[[object, str, Callable[..., Any]], None]

# The job and stage that each Python generator was last read for.
_read_for: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()


def _generators_of(data: object, prefix: str) -> dict[str, randomness.Generator]:
    """Those of a PyDataset, or of a PyTorch loader and its parts."""
    found = randomness.held_by(data, prefix)
    for part in ("dataset", "sampler", "batch_sampler"):
        if (owner := getattr(data, "__dict__", {}).get(part)) is not None and owner is not data:
            found |= _generators_of(owner, f"{prefix}.{part}")
    return found


class Feed(abc.ABC):
    """The data of one fit. `source` is Keras's own iterator, and `arguments` are those of `fit`."""

    steps: int | None
    """In an epoch, if that is known."""
    steps_per_call: int

    def __init__(self, model: Model, source: Any, arguments: Mapping[str, Any]) -> None:  # noqa: ANN401
        self.first_epoch: int = arguments.get("initial_epoch") or 0
        self.train_once = False
        """Has the next read take a real step, which makes the variables that are still missing."""
        self._model = model
        self._source = source
        self._data = arguments.get("x")
        self._held_out = arguments.get("validation_data")
        self._train = model.train_function
        # Random states, from before the hooks that drew from them and from the start of this pass.
        self._at_hooks: dict[int, randomness.States] = {}
        self._at_pass: dict[str, randomness.States] = {}
        self._synced: set[str] = set()
        self._hooks = self._passes = 0
        self._saved_pass: int | None = None
        self._may_read_all = True
        self._has_read_saved_pass = False

    def generators(self) -> dict[str, randomness.Generator]:
        own = _generators_of(self._data, "x") | _generators_of(self._held_out, "validation_data")
        return randomness.of_host() | own

    def reproduced(self) -> set[str]:
        """The generators that reading has brought to their state. Threads may be drawing ahead."""
        return {*_generators_of(self._data, "x")} if self._has_read_saved_pass else set()

    def save(self) -> State:
        return {
            "first_epoch": self.first_epoch,
            "pass": self._passes,
            "at_hooks": self._at_hooks,
            "at_pass": self._at_pass,
        }

    def begin_stage(self, stage: object) -> bool:
        """Whether the data is at its start. It is not if a fit is retried with one generator."""
        if not inspect.isgenerator(self._data):
            return True
        earlier, _read_for[self._data] = _read_for.get(self._data), stage
        return earlier != stage

    def replay(self, saved: State | None, epoch: int, *, may_read_all: bool) -> None:
        """Goes on to the start of that epoch."""
        if saved and saved["first_epoch"] == self.first_epoch:
            self._at_hooks, self._at_pass = saved["at_hooks"], saved["at_pass"]
            self._saved_pass = saved["pass"]
        self._may_read_all = may_read_all
        self._replay(max(epoch - self.first_epoch, 0))

    def outlives_fit(self) -> bool:
        """Whether a later fit reads on from where this one ends."""
        return inspect.isgenerator(self._data)

    def read(self, batches: Batches) -> None:
        """Takes what one call of the model's train function would, in a pass that is read whole."""
        self._has_read_saved_pass = self._passes == self._saved_pass
        self._take(batches)

    def _take(self, batches: Batches) -> None:
        if self.train_once:
            self.train_once = False
            is_listed = BACKEND != "torch" or isinstance(batches, list)
            self._train(batches if is_listed else [*itertools.islice(batches, self._reads())])
        elif not isinstance(batches, list):
            for _ in range(self._reads()):
                next(batches)

    def _begin_pass(self) -> None:
        self._passes += 1
        self._synced.clear()
        if self._passes > (self._saved_pass or 0):
            self._at_pass.clear()
        self._sync_random_states("open")

    def _sync_random_states(self, event: str) -> None:
        """Notes the random states, or in a replay sets them. Once for each event of a pass."""
        key = f"{event} {self._passes}"
        if key in self._synced:
            return
        self._synced.add(key)
        if key in self._at_pass:
            randomness.set_states(self.generators(), self._at_pass[key])
        elif self._passes >= (self._saved_pass or 0):
            self._at_pass[key] = randomness.get_states(self.generators())

    def _repeatable(self, hook: Callable[[], None]) -> Callable[[], None]:
        def call() -> None:
            self._hooks += 1
            generators = self.generators()
            randomness.set_states(generators, self._at_hooks.get(self._hooks, {}))
            before = randomness.get_states(generators)
            hook()
            after = randomness.get_states(generators)
            if drawn := {name: state for name, state in before.items() if state != after[name]}:
                self._at_hooks[self._hooks] = drawn

        return call

    @abc.abstractmethod
    def attach(self, patch: Patch) -> None:
        """Starts to follow the data."""

    @abc.abstractmethod
    def end(self) -> None:
        """Gives the fit no further epoch."""

    @abc.abstractmethod
    def _reads(self) -> int:
        """How many elements one call of the train function takes from the iterator."""

    @abc.abstractmethod
    def _replay(self, epochs: int) -> None: ...
