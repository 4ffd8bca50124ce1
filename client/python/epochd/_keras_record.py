"""What a ModelCheckpoint commits after each file: its best value, its list, and the best file.

It has a series of its own, since files are also written after the last backup.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from ._adapter import Patience, check_version
from ._job import Job
from ._keras_fit import writing

Record = dict[str, Any]

# Format 1 has no stage, no name and no copies.
FORMAT_VERSION = 2

_RECORD = "record.json"
_COPIES = "best"


def escape(path: str) -> str:
    """Gives the template for `Job.output` that names it."""
    return path.replace("{", "{{").replace("}", "}}")


def _copy(source: Path, target: Path) -> None:
    """Without the modes, as a checkpoint's files are read-only."""
    if source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            _copy(child, target / child.name)
    else:
        shutil.copyfile(source, target)


class Records:
    """Of the fit's ModelCheckpoint at that place. `owner` tells them from another fit's."""

    def __init__(self, job: Job, place: int, owner: Record, max_failures: int) -> None:
        self.is_recalled = False
        self.recalled: Record = {}
        self._job = job
        self._owner = owner | {"stage": job.stage}
        # Not by its path, which may differ between workers.
        self._series = job.series(f"model-checkpoint-{place}", keep=2)
        self.patience = Patience(self._series, max_failures)

    def write(self, epoch: int, record: Record) -> None:
        """Only the chief's counts. The paths in its "copies" are committed with it."""
        if not self._job.is_chief:
            return
        with self.patience.saving(), writing(), self._series.backup(epoch, alone=True) as backup:
            document = {"version": FORMAT_VERSION} | self._owner | record
            (backup.path / _RECORD).write_text(json.dumps(document))
            (backup.path / _COPIES).mkdir()
            for path in filter(Path.exists, map(Path, record.get("copies", []))):
                _copy(path, backup.path / _COPIES / path.name)

    def recall(self, *, is_resumed: bool) -> None:
        """Reads the newest, and gives the chief those of its copies that are missing."""
        self.is_recalled = True
        if not (saved := self._series.restore()):
            return
        with saved:
            record = json.loads((saved.path / _RECORD).read_text())
            check_version(saved, record, FORMAT_VERSION)
            is_own = all(record.get(key, value) == value for key, value in self._owner.items())
            if is_resumed and is_own and "files" in record:
                self.recalled = record
                self._put_back(record.get("copies", []), saved.path / _COPIES)
        if not is_resumed:
            # It is of another run, and must not come back if this one is resumed.
            self.write(0, {})

    def _put_back(self, paths: list[str], copies: Path) -> None:
        for path in map(Path, paths if self._job.is_chief else []):
            if (copies / path.name).exists() and not path.exists():
                with self.patience.saving(), writing(), self._job.output(escape(str(path))) as new:
                    _copy(copies / path.name, new)
