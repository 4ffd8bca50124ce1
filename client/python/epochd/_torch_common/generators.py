"""The random number generators that a data loader may draw from."""

import pickle
import random
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

# How far below a dataset, sampler or collator its generators are looked for.
MAX_DEPTH = 6
# A longer list holds data, and not datasets or transforms.
MAX_PARTS = 32

States = dict[str, bytes]

_SHARED = {"torch": torch.default_generator, "numpy": np.random, "python": random}
KINDS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_OPAQUE = (type, types.ModuleType, torch.Tensor, *KINDS)


def get_state(generator: Any) -> bytes:  # noqa: ANN401
    if isinstance(generator, torch.Generator):
        return pickle.dumps(("torch", generator.get_state().numpy().tobytes()))
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(("numpy", generator.bit_generator.state))
    if hasattr(generator, "get_state"):
        return pickle.dumps(("legacy numpy", generator.get_state(legacy=False)))
    return pickle.dumps(("python", generator.getstate()))


def set_state(generator: Any, pickled: bytes) -> object:  # noqa: ANN401
    """Gives the generator, or a new one for None: a collator may make its own at the first call."""
    kind, state = pickle.loads(pickled)
    if kind == "torch":
        generator = generator or torch.Generator()
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif kind == "numpy":
        generator = generator or np.random.Generator(getattr(np.random, state["bit_generator"])())
        generator.bit_generator.state = state
    elif kind == "legacy numpy":
        generator = generator or np.random.RandomState()
        generator.set_state(state)
    else:
        generator = generator or random.Random()
        generator.setstate(state)
    return generator


def _walk(path: str, value: object, seen: set[int], depth: int) -> Iterator[tuple[str, object]]:
    if depth > MAX_DEPTH or id(value) in seen or isinstance(value, _OPAQUE):
        return
    seen.add(id(value))
    parts: list[tuple[object, object]] = []
    if type(value) in (list, tuple) and len(value) <= MAX_PARTS:  # type: ignore[arg-type]
        parts = list(enumerate(value))  # type: ignore[arg-type]
    elif hasattr(value, "__dict__"):
        yield path, value
        parts = list(vars(value).items())
    for name, part in parts:
        yield from _walk(f"{path}.{name}", part, seen, depth + 1)


def objects_within(**parts: object) -> dict[str, object]:
    """These, and those among their attributes, each by its path."""
    return dict(each for name, part in parts.items() for each in _walk(name, part, set(), 0))


class Generators:
    """The process's own on the CPU, and those that are attributes of `parts` or of their parts."""

    def __init__(self, **parts: object) -> None:
        self._owners = objects_within(**parts)

    def get_states(self) -> States:
        found = {
            f"{path}.{name}": value
            for path, owner in self._owners.items()
            for name, value in vars(owner).items()
            if type(value) in KINDS
        }
        return {name: get_state(generator) for name, generator in (_SHARED | found).items()}

    def set_states(self, states: States) -> None:
        for name, state in states.items():
            path, _, attribute = name.rpartition(".")
            if name in _SHARED:
                set_state(_SHARED[name], state)
            elif path in self._owners:
                attributes = vars(self._owners[path])
                attributes[attribute] = set_state(attributes.get(attribute), state)


class WorkerWatch:
    """Stands in for a loader's collator, and tells whether its workers draw random numbers."""

    def __init__(self, loader: torch.utils.data.DataLoader[Any]) -> None:
        self.collate = loader.collate_fn
        self._initialize: Callable[[int], None] | None = loader.worker_init_fn
        self._has_drawn = torch.zeros((), dtype=torch.bool, device="cpu").share_memory_()  # type: ignore[no-untyped-call]
        self._watched: tuple[Generators, States] | None = None

    @classmethod
    def of(cls, loader: torch.utils.data.DataLoader[Any]) -> "WorkerWatch":
        """A loader may outlive a call of `train`, and its workers with it."""
        if isinstance(loader.collate_fn, cls):
            return loader.collate_fn
        loader.collate_fn = watch = cls(loader)
        loader.worker_init_fn = watch.begin
        return watch

    def __getattr__(self, name: str) -> object:
        if name == "collate" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.collate, name)

    @property
    def has_drawn(self) -> bool:
        return bool(self._has_drawn)

    def begin(self, worker: int) -> None:
        """The loader's `worker_init_fn`."""
        if self._initialize:
            self._initialize(worker)
        dataset = getattr(torch.utils.data.get_worker_info(), "dataset", None)
        generators = Generators(dataset=dataset, collator=self.collate)
        self._watched = generators, generators.get_states()

    def __call__(self, samples: Any) -> object:  # noqa: ANN401
        batch = self.collate(samples)
        if self._watched and self._watched[0].get_states() != self._watched[1]:
            self._has_drawn.fill_(True)
            self._watched = None
        return batch
