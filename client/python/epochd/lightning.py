"""A callback with which Lightning's `fit` resumes by itself.

    Trainer(callbacks=[epochd.lightning.BackupAndRestore("resnet")]).fit(model)

Lightning's hooks are not enough for that. It picks the checkpoint to load before it calls any, and
it calls those of a batch or an epoch before it has validated and stepped the plateau schedulers.
So for the length of a fit, five of its methods are wrapped: see the calls of `_wrap`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from . import _adapter
from ._checkpoint import Checkpoint
from ._errors import Invalid
from ._job import Job
from ._link import warn
from ._torch import get_random_state, set_random_state

try:
    from lightning.pytorch import Callback, LightningModule, Trainer
except ModuleNotFoundError as missing:
    if missing.name != "lightning":
        raise
    from pytorch_lightning import Callback, LightningModule, Trainer

__all__ = ["BackupAndRestore"]

_TRAINER_FILE = "trainer.ckpt"
_RANK_FILE = "rank.pt"


class BackupAndRestore(Callback):  # type: ignore[misc]
    """Backs a fit up to the job of that name, resumes it, and deletes the backup when it ends well.

    `policy` holds arguments of `Job.series`; without it, each epoch is saved. A signal in `stop_on`
    acts as `epochctl stop` does: all ranks save, and `fit` raises `SystemExit(75)`.
    `max_failures` saves may fail in a row. The other arguments go to `epochd.join`.
    """

    def __init__(
        self,
        job: str,
        *,
        policy: Mapping[str, Any] | None = None,
        stop_on: Iterable[int] = (),
        max_failures: int = _adapter.MAX_FAILURES,
        **join_options: Any,  # noqa: ANN401
    ) -> None:
        self._name = job
        self._signals = _adapter.signals_of(stop_on)
        self._policy = dict(policy or {})
        self._max_failures = max_failures
        self._join_options = join_options
        self._fit: _Fit | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # A trial run must neither resume from the real run's backup nor delete it.
        if stage != "fit" or trainer.fast_dev_run:
            return
        if trainer.strategy.restore_checkpoint_after_setup:
            strategy = type(trainer.strategy).__name__
            raise Invalid(f"{strategy} shards the model, and this callback needs it whole")
        place = {"rank": trainer.global_rank, "world_size": trainer.world_size}
        job = _adapter.acquire(self._name, self, **place, **self._join_options)
        _adapter.begin_backups(job, self._name, self._policy)
        self._fit = _Fit(trainer, job, _adapter.Patience(job, self._max_failures))

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._fit:
            self._fit.amend(checkpoint)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit:
            self._fit.start(self._signals)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit:
            self._fit.start_training()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit:
            self._fit.has_ended = True

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        try:
            # The tuner also leaves a fit this way, without ending it.
            if self._fit and self._fit.has_ended:
                self._fit.delete_backup()
        finally:
            self._leave()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._leave()

    def _leave(self) -> None:
        if self._fit:
            self._fit.wrappers.close()
        self._fit = None
        _adapter.release(self._name, self)


class _Fit:
    """One call of `fit`. It saves between two turns of Lightning's loops, and resumes there."""

    def __init__(self, trainer: Trainer, job: Job, patience: _adapter.Patience) -> None:
        self.has_ended = False
        self.wrappers = contextlib.ExitStack()
        self._trainer = trainer
        self._job = job
        self._patience = patience
        self._asked_step = 0
        # The random states from which the order of this epoch's data follows.
        self._seeds: dict[str, Any] = {}
        # This rank's shard, until training goes on.
        self._resumed: dict[str, Any] = {}
        if saved := job.restore():
            self._prepare_to_load(saved)

    def amend(self, checkpoint: dict[str, Any]) -> None:
        """Lightning would give the state of the chief's data loaders to all ranks."""
        if self._resumed:
            checkpoint["loops"]["fit_loop"]["state_dict"] = self._resumed["loaders"]

    def start(self, signals: tuple[int, ...]) -> None:
        """Comes before Lightning makes the first epoch's iterator."""
        if self._resumed:
            self._trainer.should_stop = self._resumed["should_stop"]
            set_random_state(self._resumed["seeds"]["fit"])
        self._seeds["fit"] = get_random_state()

        def catch_signals(original: Callable[[], None]) -> None:
            """Ours replace Lightning's, before it forks any data loader that would inherit them."""
            original()
            self._job.stop_on(*signals)

        if signals:
            self._wrap(self._trainer._signal_connector, "register_signal_handlers", catch_signals)

    def start_training(self) -> None:
        loop = self._trainer.fit_loop
        self._asked_step = self._trainer.global_step
        if self._resumed:
            # Its rules for a restart make up for work that is already done where we save.
            loop.epoch_loop.restarting = False
            set_random_state(self._resumed["random"])
        self._wrap(loop.epoch_loop, "on_run_start", self._open_epoch)
        self._wrap(loop.epoch_loop, "on_advance_end", self._close_batch)
        self._wrap(loop, "on_advance_end", self._close_epoch)

    def delete_backup(self) -> None:
        self._patience.delete_backup(self._job)

    def _wrap(self, owner: object, name: str, wrapper: Callable[..., None]) -> None:
        setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))
        self.wrappers.callback(delattr, owner, name)

    def _prepare_to_load(self, saved: Checkpoint) -> None:
        job = self._job
        shard = saved.shard(job.rank % saved.world_size)
        self._resumed = torch.load(shard / _RANK_FILE, weights_only=False)
        _adapter.check_version(saved, self._resumed)

        def load(original: Callable[..., None], path: object, weights_only: bool | None) -> None:
            # Later loads, such as the tuner's, are not ours.
            self.wrappers.close()
            _adapter.warn_of_differences(job, saved, path)
            # Hyperparameters may be any objects, and the file is this user's own.
            original(str(saved.path / _TRAINER_FILE), weights_only=bool(weights_only))

        self._wrap(self._trainer._checkpoint_connector, "resume_start", load)

    def _open_epoch(self, original: Callable[[Any], None], fetcher: Any) -> None:  # noqa: ANN401
        """Lightning alone would resume an epoch with its first batches, and in epoch 0's order."""
        resumed, self._resumed = self._resumed, {}
        loop = self._trainer.fit_loop
        if not (progress := resumed.get("progress")):
            if resumed:
                loop.on_iteration_done()
            self._seeds["epoch"] = get_random_state()
            original(fetcher)
            return

        self._seeds = resumed["seeds"]
        if resumed["loaders"]:
            if not all(hasattr(each, "state_dict") for each in fetcher.combined_loader.flattened):
                warn("only some data loaders have a state_dict; the others start this epoch over")
            loop.epoch_loop.batch_progress.load_state_dict(progress)
            original(fetcher)
            loop.on_iteration_done()
        else:
            loop.on_iteration_done()
            set_random_state(self._seeds["epoch"])
            original(fetcher)
            for _ in range(progress["current"]["completed"]):
                next(fetcher, None)
            loop.epoch_loop.batch_progress.load_state_dict(progress)
        set_random_state(resumed["random"])

    def _close_batch(self, original: Callable[[Any], None], fetcher: object) -> None:
        original(fetcher)
        trainer = self._trainer
        # An epoch's last batch is saved with the epoch.
        if not trainer.fit_loop.epoch_loop.done and self._is_step_due(trainer.current_epoch):
            self._save(trainer.current_epoch, trainer.global_step - 1)

    def _close_epoch(self, original: Callable[[], None]) -> None:
        epoch = self._trainer.current_epoch
        original()
        if self._is_step_due(epoch) | self._job.should_save(epoch):
            self._save(epoch, None)

    def _is_step_due(self, epoch: int) -> bool:
        """Never between optimizer steps, since gradients are not saved."""
        before, self._asked_step = self._asked_step, self._trainer.global_step
        return self._asked_step != before and self._job.should_save(epoch, self._asked_step - 1)

    def _save(self, epoch: int, step: int | None) -> None:
        self._patience.save_or_stop(self._job, lambda: self._hand_over(epoch, step))

    def _hand_over(self, epoch: int, step: int | None) -> None:
        trainer, loop = self._trainer, self._trainer.fit_loop
        # Not save_checkpoint, whose barrier a chief that fails to write would miss.
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        own = {
            "version": _adapter.FORMAT_VERSION,
            "random": get_random_state(),
            "seeds": self._seeds,
            "loaders": checkpoint["loops"]["fit_loop"]["state_dict"],
            "progress": None if step is None else loop.epoch_loop.batch_progress.state_dict(),
            "should_stop": trainer.should_stop,
        }
        with self._job.backup(epoch, step=step) as backup:
            if self._job.is_chief:
                torch.save(checkpoint, backup.path / _TRAINER_FILE)
            torch.save(own, backup.shard() / _RANK_FILE)
