"""The program's variables that its loop has changed, such as a count of steps or the best loss.

What is as it was when the loop began is a setting or data, and a relaunch keeps its own. A value
is found by a path: a function, a module or a layer, a name in it, and then keys or attributes.
"""

import argparse
import collections
import contextlib
import dataclasses
import itertools
import pickle
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from epochd._errors import Mismatch
from epochd._torch_common.sharding import is_sharded
from epochd.accelerate import _frames as frames
from epochd.accelerate._aliases import SCALARS, Aliases, find_aliases
from epochd.accelerate._aliases import Path as Path
from epochd.accelerate._bytecode import assigned_by_signal_handlers
from epochd.accelerate._contents import get_contents, put_contents
from epochd.accelerate._members import Members, hidden_members, programs_modules
from epochd.accelerate._values import (
    MAX_BYTES,
    SMALL_ELEMENTS,
    SOURCES,
    Packed,
    Packer,
    is_programs,
    summarize,
)

# As in `self.meters["loss"].count`.
MAX_DEPTH = 3
# What has more members than this is compared as a whole, and with more bytes by a summary.
MAX_MEMBERS = 4096
MAX_COMPARED_BYTES = 1 << 20

# By path: the pickle, its large tensors, and whether the object itself was changed or another was
# assigned. Only built-in types, so that an export needs none of the program's. The pickle is empty
# for what has changed and cannot be held, such as a new loader or a list of lambdas.
Changes = dict[Path, tuple[bytes, list[torch.Tensor], bool]]

# Among the changes, and as the owner of the optimizers' groups.
_ALIASES, _GROUPS = ("<aliases>", ""), "<groups>"
# Of a list, only the last are looked at for aliases.
_MAX_ITEMS = 64
_OF_EVERY_LAYER = {*vars(torch.nn.Module()), "forward"}
_LOST: tuple[bytes, list[torch.Tensor], bool] = (b"", [], False)
_TRUE = pickle.dumps(True, protocol=5)
_CONTAINERS = (dict, list, tuple, collections.OrderedDict, collections.defaultdict)
_KEYS = (str, int)
_CODE = (type, types.ModuleType, types.FunctionType)
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)


@dataclasses.dataclass
class Scope:
    """What is the same for all the variables of one loop."""

    package: str
    # The ids of the objects that the Accelerator saves, and their tensors.
    prepared: Collection[int]
    tensors: list[torch.Tensor]
    optimizers: list[Any]
    layers: dict[str, torch.nn.Module]
    loaders: dict[str, Members]
    get_groups: Callable[[], list[dict[str, Any]]]
    ignored: Collection[str]


class _First(NamedTuple):
    identity: int
    fingerprint: object
    # It could not be packed, so its fingerprint is a summary, if there is one.
    is_data: bool = False


