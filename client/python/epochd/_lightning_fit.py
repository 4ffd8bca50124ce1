"""One call of `fit`: it saves between two turns of Lightning's loops, and resumes there.

Lightning's hooks are not enough for that. It picks the checkpoint to load before it calls any, and
it calls those of a batch or an epoch before it has validated and stepped the plateau schedulers.
So some of its methods are wrapped. In the order in which they run:

    _choose_source      identifies the model, and has Lightning load the backup
    _make_optimizers    identifies the optimizers
    _train              around all epochs; backs up the end
      _start_training   after on_train_start; a resume between epochs goes on here
      _open_epoch       after on_train_epoch_start; a resume in an epoch goes on here
        _close_batch    around validation; backs up
      _close_epoch      after on_train_epoch_end; backs up

A resume runs the hooks of the start, which set what no checkpoint holds, and then loads once more.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from . import _adapter
from ._errors import Error, Invalid, Unavailable
from ._job import Job
from ._lightning_backup import Point, Progress, Resume, Writer
from ._lightning_base import Trainer, Wrappers, callbacks_of, class_for
from ._lightning_best import CheckpointFiles
from ._lightning_data import DataOrder
from ._lightning_identity import forget_model, model_and_seed, optimizers
from ._lightning_source import load_furthest

Method = Callable[..., Any]


class Fit:
    def __init__(
        self,
        trainer: Trainer,
        name: str,
        job: Job,
        patience: _adapter.Patience,
        signals: tuple[int, ...],
        wrappers: Wrappers,
    ) -> None:
        self._trainer = trainer
        self._loop = trainer.fit_loop
        self._job = job
        self._patience = patience
        self._signals = signals
        self._order = DataOrder(trainer, wrappers)
        self._files = [
            CheckpointFiles(trainer, callback, job, f"{name}-{job.stage}", wrappers)
            for callback in callbacks_of(trainer, "ModelCheckpoint")
        ]
        self._writer = Writer(trainer, job, self._order, self._files)
        self._progress = Progress()
        # Until training goes on from it.
        self._resume: Resume | None = None
        self._named_path: object = None
        self._has_chosen = self._has_started = self._has_checked = False
        self._has_stepped = self._is_terminated = self._returns_early = self._is_done = False
        self._counted_step = self._asked_step = 0
        self._wrap(wrappers)

    def _wrap(self, wrappers: Wrappers) -> None:
        trainer, loop = self._trainer, self._loop
        wrappers.wrap(trainer._checkpoint_connector, "resume_start", self._choose_source)
        wrappers.wrap(trainer.strategy, "setup", self._make_optimizers)
        wrappers.wrap(trainer._signal_connector, "register_signal_handlers", self._catch_signals)
        wrappers.wrap(trainer._signal_connector, "_sigterm_notifier_fn", self._note_sigterm)
        wrappers.wrap(loop, "run", self._train)
        wrappers.wrap(loop, "on_run_start", self._start_training)
        wrappers.wrap(loop.epoch_loop, "on_run_start", self._open_epoch)
        wrappers.wrap(loop.epoch_loop, "on_advance_end", self._close_batch)
        wrappers.wrap(loop, "on_advance_end", self._close_epoch)
        for callback in callbacks_of(trainer, "EarlyStopping"):
            wrappers.wrap(callback, "_run_early_stopping_check", self._check_early_stopping)
        if not trainer.lightning_module.automatic_optimization:
            wrappers.enter_context(register_optimizer_step_post_hook(self._note_step))

    def start(self) -> None:
        """A tuner among the callbacks has just loaded a checkpoint of its own, and dropped ours."""
        connector = self._trainer._checkpoint_connector
        if self._resume and not connector._loaded_checkpoint:
            self._resume.start(connector.resume_start)

    def end(self) -> None:
        """After `on_fit_end`, so that a retry after an error there is still in this stage."""
        if not self._is_done:
            return
        self._patience.end_training(self._job, None, done=True)
        forget_model(self._trainer)
        for files in self._files if self._job.is_chief else ():
            files.remove_journal()

    def _choose_source(
        self, original: Method, path: object, *rest: object, **options: object
    ) -> None:
        def load(source: object) -> None:
            original(source, *rest, **options)

        trainer, job = self._trainer, self._job
        is_first, self._has_chosen = not self._has_chosen, True
        if is_first:
            job.identify(model_and_seed(trainer))
        if not is_first or not (saved := job.restore()):
            load(path)
            return
        self._named_path = path
        resume = Resume.of(trainer, job, saved, self._files)
        self._resume = load_furthest(trainer, saved, resume, path, load)
        if self._resume:
            _adapter.warn_of_differences(job, saved)
            self._progress = self._resume.progress
            self._order.begin_resume(self._resume.data)

    def _make_optimizers(self, original: Method, trainer: Trainer) -> None:
        original(trainer)
        self._job.identify(optimizers(trainer))
        self._job.check_identity()

    def _catch_signals(self, original: Method) -> None:
        """Ours replace Lightning's, before it forks any data loader that would inherit them."""
        original()
        if self._signals:
            self._job.stop_on(*self._signals)

    def _note_sigterm(self, *_: object) -> None:
        """Lightning would have each rank exit wherever it is, with no backup and status 0."""
        self._is_terminated = True

    def _note_step(self, *_: object) -> None:
        self._has_stepped = True

    def _check_early_stopping(self, original: Method, trainer: Trainer) -> None:
        before, trainer.should_stop = trainer.should_stop, False
        original(trainer)
        self._progress.stopped_early |= trainer.should_stop
        trainer.should_stop |= before

    def _train(self, original: Method) -> None:
        trainer, resume = self._trainer, self._resume
        if resume:
            self._forget_restart()
            trainer.should_stop |= self._progress.stopped_early and not resume.point.is_in_epoch
        original()
        if resume and not self._has_started:
            if resume.point is Point.END or not self._has_ended():
                self._go_on_between_epochs(resume)
                self._is_done = self._has_ended()
                return
            # The kill came after the last epoch. Lightning would skip the hooks at the end.
            resume.point = Point.BETWEEN_EPOCHS
            self._loop.on_run_start()
            self._loop.on_run_end()
        self._is_done = not self._returns_early and self._has_ended()
        if self._is_done:
            epoch = max(trainer.current_epoch - 1, 0)
            self._back_up_return(epoch, None, Point.END)

    def _start_training(self, original: Method) -> None:
        original()
        self._has_started = True
        if self._resume and not self._resume.point.is_in_epoch:
            self._go_on_between_epochs(self._resume)
        self._counted_step, self._asked_step = self._trainer.global_step, self._step

    def _open_epoch(self, original: Method, fetcher: object) -> None:
        epoch_loop, resume = self._loop.epoch_loop, self._resume
        if resume:
            # While it restarts, Lightning makes no iterator.
            epoch_loop.restarting = True
            original(fetcher)
            self._load_again(resume)
            self._order.resume_in_epoch(resume.data)
            if resume.point is Point.BEFORE_VALIDATION:
                epoch_loop.on_advance_end(fetcher)
        else:
            self._order.open_epoch(lambda: original(fetcher))
        self._back_up_if_returning(Point.BETWEEN_BATCHES)

    def _close_batch(self, original: Method, fetcher: object) -> None:
        self._count_raw_step()
        if not self._has_checked:
            self._has_checked = True
            self._writer.check()
        # Before a return, Lightning validates and ends the epoch, which an unbroken run would not.
        self._back_up_if_returning(Point.BEFORE_VALIDATION)
        original(fetcher)
        epoch, epoch_loop = self._trainer.current_epoch, self._loop.epoch_loop
        if not epoch_loop._is_training_done:
            self._back_up_if_returning(Point.BETWEEN_BATCHES)
        # An epoch's last batch is saved with the epoch.
        if not epoch_loop.done and self._is_step_due(epoch):
            self._save(epoch, self._step - 1, Point.BETWEEN_BATCHES)

    def _close_epoch(self, original: Method) -> None:
        epoch = self._trainer.current_epoch
        original()
        self._back_up_if_returning(Point.BETWEEN_EPOCHS)
        if not self._returns_early and self._is_step_due(epoch) | self._job.should_save(epoch):
            self._save(epoch, None, Point.BETWEEN_EPOCHS)

    def _go_on_between_epochs(self, resume: Resume) -> None:
        self._load_again(resume)
        self._order.resume_between_epochs(resume.data)

    def _load_again(self, resume: Resume) -> None:
        trainer, self._resume = self._trainer, None
        resume.load_again()
        self._forget_restart()
        trainer.should_stop |= self._progress.should_stop
        if self._named_path:
            # ModelCheckpoint spares the file that the fit began with.
            trainer._checkpoint_connector._ckpt_path = self._named_path

    def _forget_restart(self) -> None:
        """Lightning's rules for a restart make up for work that is already done where we save."""
        epoch_loop = self._loop.epoch_loop
        epoch_loop.restarting = False
        for loop in (self._loop, epoch_loop, epoch_loop.val_loop):
            loop.on_iteration_done()

    @property
    def _step(self) -> int:
        return int(self._trainer.global_step) + self._progress.raw_steps

    def _count_raw_step(self) -> None:
        """A module that gives Lightning no optimizer may change its weights in any batch."""
        trainer = self._trainer
        if not trainer.lightning_module.automatic_optimization:
            has_optimizer = any(optimizer.param_groups for optimizer in trainer.optimizers)
            is_counted = trainer.global_step != self._counted_step
            self._progress.raw_steps += not is_counted and (self._has_stepped or not has_optimizer)
        self._counted_step, self._has_stepped = trainer.global_step, False

    def _has_reached_length(self, epochs: int) -> bool:
        trainer = self._trainer
        return bool(
            0 <= trainer.max_steps <= trainer.global_step or 0 <= trainer.max_epochs <= epochs
        )

    def _has_ended(self) -> bool:
        """Once the loop has returned. With no stop flag, it had nothing left to train."""
        trainer = self._trainer
        return (
            not trainer.should_stop
            or self._progress.stopped_early
            or self._has_reached_length(trainer.current_epoch)
        )

    def _back_up_if_returning(self, point: Point) -> None:
        """For a time limit, or a stop flag that anything but `EarlyStopping` has set."""
        trainer, epoch_loop = self._trainer, self._loop.epoch_loop
        if self._returns_early or self._progress.stopped_early or not trainer.should_stop:
            return
        epoch = trainer.current_epoch - (not point.is_in_epoch)
        is_epoch_over = not point.is_in_epoch or epoch_loop._num_ready_batches_reached()
        if not self._loop._can_stop_early or self._has_reached_length(epoch + is_epoch_over):
            return
        self._returns_early = True
        if not point.is_in_epoch:
            self._back_up_return(epoch, None, point)
        elif self._step:
            self._back_up_return(epoch, self._step - 1, point)

    def _back_up_return(self, epoch: int, step: int | None, point: Point) -> None:
        def hand_over() -> None:
            try:
                self._write(epoch, step, point)
            except Error:
                raise
            except Exception as error:
                # One of the program's hooks, which must not cost it the model that it has trained.
                raise Invalid(f"the backup could not be made: {error!r}") from error

        self._patience.end_training(self._job, hand_over, done=False)

    def _is_step_due(self, epoch: int) -> bool:
        """Never between optimizer steps, where a backup would need the gradients."""
        if self._is_terminated:
            self._job.request_stop()
        before, self._asked_step = self._asked_step, self._step
        return self._asked_step != before and self._job.should_save(epoch, self._asked_step - 1)

    def _save(self, epoch: int, step: int | None, point: Point) -> None:
        try:
            self._patience.save_or_stop(self._job, lambda: self._write(epoch, step, point))
        except SystemExit as stop:
            if not self._is_terminated:
                raise
            self._trainer._signal_connector.received_sigterm = True
            kind = class_for(self._trainer, "utilities.exceptions.SIGTERMException")
            raise kind(stop.code) from None

    def _write(self, epoch: int, step: int | None, point: Point) -> None:
        # Under min_epochs or min_steps, training goes on with the flag set.
        is_waiting = self._trainer.should_stop and not self._loop._can_stop_early
        should_stop = is_waiting or self._progress.stopped_early
        progress = dataclasses.replace(self._progress, should_stop=should_stop)
        try:
            self._writer.write(epoch, step, point, progress)
        except OSError as error:
            # Such as from the best model's file. To the other ranks this is a failed save too.
            raise Unavailable(f"the backup could not be written: {error}") from error
