"""A program may pickle `job.resume_at` into a checkpoint, so `Position` must stay at this path."""

from typing import NamedTuple


class Position(NamedTuple):
    epoch: int
    step: int
