"""Gives a resumed fit the batches that an unbroken one would have had.

The order of the data follows from the random states at four moments: when the loaders were made,
when the hooks that start the epoch ran, when its iterator was made, and at each fetch that drew
from them. Those are noted as training runs. A resume goes through the same moments again, and drops
the batches that it reads. A loader with a `state_dict` is not read again, but gets that back.
"""

import collections
import contextlib
import copy
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from epochd._torch_common.random_state import get_random_state, set_random_state
from epochd.lightning._base import Loop, State, Trainer, Wrapped, Wrappers
from epochd.lightning._extra_state import digest_of
from epochd.lightning._generators import DEFAULT_GENERATORS, find_generators, get_states, set_states

# In an epoch. Each takes about 5 KB in every backup.
MAX_NOTED_FETCHES = 10_000

_STOCK_SAMPLERS = ("torch.", "lightning.", "pytorch_lightning.")


def _loaders_of(loop: Loop) -> list[Any]:
    return [] if loop._combined_loader is None else loop._combined_loader.flattened


def _is_stateful(loader: object) -> bool:
    return hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")


def _is_ordered_at_once(loaders: list[Any]) -> bool:
    """Whether nothing that is drawn after the first fetch bears on later batches."""
    loader, *others = loaders
    return not others and (
        _is_stateful(loader)
        or (
            isinstance(loader, DataLoader)
            and not isinstance(loader.dataset, IterableDataset)
            and type(loader.batch_sampler) in (BatchSampler, type(None))
            and type(loader.sampler).__module__.startswith(_STOCK_SAMPLERS)
        )
    )


