"""The program's variables that its loop has changed, such as a count of steps or the best loss.

What is as it was when the loop began is a setting or data, and a relaunch keeps its own. A value
is found by a path: a function or a module, a name in it, and then keys or attributes.
"""

import argparse
import collections
import contextlib
import dataclasses
import pickle
import signal
import types
from collections.abc import Collection, Iterator, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import torch

from epochd._errors import Mismatch
from epochd._torch_common import generators
from epochd.accelerate import _frames as frames
from epochd.accelerate._values import SOURCES, Packed, Packer, is_programs

# As in `self.meters["loss"].count`.
MAX_DEPTH = 3
# What has more members or bytes than this when the loop begins is taken for data.
MAX_MEMBERS = 4096
MAX_FIRST_BYTES = 1 << 18
# Of one value, without its large tensors.
MAX_BYTES = 1 << 26

Path = tuple[Any, ...]
# By path: the pickle, its large tensors, and whether the object itself was changed or another was
# assigned. Only built-in types, so that an export needs none of the program's. The pickle is empty
# for a loader, a scheduler or the like that was replaced by one that a backup cannot hold.
Changes = dict[Path, tuple[bytes, list[torch.Tensor], bool]]

_TRUE = pickle.dumps(True, protocol=5)
_KEYS = (str, int)
_CODE = (type, types.ModuleType, types.FunctionType)
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)


@dataclasses.dataclass
class Scope:
    """What is the same for all the variables of one loop."""

    package: str
    # The ids of the objects that the Accelerator saves, and the addresses of their tensors.
    prepared: Collection[int]
    addresses: Collection[int]
    ignored: Collection[str]
    # For each flag that is set, the step at which that was first seen.
    flags: dict[Path, int] = dataclasses.field(default_factory=dict)


class _First(NamedTuple):
    identity: int
    fingerprint: object
    is_data: bool = False


