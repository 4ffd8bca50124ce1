"""Loading all of a Checkpointer's parts, or none.

Saved tensors are read straight into a part only if PyTorch's own code loads it and it is known to
fit. Any other part gets new tensors, as from torch.load, and then the present states are copied
first, to be put back if a part refuses its own.
"""

import contextlib
import copy
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Mismatch
from epochd._nest.codec import Value
from epochd._nest.store import Layout, Packed, Stored, Target
from epochd._torch_common.identity import plain_name
from epochd._torch_common.tensors import TORCH
from epochd.torch._parts import (
    DefaultGenerators,
    Part,
    Parts,
    is_dict,
    is_zero,
    present_states,
    set_state,
)


def _is_pytorchs(part: object, *methods: str) -> bool:
    found = (getattr(getattr(part, name, None), "__module__", "") or "" for name in methods)
    return all(module.startswith(("torch.nn.", "torch.optim.")) for module in found)


def _has_hooks(part: object) -> bool:
    return any(hooks for name, hooks in vars(part).items() if "state_dict" in name)


def _module_fits(module: torch.nn.Module, present: Value, saved: Value) -> bool:
    methods = ("state_dict", "_save_to_state_dict", "load_state_dict", "_load_from_state_dict")
    return (
        all(_is_pytorchs(layer, *methods) and not _has_hooks(layer) for layer in module.modules())
        and present.keys() == saved.keys()
        and all(
            not name.endswith("_extra_state")
            and isinstance(saved[name], Layout)
            and saved[name].shape == value.shape
            for name, value in present.items()
        )
    )


def _optimizer_fits(optimizer: torch.optim.Optimizer, saved: Value) -> bool:
    groups = saved.get("param_groups", [])
    return (
        _is_pytorchs(optimizer, "load_state_dict", "__setstate__")
        and not _has_hooks(optimizer)
        and [len(group["params"]) for group in groups]
        == [len(group["params"]) for group in optimizer.param_groups]
        and all(group.keys() >= optimizer.defaults.keys() for group in groups)
    )


def _is_sure_to_load(part: Part, present: Value, saved: Value) -> bool:
    """`saved` is a preview."""
    if isinstance(part, torch.Generator):
        return isinstance(saved, Layout) and saved.shape == present.shape
    if not isinstance(saved, dict):
        return False
    if isinstance(part, torch.nn.Module):
        return _module_fits(part, present, saved)
    if isinstance(part, torch.optim.Optimizer):
        return _optimizer_fits(part, saved)
    if isinstance(part, torch.optim.lr_scheduler.LRScheduler):
        return _is_pytorchs(part, "load_state_dict") and present.keys() == saved.keys()
    return is_dict(part) or isinstance(part, DefaultGenerators)


def _with_names_of(present: Value, saved: Value) -> Value:
    """A module's state, whether or not it was saved under DDP or torch.compile."""
    if not (isinstance(saved, dict) and present) or present.keys() == saved.keys():
        return saved
    names = {plain_name(name): name for name in present}
    if len(saved) != len(present) or {plain_name(str(name)) for name in saved} != names.keys():
        return saved
    renamed = type(present)((names[plain_name(name)], value) for name, value in saved.items())
    if versions := getattr(saved, "_metadata", None):
        plain = {plain_name(name): version for name, version in versions.items()}
        renamed._metadata = {name: plain.get(plain_name(name), {}) for name in present._metadata}
    return renamed


def _copy_of(part: Part, present: Value, known: Parts) -> Value:
    # These two copy what they are given to their device, so that need not have room for two.
    on_host = isinstance(part, torch.nn.Module | torch.optim.Optimizer)
    walked = Packed(TORCH, [present], known)
    copies: dict[int, Any] = {id(other): other for other in known.values() if other is not present}
    for path, value in walked.originals.items():
        if torch.is_tensor(value) and path not in walked.in_objects:
            stays = not on_host or "_extra_state" in path or "param_groups" in path
            copies[id(value)] = value.detach().to(value.device if stays else "cpu", copy=True)
    return copy.deepcopy(present, copies)


