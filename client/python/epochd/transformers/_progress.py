"""How far a call of `train` has come."""

import dataclasses
from pathlib import Path

import torch
from transformers import Trainer

from epochd._torch_common.prepared_loaders import Data
from epochd.transformers._callbacks import Callbacks
from epochd.transformers._data import Evaluations
from epochd.transformers._parts import Parts


@dataclasses.dataclass
class Plan:
    """How the data is cut into steps, and what the Trainer's state does not say of the run."""

    batch_size: int
    # Ranks that get the same batches, as under tensor parallelism, count as one.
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

    def __init__(self, trainer: Trainer, trial: object, batch_size: int) -> None:
        self.trainer = trainer
        self.trial = trial
        self.output_dir = Path(trainer._get_output_dir(trial))
        self.batch_size = batch_size
        self.parts = Parts(trainer)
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
