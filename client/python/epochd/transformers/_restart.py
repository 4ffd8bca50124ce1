"""Takes the Trainer's loop to where a `Resume` left off, and calls each of its parts in time."""

import contextlib
import functools
import math
from typing import Any

import torch
from transformers import TrainingArguments
from transformers.trainer_utils import TrainOutput

from epochd._adapter.patches import Method, intercepting, overriding
from epochd._api.job import Job
from epochd.transformers._loop import Loop
from epochd.transformers._progress import Progress
from epochd.transformers._resume import Resume


class Restart:
    def __init__(self, progress: Progress, job: Job, loop: Loop, resume: Resume) -> None:
        self._progress = progress
        self._trainer = progress.trainer
        self._job = job
        self._loop = loop
        self._resume = resume
        self._epochs = self._steps_per_epoch = self._max_steps = 0
        self._has_finished_loading = False
        self._pending_loss: torch.Tensor | None = None
        self._until_first_epoch = contextlib.ExitStack()
        self._until_the_end = contextlib.ExitStack()

    def run(self, loop: Method, **options: object) -> object:
        progress, resume = self._progress, self._resume
        if self._trainer.args.auto_find_batch_size and resume.batch_size:
            progress.batch_size = min(progress.batch_size, resume.batch_size)
        self._until_first_epoch.enter_context(resume.begin())
        options["resume_from_checkpoint"] = str(resume.path)
        with (
            intercepting(
                self._trainer,
                set_initial_training_values=self._plan,
                _load_optimizer_and_scheduler=self._load_optimizer,
                _load_callback_state=self._load_state,
                _load_rng_state=lambda *_: self._resume.load_random_state(),
                get_batch_samples=self._fetch,
                _maybe_log_save_evaluate=self._add_pending_loss,
            ),
            intercepting(
                self._trainer.callback_handler,
                on_train_begin=self._on_train_begin,
                on_epoch_begin=self._on_epoch_begin,
                on_log=self._on_log,
                on_train_end=self._on_train_end,
            ),
            self._until_the_end,
            self._until_first_epoch,
        ):
            output = loop(progress.batch_size, **options)
        if not isinstance(output, TrainOutput):
            return output
        output.metrics["train_loss"] = self._mean_loss()
        return output._replace(training_loss=self._mean_loss())

    def _mean_loss(self) -> float:
        """The Trainer's own count of steps does not match a sum that covers earlier launches."""
        steps = self._trainer.state.global_step - self._progress.plan.losses_from
        return float(self._trainer._total_loss_scalar / max(steps, 1))

    def _plan(self, plan: Method, args: TrainingArguments, *rest: object) -> object:
        """With another batch size, what remains is still the same epochs, or the same steps."""
        epochs, self._steps_per_epoch, *others, max_steps = plan(args, *rest)
        self._resume.find_place(self._steps_per_epoch)
        if (surplus := self._progress.plan.surplus_steps) and args.max_steps > 0:
            epochs = math.ceil((max_steps - surplus) / self._steps_per_epoch)
        else:
            max_steps += surplus
        self._epochs, self._max_steps = epochs, max_steps
        return epochs, self._steps_per_epoch, *others, max_steps

    def _load_optimizer(self, load: Method, path: str) -> None:
        self._resume.check_fits()
        self._loop.identify_optimizer()
        self._job.check_identity()
        self._resume.load_optimizer(functools.partial(load, path))

    def _load_state(self, _: Method) -> None:
        progress, state = self._progress, self._trainer.state
        self._resume.load_state()
        state.stateful_callbacks = progress.callbacks.as_the_trainer_writes()
        state.train_batch_size = progress.batch_size
        state.max_steps, state.num_train_epochs = self._max_steps, self._epochs
        if self._resume.is_backed_up:
            state.compute_steps(self._trainer.args, self._max_steps)
        # The Trainer now works out its epoch and its place in it from this, as if all epochs were
        # as long as planned. So until training begins, it is the step that gives the right ones.
        current = progress.data.current
        epoch, steps = (self._epochs, 0) if progress.is_done else (current.epoch, current.steps)
        state.global_step = epoch * self._steps_per_epoch + steps

    def _on_train_begin(self, notify: Method, *event: object, **named: object) -> object:
        trainer, progress = self._trainer, self._progress
        trainer.state.global_step = self._resume.step
        trainer._globalstep_last_logged = trainer._initial_global_step = self._resume.step
        self._resume.load_losses()
        if hasattr(trainer, "_tr_loss"):
            trainer._tr_loss += progress.loss.to(trainer._tr_loss.device)
        elif progress.is_done:
            trainer._total_loss_scalar += progress.loss.item()
        else:
            # In older releases the sum is a local variable.
            self._pending_loss = progress.loss
            self._until_the_end.enter_context(intercepting(trainer, training_step=self._train))
        self._until_the_end.enter_context(self._resume.find_best())
        control = notify(*event, **named)
        if progress.is_done:
            self._finish_loading()
            if not self._resume.is_backed_up:
                self._loop.back_up_at_end()
        self._until_first_epoch.enter_context(overriding(trainer.args, eval_on_start=False))
        return control

    def _on_epoch_begin(self, notify: Method, *event: object, **named: object) -> object:
        self._until_first_epoch.close()
        if not self._progress.data.current.batches:
            self._finish_loading()
        elif not self._has_finished_loading:
            self._resume.begin_epoch_again()
        return notify(*event, **named)

    def _fetch(self, fetch: Method, *rest: object, **named: object) -> object:
        self._finish_loading()
        return fetch(*rest, **named)

    def _train(self, step: Method, *rest: object, **named: object) -> torch.Tensor:
        """The first batch's loss carries the earlier sum, so that the additions round as before."""
        trainer = self._trainer
        loss: torch.Tensor = step(*rest, **named)
        if self._pending_loss is None:
            return loss
        earlier, self._pending_loss = self._pending_loss.to(loss.device), None
        if trainer.args.logging_nan_inf_filter and not loss.isfinite():
            loss = earlier / (1 + trainer.state.global_step - trainer._globalstep_last_logged)
        return earlier + loss

    def _add_pending_loss(
        self, log: Method, loss: torch.Tensor, *rest: object, **named: object
    ) -> object:
        """For a resume that finds no batch left before the next log."""
        if self._pending_loss is not None:
            loss += self._pending_loss.to(loss.device)
            self._pending_loss = None
        return log(loss, *rest, **named)

    def _on_log(self, notify: Method, *event: Any, **named: Any) -> object:  # noqa: ANN401
        logs = named.get("logs", event[-1])
        if "train_loss" in logs and "train_runtime" in logs:
            logs["train_loss"] = self._trainer.state.log_history[-1]["train_loss"] = (
                self._mean_loss()
            )
        return notify(*event, **named)

    def _on_train_end(self, notify: Method, *event: object, **named: object) -> object:
        self._until_first_epoch.close()
        self._until_the_end.close()
        return notify(*event, **named)

    def _finish_loading(self) -> None:
        if not self._has_finished_loading:
            self._has_finished_loading = True
            self._resume.finish_loading()
            if self._resume.owes_checkpoint:
                self._loop.write_checkpoint_again()