class DataOrder:
    def __init__(self, trainer: Trainer, wrappers: Wrappers) -> None:
        self._trainer = trainer
        self._loop = trainer.fit_loop
        self._loops = {"train": self._loop, "val": self._loop.epoch_loop.val_loop}
        # The epoch and the random states with which each loop's loaders were made.
        self._made: State = {}
        self._is_resuming = False
        self._uses_model = False
        self._in_fetch = wrappers.enter_context(contextlib.ExitStack())
        # For each stateful loader, whether its state was seen to change within an epoch.
        self._tells_place: list[bool] | None = None
        # Of this epoch.
        self._first_digests: list[bytes] | None = None
        self._before_hooks: State = {}
        self._opening: State = {}
        self._fetches = 0
        self._noted: dict[int, dict[str, bytes]] = {}
        self._before_last_fetch: list[Any] | None = None
        self._watched: dict[str, Any] = {}
        self._before_fetch: dict[str, bytes] = {}
        self._after_fetch: dict[str, bytes] = {}
        for name, loop in self._loops.items():
            wrappers.wrap(loop, "setup_data", functools.partial(self._make_loaders, name))
        wrappers.wrap(self._loop, "_load_combined_loader_states", self._note_first_opening)

    def state(self, *, in_epoch: bool) -> State:
        state = {
            "made": self._made,
            "random": self._get_random(),
            "loaders": self._before_last_fetch or self._get_loader_states(),
            "is_one_behind": bool(self._before_last_fetch),
            "val_reloaded": self._loops["val"]._last_val_dl_reload_epoch,
            "val_workers": [
                getattr(loader, "_iterator", None) is not None
                for loader in _loaders_of(self._loops["val"])
            ],
        }
        if not in_epoch:
            return state
        fetcher = self._loop._data_fetcher
        ahead = getattr(fetcher, "batches", [])
        return state | {
            "before_hooks": self._before_hooks,
            "opening": self._opening,
            "fetches": self._fetches,
            "noted": self._noted,
            "length": fetcher.length,
            "fetched": fetcher.fetched,
            "exhausted": getattr(fetcher.combined_loader._iterator, "_consumed", None),
            # Without a length, Lightning reads ahead, and a loader's state is past that batch.
            "ahead": ahead if state["loaders"] else [None] * len(ahead),
        }

    def is_judged(self) -> bool:
        """Whether `find_obstacle` can tell yet. It takes two calls in one epoch."""
        if self._tells_place is None:
            digests = [digest_of(state) for state in self._get_loader_states()]
            first, self._first_digests = self._first_digests, digests
            if first is not None or not digests:
                self._tells_place = [*map(operator.ne, first or (), digests)]
        return self._tells_place is not None

    def find_obstacle(self) -> str | None:
        """Why a resume from this place in the epoch might get other batches."""
        if len(self._noted) >= MAX_NOTED_FETCHES:
            return "a loader and the model have taken too many turns at one random generator"
        if self._uses_model:
            return "the model runs while the data is made or chosen"
        if not all(self._tells_place or ()):
            return "a loader's state_dict stays the same from batch to batch"
        return None

    def watching_model(self) -> contextlib.AbstractContextManager[object]:
        """For code that a resume runs again, by when the weights are other ones."""

        def note(layer: object, _: object) -> None:
            if not self._uses_model and next(layer.parameters(), None) is not None:  # type: ignore[attr-defined]
                self._uses_model = any(layer is each for each in module.modules())

        module = self._trainer.lightning_module
        return register_module_forward_pre_hook(note)

    def before_hooks(self, saved: State | None) -> None:
        """They may shuffle the data. `saved` is for a resume in this epoch."""
        if saved and "before_hooks" in saved:
            self._set_random(saved["before_hooks"])
        self._before_hooks, self._first_digests = self._get_random(), None

    def begin_resume(self, saved: State) -> None:
        """Comes before Lightning makes any loader."""
        self._made = dict(saved["made"])
        self._is_resuming = True

    def resume_between_epochs(self, saved: State) -> None:
        self._resume_validation(saved)
        self._set_loader_states(saved["loaders"])
        self._catch_up(saved, map(iter, filter(_is_stateful, _loaders_of(self._loop))))
        self._set_random(saved["random"])

    def resume_in_epoch(self, saved: State) -> None:
        """Comes in place of `open_epoch`, once the loop's progress is back."""
        self._resume_validation(saved)
        fetcher = self._loop._data_fetcher
        loader = fetcher.combined_loader
        self._opening, self._noted = saved["opening"], saved["noted"]
        self._fetches, fetcher.fetched = saved["fetches"], saved["fetched"]
        if saved["length"] and fetcher.length and saved["length"] != fetcher.length:
            self._keep_share_of_epoch(saved["length"], fetcher.length)

        if self._opening["is_first"]:
            # Persistent workers start anew, as they did then.
            loader.reset()
        self._set_loader_states(saved["loaders"])
        self._set_random(self._opening["random"])
        fetcher.iterator = iter(loader)
        ahead = self._read_again(loader, saved)
        if hasattr(fetcher, "batches"):
            fetcher.batches = saved["ahead"] if saved["loaders"] else ahead
        if saved["exhausted"]:
            loader._iterator._consumed = saved["exhausted"]
        fetcher.done = self._loop.epoch_loop.batch_progress.is_last_batch
        self._set_random(saved["random"])
        self._watch_fetches()

    def open_epoch(self, start: Callable[[], None]) -> None:
        """`start` makes the iterator, unless Lightning keeps the one that came with the loaders."""
        fetcher = self._loop._data_fetcher
        first, opening = fetcher.combined_loader._iterator, self._get_random()
        with self.watching_model():
            start()
        if fetcher.combined_loader._iterator is not first or not self._opening:
            self._opening = {"random": opening, "is_first": False}
        self._fetches, self._noted = len(getattr(fetcher, "batches", ())), {}
        self._before_last_fetch = None
        self._watch_fetches()

    def _make_loaders(self, name: str, original: Callable[[], None]) -> None:
        loop, progress = self._loops[name], self._loop.epoch_progress.current
        epoch = progress.completed
        if self._is_resuming and name in self._made:
            self._set_random(self._made[name]["random"])
            progress.completed = self._made[name]["epoch"]
            try:
                original()
            finally:
                progress.completed = epoch
            return
        before, random = loop._combined_loader, self._get_random()
        is_reload = self._trainer.reload_dataloaders_every_n_epochs and getattr(
            loop, f"_should_reload_{name}_dl"
        )
        original()
        if not self._is_resuming and (is_reload or loop._combined_loader is not before):
            self._made[name] = {"epoch": epoch, "random": random}

    def _note_first_opening(self, original: Callable[[], None]) -> None:
        """The last call that Lightning makes before it first iterates over new loaders."""
        original()
        self._opening = {"random": self._get_random(), "is_first": True}

    def _resume_validation(self, saved: State) -> None:
        trainer, loop = self._trainer, self._loops["val"]
        if "val" in self._made:
            trainer.validating = True
            loop.setup_data()
            trainer.training = True
            loop._last_val_dl_reload_epoch = saved["val_reloaded"]
            for loader, had_workers in zip(_loaders_of(loop), saved["val_workers"], strict=False):
                # Persistent workers draw their seed only when they start.
                if had_workers and isinstance(loader, DataLoader):
                    iter(loader)
        elif "val_reloaded" in saved:
            loop._combined_loader = None
        self._is_resuming = False

    def _keep_share_of_epoch(self, old_length: int, length: int) -> None:
        """The batch size or the number of ranks has changed."""
        place = min(self._fetches * length // old_length, length - 1)
        progress = self._loop.epoch_loop.batch_progress
        progress.reset_on_run()
        progress.current.increment_by(place)
        self._fetches = self._loop._data_fetcher.fetched = place

    def _catch_up(self, saved: State, iterators: Iterable[Iterator[Any]]) -> None:
        """Loaders disagree on what follows a state that was taken at their end.

        So where that may be, the state is from before the last fetch, which is made once more.
        """
        self._before_last_fetch = saved["loaders"] if saved["is_one_behind"] else None
        for iterator in iterators if saved["is_one_behind"] else ():
            next(iterator, None)

    def _read_again(self, loader: Any, saved: State) -> list[Any]:  # noqa: ANN401
        """Makes this epoch's fetches once more, and gives the batches that were read ahead."""
        stateful = {
            index: loader._iterator.iterators[index]
            for index, each in enumerate(loader.flattened)
            if _is_stateful(each)
        }
        self._catch_up(saved, stateful.values())
        for index in stateful:
            loader._iterator.iterators[index] = itertools.repeat(None)
        generators = DEFAULT_GENERATORS | self._find_generators()
        batches: collections.deque[Any] = collections.deque(maxlen=len(saved["ahead"]))
        with contextlib.suppress(StopIteration):
            for fetch in range(self._fetches):
                set_states(generators, self._noted.get(fetch, {}))
                batches.append(next(loader))
        for index, iterator in stateful.items():
            loader._iterator.iterators[index] = iterator
        return list(batches)

    def _watch_fetches(self) -> None:
        fetcher = self._loop._data_fetcher
        self._watched = DEFAULT_GENERATORS | self._find_generators()
        self._after_fetch = {}
        # Lightning sets these anew at the start of each epoch.
        fetcher._start_profiler = Wrapped(fetcher._start_profiler, self._start_fetch)
        fetcher._stop_profiler = Wrapped(fetcher._stop_profiler, self._end_fetch)

    def _start_fetch(self, original: Callable[[], None]) -> None:
        fetcher = self._loop._data_fetcher
        if fetcher.length in (None, fetcher.fetched + 1):
            self._before_last_fetch = copy.deepcopy(self._get_loader_states())
        self._before_fetch = get_states(self._watched)
        if self._watched:
            self._in_fetch.enter_context(self.watching_model())
        original()

    def _end_fetch(self, original: Callable[[], None]) -> None:
        """Notes each generator that this fetch drew from, if something else had since the last."""
        original()
        self._in_fetch.close()
        fetch, self._fetches = self._fetches, self._fetches + 1
        if self._loop._data_fetcher.done:
            # This fetch found the end, which the loaders' states now tell.
            self._before_last_fetch = None
        if not self._watched:
            return
        before, after = self._before_fetch, get_states(self._watched)
        drawn = [name for name in before if before[name] != after[name]]
        if noted := {n: before[n] for n in drawn if before[n] != self._after_fetch.get(n)}:
            self._noted[fetch] = noted
        self._after_fetch |= {name: after[name] for name in drawn}
        if len(self._noted) >= MAX_NOTED_FETCHES or _is_ordered_at_once(_loaders_of(self._loop)):
            self._watched = {}

    def _find_generators(self) -> dict[str, Any]:
        trainer = self._trainer
        roots = dict(trainer.lightning_module.named_modules(prefix="module"))
        roots |= {"data": trainer.datamodule} | {each.state_key: each for each in trainer.callbacks}
        for name, loop in self._loops.items():
            roots[f"{name} source"] = loop._data_source.instance
            roots |= {f"{name} {index}": each for index, each in enumerate(_loaders_of(loop))}
        return find_generators(roots)

    def _get_random(self) -> State:
        return {"default": get_random_state(), "own": get_states(self._find_generators())}

    def _set_random(self, state: State) -> None:
        set_random_state(state["default"])
        set_states(self._find_generators(), state["own"])

    def _get_loader_states(self) -> list[Any]:
        return [loader.state_dict() for loader in filter(_is_stateful, _loaders_of(self._loop))]

    def _set_loader_states(self, states: Iterable[Any]) -> None:
        loaders = filter(_is_stateful, _loaders_of(self._loop))
        for loader, state in zip(loaders, states, strict=False):
            loader.load_state_dict(copy.deepcopy(state))
