"""How far a call of `train` has come, and its backup.

The chief's directory is a Trainer checkpoint, with three additions:

    epochd.json   the format's version, `Plan`, what is frozen, and the optimizer's groups
    epochd.pt     the Trainer's state as it was, whatever types its logs have
    best/         the model of the best checkpoint so far

Each rank's shard has `rank.pt`: its random states, its place in the data, its sum of losses and
its callbacks' state.
"""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer

from epochd._api.backup import Backup
from epochd._errors import Invalid
from epochd._torch_common.prepared_loaders import Data
from epochd._torch_common.random_state import get_random_state
from epochd._torch_common.schedulers import find_settings
from epochd.transformers import _files as files
from epochd.transformers import _output as output
from epochd.transformers._callbacks import Callbacks
from epochd.transformers._data import Evaluations
from epochd.transformers._layers import get_layers

# The first had no document, and held only what the Trainer's own routines write.
FORMAT_VERSION = 2
DOCUMENT_NAME = "epochd.json"
STATE_NAME = "epochd.pt"
BEST_NAME = "best"
RANK_NAME = "rank.pt"


@dataclasses.dataclass
class Plan:
    """How the data is cut into steps, and what the Trainer's state does not say of the run."""

    batch_size: int
    world_size: int
    accumulation: int
    # None for a dataset without a length.
    batches_per_epoch: int | None
    # The steps taken, less those that the same data would take as it is cut now.
    surplus_steps: int = 0
    # The step from which the sum of losses counts.
    losses_from: int = 0
    # Early stopping has ended training, or the data has run out.
    has_stopped: bool = False

    @property
    def samples_per_step(self) -> int:
        return self.batch_size * self.world_size * self.accumulation

    @property
    def batching(self) -> tuple[int, int, int, int | None]:
        return self.batch_size, self.world_size, self.accumulation, self.batches_per_epoch


class Progress:
    # These two are known once the Trainer has made its loader.
    plan: Plan
    data: Data

    def __init__(self, trainer: Trainer, output_dir: Path, batch_size: int) -> None:
        self.trainer = trainer
        self.output_dir = output_dir
        self.batch_size = batch_size
        self.callbacks = Callbacks(trainer)
        self.evaluations = Evaluations(trainer)
        self.has_returned_early = False
        self.groups_before_epoch = 0
        # Since the last log.
        self.loss = torch.zeros(())

    @property
    def is_done(self) -> bool:
        state = self.trainer.state
        return bool(
            self.plan.has_stopped
            or state.global_step >= state.max_steps
            or self.data.current.epoch >= state.num_train_epochs
        )

    @property
    def is_pass_over(self) -> bool:
        length = self.plan.batches_per_epoch
        is_read = length is not None and self.data.current.batches >= length
        return bool(is_read or self.trainer.control.should_epoch_stop)

    @property
    def position(self) -> tuple[int, int | None]:
        current = self.data.current
        if current.steps or not current.epoch:
            return current.epoch, max(self.trainer.state.global_step - 1, 0)
        return current.epoch - 1, None

    def check_can_be_saved(self) -> None:
        trainer = self.trainer
        extras = [each for each in trainer.model.state_dict().values() if not torch.is_tensor(each)]
        files.check_pickling(extras, "the model's extra state")
        groups = [group | {"params": []} for group in trainer.optimizer.param_groups]
        files.check_pickling(groups, "the optimizer")
        files.check_pickling(trainer.lr_scheduler.state_dict(), "the scheduler's state")

    def write(self, backup: Backup) -> None:
        """Collective."""
        trainer = self.trainer
        has_own_routines = files.needs_own_routines(trainer)
        if has_own_routines:
            files.write_with_own_routines(trainer, backup.path)
        self._write_shard(backup.shard())
        if trainer.args.process_index != 0:
            return
        if not has_own_routines:
            files.write(trainer, backup.path)
        self._write_state(backup.path)
        if (best := trainer.state.best_model_checkpoint) and Path(best).is_dir():
            output.copy_model(Path(best), backup.path / BEST_NAME)
        document = {
            "version": FORMAT_VERSION,
            "plan": vars(self.plan),
            "has_own_routines": has_own_routines,
            "has_returned_early": self.has_returned_early,
            "layers": get_layers(trainer, self.groups_before_epoch),
            "scheduler_settings": find_settings(trainer.lr_scheduler),
            "ages": output.read_mtimes(self.output_dir),
        }
        (backup.path / DOCUMENT_NAME).write_text(json.dumps(document))

    def _write_shard(self, path: Path) -> None:
        trainer = self.trainer
        # For the devices that only the Trainer knows, such as XLA's.
        trainer._save_rng_state(str(path))
        has_own_buffers = trainer.args.ddp_broadcast_buffers is False
        own = {
            "random": get_random_state(),
            "data": self.data.state_dict(),
            "evaluations": self.evaluations.state_dict(),
            "callbacks": self.callbacks.state_dict(),
            "buffers": dict(trainer.model.named_buffers()) if has_own_buffers else {},
            "loss": self.loss,
            "logged_loss": trainer._total_loss_scalar,
            "logged_step": trainer._globalstep_last_logged,
            "flos": trainer.current_flos,
            "objective": getattr(trainer, "objective", None),
        }
        torch.save(own, path / RANK_NAME)

    def _write_state(self, path: Path) -> None:
        state = self.trainer.state
        stateful = self.callbacks.as_the_trainer_writes()
        files.write_state(dataclasses.replace(state, stateful_callbacks=stateful), path)
        torch.save(_picklable(vars(state) | {"stateful_callbacks": {}}), path / STATE_NAME)


def _picklable(value: Any) -> object:  # noqa: ANN401
    """A log may hold anything, such as an open file. Only its text can be kept."""
    with contextlib.suppress(Invalid):
        files.check_pickling(value, "a log")
        return value
    if isinstance(value, dict):
        return {key: _picklable(item) for key, item in value.items()}
    return [_picklable(item) for item in value] if isinstance(value, list) else repr(value)
