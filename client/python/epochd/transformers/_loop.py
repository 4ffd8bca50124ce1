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
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import torch
from transformers import Trainer, TrainingArguments

from epochd._adapter.failures import FailureLimit, back_up_at_end
from epochd._adapter.patches import Method, intercepting
from epochd._api.job import Job
from epochd._errors import Invalid
from epochd._torch_common.prepared_loaders import Data
from epochd._torch_common.snapshots import Snapshots
from epochd.transformers._backup import Writer
from epochd.transformers._checkpoints import Checkpoints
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
        self,
        progress: Progress,
        name: str,
        job: Job,
        failure_limit: FailureLimit,
        policy: Mapping[str, Any],
    ) -> None:
        self._progress = progress
        self._trainer = progress.trainer
        self._name = name
        self._job = job
        self._failure_limit = failure_limit
        # One more backup is harmless if it is only staged.
        self._follows_checkpoints = not policy or bool(policy.get("flush_seconds"))
        self._snapshots = Snapshots(job)
        self._writer = Writer(progress, job, self._snapshots)
        self._checkpoints = Checkpoints(progress, self._snapshots.background)
        self._may_postpone = False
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
            self._snapshots,
            intercepting(
                self._trainer,
                _save_checkpoint=self._save_checkpoint,
                set_initial_training_values=self._plan,
                get_batch_samples=self._fetch,
                get_eval_dataloader=self._progress.evaluations.note,
                _maybe_log_save_evaluate=self._log_evaluate_and_save,
            ),
            intercepting(
                self._trainer.callback_handler,
                call_event=self._call_event,
                on_train_begin=self._on_train_begin,
                on_epoch_begin=self._on_epoch_begin,
                on_substep_end=self._on_substep_end,
                on_pre_optimizer_step=self._fence,
                on_step_end=self._on_step_end,
                on_save=self._on_save,
                on_epoch_end=self._on_epoch_end,
            ),
        ):
            yield

    def identify_optimizer(self) -> None:
        self._job.identify(note_optimizer(self._trainer, (self._name, self._job.stage)))

    def back_up_at_end(self) -> None:
        self._checkpoints.write_if_owed()
        self._checkpoints.wait()
        self._has_ended = True
        self._progress.has_returned_early = not self._progress.is_done
        back_up_at_end(self._job, self._hand_over)

    def write_checkpoint_again(self) -> None:
        """The one that the backup owed. Collective."""
        trainer = self._trainer
        trainer._save_checkpoint(trainer.model_wrapped, self._progress.trial)

    def _plan(self, plan: Method, args: TrainingArguments, loader: Any, *rest: object) -> object:  # noqa: ANN401
        if not args.ignore_data_skip and not has_own_skip(self._trainer):
            check_loader(loader)
        self._progress.data = Data(loader)
        samples_per_rank = self._trainer._train_batch_size * args.gradient_accumulation_steps
        self._progress.plan = Plan(
            self._progress.batch_size,
            self._trainer.get_total_train_batch_size(args) // samples_per_rank,
            args.gradient_accumulation_steps,
            self._progress.data.length,
        )
        planned = plan(args, loader, *rest)
        self._job.identify(warm_up(self._trainer, planned[-1]))
        return planned

    def _call_event(self, call: Method, event: str, *rest: object, **named: object) -> object:
        self._checkpoints.wait_before(event)
        return call(event, *rest, **named)

    def _on_train_begin(self, notify: Method, *event: object, **named: object) -> object:
        self.identify_optimizer()
        self._writer.begin()
        self._checkpoints.begin()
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
        self._is_due |= self._follows_checkpoints
        return notify(*event, **named)

    def _on_epoch_end(self, notify: Method, *event: object, **named: object) -> object:
        self._is_ending_epoch = True
        return self._fence(notify, *event, **named)

    def _fence(self, notify: Method, *event: object, **named: object) -> object:
        self._job.fence()
        return notify(*event, **named)

    def _save_checkpoint(self, save: Method, *arguments: object, **named: object) -> object:
        if self._may_postpone and self._will_back_up() and self._checkpoints.postpone():
            return None
        return self._checkpoints.write_now(save, *arguments, **named)

    def _will_back_up(self) -> bool:
        """Whether a backup comes before anything can change what a checkpoint holds."""
        progress, args = self._progress, self._trainer.args
        if self._has_ended or self._is_in_step or self._trainer.control.should_training_stop:
            return False
        if self._is_ending_epoch or not progress.is_pass_over:
            return self._follows_checkpoints
        by_epoch = "epoch" in (args.eval_strategy, args.logging_strategy, args.save_strategy)
        is_quiet = not by_epoch and not progress.callbacks.has_foreign("on_epoch_end")
        return self._follows_checkpoints and is_quiet

    def _log_evaluate_and_save(
        self, original: Method, loss: torch.Tensor, *rest: object, **named: object
    ) -> object:
        progress, ends_epoch = self._progress, self._is_ending_epoch
        self._snapshots.background.poll()
        self._may_postpone = True
        result = original(loss, *rest, **named)
        self._is_ending_step = self._is_ending_epoch = self._may_postpone = False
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
            # Its failure is the Trainer's, and no failed save.
            self._snapshots.background.wait()
            self._failure_limit.save_or_stop(self._job, self._hand_over)
            self._checkpoints.write_if_owed()

    def _hand_over(self) -> None:
        if held := self._writer.write(owes_checkpoint=self._checkpoints.is_owed):
            self._checkpoints.write_if_owed(held)
