"""What the Checkpointers and the DCP writer do alike with their job or series."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from epochd._adapter.failures import FailureLimit
from epochd._api.backup import usable_metrics
from epochd._api.job import Job
from epochd._api.series import Saver

Logs = Mapping[Any, object]


class Saving:
    def __init__(self, saver: Saver, max_failures: int, traits: Mapping[str, object]) -> None:
        self._saver = saver
        self._failure_limit = FailureLimit(saver, max_failures)
        self._traits = traits
        # Only the backup has an identity, and job.series("backup") stands for it too.
        self._job = Job(saver._connection) if saver._name == b"backup" else None
        self._identified_stage: int | None = None

    def identify(self) -> None:
        if not self._job:
            return
        stage = self._job.stage
        # By a later stage, the generators' seed is whichever the earlier ones left.
        self._job.identify(
            {name: value for name, value in self._traits.items() if name != "seed" or not stage}
        )
        self._identified_stage = stage

    def check_identity(self) -> None:
        """For a restore that came first. All ranks call it."""
        self.identify()
        if self._job and self._traits and self._job.resume_at != (0, 0):
            self._job.check_identity()

    @contextlib.contextmanager
    def preparing(self, epoch: int, step: int | None) -> Iterator[None]:
        """An error in the block aborts this rank's part, so that the others stay in step."""
        try:
            if self._job and self._job.stage != self._identified_stage:
                self.identify()
            yield
        except Exception:
            with self._saver.backup(epoch, step=step):
                raise

    def snapshot(
        self,
        epoch: int,
        step: int | None,
        logs: Logs | None,
        tensors: Mapping[str, Any],
        shard: Mapping[str, Any] | None,
        *,
        overlap: Collection[str] = (),
    ) -> None:
        with self._failure_limit.tolerate():
            ranked = self._saver._connection.ranked_metrics
            metrics = usable_metrics(logs, ranked) if isinstance(logs, Mapping) else logs
            self._saver.snapshot(
                epoch, tensors, shard=shard, step=step, metrics=metrics, overlap=overlap
            )
