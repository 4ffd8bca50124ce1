"""The place in a loader that Accelerate has prepared, and the way back to it.

Skipping batches gives the same ones only if nothing but Accelerate's own sampler is random. So
this notes the generators' states as batches are fetched. After a resume it fetches again, from
those states, as much as it takes to bring the loader to where it was.
"""

import dataclasses
import sys
import types
from collections.abc import Iterator
from typing import Any

from accelerate import skip_first_batches  # type: ignore[import-untyped]
from accelerate.data_loader import DataLoaderDispatcher  # type: ignore[import-untyped]
from accelerate.utils import gather_object  # type: ignore[import-untyped]
from torch.utils.data import DataLoader, IterableDataset

from epochd._torch_common.generators import Generators, States, WorkerWatch

# Of one pass. Each takes up to 10 kB in every backup.
MAX_INTERRUPTIONS = 1000

_END = object()


@dataclasses.dataclass
class Pass:
    """How far one epoch has come, on this rank."""

    epoch: int = 0
    steps: int = 0
    batches: int = 0
    # The generators before the loader started, and before the latest fetch.
    first: States = dataclasses.field(default_factory=dict)
    latest: States = dataclasses.field(default_factory=dict)
    # By batch: those of a stream's generators that something else drew from since it last did.
    interruptions: dict[int, States] = dataclasses.field(default_factory=dict)


def _length_of(loader: Any) -> int | None:  # noqa: ANN401
    try:
        return len(loader)
    except (TypeError, AttributeError):
        return None


class Data:
    """One loader, from the start of training to its end."""

    def __init__(self, loader: Any) -> None:  # noqa: ANN401
        self.current = Pass()
        self.length = _length_of(loader)
        self._loader = loader
        base = getattr(loader, "base_dataloader", loader)
        dataset = getattr(base, "dataset", None)
        has_workers = isinstance(base, DataLoader) and base.num_workers > 0
        self._is_stream = isinstance(dataset, IterableDataset)
        self._has_persistent_workers = has_workers and base.persistent_workers
        # Workers that are running already cannot be watched.
        is_running = getattr(base, "_iterator", None) is not None
        self._workers_drew = is_running and not isinstance(base.collate_fn, WorkerWatch)
        self._watch = WorkerWatch.of(base) if has_workers else None
        self._generators = Generators(
            dataset=dataset,
            sampler=[getattr(base, name, None) for name in ("batch_sampler", "sampler")],
            collator=self._watch.collate if self._watch else getattr(base, "collate_fn", None),
            loader=types.SimpleNamespace(generator=getattr(base, "generator", None)),
        )
        # Persistent workers carry their generators from one pass to the next.
        self._earlier: list[Pass] = []
        self._left_by_stream: States = {}
        self._resumed_states: States = {}
        self._replayed: Iterator[object] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {
            "passes": [vars(each) for each in (*self._earlier, self.current)],
            "workers_drew": self._workers_drew or bool(self._watch and self._watch.has_drawn),
            "generators": self._generators.get_states(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Collective."""
        *self._earlier, self.current = (Pass(**each) for each in state["passes"])
        self._workers_drew = any(gather_object([state["workers_drew"]]))
        self._resumed_states = state["generators"]

    def begin_pass(self) -> None:
        if not self.current.first:
            self.current.first = self._generators.get_states()

    def end_pass(self) -> None:
        if self._has_persistent_workers:
            self._earlier.append(dataclasses.replace(self.current, latest={}))
        self.current = Pass(self.current.epoch + 1)
        self._left_by_stream, self._replayed = {}, None

    def note_whole_pass(self) -> None:
        """One that was read without `fetch_from`, in an order that is always the same."""
        if not self._earlier:
            self.begin_pass()
        self.current.batches = sys.maxsize
        self.end_pass()

    def fetch_from(self, iterator: Iterator[object]) -> Iterator[object]:
        """The batches of the loader's iterator, or after a replay those of the one it left."""
        while not self._is_replay_over():
            before = self._generators.get_states()
            try:
                batch = next(iterator if self._replayed is None else self._replayed)
            except StopIteration:
                return
            if self._is_stream and not self._watch:
                self._note_interruptions(before)
            self.current.latest = before
            self.current.batches += 1
            yield batch

    def replay(self) -> None:
        """Collective, since one rank may read for all."""
        if self._has_persistent_workers:
            # Starting them draws their seed, which the epoch to come must not do again.
            for earlier in self._earlier if self._workers_drew else self._earlier[:1]:
                self._fetch_again(
                    self._loader, earlier, 0, earlier.batches if self._workers_drew else 1
                )
        _set_epoch(self._loader, self.current.epoch)
        if self.current.batches:
            self._replayed = self._replay_current()
        self.restore_generators()

    def replay_later(self) -> None:
        """As `replay`, but leaves the generators as the program has made them since the load."""
        self._resumed_states = self._generators.get_states()
        self.replay()

    def skip(self) -> None:
        """As the Trainer does, but in the right epoch, which its older releases forget to set."""
        if hasattr(self._loader, "set_epoch"):
            _set_epoch(self._loader, self.current.epoch)
            shortened = skip_first_batches(self._loader, self.current.batches)
            _set_epoch(shortened, self.current.epoch)
            self._replayed = iter(shortened)

    def restore_generators(self) -> None:
        self._generators.set_states(self._resumed_states)

    def _is_replay_over(self) -> bool:
        """Older releases read past the end of a resumed epoch, at which a sampler may draw."""
        is_counted = self._replayed is not None and self.length is not None
        return is_counted and self.current.batches == self.length

    def _replay_current(self) -> Iterator[object]:
        current, loader = self.current, self._loader
        if self._is_stream or self._workers_drew or isinstance(loader, DataLoaderDispatcher):
            return self._fetch_again(loader, current, 0, current.batches)
        if self._has_persistent_workers and not self._earlier:
            self._fetch_again(loader, current, 0, 1)
        _set_epoch(loader, current.epoch)
        # One fetch starts the sampler, and another reads ahead from the latest states.
        skipped = max(current.batches - 2, 0)
        shortened = skip_first_batches(loader, skipped)
        if self._has_persistent_workers and self._earlier:
            self._fetch_again(shortened, current, skipped, skipped + 1)
        return self._fetch_again(shortened, current, skipped, current.batches)

    def _fetch_again(self, loader: Any, of: Pass, start: int, stop: int) -> Iterator[object]:  # noqa: ANN401
        self._generators.set_states(of.first)
        _set_epoch(loader, of.epoch)
        iterator: Iterator[object] = iter(loader)
        for index in range(start, stop):
            is_latest = index == of.batches - 1 and of.latest
            self._generators.set_states(of.latest if is_latest else of.interruptions.get(index, {}))
            if next(iterator, _END) is _END:
                break
        return iterator

    def _note_interruptions(self, before: States) -> None:
        """A stream may keep what it drew, as a shuffle buffer does, so every draw counts."""
        after, current = self._generators.get_states(), self.current
        drawn = [name for name in before if after.get(name) != before[name]]
        moved = {
            name: before[name] for name in drawn if before[name] != self._left_by_stream.get(name)
        }
        if moved and len(current.interruptions) < MAX_INTERRUPTIONS:
            current.interruptions[current.batches] = moved
        self._left_by_stream |= {name: after[name] for name in drawn}


def _set_epoch(loader: object, epoch: int) -> None:
    if hasattr(loader, "set_epoch"):
        loader.set_epoch(epoch)
