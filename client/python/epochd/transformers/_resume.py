"""Puts a checkpoint back, a part at each point where the Trainer is ready for it.

Those points come in the order of the methods of `Resume`.
"""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers.trainer

from epochd._adapter.patches import Method, intercepting
from epochd._api.checkpoint import Checkpoint
from epochd._log import warn
from epochd._torch_common.prepared_loaders import Pass
from epochd._torch_common.random_state import set_random_state
from epochd._torch_common.schedulers import renew_settings
from epochd.transformers import _files as files
from epochd.transformers import _output as output
from epochd.transformers._backup import Stored, open_stored
from epochd.transformers._best import SavedBest, copy_model
from epochd.transformers._data import has_own_skip
from epochd.transformers._layers import SavedLayers
from epochd.transformers._progress import Plan, Progress


class Resume:
    """From what the Trainer's own routines wrote: a checkpoint that the program names."""

    # Whether the job's newest backup is of this very moment.
    is_backed_up = False
    # Whether the Trainer's own checkpoint of this moment may be missing.
    owes_checkpoint = False

    def __init__(self, progress: Progress, path: Path, state: dict[str, Any]) -> None:
        self.path = path
        self.step: int = state["global_step"]
        self.batch_size: int | None = state.get("train_batch_size")
        self._progress = progress
        self._trainer = progress.trainer
        self._state = state
        self._random_states = path

    def begin(self) -> contextlib.AbstractContextManager[object]:
        """Gives a context that lasts until training begins."""
        if not self._loads_late:
            self._load_model()
        return contextlib.nullcontext()

    def find_place(self, steps_per_epoch: int) -> None:
        plan = self._progress.plan
        epoch, steps = divmod(self.step, steps_per_epoch)
        if plan.batches_per_epoch is None and self._state.get("max_steps"):
            # Without a length, the Trainer counts each pass as a share of all the planned steps.
            epoch, share = divmod(self._state.get("epoch") or 0, 1)
            steps = round(share * self._state["max_steps"])
        plan.losses_from = self.step
        self._go_to(int(epoch), steps)

    def check_fits(self) -> None:
        """The Trainer checks its own files as it loads them."""

    def load_optimizer(self, natively: Callable[[], None]) -> None:
        if files.needs_own_routines(self._trainer) or self._progress.parts.are_sharded:
            natively()
        else:
            files.read_foreign_optimizer(self._trainer, self.path)

    def load_state(self) -> None:
        """The Trainer has just read its own file."""
        progress, saved = self._progress, self._state.get("stateful_callbacks") or {}
        progress.callbacks.load_state_dict(saved)
        if saved.get("TrainerControl", {}).get("args", {}).get("should_training_stop"):
            progress.plan.has_stopped = progress.callbacks.have_run_out_of_patience()

    def load_losses(self) -> None:
        """The Trainer's own files have none."""

    def find_best(self) -> contextlib.AbstractContextManager[object]:
        """Gives a context that lasts to the end of training."""
        if (best := self._state.get("best_model_checkpoint")) and not Path(best).is_dir():
            self._trainer.state.best_model_checkpoint = None
            self._replace_best(Path(best).name)
        return contextlib.nullcontext()

    def begin_epoch_again(self) -> None:
        """In mid-epoch, before the callbacks are told."""

    def finish_loading(self) -> None:
        """Comes last before anything that the first launch had not yet done."""
        if self._progress.is_done or not self._progress.data.current.batches:
            self._load_devices_random_states()
        elif not has_own_skip(self._trainer):
            self._progress.data.skip()

    def load_random_state(self) -> None:
        """When the Trainer would, which in mid-epoch is after it has fetched a step's batches."""
        self._load_devices_random_states()

    @property
    def _loads_late(self) -> bool:
        """The Trainer loads such a model by itself, once it has sharded it."""
        return bool(self._trainer.is_fsdp_enabled or self._trainer.is_deepspeed_enabled)

    def _load_model(self) -> None:
        self._trainer._load_from_checkpoint(str(self.path))

    def _load_devices_random_states(self) -> None:
        type(self._trainer)._load_rng_state(self._trainer, str(self._random_states))

    def _go_to(self, epoch: int, steps: int) -> None:
        """With the Trainer's own way of skipping batches."""
        steps = 0 if self._trainer.args.ignore_data_skip else steps
        self._progress.data.current = Pass(epoch, steps, steps * self._progress.plan.accumulation)

    def _replace_best(self, name: str) -> None:
        trainer, place = self._trainer, self._progress.output_dir / name
        if name == f"checkpoint-{self.step}" and trainer.args.should_save and not place.is_dir():
            copy_model(self.path, place)
        if place.is_dir():
            trainer.state.best_model_checkpoint = str(place)
        elif trainer.args.process_index == 0:
            warn(f"the best model so far was in {name}, which is gone; put it back at {place}")