class Variables:
    """Those of some frames and of their modules, compared with what they are at this call.

    A model's large outputs are kept only under names that are `declared`, by default those that
    exist by now. Under any other, the next step makes them anew.
    """

    def __init__(
        self, stack: list[types.FrameType], scope: Scope, declared: Collection[Path] | None = None
    ) -> None:
        self._scope = scope
        self._packer = Packer(scope.package, scope.tensors)
        self._frames = {
            f"{frame.f_code.co_name}()": frame
            for frame in stack
            if frame.f_code.co_name != "<module>"
        }
        self._modules = {frame.f_globals.get("__name__", ""): frame.f_globals for frame in stack}
        importers = [*self._modules.values(), *map(frames.get_locals, self._frames.values())]
        # The owners of which only data is looked at.
        self._others = scope.loaders | {
            name: members
            for name, members in programs_modules(importers, scope.package).items()
            if name not in self._modules
        }
        self._layers = dict(scope.layers)
        for n, optimizer in enumerate(scope.optimizers):
            self._packer.add_known(("<optimizers>", n), optimizer.optimizer)
        self._first: dict[Path, _First] = {}
        # Those that are compared by their members, with the keys that they had.
        self._opened: dict[Path, set[object]] = {}
        self._drives_training: set[Path] = set()
        for path, value in self._roots():
            self._first |= self._describe(path, value)
        self.declared = set(self._first) if declared is None else declared

    def get_changes(self) -> Changes:
        # A signal was for this launch.
        of_signals = assigned_by_signal_handlers(self._scope.package)
        roots = [each for each in self._roots() if not self._is_same_scalar(*each)]
        changes = {
            path: change
            for root in roots
            for path, change in self._compare(*root)
            if not (change[0] == _TRUE and path[-1] in of_signals)
        }
        if aliases := self._find_aliases(roots, changes):
            changes[_ALIASES] = pickle.dumps(aliases), [], True
        return changes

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
            # Contents are of no use without their object, which may be one that was lost.
            if not (is_in_place and (present is None or self._fill(present, value))):
                self._assign(path, value)
        for first, others in pickle.loads(changes[_ALIASES][0]) if _ALIASES in changes else ():
            value = self._value_at(first)
            for path in others:
                if value is not None and type(self._value_at(path)) is type(value):
                    self._assign(path, value)

    def iterators(self) -> Iterator[tuple[str, object, bool]]:
        """Each with its name, and whether the loop makes it anew, and so drops an earlier one."""
        pending = [*self._named_roots()]
        while pending:
            path, value = pending.pop()
            first = self._first.get(path)
            if isinstance(value, Iterator):
                is_made_anew = not first or first.identity not in (id(value), id(None))
                yield _name_of(path), value, is_made_anew
            if not (first and first.is_data):
                pending += self._children(path, value)

    def _assign(self, path: Path, value: object) -> None:
        if len(path) == 2 and path[0] in self._frames:
            frames.set_local(self._frames[path[0]], path[1], value)
        elif (members := self._members_at(path[:-1])) is not None:
            members[path[-1]] = value
        elif type(items := self._value_at(path[:-1])) is list:
            items[path[-1]] = value

    def _value_at(self, path: Path) -> Any:  # noqa: ANN401
        value = (self._members_at(path[:1]) or {}).get(path[1])
        for key in path[2:]:
            if type(value) in (list, tuple) and type(key) is int:
                value = value[key] if key < len(value) else None  # type: ignore[index,arg-type]
            else:
                value = (self._members_of(value) or {}).get(key)
        return value

    def _find_aliases(self, roots: list[tuple[Path, Any]], changes: Changes) -> Aliases:
        def get_parts(path: Path, value: Any) -> list[tuple[Path, Any]]:  # noqa: ANN401
            first = self._first.get(path)
            is_data = first and first.is_data and path not in changes
            if is_data or path[0] == _GROUPS or len(path) - 2 >= MAX_DEPTH:
                return []
            if type(value) in (list, tuple):
                return [((*path, n), value[n]) for n in range(len(value))[-_MAX_ITEMS:]]
            return self._children(path, value)

        groups = (((_GROUPS, n), each) for n, each in enumerate(self._scope.get_groups()))
        is_in_place = {path: change[2] for path, change in changes.items() if change[0]}
        return find_aliases((*groups, *roots), get_parts, is_in_place)

    def _roots(self) -> Iterator[tuple[Path, Any]]:
        yield from self._named_roots()
        for owner, members in self._others.items():
            for name, value in [*members.items()]:
                is_data = not isinstance(value, _CODE) and not name.startswith("__")
                if is_data and name not in self._scope.ignored:
                    yield (owner, name), value
        # By now `_describe` has added the layers of the models that were not prepared.
        for owner, layer in [*self._layers.items()]:
            for name in sorted(layer._non_persistent_buffers_set & layer._buffers.keys()):
                yield (owner, "_buffers", name), layer._buffers[name]
            is_own = is_programs(type(layer).__module__, self._scope.package)
            for name in sorted((members := vars(layer)).keys() - _OF_EVERY_LAYER):
                if (is_own or not name.startswith("_")) and name not in self._scope.ignored:
                    yield (owner, name), members[name]

    def _named_roots(self) -> Iterator[tuple[Path, Any]]:
        for owner in (*self._frames, *self._modules):
            for name, value in [*(self._members_at((owner,)) or {}).items()]:
                if not name.startswith(("__", "@", ".")) and not self._is_ignored((owner, name)):
                    yield (owner, name), value

    def _is_ignored(self, path: Path) -> bool:
        return any(name in self._scope.ignored for name in path[1:])

    def _is_saved_apart(self, value: object) -> bool:
        """Also a wrapper of a prepared model, such as that of DDP."""
        parts = value.modules() if isinstance(value, torch.nn.Module) else (value,)
        return isinstance(value, _CODE) or any(id(each) in self._scope.prepared for each in parts)

    def _members_of(self, value: object) -> Members | None:
        if isinstance(value, dict):
            return value
        if type(value) in SCALARS:
            return None
        if (hidden := hidden_members(value, self._scope.package)) is not None:
            return hidden
        is_own = isinstance(value, _NAMESPACES) or is_programs(
            type(value).__module__, self._scope.package
        )
        has_state = isinstance(value, torch.nn.Module | torch.optim.Optimizer)
        is_open = is_own and not has_state and not self._is_saved_apart(value)
        return getattr(value, "__dict__", None) if is_open else None

    def _members_at(self, path: Path) -> Members | None:
        frame = self._frames.get(path[0])
        members: Any = frames.get_locals(frame) if frame else self._modules.get(path[0])
        if path[0] in self._others:
            members = self._others[path[0]]
        elif path[0] in self._layers:
            members = vars(self._layers[path[0]])
        elif path[0] == _GROUPS:
            members = dict(enumerate(self._scope.get_groups()))
        for key in path[1:]:
            members = self._members_of(members.get(key)) if members is not None else None
        return members  # type: ignore[no-any-return]

    def _has_children(self, path: Path, value: object) -> bool:
        members = self._members_of(value) if len(path) - 2 < MAX_DEPTH else None
        if members is None or (len(members) > MAX_MEMBERS and path not in self._opened):
            return False
        return all(type(key) in _KEYS for key in members)

    def _children(self, path: Path, value: object) -> list[tuple[Path, Any]]:
        members = self._members_of(value) if self._has_children(path, value) else None
        found = (((*path, key), member) for key, member in (members or {}).items())
        return [each for each in found if not self._is_ignored(each[0])]

    def _is_stateful(self, value: Any) -> bool:  # noqa: ANN401
        """Such as a scheduler or an average of the weights, which was not prepared."""
        if isinstance(value, torch.nn.Module):
            return not self._is_saved_apart(value)
        has_calls = hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")
        return has_calls and not isinstance(value, SOURCES) and self._members_of(value) is None

    def _pack(self, value: Any, max_bytes: int = MAX_BYTES) -> Packed | None:  # noqa: ANN401
        contents = get_contents(value, has_state_dict=self._is_stateful(value))
        return self._packer.pack(contents, max_bytes)

    def _pack_whole(self, value: object, *, with_outputs: bool = True) -> Packed | None:
        return self._packer.pack(value, MAX_BYTES, with_outputs=with_outputs)

    def _describe(self, path: Path, value: object) -> dict[Path, _First]:
        if type(value) in SCALARS:
            return {path: _First(_identity_of(value), value)}
        if isinstance(value, (*SOURCES, types.FunctionType)) or hasattr(type(value), "state_dict"):
            self._drives_training.add(path)
        if isinstance(value, torch.nn.Module) and not self._is_saved_apart(value):
            self._layers |= dict(value.named_modules(prefix=" ".join(map(str, path))))
        if self._is_saved_apart(value) or isinstance(value, (*SOURCES, torch.optim.Optimizer)):
            with contextlib.suppress(TypeError):
                self._packer.add_known(path, value)
        if self._has_children(path, value):
            found = {path: _First(id(value), None)}
            for child in self._children(path, value):
                found |= self._describe(*child)
                if len(found) > MAX_MEMBERS:
                    break
            else:
                self._opened[path] = set(value) if isinstance(value, dict) else set()
                return found
        packed = None if self._is_saved_apart(value) else self._pack(value, MAX_COMPARED_BYTES)
        fingerprint = packed.fingerprint() if packed else summarize(value)
        return {path: _First(id(value), fingerprint, is_data=not packed)}

    def _is_same_scalar(self, path: Path, value: object) -> bool:
        first = self._first.get(path) if type(value) in SCALARS else None
        return first is not None and first[:2] == (_identity_of(value), value)

    def _compare(self, path: Path, value: object) -> Iterator[tuple[Path, Any]]:
        first = self._first.get(path)
        is_counter = isinstance(value, itertools.count) and first and first.identity == id(value)
        if isinstance(value, Iterator) and not (is_counter or self._has_children(path, value)):
            return
        if type(value) in SCALARS:
            if not self._is_same_scalar(path, value):
                yield path, (pickle.dumps(value, protocol=5), [], False)
        elif not first or first.identity != id(value):
            yield from self._compare_assigned(path, value, first)
        elif self._has_all_members(path, value):
            for child in self._children(path, value):
                yield from self._compare(*child)
        elif not first.is_data or summarize(value) != first.fingerprint:
            packed = self._pack(value)
            if not packed:
                yield path, _LOST
            elif packed.fingerprint() != first.fingerprint:
                yield path, (packed.data, packed.large, True)

    def _has_all_members(self, path: Path, value: Any) -> bool:  # noqa: ANN401
        """A dict that has lost a key is kept as a whole."""
        is_open = path in self._opened and self._has_children(path, value)
        return is_open and all(key in value for key in self._opened[path])

    def _compare_assigned(
        self, path: Path, value: object, first: _First | None
    ) -> Iterator[tuple[Path, Any]]:
        if packed := self._pack_whole(value, with_outputs=path[:2] in self.declared):
            if not first or packed.large or packed.fingerprint() != first.fingerprint:
                yield path, (packed.data, packed.large, False)
            return
        # One that cannot be kept as a whole goes by its members.
        children = [] if isinstance(value, _CODE) else self._children(path, value)
        for child in children:
            yield from self._compare(*child)
        drives_training = path in self._drives_training or self._is_stateful(value)
        if (drives_training and not children) or self._is_missed(path, value):
            yield path, _LOST

    def _is_missed(self, path: Path, value: object) -> bool:
        """Of what cannot be kept: a container of tensors, unless it may be a step's own."""
        leaves = tree_leaves(value) if type(value) in _CONTAINERS else ()
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        if path[:2] in self.declared:
            return bool(tensors)
        return any(is_sharded(each) and each.numel() > SMALL_ELEMENTS for each in tensors)

    def _fill(self, present: object, contents: object) -> bool:
        """False if the object is not one that can take what `_pack` gave."""
        if put_contents(present, contents, has_state_dict=self._is_stateful(present)):
            return True
        members = self._members_of(present) if type(present) is type(contents) else None
        if members is not None:
            members.update(vars(contents))
        return members is not None


def _identity_of(scalar: object) -> int:
    """Equal numbers are as one object."""
    return id(scalar) if scalar is None else id(type(scalar))


def _name_of(path: Path) -> str:
    return ".".join(map(str, path[1:]))


def lost_among(changes: Changes) -> list[str]:
    return [_name_of(path) for path, (data, _, _) in changes.items() if not data]
