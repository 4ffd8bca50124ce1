"""Files that a backup must carry, such as the best model, as arrays for a snapshot."""

import mmap
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Contents = NDArray[np.uint8]


def _map(path: Path) -> Contents:
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return np.empty(0, np.uint8)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        return np.frombuffer(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ), np.uint8)


class FileCopies:
    """Keeps each file mapped while it stays the same, so that it costs a save one memory copy."""

    def __init__(self) -> None:
        self._mapped: dict[tuple[Any, ...], Contents] = {}

    def read(self, paths: Mapping[str, Path]) -> dict[str, Contents]:
        """By the same names. The files of earlier calls are let go."""
        earlier, self._mapped, found = self._mapped, {}, {}
        for name, path in paths.items():
            status = path.stat()
            key = (path, status.st_ino, status.st_size, status.st_mtime_ns)
            found[name] = self._mapped[key] = earlier[key] if key in earlier else _map(path)
        return found


def is_same_file(contents: Contents, path: Path) -> bool:
    return path.is_file() and memoryview(_map(path).data) == memoryview(contents.data)


def restore_files(files: Mapping[str, Contents], directory: Path) -> None:
    """Writes only those that differ, so that one which a kill cuts short is written again."""
    for name, contents in files.items():
        if not is_same_file(contents, path := directory / name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents.data)