class _ForeignResume(Resume):
    """From such a checkpoint in the job: an import, or a backup in the first format."""

    def __init__(self, progress: Progress, saved: Checkpoint, state: dict[str, Any]) -> None:
        super().__init__(progress, saved.path, state)
        self._finished_epoch = None
        if not any(saved.path.glob("rng_state*.pth")):
            self._finished_epoch = saved.epoch if saved.step is None else None
            self._random_states = saved.shard(self._trainer.args.process_index % saved.world_size)

    def _load_model(self) -> None:
        files.read_foreign_weights(self._trainer, self.path)

    def find_place(self, steps_per_epoch: int) -> None:
        super().find_place(steps_per_epoch)
        if self._progress.data.length is None and self._finished_epoch is not None:
            self._go_to(self._finished_epoch + 1, 0)


class _BackupResume(Resume):
    is_backed_up = True

    def __init__(self, progress: Progress, saved: Checkpoint, stored: Stored) -> None:
        super().__init__(progress, Path(), stored.shared["trainer_state"])
        self.owes_checkpoint = stored.shared["owes_checkpoint"]
        self._saved, self._stored, self._shared = saved, stored, stored.shared
        self._rank = self._trainer.args.process_index % saved.world_size
        self._own = stored.read_own(self._rank)
        self._layers = SavedLayers(self._trainer, self._shared["layers"])
        self._can_replay = False

    def begin(self) -> contextlib.AbstractContextManager[object]:
        if not self._stored.states:
            self.path, self._random_states = self._saved.path, self._saved.shard(self._rank)
            return super().begin()
        # The model waits for the optimizer, so that a `Mismatch` leaves it untouched.
        with contextlib.ExitStack() as stack:
            self.path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="epochd-")))
            files.write_state(self._state | {"log_history": []}, self.path)
            skip = functools.partial(_skip_loading, str(self.path))
            stack.enter_context(intercepting(self._trainer, _load_from_checkpoint=skip))
            if self._trainer.is_deepspeed_enabled:
                stack.enter_context(
                    intercepting(transformers.trainer, deepspeed_load_checkpoint=skip)
                )
            return stack.pop_all()

    def find_place(self, steps_per_epoch: int) -> None:
        progress, old = self._progress, Plan(**self._shared["plan"])
        plan, was = progress.plan, Pass(**self._own["data"]["passes"][-1])
        plan.losses_from, plan.has_stopped = old.losses_from, old.has_stopped
        # An early return becomes final when the program goes on to train that model further.
        plan.has_stopped |= self._saved.final and self._shared["has_returned_early"]
        if plan.batching == old.batching:
            plan.surplus_steps = old.surplus_steps
            is_left_to_trainer = self._trainer.args.ignore_data_skip or has_own_skip(self._trainer)
            self._can_replay = not (was.batches and is_left_to_trainer)
            if self._can_replay:
                progress.data.load_state_dict(self._own["data"])
            else:
                self._go_to(was.epoch, was.steps)
            return
        if self._trainer.args.process_index == 0 and plan.batching[:3] != old.batching[:3]:
            warn(
                f"the backup has batches of {old.batch_size}, {old.accumulation} to a step, on "
                f"{old.world_size} ranks; with others, training goes on from the nearest step"
            )
        samples = was.batches * old.batch_size * old.world_size
        steps = samples // plan.samples_per_step
        if plan.batches_per_epoch is None:
            self._go_to(was.epoch, min(steps, self.step))
            return
        if steps >= steps_per_epoch:
            was.epoch, steps = was.epoch + 1, 0
        self._go_to(was.epoch, steps)
        plan.surplus_steps = self.step - was.epoch * steps_per_epoch - progress.data.current.steps

    def check_fits(self) -> None:
        self._progress.parts.check_fits(self._shared)

    def load_optimizer(self, natively: Callable[[], None]) -> None:
        self._layers.load_optimizer(self._load_parts if self._stored.states else natively)
        # With larger steps, a new schedule might end before the steps already taken.
        if self._progress.plan.samples_per_step <= Plan(**self._shared["plan"]).samples_per_step:
            renew_settings(self._trainer.lr_scheduler, self._shared["scheduler_settings"])

    def load_state(self) -> None:
        vars(self._trainer.state).update(self._state)
        self._progress.callbacks.load_state_dict(self._own["callbacks"])

    def load_losses(self) -> None:
        trainer, own = self._trainer, self._own
        self._progress.loss = own["loss"]
        trainer._total_loss_scalar = own["logged_loss"]
        trainer._globalstep_last_logged = own["logged_step"]
        trainer.current_flos = own["flos"]
        if own["objective"] is not None:
            trainer.objective = own["objective"]

    def find_best(self) -> contextlib.AbstractContextManager[object]:
        progress, state = self._progress, self._trainer.state
        has_ended = self._saved.final and progress.is_done
        with contextlib.ExitStack() as stack:
            if self.owes_checkpoint and state.best_global_step == state.global_step:
                state.best_model_checkpoint = None
            elif state.best_model_checkpoint:
                best = SavedBest(progress, self._stored.read_best, self._saved.world_size)
                stack.enter_context(best.putting_back(has_ended=has_ended))
            if self._trainer.args.should_save and not has_ended:
                output.restore_mtimes(progress.output_dir, self._shared["ages"])
            return stack.pop_all()

    def begin_epoch_again(self) -> None:
        self._layers.begin_epoch_again()

    def finish_loading(self) -> None:
        self._layers.restore()
        # Again, since callbacks have been told once more that training or the epoch begins.
        self._progress.callbacks.load_state_dict(self._own["callbacks"])
        self._progress.evaluations.replay(self._own["evaluations"], self._trainer.eval_dataset)
        if self._can_replay and not self._progress.is_done:
            self._progress.data.replay()
        elif self._can_replay:
            self._progress.data.restore_generators()
        buffers = dict(self._trainer.model.named_buffers())
        with torch.no_grad():
            for name in buffers.keys() & self._own["buffers"].keys():
                buffers[name].copy_(self._own["buffers"][name])
        self._load_devices_random_states()
        set_random_state(self._own["random"])
        if not self._can_replay and self._progress.data.current.batches:
            self._progress.data.current.first = {}
            self._progress.data.begin_pass()
            super().finish_loading()

    def load_random_state(self) -> None:
        """After a replay `finish_loading` has done that, before those batches."""
        if not self._can_replay:
            self._load_devices_random_states()
            set_random_state(self._own["random"])

    def _load_parts(self) -> None:
        assert self._stored.states
        self._progress.parts.load_states(self._stored.states, self._shared, self._own)

    def _load_devices_random_states(self) -> None:
        if not self._stored.states:
            super()._load_devices_random_states()


def _skip_loading(path: str, load: Method, *arguments: object, **named: object) -> object:
    return None if path in arguments else load(*arguments, **named)


def open_backup(progress: Progress, saved: Checkpoint) -> Resume:
    if stored := open_stored(saved):
        return _BackupResume(progress, saved, stored)
    return _ForeignResume(progress, saved, output.require_state(saved))
