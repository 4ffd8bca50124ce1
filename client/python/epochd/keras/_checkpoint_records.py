"""What a ModelCheckpoint commits after each file: its best value, its list, and the best file.

It has a series of its own, since files are also written after the last backup. That has only the
newest stage's, so a file that a later stage may write over also goes into the stage's last backup.
"""

import filecmp
import json
import shutil
from pathlib import Path
from typing import Any

from epochd._adapter.checks import check_version
from epochd._adapter.failures import FailureLimit
from epochd.keras._fit import Fit, writing

Record = dict[str, Any]

# Format 1 has no stage, no name and no copies.
FORMAT_VERSION = 2

_RECORD = "record.json"
_COPIES = "best"
_RESULTS = "keras-results"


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


def _copy_all(paths: list[str], directory: Path) -> None:
    directory.mkdir(parents=True)
    for path in filter(Path.exists, map(Path, paths)):
        _copy(path, directory / path.name)


def _is_same(copy: Path, path: Path) -> bool:
    if copy.is_dir():
        return all(_is_same(child, path / child.name) for child in copy.iterdir())
    return path.is_file() and filecmp.cmp(copy, path, shallow=False)


class Records:
    """Of the fit's ModelCheckpoint at that place. `owner` tells them from another fit's.

    `fixed` is its path, if that is the same for every file.
    """

    def __init__(
        self, fit: Fit, place: int, owner: Record, fixed: Path | None, max_failures: int
    ) -> None:
        self.is_restored = False
        self.restored: Record = {}
        self._job = fit.job
        self._backup = fit.backup
        self._owner = owner | {"stage": fit.job.stage}
        self._fixed = fixed
        self._results = Path(_RESULTS, str(place), owner["name"])
        # Not by its path, which may differ between workers.
        self._series = fit.job.series(f"model-checkpoint-{place}", keep=2)
        self.failure_limit = FailureLimit(self._series, max_failures)

    def write(self, epoch: int, record: Record) -> None:
        """Only the chief's counts. The paths in its "copies" are committed with it."""
        if not self._job.is_chief:
            return
        with (
            self.failure_limit.tolerate(),
            writing(),
            self._series.backup(epoch, alone=True) as backup,
        ):
            document = {"version": FORMAT_VERSION} | self._owner | record
            (backup.path / _RECORD).write_text(json.dumps(document))
            _copy_all(record.get("copies", []), backup.path / _COPIES)

    def add_results(self, paths: list[str], backup: Path) -> None:
        if self._fixed and paths:
            _copy_all(paths, backup / self._results)

    def restore(self, *, is_resumed: bool) -> None:
        """Reads the newest, and gives the chief this stage's own file back."""
        self.is_restored = True
        if saved := self._series.restore():
            with saved:
                record = json.loads((saved.path / _RECORD).read_text())
                check_version(saved, record, FORMAT_VERSION)
                is_own = all(record.get(key, value) == value for key, value in self._owner.items())
                if is_resumed and is_own and "files" in record:
                    self.restored = record
                    self._restore_files(saved.path / _COPIES, record.get("copies", []))
            if not is_resumed:
                # It is of another run, and must not come back if this one is resumed.
                self.write(0, {})
        if self._backup and self._fixed and not self.restored.get("copies"):
            self._restore_files(self._backup.path / self._results, [])

    def _restore_files(self, copies: Path, paths: list[str]) -> None:
        """What is missing, or what another stage may have written over."""
        if not (self._job.is_chief and copies.exists()):
            return
        has_other_stages = self._job.stage > 0 or (self._backup and self._backup.final)
        for copy in copies.iterdir():
            path = (self._fixed or Path(paths[0])).with_name(copy.name)
            if not path.exists() or (self._fixed and has_other_stages and not _is_same(copy, path)):
                with (
                    self.failure_limit.tolerate(),
                    writing(),
                    self._job.output(escape(str(path))) as new,
                ):
                    _copy(copy, new)
