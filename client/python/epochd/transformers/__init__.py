"""Has the Hugging Face Trainer's `train` resume by itself.

    epochd.transformers.attach(trainer, "bert")
    trainer.train()

A callback could not do this: it is never shown the trainer, hears of no exception, and is first
called when the checkpoint to resume from is loaded. So `train` is wrapped, and while it runs, so
is the loop inside it. By then `model_init` has made the model, and a trial has set the arguments.

A call of `train` goes like this:

1. `_run_loop` joins the job, identifies the experiment, and restores.
2. The backup wins unless `resume_from_checkpoint` is further on (`_source`).
3. `Restart` runs the Trainer's loop, and loads each part when the Trainer is ready for it
   (`_restart`, `_resume`). The loader is read up to the saved position (`_data`).
4. After each step and each epoch, `Loop` backs up if the job says so, and once more when training
   ends (`_loop`). `_backup` says what it holds. The Trainer's own checkpoint of that step is
   written from it, in the background (`_checkpoints`).
5. That becomes the stage's final state, unless training returned early, and the job is left.

What can fail:

- The backup is of another experiment: `Mismatch`, before any training.
- The trainer could not resume: `Invalid`, for a loop of its own, a loader that cannot skip
  batches, a state that cannot be pickled, or a kind of sharding that `_parts` does not know.
- A save fails: a warning, up to `max_failures` in a row, and also at the end of training. `Fenced`
  always raises, as do `Lost` during training and the save before a stop.
- `train` raises: the job is left, and the backup stays, unless Optuna has pruned a trial on one
  rank.
"""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import transformers
from transformers import Trainer

from epochd._adapter import jobs, stages
from epochd._adapter.checks import require_release, signals_of
from epochd._adapter.data_digest import digest_of
from epochd._adapter.failures import MAX_FAILURES, FailureLimit
from epochd._adapter.patches import Method, intercepting, overriding, wrap
from epochd._api.job import Job
from epochd._errors import Invalid
from epochd.transformers._export import export
from epochd.transformers._identity import model_and_arguments
from epochd.transformers._loop import Loop, refuse_own_loop
from epochd.transformers._output import read_state
from epochd.transformers._parts import check_sharding
from epochd.transformers._progress import Progress
from epochd.transformers._restart import Restart
from epochd.transformers._source import Named, choose

__all__ = ["attach", "export"]

require_release("Transformers", transformers.__version__, "4.57")

_RESUME = "resume_from_checkpoint"


@dataclasses.dataclass
class _Settings:
    job: str
    policy: dict[str, Any]
    signals: tuple[int, ...]
    max_failures: int
    join_options: dict[str, Any]


def attach(
    trainer: Trainer,
    job: str,
    *,
    policy: Mapping[str, Any] | None = None,
    stop_on: Iterable[int] = (),
    max_failures: int = MAX_FAILURES,
    **join_options: Any,  # noqa: ANN401
) -> None:
    """Has `trainer.train` back up to that job, and resume from it. Replaces an earlier call.

    `policy` holds arguments of `Job.series`. Without it, a backup is staged after each epoch and
    each of the Trainer's own checkpoints, and as often as 1% of the time allows. A signal in
    `stop_on` acts as `epochctl stop` does: all ranks save, and `train` raises `SystemExit(75)`.
    `max_failures` saves may fail in a row. The other arguments go to `epochd.join`.
    """
    if not isinstance(trainer, Trainer):
        raise Invalid(f"attach takes a Trainer first, not {type(trainer).__name__}")
    check_sharding(trainer)
    signals = signals_of(stop_on)
    if not hasattr(trainer, "_epochd"):
        trainer.train = wrap(trainer.train, functools.partial(_train, trainer))
    trainer._epochd = _Settings(job, dict(policy or {}), signals, max_failures, join_options)


def _train(trainer: Trainer, train: Method, /, *arguments: Any, **options: Any) -> object:  # noqa: ANN401
    """Keeps from the Trainer a checkpoint that may not be there, which it would raise at."""
    first = next(iter(inspect.signature(train).parameters.values()), None)
    is_first = arguments and first and (first.name == _RESUME or first.kind is first.VAR_POSITIONAL)
    named = arguments[0] if is_first else options.get(_RESUME)
    if named is True or (named and not read_state(Path(named))):
        if is_first:
            arguments = (None, *arguments[1:])
        else:
            options[_RESUME] = None
    loop = functools.partial(_run_loop, named, trainer, trainer.callback_handler.on_train_begin)
    with (
        intercepting(trainer, _inner_training_loop=loop),
        overriding(
            trainer.callback_handler, on_train_begin=lambda *_, **__: refuse_own_loop(trainer)
        ),
    ):
        return train(*arguments, **options)


def _run_loop(
    named: Named,
    trainer: Trainer,
    on_train_begin: Method,
    run: Method,
    batch_size: int,
    **options: Any,  # noqa: ANN401
) -> object:
    """One stage, or with `auto_find_batch_size` one try at it."""
    settings: _Settings = trainer._epochd
    output_dir = Path(trainer._get_output_dir(trial := options.get("trial")))
    name = settings.job if trial is None else _name_trial(settings.job, trial, output_dir)
    place = {"rank": trainer.args.process_index, "world_size": trainer.args.world_size}
    job = jobs.acquire(name, trainer, **place, **settings.join_options)
    with contextlib.ExitStack() as stack:
        stack.callback(jobs.release, name, trainer)
        stack.enter_context(overriding(trainer.callback_handler, on_train_begin=on_train_begin))
        jobs.begin_backups(job, settings.policy, jobs.STAGED_POLICY)
        if settings.signals:
            job.stop_on(*settings.signals)
        failure_limit = FailureLimit(job, settings.max_failures)
        if not trainer.args.auto_find_batch_size:
            # An older release has taken that of the checkpoint which the program names.
            batch_size = trainer.args.train_batch_size
        progress = Progress(trainer, trial, batch_size)
        loop = Loop(progress, name, job, failure_limit, settings.policy)
        stack.enter_context(loop.following())
        stack.push(lambda kind, *_: _delete_if_pruned(job, kind))

        stages.begin_training(job, trainer.model.parameters(), digest_of(trainer.train_dataset))
        job.label_stage(str(output_dir))
        job.identify(model_and_arguments(trainer))
        if resume := choose(progress, job.restore(), options.get(_RESUME) or named):
            output = Restart(progress, job, loop, resume).run(run, **options)
        else:
            output = run(batch_size, **options)
        failure_limit.end_training(job, None, done=not progress.has_returned_early)
        return output


def _delete_if_pruned(job: Job, kind: type | None) -> None:
    """Optuna ends a trial for good with this exception."""
    if kind and kind.__name__ == "TrialPruned" and job.world_size == 1:
        job.delete_backup()


def _name_trial(job: str, trial: Any, output_dir: Path) -> str:  # noqa: ANN401
    """A search that is launched again may or may not try the same values in the same order."""
    values = trial if isinstance(trial, Mapping) else trial.params
    text = repr((output_dir.name, sorted(values.items())))
    return f"{job}-trial-{hashlib.sha256(text.encode()).hexdigest()[:12]}"
