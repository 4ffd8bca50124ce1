"""Which failed saves are only warnings: in training, before a stop, and at its end."""

import contextlib
import os
from collections.abc import Callable, Iterator

from epochd._adapter import stages
from epochd._adapter.checks import check_count
from epochd._adapter.jobs import name_of
from epochd._api.job import Job
from epochd._api.series import Saver
from epochd._errors import Error, Fenced, Lost
from epochd._log import warn

MAX_FAILURES = 3


class FailureLimit:
    """Turns a failed save into a warning, up to `limit` times with no commit between."""

    def __init__(self, saver: Saver, limit: int = MAX_FAILURES) -> None:
        self._saver = saver
        self._limit = check_count(limit, "max_failures", least=0)
        self._failures = 0
        self._saved_id = saver.saved_id

    @contextlib.contextmanager
    def tolerate(self) -> Iterator[None]:
        try:
            yield
        except (Fenced, Lost):
            raise
        except Error as error:
            # A call that returns has only handed over, so only a commit resets the count.
            if (saved_id := self._saver.saved_id) != self._saved_id:
                self._saved_id, self._failures = saved_id, 0
            self._failures += 1
            if self._failures > self._limit:
                raise
            warn(f"a save failed ({self._failures} of {self._limit} allowed in a row): {error}")

    def save_or_stop(self, job: Job, hand_over: Callable[[], None]) -> None:
        """Earlier saves may have failed, but the one before a stop must not."""
        with self.tolerate():
            if not job.should_stop:
                hand_over()
                return
            job.wait()
        if job.should_stop:
            hand_over()
            job.wait()
            raise SystemExit(os.EX_TEMPFAIL)

    def end_training(self, job: Job, hand_over: Callable[[], None] | None, *, done: bool) -> None:
        """Backs up the moment at which training returns, unless `hand_over` is None.

        If training is `done`, and has not just returned early, that becomes its final state.
        """
        if not done:
            stages.returned_early.add(name_of(job))
        back_up_at_end(job, hand_over)
        if done:
            _try_at_end(job.finish)


def _try_at_end(step: Callable[[], None]) -> None:
    """A failure is only a warning: raising would cost the program the model that it has trained."""
    try:
        step()
    except Fenced:
        raise
    except Error as error:
        warn(f"at the end of training: {error}")


def back_up_at_end(job: Job, hand_over: Callable[[], None] | None) -> None:
    for step in (job.wait, hand_over, job.wait) if hand_over else (job.wait,):
        _try_at_end(step)
