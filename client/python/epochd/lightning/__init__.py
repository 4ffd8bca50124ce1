"""A callback with which Lightning's `fit` resumes by itself.

Trainer(callbacks=[epochd.lightning.BackupAndRestore("resnet")]).fit(model)

A fit goes like this:

1. `setup` joins the job, and wraps methods of Lightning's loops; `_fit` lists them. Under
   ddp_spawn and ddp_fork, the parent has first passed its run to the chief child (`_spawn`).
2. When Lightning picks a checkpoint, the job is restored. The backup wins unless `ckpt_path` is
   further on (`_source`).
3. After the hooks at the start, the backup is loaded once more (`_resume`), and the loaders are
   read up to the saved position (`_data`).
4. After each optimizer step and each epoch, a backup is made if the job says so, and one more when
   training returns (`_saving`). `ModelCheckpoint`'s files are written from it in the background
   (`_checkpoint_writes`).
5. `teardown` makes that the stage's final state, unless training returned early, and leaves.

What can fail:

- The backup is of another experiment: `Mismatch`, before any training.
- The fit could not resume: `Invalid`. That comes in `setup` for an unknown way to shard, and after
  the first batch for a state that cannot be pickled.
- A save fails: a warning, up to `max_failures` in a row, and also at the end of training. `Fenced`
  always raises, as do `Lost` during training and the save before a stop.
- A file cannot be written in the background: `fit` raises that error, as it would without this.
- The fit raises: `on_exception` waits for the files, unwraps the methods and leaves the job. The
  backup stays.
"""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from epochd._adapter import jobs, stages
from epochd._adapter.checks import signals_of
from epochd._adapter.failures import MAX_FAILURES, FailureLimit
from epochd._adapter.jobs import STAGED_POLICY, begin_backups
from epochd.lightning._base import Module, Trainer, Wrappers, callbacks_of, classes
from epochd.lightning._checkpoint_files import follows_logger
from epochd.lightning._export import export
from epochd.lightning._fit import Fit
from epochd.lightning._identity import data_digest, forget_model, note_tuner
from epochd.lightning._sharding import sharding_of
from epochd.lightning._spawn import Run, pass_runs_to_children

__all__ = ["BackupAndRestore", "export"]


def _is_trial(trainer: Trainer) -> bool:
    """A `Tuner` calls `fit` with a callback that leaves it before training."""
    finders = callbacks_of(trainer, "LearningRateFinder") + callbacks_of(trainer, "BatchSizeFinder")
    return bool(trainer.fast_dev_run) or any(finder._early_exit for finder in finders)


# A trainer takes only the callbacks of its own package.
class BackupAndRestore(*classes("Callback")):  # type: ignore[misc]
    """Backs a fit up to the job of that name, and resumes it.

    `policy` holds arguments of `Job.series`. Without it, a backup is staged after each epoch, and
    as often as 1% of the time allows. SIGTERM, and a signal in `stop_on`, act as `epochctl stop`
    does: all ranks save, and `fit` raises `SystemExit(75)`. `max_failures` saves may fail in a row.
    The other arguments go to `epochd.join`.
    """

    def __init__(
        self,
        job: str,
        *,
        policy: Mapping[str, Any] | None = None,
        stop_on: Iterable[int] = (),
        max_failures: int = MAX_FAILURES,
        **join_options: Any,  # noqa: ANN401
    ) -> None:
        self._name = job
        self._signals = signals_of(stop_on)
        self._policy = dict(policy or {})
        self._max_failures = max_failures
        self._join_options = join_options
        self._fit: Fit | None = None
        self._undo = contextlib.ExitStack()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as one among the hyperparameters, is in no fit."""
        return vars(self) | {"_fit": None, "_undo": contextlib.ExitStack()}

    def setup(self, trainer: Trainer, pl_module: Module, stage: str) -> None:
        self._leave()
        note_tuner(trainer)
        # `validate` and a tuner have them choose a directory too.
        for callback in callbacks_of(trainer, "ModelCheckpoint"):
            follows_logger(callback)
        if stage != "fit" or _is_trial(trainer):
            return
        sharding = sharding_of(trainer)
        place = {"rank": trainer.global_rank, "world_size": trainer.world_size}
        job = jobs.acquire(self._name, self, **place, **self._join_options)
        self._undo.callback(jobs.release, self._name, self)
        begin_backups(job, self._policy, STAGED_POLICY)
        before = job.stage
        stages.begin_training(job, [pl_module, *pl_module.parameters()], data_digest(trainer))
        if job.stage != before:
            forget_model(trainer)
        failure_limit = FailureLimit(job, self._max_failures)
        # A tuner takes the callbacks away while it runs the loops for itself.
        wrappers = self._undo.enter_context(Wrappers(lambda: self in trainer.callbacks))
        self._fit = Fit(
            trainer, sharding, job, self._policy, failure_limit, self._signals, wrappers
        )

    def on_fit_start(self, trainer: Trainer, pl_module: Module) -> None:
        if self._fit:
            self._fit.start()

    def teardown(self, trainer: Trainer, pl_module: Module, stage: str) -> None:
        try:
            if self._fit:
                self._fit.end()
        finally:
            self._leave()

    def on_exception(self, trainer: Trainer, pl_module: Module, exception: BaseException) -> None:
        try:
            if self._fit:
                self._fit.abandon()
        finally:
            self._leave()

    def _leave(self) -> None:
        self._fit = None
        self._undo.close()


def _runs_of(trainer: Trainer) -> list[Run]:
    # In the parent, Lightning has not asked the module for its callbacks.
    own = trainer.lightning_module.configure_callbacks() or []
    return [
        Run(callback._name, callback._join_options.get("address"), callback._signals)
        for callback in (*trainer.callbacks, *(own if isinstance(own, Sequence) else [own]))
        if isinstance(callback, BackupAndRestore)
    ]


pass_runs_to_children(_runs_of)
