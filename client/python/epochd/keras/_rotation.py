"""The files that a ModelCheckpoint has written, and which of them stay."""

import contextlib
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from epochd._log import warn


class Entry(TypedDict):
    """One save, as it stands in JSON. Some formats write several files, or a directory."""

    value: float | None
    marks: dict[str, str]


_DIRECTORY = "directory"


def _stamp(path: str) -> str | None:
    """Tells a file from one that somebody else has put there since."""
    try:
        status = Path(path).lstat()
    except OSError:
        return None
    return _DIRECTORY if stat.S_ISDIR(status.st_mode) else f"{status.st_size} {status.st_mtime_ns}"


def _remove(entry: Entry) -> None:
    for path, stamp in sorted(entry["marks"].items(), reverse=True):
        if stamp == _DIRECTORY:
            # It stays if it holds anything else.
            with contextlib.suppress(OSError):
                Path(path).rmdir()
            continue
        try:
            Path(path).unlink(missing_ok=True)
        except OSError as error:
            warn(f"cannot remove an old checkpoint: {error}")


def add(entries: list[Entry], paths: Iterable[Path], value: float | None) -> list[Entry]:
    """Appends a save, and forgets the files that it or anyone else has replaced or removed."""
    stamps = {str(path): stamp for path in paths if (stamp := _stamp(str(path)))}
    left = []
    for entry in entries:
        own = {
            path: stamp
            for path, stamp in entry["marks"].items()
            if path not in stamps and _stamp(path) == stamp
        }
        if set(own.values()) - {_DIRECTORY}:
            left.append(Entry(value=entry["value"], marks=own))
    return [*left, Entry(value=value, marks=stamps)]


def prune(entries: list[Entry], keep: int, keep_best: int, *, lowest_wins: bool) -> list[Entry]:
    """Removes all but the last and the best. Of equals, the earlier is the better."""
    ranked = sorted(
        (value if lowest_wins else -value, index)
        for index, entry in enumerate(entries)
        if (value := entry["value"]) is not None
    )
    staying = {*range(len(entries))[-keep:], *(index for _, index in ranked[:keep_best])}
    for index, entry in enumerate(entries):
        if index not in staying:
            _remove(entry)
    return [entries[index] for index in sorted(staying)]
