"""One call of `fit`: it saves between two turns of Lightning's loops, and resumes there.

Lightning's hooks are not enough for that. It picks the checkpoint to load before it calls any, and
it calls those of a batch or an epoch before it has validated and stepped the plateau schedulers.
So some of its methods are wrapped. In the order in which they run:

    _choose_source      identifies the model, and has Lightning load the backup
    _make_optimizers    identifies the optimizers
    _load_optimizers    loads them, unless hooks had changed their layout
    _train              around all epochs; backs up the end
      _start_training   after on_train_start; a resume between epochs goes on here
      _open_epoch       after on_train_epoch_start; a resume in an epoch goes on here
        _close_batch    around validation; backs up
      _close_epoch      after on_train_epoch_end; backs up

A resume runs the hooks of the start, which set what no checkpoint holds, and then loads once more.
"""

import signal
from collections.abc import Callable
from typing import Any

from epochd._adapter.checks import warn_of_differences
from epochd._adapter.failures import FailureLimit, back_up_at_end
from epochd._api import data_loaders
from epochd._api.job import Job
from epochd._errors import Error, Invalid, Unavailable
from epochd.lightning._backup import Point, Resume, Writer
from epochd.lightning._base import Trainer, Wrappers, callbacks_of, class_for
from epochd.lightning._checkpoint_files import CheckpointFiles
from epochd.lightning._data import DataOrder
from epochd.lightning._identity import forget_model, model_and_seed, optimizers, stage_label
from epochd.lightning._optimizers import Optimizers
from epochd.lightning._progress import Progress
from epochd.lightning._source import load_furthest

Method = Callable[..., Any]


