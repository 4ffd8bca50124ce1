"""Whatever torch.save could store, as a pickle and, apart from it, its tensors. None is copied.

Stored pickles name `_find_tensor` and `_make_storage`, which must stay at their paths.
"""

import dataclasses
import io
import pickle
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NoReturn

import numpy as np
import torch

from epochd._nest.codec import Value, join_path
from epochd._torch_common.sharding import is_dtensor, is_sharded, local_part, pieces_to_save
from epochd._torch_common.tensors import TENSORS, TORCH

# Tensors are named by their paths, for those who read the file without epochd. Logs are not walked.
_MAX_NAMED_DEPTH = 8
_MAX_NAMED_ITEMS = 64


@dataclasses.dataclass(frozen=True)
class Sharded:
    """Stands for a tensor whose pieces are in the ranks' shards."""

    name: str
    dtype: torch.dtype
    shape: torch.Size
    # Those of a DTensor.
    placements: tuple[Any, ...] | None


def _find_tensor(name: str) -> NoReturn:
    """`unpickle` puts another function in its place."""
    raise pickle.UnpicklingError(f"the tensor {name!r} is stored apart; read it through epochd")


def _note_paths(value: object, path: str, depth: int, paths: dict[int, str]) -> None:
    if isinstance(value, dict):
        children: Any = value.items()
    elif isinstance(value, list | tuple) and len(value) <= _MAX_NAMED_ITEMS:
        children = enumerate(value)
    else:
        return
    for key, child in children:
        if isinstance(child, torch.Tensor):
            paths.setdefault(id(child), join_path(path, key))
        elif depth < _MAX_NAMED_DEPTH and isinstance(child, dict | list | tuple):
            _note_paths(child, join_path(path, key), depth + 1, paths)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reduce: Callable[[Any], Any]) -> None:
        super().__init__(file, protocol=5)
        self.reducer_override = reduce  # type: ignore[method-assign]


class Pickled:
    """With `is_own`, the state is one rank's, so a DTensor in it stands for its local part."""

    def __init__(self, state: Value, prefix: str = "", *, is_own: bool = False) -> None:
        # By name: the data of the plain tensors, and their dtypes, shapes and notes.
        self.tensors: dict[str, torch.Tensor] = {}
        self.entries: dict[str, tuple[str, list[int], dict[str, Any]]] = {}
        # By what only the tensors that are tied have in common.
        self.names: dict[Hashable, str] = {}
        # The data of this rank's pieces, and for each sharded tensor their names and places.
        self.pieces: dict[str, torch.Tensor] = {}
        self.blocks: dict[str, list[tuple[str, list[int], list[int]]]] = {}
        self._prefix, self._is_own = prefix, is_own
        self._paths: dict[int, str] = {}
        _note_paths(state, prefix, 0, self._paths)
        file = io.BytesIO()
        _Pickler(file, self._reduce).dump(state)
        self.data = np.frombuffer(file.getbuffer(), np.uint8)

    def _reduce(self, value: Any) -> Any:  # noqa: ANN401
        if not isinstance(value, torch.Tensor):
            storage = TORCH.rules.reduction_of(value)
            return (
                (TORCH.rules.makers[storage.maker], storage.arguments)
                if storage
                else NotImplemented
            )
        path = self._paths.get(id(value))
        if self._is_own:
            value = local_part(value)
        if is_sharded(value):
            return Sharded, tuple(vars(self._add_sharded(value, path)).values())
        return (_find_tensor, (self._add(value, path),)) if TENSORS.holds(value) else NotImplemented

    def _new_name(self, path: str | None, taken: Mapping[str, object]) -> str:
        name = path or join_path(self._prefix, f"unnamed/{len(taken)}")
        name = name if name.isprintable() else ascii(name)
        # Keys such as 1 and "1" lead to the same path, and the formats reserve a few names.
        while name in taken or name.startswith("__"):
            name = f"~{name}"
        return name

    def _add(self, tensor: torch.Tensor, path: str | None) -> str:
        dtype, data, tie = TENSORS.take(tensor, path or "")
        if tie not in self.names:
            self.names[tie] = name = self._new_name(path, self.tensors)
            self.tensors[name] = data
            self.entries[name] = (dtype, [*data.shape], TENSORS.notes_on(tensor))
        return self.names[tie]

    def _add_sharded(self, tensor: Any, path: str | None) -> Sharded:  # noqa: ANN401
        """Ties go by the object and not the memory, since a rank may have an empty shard."""
        name = self._new_name(path, self.blocks)
        self.blocks[name] = []
        for index, (offsets, data) in enumerate(pieces_to_save(tensor)):
            key = f"pieces/{index}/{name}"
            self.pieces[key] = TENSORS.take(data, name)[1]
            self.blocks[name].append((key, [*offsets], [*data.shape]))
        placements = tuple(tensor.placements) if is_dtensor(tensor) else None
        return Sharded(name, tensor.dtype, tensor.size(), placements)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, tensors: Mapping[str, torch.Tensor]) -> None:
        super().__init__(file)
        self._tensors = tensors

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == (__name__, _find_tensor.__name__):
            return self._tensors.__getitem__
        return super().find_class(module, name)


def unpickle(data: Any, tensors: Mapping[str, torch.Tensor]) -> Value:  # noqa: ANN401
    """The checkpoint is this user's own, as a file that the framework would load."""
    return _Unpickler(io.BytesIO(data), tensors).load()
