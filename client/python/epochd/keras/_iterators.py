"""How each Keras goes through its data, and so how it is followed and replayed."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from epochd.keras._base import BACKEND, IS_LEGACY, Model
from epochd.keras._replay import Batches, Feed, Patch, State

_Epochs = Generator[tuple[int, Batches], None, None]


class _EpochIteratorFeed(Feed):
    """Keras 3."""

    def attach(self, patch: Patch) -> None:
        source, adapter = self._source, self._source.data_adapter
        self.steps, self.steps_per_call = source.num_batches, source.steps_per_execution
        get_iterator = source._get_iterator
        begin_epoch = self._repeatable(adapter.on_epoch_begin)

        def open_pass() -> Any:  # noqa: ANN401
            self._begin_pass()
            return get_iterator()

        def on_epoch_begin() -> None:
            begin_epoch()
            # Keras opens a pass when the last one ends, and most data shuffles only when read.
            self._sync_random_states("read")

        patch(source, "_get_iterator", open_pass)
        patch(adapter, "on_epoch_begin", on_epoch_begin)
        patch(adapter, "on_epoch_end", self._repeatable(adapter.on_epoch_end))

    def end(self) -> None:
        """Keras 3 takes its epochs from the model."""

    def _reads(self) -> int:
        if BACKEND == "jax":
            get_iterator = self._source.data_adapter.get_jax_iterator
            if "super_batch" in inspect.signature(get_iterator).parameters:
                return 1
        return self.steps_per_call

    def _replay(self, epochs: int) -> None:
        source, adapter = self._source, self._source.data_adapter
        spans_epochs = source.steps_per_epoch is not None or self.outlives_fit()
        # A PyDataset's workers would keep what they had read ahead, for the next epoch.
        workers = getattr(adapter, "enqueuer", None)
        if workers and not spans_epochs:
            adapter.enqueuer = None
        opened = None
        for _ in range(epochs):
            with source.catch_stop_iteration():
                for *_, batches in source._enumerate_iterator():
                    # Without a length, only reading shows where a pass ends.
                    is_needed = not adapter.num_batches or self._passes == self._saved_pass
                    if spans_epochs and is_needed and self._may_read_all:
                        self.read(batches)
                    elif opened != self._passes:
                        opened = self._passes
                        self._take(batches)
                    elif not source.num_batches:
                        adapter.on_epoch_end()
                        break
        if workers:
            adapter.enqueuer = workers


class _DataHandlerFeed(Feed):
    """tf-keras."""

    def attach(self, patch: Patch) -> None:
        source, adapter = self._source, self._source._adapter
        # It tells callbacks the last step of each call.
        self.steps, self.steps_per_call = source.inferred_steps, 1
        self._spans_epochs = not adapter.should_recreate_iterator()
        self._epochs = self._enumerate(source.enumerate_epochs())
        patch(source, "enumerate_epochs", lambda: self._epochs)
        patch(source, "steps", functools.partial(self._count_steps, source.steps))
        patch(adapter, "on_epoch_end", self._repeatable(adapter.on_epoch_end))
        self._length: int | None = None

    def save(self) -> State:
        return super().save() | {"length": self._source.inferred_steps or self._length}

    def replay(self, saved: State | None, epoch: int, *, may_read_all: bool) -> None:
        self._length = saved["length"] if saved else None
        super().replay(saved, epoch, may_read_all=may_read_all)

    def end(self) -> None:
        self._epochs.close()

    def _count_steps(self, steps: Callable[[], Iterator[int]]) -> Iterator[int]:
        """tf-keras learns a length from a step that fails halfway. A run has only one of those."""
        for step in steps():
            if step == self._length and self._source.inferred_steps is None:
                self._batches.get_next()
            yield step

    def _enumerate(self, epochs: _Epochs) -> _Epochs:
        with contextlib.closing(epochs):
            for epoch, self._batches in epochs:
                if not (self._spans_epochs and self._passes):
                    self._begin_pass()
                yield epoch, self._batches

    def _reads(self) -> int:
        # With parameter servers, the data is on other machines, and has no order.
        return 0 if self._model._cluster_coordinator else int(self._source.step_increment) + 1

    def _replay(self, epochs: int) -> None:
        for _, batches in itertools.islice(self._epochs, epochs):
            with self._source.catch_stop_iteration():
                if self._spans_epochs and self._may_read_all:
                    for _ in self._source.steps():
                        self.read(batches)
                elif self.train_once or not self._spans_epochs:
                    self._take(batches)


def feed_of(model: Model, arguments: Mapping[str, Any]) -> Feed | None:
    """`arguments` are the local variables of `fit`. A loop of the program's own has no feed."""
    source = find_source(arguments)
    kind = _DataHandlerFeed if IS_LEGACY else _EpochIteratorFeed
    return None if source is None else kind(model, source, arguments)


def find_source(variables: Mapping[str, Any]) -> Any:  # noqa: ANN401
    kind = "DataHandler" if IS_LEGACY else "EpochIterator"
    for value in variables.values():
        if any(base.__name__ == kind for base in type(value).__mro__):
            return value
    return None
