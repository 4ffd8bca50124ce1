"""What a ModelCheckpoint commits after each file: its best value, its list, and the best file.

It has a series of its own, since files are also written after the last backup. That has only the
newest stage's, so a file that a later stage may write over also goes into the stage's last backup.
"""

import json
from pathlib import Path
from typing import Any

from epochd._adapter.checks import check_version
from epochd._adapter.failures import FailureLimit
from epochd.keras import _file_copies as file_copies
from epochd.keras._contents import Contents
from epochd.keras._file_copies import Copy
from epochd.keras._fit import Fit, writing

Record = dict[str, Any]

# Format 1 has no stage, no name and no copies.
FORMAT_VERSION = 2

_RECORD = "record.json"
_COPIES = "best"


def escape(path: str) -> str:
    """Gives the template for `Job.output` that names it."""
    return path.replace("{", "{{").replace("}", "}}")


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
        self._key = place, owner["name"]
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
            file_copies.write(file_copies.read_all(record.get("copies", [])), backup.path / _COPIES)

    def results(self, paths: list[str]) -> dict[object, dict[str, Copy]]:
        return {self._key: file_copies.read_all(paths)} if self._fixed else {}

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
                    if self._job.is_chief and (paths := record.get("copies")):
                        copies = file_copies.read_all((saved.path / _COPIES).iterdir())
                        self._restore_files(copies, self._fixed or Path(paths[0]))
            if not is_resumed:
                # It is of another run, and must not come back if this one is resumed.
                self.write(0, {})
        if self._job.is_chief and self._backup and self._fixed and not self.restored.get("copies"):
            results = Contents(self._backup, rank=0).shared("results") or {}
            self._restore_files(results.get(self._key, {}), self._fixed)

    def _restore_files(self, copies: dict[str, Copy], beside: Path) -> None:
        """What is missing, or what another stage may have written over."""
        has_other_stages = self._job.stage > 0 or (self._backup and self._backup.final)
        may_be_replaced = self._fixed and has_other_stages
        for name, copy in copies.items():
            path = beside.with_name(name)
            if not path.exists() or (may_be_replaced and not file_copies.is_at(copy, path)):
                with (
                    self.failure_limit.tolerate(),
                    writing(),
                    self._job.output(escape(str(path))) as new,
                ):
                    file_copies.write(copy, new)
