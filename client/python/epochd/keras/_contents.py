"""The layout of a backup, and reading its parts."""

import json
from typing import Any, Literal

from epochd._adapter.checks import check_version
from epochd._api.checkpoint import Checkpoint
from epochd._errors import Mismatch
from epochd._nest.codec import Value
from epochd._nest.store import parsing_metadata
from epochd.keras import _store as store
from epochd.keras import _variables as variables
from epochd.keras._base import NAME

# Format 1 is a file that Keras wrote, and the random state as JSON.
FORMAT_VERSION = 2

SharedPart = Literal[
    "variables", "counts", "callbacks", "progress", "results", "description", "config"
]
OwnPart = Literal["variables", "random", "data"]


def header() -> bytes:
    """Each rank's `state`."""
    return json.dumps({"version": FORMAT_VERSION, "keras": NAME}).encode()


class Contents:
    """As that rank sees them. An import, and a backup in format 1, have none of the parts."""

    def __init__(self, saved: Checkpoint, rank: int) -> None:
        self.saved = saved
        self._rank = rank
        encoded = saved.state(rank % saved.world_size)
        with parsing_metadata(saved):
            self.header: dict[str, Any] = json.loads(encoded) if encoded else {}
            if self.header:
                check_version(saved, self.header, FORMAT_VERSION)
        self.is_snapshot = self.header.get("version", 1) > 1
        if self.is_snapshot and (writer := self.header.get("keras")) != NAME:
            raise Mismatch(
                f"checkpoint {saved.id} is a backup of {writer}, and this program uses {NAME}; "
                "export it with the first, and import that file"
            )

    def shared(self, part: SharedPart) -> Value:
        return self._read(None, part) if self.is_snapshot else None

    def own(self, part: OwnPart) -> Value:
        """None for a rank that the backup lacks."""
        has_shard = self.is_snapshot and self._rank < self.saved.world_size
        return self._read(self._rank, part) if has_shard else None

    def variables(self) -> tuple[variables.State, variables.State]:
        return self.shared("variables"), self.own("variables") or {}

    def _read(self, rank: int | None, part: str) -> Value:
        return store.read(self.saved, rank, part, as_arrays=part == "variables")
