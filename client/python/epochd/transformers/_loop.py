"""Follows one run of the Trainer's loop, and backs it up.

    plan, load, on_train_begin
    for each epoch:
        on_epoch_begin
        for each step:
            fetch, train, on_step_end
            log, evaluate, checkpoint      <- a backup in mid-epoch
        on_epoch_end
        log, evaluate, checkpoint          <- a backup at the epoch's end, or at training's
    load the best model, on_train_end

No callback is called at those two points, so the Trainer's methods are intercepted. A run that a
stop flag ends in mid-epoch is backed up at the first: the Trainer goes on to end that epoch and to
load the best model, which an unbroken run would not have done there.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from transformers import Trainer, TrainingArguments

from epochd._adapter.failures import FailureLimit, back_up_at_end
from epochd._adapter.patches import Method, intercepting
from epochd._api.job import Job
from epochd._errors import Invalid
from epochd._torch_common.prepared_loaders import Data
from epochd.transformers._data import check_loader, has_own_skip
from epochd.transformers._identity import note_optimizer, warm_up
from epochd.transformers._progress import Plan, Progress


def refuse_own_loop(trainer: Trainer) -> NoReturn:
    raise Invalid(
        f"{type(trainer).__name__} has a training loop of its own, which attach cannot follow; "
        "back that loop up with epochd.torch.Checkpointer"
    )


class Loop:
    def __init__(
        self, progress: Progress, name: str, job: Job, failure_limit: FailureLimit, has_policy: bool
    ) -> None:
        self._progress = progress
        self._trainer = progress.trainer
        self._name = name
        self._job = job
        self._failure_limit = failure_limit
        self._has_policy = has_policy
        self._is_due = False
        self._is_in_step = False
        self._is_ending_step = False
        self._is_ending_epoch = False
        self._is_stop_deferred = False
        self._is_pass_cut = False
        self._has_ended = False

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        with (
            intercepting(
                self._trainer,
                set_initial_training_values=self._plan,
                get_batch_samples=self._fetch,
                get_eval_dataloader=self._progress.evaluations.note,
                _maybe_log_save_evaluate=self._log_evaluate_and_save,
            ),
            intercepting(
                self._trainer.callback_handler,
                on_train_begin=self._on_train_begin,
                on_epoch_begin=self._on_epoch_begin,
                on_substep_end=self._on_substep_end,
                on_step_end=self._on_step_end,
                on_save=self._on_save,
                on_epoch_end=self._on_epoch_end,
            ),
        ):
            yield

    def identify_optimizer(self) -> None:
        self._job.identify(note_optimizer(self._trainer, (self._name, self._job.stage)))

    def back_up_at_end(self) -> None:
        self._has_ended = True
        self._progress.has_returned_early = not self._progress.is_done
        back_up_at_end(self._job, self._hand_over)

    def _plan(self, plan: Method, args: TrainingArguments, loader: Any, *rest: object) -> object:  # noqa: ANN401
        if not args.ignore_data_skip and not has_own_skip(self._trainer):
            check_loader(loader)
        self._progress.data = Data(loader)
        self._progress.plan = Plan(
            self._progress.batch_size,
            args.world_size,
            args.gradient_accumulation_steps,
            self._progress.data.length,
        )
        planned = plan(args, loader, *rest)
        self._job.identify(warm_up(self._trainer, planned[-1]))
        return planned

    def _on_train_begin(self, notify: Method, *event: object, **named: object) -> object:
        self.identify_optimizer()
        self._progress.check_can_be_saved()
        return notify(*event, **named)

    def _on_epoch_begin(self, notify: Method, *event: object, **named: object) -> object:
        self._progress.groups_before_epoch = len(self._trainer.optimizer.param_groups)
        control = notify(*event, **named)
        self._progress.data.begin_pass()
        return control

    def _fetch(
        self, fetch: Method, iterator: Iterator[object], *rest: object, **named: object
    ) -> object:
        return fetch(self._progress.data.fetch_from(iterator), *rest, **named)

    def _on_substep_end(self, notify: Method, *event: object, **named: object) -> object:
        """A step that has begun is finished, since half of one cannot be backed up."""
        control = notify(*event, **named)
        self._is_in_step = True
        self._is_stop_deferred |= control.should_training_stop
        control.should_training_stop = False
        return control

    def _on_step_end(self, notify: Method, *event: object, **named: object) -> object:
        if self._is_ending_step:
            refuse_own_loop(self._trainer)
        self._is_ending_step = True
        control = notify(*event, **named)
        control.should_training_stop |= self._is_stop_deferred
        self._is_in_step = False
        return control

    def _on_save(self, notify: Method, *event: object, **named: object) -> object:
        self._is_due |= not self._has_policy
        return notify(*event, **named)

    def _on_epoch_end(self, notify: Method, *event: object, **named: object) -> object:
        self._is_ending_epoch = True
        return notify(*event, **named)

    def _log_evaluate_and_save(
        self, original: Method, loss: torch.Tensor, *rest: object, **named: object
    ) -> object:
        progress, ends_epoch = self._progress, self._is_ending_epoch
        self._is_ending_step = self._is_ending_epoch = False
        result = original(loss, *rest, **named)
        if self._has_ended:
            return result
        progress.loss = loss
        if self._trainer.control.should_training_stop:
            progress.plan.has_stopped |= progress.callbacks.have_run_out_of_patience()
        if ends_epoch:
            self._end_epoch()
        else:
            self._end_step()
        return result

    def _end_step(self) -> None:
        progress = self._progress
        progress.data.current.steps += 1
        if self._trainer.control.should_training_stop:
            self._is_pass_cut = not progress.is_pass_over
            if self._is_pass_cut and not progress.is_done:
                self.back_up_at_end()
            return
        self._is_due |= self._job.should_save(*progress.position)
        # The Trainer cannot resume between an epoch's last step and its end.
        if not progress.is_pass_over:
            self._save_if_due()

    def _end_epoch(self) -> None:
        progress = self._progress
        progress.plan.has_stopped |= not progress.data.current.batches
        if not self._is_pass_cut:
            progress.data.end_pass()
        if progress.is_done or self._trainer.control.should_training_stop:
            self.back_up_at_end()
            return
        self._is_due |= self._job.should_save(*progress.position)
        if not self._is_in_step:
            self._save_if_due()

    def _save_if_due(self) -> None:
        if self._is_due:
            self._is_due = False
            self._failure_limit.save_or_stop(self._job, self._hand_over)

    def _hand_over(self) -> None:
        epoch, step = self._progress.position
        with self._job.backup(epoch, step=step) as backup:
            self._progress.write(backup)
