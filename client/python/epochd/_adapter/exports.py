"""The place where an adapter's `export` writes."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from epochd._errors import Invalid


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(path: Path) -> None:
    for each in (*path.rglob("*"), path):
        sync(each)


def _check_is_free(path: Path) -> None:
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise Invalid(f"{path} exists, and an export replaces nothing; give a new path")


@contextlib.contextmanager
def new_output(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path of the same name to make a file or a directory at, which then becomes `path`."""
    path = Path(path).absolute()
    _check_is_free(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".epochd-", dir=path.parent) as hidden:
        yield (draft := Path(hidden, path.name))
        sync_tree(draft)
        _check_is_free(path)
        draft.rename(path)
    sync(path.parent)
