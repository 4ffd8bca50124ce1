"""One call of `fit`: it saves between two turns of Lightning's loops, and resumes there.

Lightning's hooks are not enough for that. It picks the checkpoint to load before it calls any, and
it calls those of a batch or an epoch before it has validated and stepped the plateau schedulers.
So some of its methods are wrapped. In the order in which they run:

    _choose_source      identifies the model, and has Lightning load the backup
    _make_optimizers    identifies the optimizers; for a sharded model, this comes first
    _load_optimizers    loads them, unless hooks had changed their layout
    _train              around all epochs; backs up the end
      _start_training   after on_train_start; a resume between epochs goes on here
      _start_epoch      around on_train_epoch_start
      _open_epoch       after on_train_epoch_start; a resume in an epoch goes on here
        _close_batch    around validation; backs up
      _close_epoch      after on_train_epoch_end; backs up

A resume runs the hooks of the start, which set what no checkpoint holds, and then loads once more.
"""

import signal
from collections.abc import Callable, Mapping
from typing import Any

from epochd._adapter.checks import warn_of_differences
from epochd._adapter.failures import FailureLimit
from epochd._adapter.jobs import name_of
from epochd._api import data_loaders
from epochd._api.job import Job
from epochd._log import warn
from epochd._torch_common.param_groups import keeping_groups
from epochd._torch_common.snapshots import Snapshots
from epochd.lightning._backup import Parts, Point, Writer
from epochd.lightning._base import State, Trainer, Wrappers, class_for
from epochd.lightning._identity import forget_model, model_and_seed, optimizers, stage_label
from epochd.lightning._resume import Resume
from epochd.lightning._saving import Saving
from epochd.lightning._sharding import Whole
from epochd.lightning._source import load_furthest

Method = Callable[..., Any]


