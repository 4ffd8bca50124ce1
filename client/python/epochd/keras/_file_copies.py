"""Files and directories as nested values, which a snapshot can hold."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# A file's bytes, or a directory's entries by name.
Copy: TypeAlias = "NDArray[np.uint8] | dict[str, Any]"

_COMPARED_AT_ONCE = 2**24


def read(path: Path) -> Copy:
    """Maps the files, so that only what is used is read."""
    if path.is_dir():
        return {child.name: read(child) for child in path.iterdir()}
    if not path.stat().st_size:
        return np.empty(0, np.uint8)
    # A private mapping works on more file systems than a shared one.
    return np.asarray(np.memmap(path, np.uint8, "c"))


def read_all(paths: Iterable[str | Path]) -> dict[str, Copy]:
    return {path.name: read(path) for path in map(Path, paths) if path.exists()}


def write(copy: Copy, path: Path) -> None:
    if isinstance(copy, dict):
        path.mkdir()
        for name, child in copy.items():
            write(child, path / name)
    else:
        path.write_bytes(copy.data)


def is_at(copy: Copy, path: Path) -> bool:
    if isinstance(copy, dict):
        return all(is_at(child, path / name) for name, child in copy.items())
    if not path.is_file() or path.stat().st_size != copy.size:
        return False
    with path.open("rb") as file:
        starts = range(0, copy.size, _COMPARED_AT_ONCE)
        pieces = (copy[start : start + _COMPARED_AT_ONCE].tobytes() for start in starts)
        return all(file.read(len(piece)) == piece for piece in pieces)
