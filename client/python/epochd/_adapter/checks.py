"""Checks of arguments, of the framework's release, and of a backup."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job
from epochd._errors import Invalid
from epochd._log import warn


def check_count(value: object, what: str, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise Invalid(f"{what} is {value!r}; give a whole number, {least} or more")
    return value


def require_release(framework: str, found: str, oldest: str) -> None:
    """Call it on import, so that an old framework is not found out at the first crash."""
    have, need = ([*map(int, re.findall(r"\d+", text)[:2])] for text in (found, oldest))
    if have < need:
        raise Invalid(
            f"epochd needs {framework} {oldest} or later, and this is {found}; upgrade it"
        )


def check_version(saved: Checkpoint, document: Mapping[str, Any], newest: int) -> None:
    if document["version"] > newest:
        raise Invalid(
            f"checkpoint {saved.id} is in format {document['version']}, and this release "
            f"reads up to {newest}; upgrade the epochd package"
        )


def signals_of(stop_on: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(stop_on, Iterable):
        raise Invalid(f"stop_on is {stop_on!r}; give a list of signals")
    return tuple(stop_on)


def warn_of_differences(job: Job, saved: Checkpoint) -> None:
    if job.is_chief and saved.world_size != job.world_size:
        warn(
            f"the backup is of {saved.world_size} ranks, not {job.world_size}: "
            "random states and the place in the data do not carry over exactly"
        )
