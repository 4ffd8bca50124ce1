"""The copy of a best model in a backup: one file, or this rank's files of a directory."""

import posixpath  # Not pathlib, which spoils URLs.
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from fsspec.core import url_to_fs  # type: ignore[import-untyped]
from fsspec.implementations.local import LocalFileSystem  # type: ignore[import-untyped]

from epochd._torch_common.file_copies import Contents, FileCopies

# By the rest of each file's path, which for a single file is empty.
Copy = dict[str, Contents]

# As DCP and DeepSpeed name what a rank writes.
_RANK_IN_NAME = re.compile(r"(?:^__|zero_pp_rank_)(\d+)_")
_CHUNK_BYTES = 1 << 20


def _writer_of(path: str) -> int:
    match = _RANK_IN_NAME.search(posixpath.basename(path))
    return int(match[1]) if match else 0


class BestReader:
    """Reads a file only once while it stays the same."""

    def __init__(self, rank: int, ranks: int) -> None:
        """`ranks` is how many share a directory's files among them."""
        self._rank, self._ranks = rank, ranks
        self._local = FileCopies()
        self._remote: dict[tuple[str, str], Contents] = {}

    def read(self, best: str) -> Copy:
        files, root = url_to_fs(best)
        found = {path.removeprefix(root): path for path in files.find(root)}
        own = {
            rest: path
            for rest, path in found.items()
            if _writer_of(rest) % self._ranks == self._rank
        }
        if isinstance(files, LocalFileSystem):
            return self._local.read({rest: Path(path) for rest, path in own.items()})
        keys = {rest: (path, files.ukey(path)) for rest, path in own.items()}
        self._remote = {key: self._fetch(files, key) for key in keys.values()}
        return {rest: self._remote[key] for rest, key in keys.items()}

    def _fetch(self, files: Any, key: tuple[str, str]) -> Contents:  # noqa: ANN401
        if key in self._remote:
            return self._remote[key]
        return np.frombuffer(files.cat_file(key[0]), np.uint8)


def _is_same_file(contents: Contents, path: str) -> bool:
    files, _ = url_to_fs(path)
    if not files.isfile(path) or files.size(path) != len(contents):
        return False
    with files.open(path, "rb") as file:
        starts = range(0, len(contents), _CHUNK_BYTES)
        return all(
            file.read(_CHUNK_BYTES) == contents[at:][:_CHUNK_BYTES].tobytes() for at in starts
        )


def is_at(copy: Mapping[str, Contents], best: str) -> bool:
    return all(_is_same_file(contents, best + rest) for rest, contents in copy.items())


def put(copy: Mapping[str, Contents], best: str) -> None:
    """Writes only what differs, so that a file which a kill cuts short is written again."""
    files, _ = url_to_fs(best)
    for rest, contents in copy.items():
        if not _is_same_file(contents, path := best + rest):
            files.makedirs(posixpath.dirname(path), exist_ok=True)
            with files.open(path, "wb") as file:
                file.write(contents.data)