def _plan_undoing(
    parts: Parts, present: Mapping[str, Value], known: Parts
) -> Iterator[Callable[[], object]]:
    for name, part in parts.items():
        if is_zero(part):
            zero: Any = part
            yield functools.partial(setattr, zero, "param_groups", zero.param_groups)
            yield from _plan_undoing({name: zero.optim}, {name: zero.optim.state_dict()}, known)
        elif is_dict(part):
            yield functools.partial(set_state, part, dict(part))
            for tensor in filter(
                torch.is_tensor, Packed(TORCH, {name: present[name]}, known).arrays.values()
            ):
                yield functools.partial(tensor.detach().copy_, tensor.detach().to("cpu", copy=True))
        elif name in present:
            yield functools.partial(set_state, part, _copy_of(part, present[name], known))


def _try(step: Callable[[], object]) -> None:
    """A lazy module cannot be made lazy again, which must not hide why the restore failed."""
    with contextlib.suppress(Exception):
        step()


class Loading:
    """One restore. Nothing changes before `load`."""

    def __init__(self, saved: Checkpoint, parts: Parts) -> None:
        """`parts` are all that a state may refer to."""
        self._saved = saved
        self._parts = parts
        self._sources: list[tuple[Parts, dict[str, Value], Callable[[], dict[str, Value]]]] = []
        self._is_sure = True
        # How many of the sources have a tensor in each piece of memory.
        self._users: Counter[int] = Counter()

    def add_stored(self, parts: Parts, rank: int | None) -> None:
        if not parts:
            return
        stored, present = Stored(TORCH, self._saved, rank), present_states(parts)
        previews = stored.preview(parts)
        sure = {
            name
            for name in previews.keys() & present.keys()
            if _is_sure_to_load(parts[name], present[name], previews[name])
        }
        self._is_sure &= len(sure) == len(parts)
        walked = Packed(TORCH, present, self._parts)
        memory = {
            path: array.untyped_storage().data_ptr()
            for path, array in walked.arrays.items()
            if torch.is_tensor(array)
        }
        self._users.update(set(memory.values()))

        def refills(path: str) -> bool:
            name = path.partition("/")[0]
            # A dict has no code that its own tensors could confuse, and the program may hold them
            # too. But they may be a module's, whose saved values lie in the other source.
            if is_dict(parts.get(name)):
                return self._users[memory.get(path, -1)] <= 1
            return name in sure

        modules = {name for name, part in parts.items() if isinstance(part, torch.nn.Module)}
        target = Target(
            walked,
            refills,
            lambda path: path.partition("/")[0] not in modules or "_extra_state" in path,
            self._part,
        )
        self._sources.append((parts, present, lambda: stored.pick(parts, target)))

    def add_states(self, parts: Parts, states: dict[str, Value]) -> None:
        self._is_sure = False
        self._sources.append((parts, present_states(parts), lambda: states))

    def load(self) -> None:
        with contextlib.ExitStack() as undoing:
            for parts, present, _ in () if self._is_sure else self._sources:
                for step in _plan_undoing(parts, present, self._parts):
                    undoing.callback(_try, step)
            for parts, present, read in self._sources:
                for name, state in read().items():
                    self._load_part(name, parts[name], present.get(name), state)
            undoing.pop_all()

    def _load_part(self, name: str, part: Part, present: Value, state: Value) -> None:
        is_module = isinstance(part, torch.nn.Module)
        try:
            set_state(part, _with_names_of(present, state) if is_module else state)
        except Exception as error:
            raise Mismatch(f"{name!r} does not fit checkpoint {self._saved.id}: {error}") from error

    def _part(self, name: str) -> Part:
        if name not in self._parts:
            raise Mismatch(
                f"checkpoint {self._saved.id} refers to the part {name!r}; give that too"
            )
        return self._parts[name]