class Fit:
    def __init__(
        self,
        trainer: Trainer,
        name: str,
        job: Job,
        failure_limit: FailureLimit,
        signals: tuple[int, ...],
        wrappers: Wrappers,
    ) -> None:
        self._trainer = trainer
        self._loop = trainer.fit_loop
        self._name = name
        self._job = job
        self._failure_limit = failure_limit
        self._signals = signals
        self._order = DataOrder(trainer, wrappers)
        self._files = [
            CheckpointFiles(trainer, callback, job, wrappers)
            for callback in callbacks_of(trainer, "ModelCheckpoint")
        ]
        self._progress = Progress(trainer, wrappers)
        self._optimizers = Optimizers(trainer)
        self._writer = Writer(
            trainer, job, self._progress, self._order, self._optimizers, self._files
        )
        # Until training goes on from it.
        self._resume: Resume | None = None
        self._named_path: object = None
        self._has_chosen = self._is_terminated = self._returns_early = self._is_done = False
        # A save in a stage that the program has left would outdate the later stages.
        self._is_closed = False
        self._asked_step = 0
        self._wrap(wrappers)

    def _wrap(self, wrappers: Wrappers) -> None:
        trainer, loop = self._trainer, self._loop
        connector = trainer._checkpoint_connector
        wrappers.wrap(connector, "resume_start", self._choose_source)
        wrappers.wrap(connector, "restore_optimizers_and_schedulers", self._load_optimizers)
        wrappers.wrap(trainer.strategy, "load_model_state_dict", self._load_weights)
        wrappers.wrap(trainer.strategy, "setup", self._make_optimizers)
        wrappers.wrap(trainer._signal_connector, "register_signal_handlers", self._catch_signals)
        wrappers.wrap(trainer._signal_connector, "_sigterm_notifier_fn", self._note_sigterm)
        wrappers.wrap(loop, "run", self._train)
        wrappers.wrap(loop, "on_run_start", self._start_training)
        wrappers.wrap(loop.epoch_loop, "on_run_start", self._open_epoch)
        wrappers.wrap(loop.epoch_loop, "on_advance_end", self._close_batch)
        wrappers.wrap(loop, "on_advance_end", self._close_epoch)

    def start(self) -> None:
        """A tuner among the callbacks has just loaded a checkpoint of its own, and dropped ours."""
        connector = self._trainer._checkpoint_connector
        if self._resume and not connector._loaded_checkpoint:
            self._resume.start(connector.resume_start)

    def end(self) -> None:
        """After `on_fit_end`, so that a retry after an error there is still in this stage."""
        if not self._is_done:
            return
        self._failure_limit.end_training(self._job, None, done=True)
        forget_model(self._trainer)
        for files in self._files if self._job.is_chief else ():
            files.remove_journal()

    def _choose_source(
        self, original: Method, path: object, *rest: object, **options: object
    ) -> None:
        def load(source: object) -> None:
            original(source, *rest, **options)

        trainer, job = self._trainer, self._job
        if self._has_chosen:
            load(path)
            return
        self._has_chosen = True
        job.label_stage(stage_label(trainer))
        job.identify(model_and_seed(trainer))
        saved = job.restore()
        for files in self._files:
            files.name_journal(self._name)
        if not saved:
            load(path)
            return
        self._named_path = path
        resume = Resume.of(trainer, job, saved, self._files)
        self._resume = load_furthest(trainer, saved, resume, path, load)
        if self._resume:
            warn_of_differences(job, saved)
            self._order.begin_resume(self._resume.data)
            self._is_closed = self._resume.is_closed

    def _load_weights(self, original: Method, checkpoint: object, strict: bool = True) -> None:
        """The hooks of the start may yet add layers, so only a resume's second load is strict."""
        original(checkpoint, strict=strict and not self._resume)

    def _make_optimizers(self, original: Method, trainer: Trainer) -> None:
        original(trainer)
        self._job.identify(optimizers(trainer, (self._name, self._job.stage)))
        self._job.check_identity()

    def _load_optimizers(self, original: Method) -> None:
        """The hooks of the start may add a group once more, so only the second load arranges."""
        if self._resume:
            self._optimizers.note_start()
        saved = self._resume and self._resume.optimizers
        if not saved or self._optimizers.can_load(saved):
            original()

    def _catch_signals(self, original: Method) -> None:
        """Ours replace Lightning's, before it forks any data loader that would inherit them."""
        original()
        if self._signals:
            self._job.stop_on(*self._signals)
        data_loaders.shield_from([signal.SIGTERM])
        # Under Slurm, Lightning would requeue the job on this one, before it is archived.
        if data_loaders.is_under_epochctl_run():
            self._job.stop_on(signal.SIGUSR1)

    def _note_sigterm(self, *_: object) -> None:
        """Lightning would have each rank exit wherever it is, with no backup and status 0."""
        self._is_terminated = True

    def _train(self, original: Method) -> None:
        resume = self._resume
        self._optimizers.note_start()
        if resume:
            self._forget_restart()
            if not resume.point.is_in_epoch:
                self._progress.resume(resume.progress)
        original()
        is_saved = False
        if resume and self._resume:
            is_saved = resume.point is Point.END
            self._resume_without_training(resume)
        self._is_done = not self._returns_early and self._progress.has_ended()
        if self._is_done and not is_saved and not self._is_closed:
            self._back_up_return(max(self._trainer.current_epoch - 1, 0), None, Point.END)

    def _resume_without_training(self, resume: Resume) -> None:
        """Lightning has skipped the hooks at the start and the end of training."""
        lacks_end = resume.point is not Point.END and self._progress.has_ended()
        if lacks_end or resume.lacks_layers():
            self._loop.on_run_start()
        if self._resume:
            self._resume_between_epochs(resume)
        if lacks_end:
            self._loop.on_run_end()

    def _start_training(self, original: Method) -> None:
        original()
        if self._resume and not self._resume.point.is_in_epoch:
            self._resume_between_epochs(self._resume)
        elif self._resume and self._resume.optimizers:
            self._optimizers.arrange(self._resume.optimizers["epoch_layout"])
        self._optimizers.note_epoch()
        self._asked_step = self._progress.steps
        self._writer.note_layers()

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
        self._writer.check_once()
        # Before a return, Lightning validates and ends the epoch, which an unbroken run would not.
        self._back_up_if_returning(Point.BEFORE_VALIDATION)
        original(fetcher)
        epoch, epoch_loop = self._trainer.current_epoch, self._loop.epoch_loop
        if not epoch_loop._is_training_done:
            self._back_up_if_returning(Point.BETWEEN_BATCHES)
        # An epoch's last batch is saved with the epoch.
        if not epoch_loop.done and self._is_step_due(epoch):
            self._save(epoch, self._progress.steps - 1, Point.BETWEEN_BATCHES)

    def _close_epoch(self, original: Method) -> None:
        epoch = self._trainer.current_epoch
        original()
        self._optimizers.note_epoch()
        self._back_up_if_returning(Point.BETWEEN_EPOCHS)
        if self._returns_early or self._is_closed:
            return
        is_due = self._is_step_due(epoch) | self._job.should_save(epoch)
        # The hooks at the end may take long, and a kill in them must cost no training.
        if self._progress.is_over() and not self._job.should_stop:
            self._back_up_return(epoch, None, Point.BETWEEN_EPOCHS)
        elif is_due:
            self._save(epoch, None, Point.BETWEEN_EPOCHS)

    def _resume_between_epochs(self, resume: Resume) -> None:
        self._load_again(resume)
        self._order.resume_between_epochs(resume.data)

    def _load_again(self, resume: Resume) -> None:
        trainer, self._resume = self._trainer, None
        resume.load_again(self._optimizers)
        self._forget_restart()
        self._progress.resume(resume.progress)
        self._asked_step = self._progress.steps
        if self._named_path:
            # ModelCheckpoint spares the file that the fit began with.
            trainer._checkpoint_connector._ckpt_path = self._named_path

    def _forget_restart(self) -> None:
        """Lightning's rules for a restart make up for work that is already done where we save."""
        epoch_loop = self._loop.epoch_loop
        epoch_loop.restarting = False
        for loop in (self._loop, epoch_loop, epoch_loop.val_loop):
            loop.on_iteration_done()

    def _back_up_if_returning(self, point: Point) -> None:
        if self._returns_early or not self._progress.returns_early(in_epoch=point.is_in_epoch):
            return
        self._returns_early, epoch = True, self._trainer.current_epoch
        if not point.is_in_epoch:
            self._back_up_return(epoch - 1, None, point)
        elif self._progress.steps:
            self._back_up_return(epoch, self._progress.steps - 1, point)

    def _back_up_return(self, epoch: int, step: int | None, point: Point) -> None:
        def hand_over() -> None:
            try:
                self._write(epoch, step, point)
            except Error:
                raise
            except Exception as error:
                # One of the program's hooks, which must not cost it the model that it has trained.
                raise Invalid(f"the backup could not be made: {error!r}") from error

        if self._returns_early:
            self._failure_limit.end_training(self._job, hand_over, done=False)
        else:
            back_up_at_end(self._job, hand_over)

    def _is_step_due(self, epoch: int) -> bool:
        """Never between optimizer steps, where a backup would need the gradients."""
        if self._is_terminated:
            self._job.request_stop()
        before, self._asked_step = self._asked_step, self._progress.steps
        return self._asked_step != before and self._job.should_save(epoch, self._asked_step - 1)

    def _save(self, epoch: int, step: int | None, point: Point) -> None:
        try:
            self._failure_limit.save_or_stop(self._job, lambda: self._write(epoch, step, point))
        except SystemExit as stop:
            if not self._is_terminated:
                raise
            self._trainer._signal_connector.received_sigterm = True
            kind = class_for(self._trainer, "utilities.exceptions.SIGTERMException")
            raise kind(stop.code) from None

    def _write(self, epoch: int, step: int | None, point: Point) -> None:
        try:
            self._writer.write(epoch, step, point)
        except Error:
            raise
        except OSError as error:
            # Such as from the best model's file. To the other ranks this is a failed save too.
            raise Unavailable(f"the backup could not be written: {error}") from error