class Fit:
    def __init__(
        self,
        trainer: Trainer,
        sharding: Whole,
        job: Job,
        policy: Mapping[str, Any],
        failure_limit: FailureLimit,
        signals: tuple[int, ...],
        wrappers: Wrappers,
    ) -> None:
        self._trainer = trainer
        self._loop = trainer.fit_loop
        self._name = name_of(job)
        self._job = job
        self._failure_limit = failure_limit
        self._signals = signals
        self._snapshots = wrappers.enter_context(Snapshots(job))
        self._parts = parts = Parts(trainer, job, sharding, self._snapshots, wrappers)
        self._order, self._progress = parts.order, parts.progress
        self._optimizers, self._sharding = parts.optimizers, sharding
        self._writer = Writer(trainer, job, parts, self._snapshots)
        self._saving = Saving(trainer, job, parts, self._writer, failure_limit, policy)
        # Until training goes on from it.
        self._resume: Resume | None = None
        self._named_path: object = None
        self._has_chosen = self._is_terminated = self._returns_early = self._is_done = False
        # A save in a stage that the program has left would outdate the later stages.
        self._is_closed = False
        self._is_stop_put_off = False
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
        wrappers.wrap(loop, "on_advance_start", self._start_epoch)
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
        for files in self._parts.files if self._job.is_chief else ():
            files.remove_journal()

    def abandon(self) -> None:
        """The fit is raising an error of its own, which this must not hide."""
        try:
            self._parts.writes.settle()
        except Exception as error:
            warn(f"a file of ModelCheckpoint could not be written: {error!r}")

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
        resume = Resume.of(trainer, self._parts, saved) if saved else None
        for files in self._parts.files:
            files.open_journal(self._name, is_resumed=bool(resume))
        if self._sharding.is_sharded:
            self._identify_optimizers()
        if not saved:
            load(path)
            return
        self._named_path = path
        self._resume = load_furthest(trainer, saved, resume, path, load)
        if self._resume:
            warn_of_differences(job, saved)
            self._order.begin_resume(self._resume.data)
            self._is_closed = self._resume.is_closed

    def _load_weights(self, original: Method, checkpoint: State, strict: bool = True) -> None:
        """The hooks of the start may yet add layers, so only a resume's second load is strict."""
        self._sharding.load_state_dict(original, checkpoint, strict and not self._resume)

    def _make_optimizers(self, original: Method, trainer: Trainer) -> None:
        original(trainer)
        self._sharding.check()
        if not self._sharding.is_sharded:
            self._identify_optimizers()

    def _identify_optimizers(self) -> None:
        self._job.identify(optimizers(self._trainer, (self._name, self._job.stage)))
        self._job.check_identity()

    def _load_optimizers(self, original: Method) -> None:
        """The hooks of the start may add a group once more, so only the second load arranges."""
        if self._resume:
            self._optimizers.note_start()
        saved = self._resume and self._resume.optimizers
        if not saved or self._optimizers.can_load(saved):
            with keeping_groups(*self._trainer.optimizers):
                original()
                self._sharding.load_optimizers()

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
        if not (resume and resume.point is Point.END):
            self._sharding.reserve(self._snapshots)
        original()
        is_saved = False
        if resume and self._resume:
            is_saved = resume.point is Point.END
            self._resume_without_training(resume)
        self._parts.writes.settle_on_all_ranks()
        self._is_done = not self._returns_early and self._progress.has_ended()
        if self._is_done and not is_saved and not self._is_closed:
            epoch = max(self._trainer.current_epoch - 1, 0)
            self._saving.save_return(epoch, None, Point.END, is_early=False)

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

    def _start_epoch(self, original: Method) -> None:
        def note_state(setup_data: Method) -> None:
            """The last thing that Lightning does with the program's code before the hooks."""
            setup_data()
            self._order.before_hooks(self._resume.data if self._resume else None)
            self._parts.attributes.note_before_hooks()

        with Wrappers() as wrappers, self._order.watching_model():
            wrappers.wrap(self._loop, "setup_data", note_state)
            original()
        self._parts.attributes.note_after_hooks()

    def _open_epoch(self, original: Method, fetcher: object) -> None:
        epoch_loop, resume = self._loop.epoch_loop, self._resume
        if resume:
            # While it restarts, Lightning makes no iterator.
            epoch_loop.restarting = True
            original(fetcher)
            self._load_again(resume)
            self._order.resume_in_epoch(resume.data)
            resume.set_attributes()
            if resume.point is Point.BEFORE_VALIDATION:
                epoch_loop.on_advance_end(fetcher)
        else:
            self._order.open_epoch(lambda: original(fetcher))
        self._back_up_if_returning(Point.BETWEEN_BATCHES)

    def _close_batch(self, original: Method, fetcher: object) -> None:
        epoch, epoch_loop = self._trainer.current_epoch, self._loop.epoch_loop
        self._writer.check_once()
        self._parts.writes.poll()
        # Before a return, Lightning validates and ends the epoch, which an unbroken run would not.
        self._back_up_if_returning(Point.BEFORE_VALIDATION)
        if self._parts.writes.has_saved and epoch_loop._should_check_val_fx(fetcher):
            self._save_if(False, epoch, Point.BEFORE_VALIDATION)
        original(fetcher)
        if not epoch_loop._is_training_done:
            self._back_up_if_returning(Point.BETWEEN_BATCHES)
        # An epoch's last batch is saved with the epoch.
        if not epoch_loop.done:
            self._save_if(self._is_step_due(epoch), epoch, Point.BETWEEN_BATCHES)

    def _close_epoch(self, original: Method) -> None:
        epoch = self._trainer.current_epoch
        original()
        self._optimizers.note_epoch()
        self._back_up_if_returning(Point.BETWEEN_EPOCHS)
        is_due = self._can_save() and self._is_step_due(epoch) | self._job.should_save(epoch)
        # The hooks at the end may take long, and a kill in them must cost no training.
        if self._can_save() and self._progress.is_over() and not self._job.should_stop:
            self._saving.save_return(epoch, None, Point.BETWEEN_EPOCHS, is_early=False)
        else:
            self._save_if(is_due, epoch, Point.BETWEEN_EPOCHS)

    def _resume_between_epochs(self, resume: Resume) -> None:
        self._load_again(resume)
        self._order.resume_between_epochs(resume.data)

    def _load_again(self, resume: Resume) -> None:
        trainer, self._resume = self._trainer, None
        resume.load_again()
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
        trainer = self._trainer
        trainer.should_stop |= self._is_stop_put_off
        if self._returns_early or not self._progress.returns_early(in_epoch=point.is_in_epoch):
            return
        # No backup could hold this moment, so training goes on to the next one that can.
        self._is_stop_put_off = not self._sharding.is_between_steps()
        if self._is_stop_put_off:
            trainer.should_stop = False
            return
        self._returns_early, epoch = True, trainer.current_epoch
        if not point.is_in_epoch:
            self._saving.save_return(epoch - 1, None, point, is_early=True)
        elif self._progress.steps:
            self._saving.save_return(epoch, self._progress.steps - 1, point, is_early=True)

    def _can_save(self) -> bool:
        return not (self._returns_early or self._is_closed) and self._sharding.is_between_steps()

    def _is_step_due(self, epoch: int) -> bool:
        """Never between optimizer steps, where a backup would need the gradients."""
        if self._is_terminated:
            self._job.request_stop()
        if not self._sharding.is_between_steps():
            return False
        before, self._asked_step = self._asked_step, self._progress.steps
        return self._asked_step != before and self._job.should_save(epoch, self._asked_step - 1)

    def _save_if(self, is_due: bool, epoch: int, point: Point) -> None:
        steps = self._progress.steps
        if not self._can_save() or (point.is_in_epoch and not steps):
            self._parts.writes.write_deferred()
            return
        try:
            self._saving.save_if(is_due, epoch, steps - 1 if point.is_in_epoch else None, point)
        except SystemExit as stop:
            if not self._is_terminated:
                raise
            self._trainer._signal_connector.received_sigterm = True
            kind = class_for(self._trainer, "utilities.exceptions.SIGTERMException")
            raise kind(stop.code) from None
