"""Has a training loop under Hugging Face Accelerate resume by itself.

    for epoch in epochd.accelerate.epochs(accelerator, "bert", 10):
        for batch in loader:
            ...

A loop goes like this:

1. As the `for` statement asks for its first number, the job is joined, the experiment identified,
   and any backup loaded (`_run`).
2. A backup from mid-epoch begins that epoch again, and jumps to its batch when the program comes
   to the loader (`_epoch`, `_loaders`).
3. After each optimizer step (`_steps`) and each epoch, there is a backup if the job says so. It has
   what the Accelerator has prepared (`_parts`), and where the program is (`_moments`), with the
   variables that the loop has changed (`_variables`, `_frames`).
4. The last backup becomes the stage's final state, unless the program broke out, and the job is
   left.

What can fail:

- The backup is of another experiment: `Mismatch`, before anything is loaded.
- The loop could not resume: `Invalid`, for what is not supported or cannot be pickled, and for an
  iterator whose place no backup holds (`_iterators`).
- A save fails: a warning, up to `max_failures` in a row, and also at the end of training. `Fenced`
  always raises, as do `Lost` during training and the save before a stop.
- The loop's body raises: the job is left, and the backup stays.
"""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import accelerate  # type: ignore[import-untyped]

from epochd._adapter import jobs
from epochd._adapter.checks import check_count, require_release, signals_of
from epochd._adapter.failures import MAX_FAILURES, FailureLimit
from epochd._api.job import Job
from epochd._errors import Invalid
from epochd.accelerate._export import export
from epochd.accelerate._frames import ForStatement, wrappers_of
from epochd.accelerate._parts import Parts
from epochd.accelerate._run import Run

__all__ = ["Loop", "epochs", "export", "steps"]

require_release("Accelerate", accelerate.__version__, "1.10")


@dataclasses.dataclass
class _Settings:
    job: str
    count: int | None
    policy: Mapping[str, Any] | None
    stop_on: Iterable[int]
    max_failures: int
    ignore: Iterable[str]
    join_options: dict[str, Any]
    counts_epochs: bool

    def __post_init__(self) -> None:
        if self.count is not None:
            check_count(self.count, "the loop's length", least=0)
        if isinstance(self.ignore, str) or not isinstance(self.ignore, Iterable):
            raise Invalid(f"ignore is {self.ignore!r}; give a list of names")
        if 1 in (self.join_options.get("keep"), (self.policy or {}).get("keep")):
            raise Invalid(
                "keep is 1; give 2 or more, since a `break` resumes from the last but one"
            )
        self.stop_on, self.ignore = signals_of(self.stop_on), tuple(self.ignore)


class Loop:
    """The numbers of the epochs or steps that remain, for a `for` statement. Made by `epochs`."""

    def __init__(self, accelerator: accelerate.Accelerator, settings: _Settings) -> None:
        if not isinstance(accelerator, accelerate.Accelerator):
            raise Invalid(f"give an Accelerator first, not {type(accelerator).__name__}")
        self._accelerator = accelerator
        self._settings = settings
        self._running: tuple[Job, Run] | None = None

    def __iter__(self) -> Iterator[int]:
        # Only the statement holds this generator, so it is closed as soon as that is left.
        numbers: Iterator[int] = self._run(lambda: wrappers_of(weakly()))
        weakly = weakref.ref(numbers)
        return numbers

    def _run(self, get_wrappers: Callable[[], list[Any]]) -> Iterator[int]:
        if not (statement := ForStatement.asking()):
            raise Invalid("give this loop to a `for` statement, and not to `next` or a generator")
        accelerator, settings = self._accelerator, self._settings
        parts = Parts(accelerator)
        place = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
        job = jobs.acquire(settings.job, self, **place, **settings.join_options)
        try:
            jobs.begin_backups(job, settings.policy, jobs.STAGED_POLICY)
            if settings.stop_on:
                job.stop_on(*settings.stop_on)
            run = Run(
                job,
                parts,
                statement,
                FailureLimit(job, settings.max_failures),
                set(settings.ignore),
                get_wrappers(),
                counts_epochs=settings.counts_epochs,
            )
            self._running = job, run
            yield from run.rounds(settings.count)
        finally:
            self._running = None
            jobs.release(settings.job, self)

    @property
    def job(self) -> Job:
        """Within the loop: the job, for other series and for outputs."""
        return self._require_running()[0]

    def finish(self) -> None:
        """Says that training is complete, as early stopping does. All ranks call it.

        The loop ends after this epoch or step, or at a `break`, and a relaunch trains no further.
        """
        self._require_running()[1].progress.is_complete = True

    def _require_running(self) -> tuple[Job, Run]:
        if not self._running:
            raise Invalid("this loop is not running; use it within its `for` statement")
        return self._running


def epochs(
    accelerator: accelerate.Accelerator,
    job: str,
    count: int | None = None,
    *,
    policy: Mapping[str, Any] | None = None,
    stop_on: Iterable[int] = (),
    max_failures: int = MAX_FAILURES,
    ignore: Iterable[str] = (),
    **join_options: Any,  # noqa: ANN401
) -> Loop:
    """Stands in for `range(count)` in a loop over epochs, which then backs up and resumes.

    `policy` holds arguments of `Job.series`. Without it, a backup is staged after each epoch, and
    as often as 1% of the time allows. A signal in `stop_on` acts as `epochctl stop` does: all ranks
    save, and raise `SystemExit(75)`. `max_failures` saves may fail in a row. `ignore` names
    variables that are not to be kept. The other arguments go to `epochd.join`.
    """
    options = policy, stop_on, max_failures, ignore, join_options
    return Loop(accelerator, _Settings(job, count, *options, counts_epochs=True))


def steps(
    accelerator: accelerate.Accelerator,
    job: str,
    count: int | None = None,
    *,
    policy: Mapping[str, Any] | None = None,
    stop_on: Iterable[int] = (),
    max_failures: int = MAX_FAILURES,
    ignore: Iterable[str] = (),
    **join_options: Any,  # noqa: ANN401
) -> Loop:
    """As `epochs`, for a loop over steps that takes its batches with `next`."""
    options = policy, stop_on, max_failures, ignore, join_options
    return Loop(accelerator, _Settings(job, count, *options, counts_epochs=False))