class Variables:
    """Those of some frames and of their modules, compared with what they are at this call.

    Large tensors are kept only under names that are `declared`, by default those that exist by now,
    and in models and their state dicts. Any other is taken for a batch or an output.
    """

    def __init__(
        self, stack: list[types.FrameType], scope: Scope, declared: Collection[Path] | None = None
    ) -> None:
        self._scope = scope
        self._packer = Packer(scope.package, scope.addresses)
        self._frames = {
            f"{frame.f_code.co_name}()": frame
            for frame in stack
            if frame.f_code.co_name != "<module>"
        }
        self._modules = {frame.f_globals.get("__name__", ""): frame.f_globals for frame in stack}
        self._first: dict[Path, _First] = {}
        self._drives_training: set[Path] = set()
        for path, value in self._roots():
            self._first |= self._describe(path, value)
        self.declared = set(self._first) if declared is None else declared

    def get_changes(self, step: int) -> Changes:
        changes = dict(found for root in self._roots() for found in self._compare(*root))
        for path in _flags_in(changes):
            self._scope.flags.setdefault(path, step)
        # A signal was for this launch.
        for path in _flags_in(changes, named=_assigned_by_signal_handlers()):
            del changes[path]
        return changes

    def without_reasons_to_break(self, changes: Changes, step: int) -> Changes:
        """A flag that no step has followed would end the relaunch too."""
        new = {path for path in _flags_in(changes) if self._scope.flags.get(path, step) >= step}
        return {path: change for path, change in changes.items() if path not in new}

    def restore(self, changes: Changes) -> None:
        """Passes over what this launch has no place for."""
        for path, (data, large, is_in_place) in changes.items():
            if (members := self._members_at(path[:-1])) is None or self._is_ignored(path):
                continue
            saved, present = Packed(data, large), members.get(path[-1])
            # The program may have put that very object somewhere else too.
            now = self._pack(present) if is_in_place else self._pack_whole(present)
            if not data or (path[-1] in members and saved.equals(now)):
                continue
            try:
                value = self._packer.unpack(saved)
            except (ImportError, AttributeError, KeyError) as error:
                raise Mismatch(
                    f"the backup has the variable {_name_of(path)}, which needs something that "
                    f"this launch lacks ({error}); put that back, or name the variable in ignore"
                ) from error
            if is_in_place and self._fill(present, value):
                continue
            if len(path) == 2 and path[0] in self._frames:
                frames.set_local(self._frames[path[0]], path[1], value)
            else:
                members[path[-1]] = value

    def iterators(self) -> Iterator[tuple[object, bool]]:
        """Each with whether the loop makes it anew, and so does not go on with an earlier one."""
        pending = [*self._roots()]
        while pending:
            path, value = pending.pop()
            first = self._first.get(path)
            if isinstance(value, Iterator):
                yield value, not first or first.identity not in (id(value), id(None))
            elif not (first and first.is_data):
                pending += self._children(path, value)

    def _roots(self) -> Iterator[tuple[Path, Any]]:
        for owner in (*self._frames, *self._modules):
            for name, value in [*(self._members_at((owner,)) or {}).items()]:
                if not name.startswith(("__", "@", ".")) and not self._is_ignored((owner, name)):
                    yield (owner, name), value

    def _is_ignored(self, path: Path) -> bool:
        return any(name in self._scope.ignored for name in path[1:])

    def _is_saved_apart(self, value: object) -> bool:
        return isinstance(value, _CODE) or id(value) in self._scope.prepared

    def _members_of(self, value: object) -> MutableMapping[Any, Any] | None:
        if isinstance(value, dict):
            return value
        is_own = isinstance(value, _NAMESPACES) or is_programs(
            type(value).__module__, self._scope.package
        )
        has_state = isinstance(value, torch.nn.Module | torch.optim.Optimizer)
        is_open = is_own and not has_state and not self._is_saved_apart(value)
        return getattr(value, "__dict__", None) if is_open else None

    def _members_at(self, path: Path) -> MutableMapping[Any, Any] | None:
        frame = self._frames.get(path[0])
        members: Any = frames.get_locals(frame) if frame else self._modules.get(path[0])
        for key in path[1:]:
            members = self._members_of(members.get(key)) if members is not None else None
        return members  # type: ignore[no-any-return]

    def _has_children(self, path: Path, value: object) -> bool:
        members = self._members_of(value) if len(path) - 2 < MAX_DEPTH else None
        return members is not None and all(type(key) in _KEYS for key in members)

    def _children(self, path: Path, value: object) -> list[tuple[Path, Any]]:
        members = self._members_of(value) if self._has_children(path, value) else None
        found = (((*path, key), member) for key, member in (members or {}).items())
        return [each for each in found if not self._is_ignored(each[0])]

    def _is_stateful(self, value: Any) -> bool:  # noqa: ANN401
        """Such as a scheduler or an average of the weights, which was not prepared."""
        if isinstance(value, torch.nn.Module):
            return not any(id(each) in self._scope.prepared for each in value.modules())
        has_calls = hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")
        return has_calls and not isinstance(value, SOURCES) and self._members_of(value) is None

    def _pack(self, value: Any, max_bytes: int = MAX_BYTES) -> Packed | None:  # noqa: ANN401
        """The contents of an object that stays in its place."""
        if isinstance(value, generators.KINDS):
            value = generators.get_state(value)
        elif self._is_stateful(value):
            value = value.state_dict()
        return self._packer.pack(value, max_bytes, with_large=True)

    def _pack_whole(self, value: object, *, with_large: bool = True) -> Packed | None:
        return self._packer.pack(value, MAX_BYTES, with_large=with_large)

    def _describe(self, path: Path, value: object) -> dict[Path, _First]:
        if isinstance(value, (*SOURCES, types.FunctionType)) or hasattr(type(value), "state_dict"):
            self._drives_training.add(path)
        as_data = {path: _First(id(value), None, is_data=True)}
        if self._is_saved_apart(value) or isinstance(value, (*SOURCES, torch.optim.Optimizer)):
            with contextlib.suppress(TypeError):
                self._packer.add_known(path, value)
        if self._is_saved_apart(value) or len(self._members_of(value) or ()) > MAX_MEMBERS:
            return as_data
        if not self._has_children(path, value):
            packed = self._pack(value, MAX_FIRST_BYTES)
            return {path: _First(id(value), packed.fingerprint())} if packed else as_data
        found = {path: _First(id(value), None)}
        for child in self._children(path, value):
            found |= self._describe(*child)
            if len(found) > MAX_MEMBERS:
                return as_data
        return found

    def _compare(self, path: Path, value: object) -> Iterator[tuple[Path, Any]]:
        first = self._first.get(path)
        is_same = bool(first and first.identity == id(value))
        if (first and is_same and first.is_data) or isinstance(value, Iterator):
            return
        packed = None
        if not is_same:
            with_large = path in self.declared or _holds_weights(value)
            packed = self._pack_whole(value, with_large=with_large)
        elif not self._has_children(path, value):
            packed = self._pack(value)
        # An object that was not assigned as a whole, or cannot be, goes by its members.
        if not packed:
            for child in self._children(path, value):
                yield from self._compare(*child)
            if not is_same and path in self._drives_training and not self._members_of(value):
                yield path, (b"", [], False)
        elif (
            not first or (packed.large and not is_same) or packed.fingerprint() != first.fingerprint
        ):
            yield path, (packed.data, packed.large, is_same)

    def _fill(self, present: Any, value: Any) -> bool:  # noqa: ANN401
        """Puts contents from `_pack` into an object. False if it is not one that can take them."""
        if isinstance(present, generators.KINDS):
            generators.set_state(present, value)
        elif self._is_stateful(present):
            present.load_state_dict(value)
        elif type(present) is not type(value):
            return False
        elif isinstance(present, torch.Tensor) and present.shape == value.shape:
            present.detach().copy_(value)
        elif isinstance(present, np.ndarray) and present.shape == value.shape:
            present[...] = value
        elif isinstance(present, list | collections.deque):
            present.clear()
            present.extend(value)
        elif isinstance(present, dict | set):
            present.clear()
            present.update(value)
        elif (members := self._members_of(present)) is not None:
            members.update(vars(value))
        else:
            return False
        return True


def _name_of(path: Path) -> str:
    return ".".join(map(str, path[1:]))


def lost_among(changes: Changes) -> list[str]:
    return [_name_of(path) for path, (data, _, _) in changes.items() if not data]


def _holds_weights(value: object) -> bool:
    is_state_dict = isinstance(value, dict) and any("." in str(key) for key in value)
    return is_state_dict or isinstance(value, torch.nn.Module)


def _flags_in(changes: Changes, named: Collection[str] | None = None) -> list[Path]:
    return [
        path
        for path, (data, _, _) in changes.items()
        if data == _TRUE and (named is None or path[-1] in named)
    ]


def _assigned_by_signal_handlers() -> set[str]:
    names: set[str] = set()
    for number in signal.valid_signals():
        with contextlib.suppress(AttributeError):
            code = signal.getsignal(number).__code__  # type: ignore[union-attr]
            names.update(code.co_names, code.co_freevars, map(str, code.co_consts))
    return names
