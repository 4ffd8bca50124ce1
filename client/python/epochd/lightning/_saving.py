"""When a fit is backed up, and what a failure then means."""

from collections.abc import Mapping
from typing import Any

from epochd._adapter.failures import FailureLimit, back_up_at_end
from epochd._adapter.jobs import STAGED_POLICY, begin_backups
from epochd._api.job import Job
from epochd._errors import Error, Invalid, Unavailable
from epochd._log import warn
from epochd.lightning._backup import Parts, Point, Writer
from epochd.lightning._base import Trainer

_RULES_IN_EPOCH = ("every_steps", "every_seconds", "overhead")


class Saving:
    def __init__(
        self,
        trainer: Trainer,
        job: Job,
        parts: Parts,
        writer: Writer,
        failure_limit: FailureLimit,
        policy: Mapping[str, Any],
    ) -> None:
        self._trainer = trainer
        self._job = job
        self._parts = parts
        self._writer = writer
        self._failure_limit = failure_limit
        self._saves_in_epochs = any(map((policy or STAGED_POLICY).get, _RULES_IN_EPOCH))
        # The program has not asked for backups in mid-epoch, so they must cost it no exactness.
        self._must_be_exact = not policy

    def save_if(self, is_due: bool, epoch: int, step: int | None, point: Point) -> None:
        """Or if `ModelCheckpoint` has files to write. All ranks call it."""
        writes = self._parts.writes
        is_for_files = writes.need_backup() and (self._saves_in_epochs or not point.is_in_epoch)
        if (is_due or is_for_files) and (not point.is_in_epoch or self._may_save_in_epoch()):
            # An error in writing the program's own files is no failed backup.
            writes.wait()
            self._failure_limit.save_or_stop(self._job, lambda: self._write(epoch, step, point))
        writes.write_deferred()

    def save_return(self, epoch: int, step: int | None, point: Point, *, is_early: bool) -> None:
        """The moment at which training returns."""

        def hand_over() -> None:
            try:
                self._write(epoch, step, point)
            except Error:
                raise
            except Exception as error:
                # One of the program's hooks, which must not cost it the model that it has trained.
                raise Invalid(f"the backup could not be made: {error!r}") from error

        self._parts.writes.wait()
        if is_early:
            self._failure_limit.end_training(self._job, hand_over, done=False)
        else:
            back_up_at_end(self._job, hand_over)
        self._parts.writes.write_deferred()

    def _may_save_in_epoch(self) -> bool:
        if not self._must_be_exact or self._job.should_stop:
            return True
        is_judged, obstacle = self._parts.order.is_judged(), self._writer.find_obstacle()
        agree = self._trainer.strategy.reduce_boolean_decision
        if agree(is_judged and not obstacle, all=True):
            return True
        if agree(bool(obstacle), all=False):
            self._must_be_exact = self._saves_in_epochs = False
            begin_backups(self._job, STAGED_POLICY | dict.fromkeys(_RULES_IN_EPOCH))
        if obstacle:
            warn(
                f"backups now follow only each epoch, since {obstacle}; for more, which may not "
                'resume exactly, give a policy such as {"overhead": 0.01, "flush_seconds": 300}'
            )
        return False

    def _write(self, epoch: int, step: int | None, point: Point) -> None:
        try:
            self._writer.write(epoch, step, point)
        except Error:
            raise
        except OSError as error:
            # Such as from the best model's file. To the other ranks this is a failed save too.
            raise Unavailable(f"the backup could not be written: {error}") from error
