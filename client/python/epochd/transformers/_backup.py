"""What a backup holds, and how it is written and read.

    shared   `Parts`, the Trainer's state, `Plan`, what is frozen, and the optimizer's groups
    own      a rank's random states, place in the data, sum of losses and callbacks' state
    files    the best model so far, and those that describe the model, for an export

That is a snapshot. Only for a trainer that needs its own routines is it a Trainer checkpoint, with
the first in `epochd.pt`, and the others in each rank's shard.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.serialization import default_restore_location

from epochd._adapter.checks import check_version
from epochd._api.checkpoint import Checkpoint, names_in
from epochd._api.job import Job
from epochd._errors import Invalid
from epochd._torch_common.background import HeldSnapshot
from epochd._torch_common.devices import device_for
from epochd._torch_common.file_copies import Contents, FileCopies, restore_files
from epochd._torch_common.random_state import get_random_state
from epochd._torch_common.saved_states import SavedStates
from epochd._torch_common.schedulers import find_settings
from epochd._torch_common.snapshots import Snapshots, check_storable
from epochd.transformers import _files as files
from epochd.transformers import _output as output
from epochd.transformers._best import find_model_files
from epochd.transformers._description import Description
from epochd.transformers._layers import get_layers
from epochd.transformers._parts import State
from epochd.transformers._progress import Progress

# The first held only what the Trainer's own routines write.
FORMAT_VERSION = 2
STATE_NAME = "epochd.pt"
_RANK_NAME = "rank.pt"
_BEST_NAME = "best"
# From a backup to the optimizer's next step, the fence of its state, a callback hears of these.
_EVENTS_BEFORE_A_STEP = ("on_epoch_begin", "on_step_begin", "on_substep_end")


def _picklable(value: Any) -> object:  # noqa: ANN401
    """A log may hold anything, such as an open file. Only its text can be kept."""
    with contextlib.suppress(Invalid):
        check_storable(value, "a log")
        return value
    if isinstance(value, dict):
        return {key: _picklable(item) for key, item in value.items()}
    return [_picklable(item) for item in value] if isinstance(value, list) else repr(value)


class Writer:
    def __init__(self, progress: Progress, job: Job, snapshots: Snapshots) -> None:
        self._progress = progress
        self._trainer = progress.trainer
        self._job = job
        self._snapshots = snapshots
        self._best_files = FileCopies()
        self._description = Description({}, {})

    def begin(self) -> None:
        """Refuses what could not resume, however far off the first backup is."""
        self._progress.parts.check_can_be_saved()
        if not files.needs_own_routines(self._trainer):
            self._progress.parts.reserve(self._snapshots)
            if self._job.is_chief:
                self._description = Description.of(self._trainer)

    def write(self, *, owes_checkpoint: bool) -> HeldSnapshot | None:
        """Collective. If it `owes_checkpoint`, the Trainer's own of this step is yet to come."""
        epoch, step = self._progress.position
        if files.needs_own_routines(self._trainer):
            self._write_files(epoch, step)
            return None

        def get_states() -> tuple[State, State]:
            shared, own = self._progress.parts.get_states()
            return shared | self._get_shared(owes_checkpoint=owes_checkpoint), own | self._get_own()

        return self._snapshots.save(
            epoch,
            step,
            get_states,
            steady=[self._progress.parts.optimizer] if self._is_optimizer_left_alone() else [],
            get_files=lambda: self._description.files,
            get_own_files=lambda: self._read_best(owes_checkpoint=owes_checkpoint),
            hold=owes_checkpoint,
        )

    def _is_optimizer_left_alone(self) -> bool:
        return not (
            # It steps within `training_step`, and may move the state to and from the CPU.
            self._trainer.is_deepspeed_enabled
            or files.overrides(self._trainer, ["training_step"])
            or self._progress.callbacks.has_foreign(*_EVENTS_BEFORE_A_STEP)
        )

    def _write_files(self, epoch: int, step: int | None) -> None:
        with self._job.backup(epoch, step=step) as backup:
            files.write_with_own_routines(self._trainer, backup.path)
            self._trainer._save_rng_state(str(backup.shard()))
            torch.save(self._get_own(), backup.shard() / _RANK_NAME)
            restore_files(self._read_best(owes_checkpoint=False), backup.shard() / _BEST_NAME)
            if self._job.is_chief:
                shared = self._get_shared(owes_checkpoint=False)
                files.write_state(shared["trainer_state"], backup.path)
                torch.save(shared, backup.path / STATE_NAME)

    def _read_best(self, *, owes_checkpoint: bool) -> dict[str, Contents]:
        state = self._trainer.state
        is_owed = owes_checkpoint and state.best_global_step == state.global_step
        best = None if is_owed else state.best_model_checkpoint
        return self._best_files.read(find_model_files(Path(best), self._job.rank) if best else {})

    def _get_shared(self, *, owes_checkpoint: bool) -> State:
        progress, trainer = self._progress, self._trainer
        if not self._job.is_chief:
            return {}
        state = vars(trainer.state) | {
            "stateful_callbacks": progress.callbacks.as_the_trainer_writes()
        }
        return {
            "version": FORMAT_VERSION,
            "trainer_state": _picklable(state),
            "plan": dataclasses.asdict(progress.plan),
            "has_returned_early": progress.has_returned_early,
            "owes_checkpoint": owes_checkpoint,
            "layers": get_layers(trainer, progress.groups_before_epoch),
            "scheduler_settings": find_settings(trainer.lr_scheduler),
            "ages": output.read_mtimes(progress.output_dir),
            "description": self._description.facts,
        }

    def _get_own(self) -> State:
        progress, trainer = self._progress, self._trainer
        has_own_buffers = trainer.args.ddp_broadcast_buffers is False or progress.parts.are_sharded
        return {
            "random": get_random_state(),
            "data": progress.data.state_dict(),
            "evaluations": progress.evaluations.state_dict(),
            "callbacks": progress.callbacks.state_dict(),
            "buffers": dict(trainer.model.named_buffers()) if has_own_buffers else {},
            "loss": progress.loss,
            "logged_loss": trainer._total_loss_scalar,
            "logged_step": trainer._globalstep_last_logged,
            "flos": trainer.current_flos,
            "objective": getattr(trainer, "objective", None),
        }


@dataclasses.dataclass
class Stored:
    shared: State
    # Both take a rank.
    read_own: Callable[[int], State]
    read_best: Callable[[int], dict[str, Contents]]
    # None where the Trainer's own routines wrote the parts.
    states: SavedStates | None


def _load(path: Path) -> Any:  # noqa: ANN401
    def place(storage: Any, origin: str) -> Any:  # noqa: ANN401
        return default_restore_location(storage, str(device_for(torch.device(origin))))  # type: ignore[no-untyped-call]

    return torch.load(path, map_location=place, weights_only=False)


def open_stored(saved: Checkpoint) -> Stored | None:
    """None unless `Writer` wrote it."""
    if states := SavedStates.of(saved):
        stored = Stored(
            states.shared(), lambda rank: states.own(rank, place=True), states.own_files, states
        )
    elif STATE_NAME in names_in(saved):
        stored = Stored(
            _load(saved.path / STATE_NAME),
            lambda rank: _load(saved.shard(rank) / _RANK_NAME),
            lambda rank: FileCopies().read(output.list_files(saved.shard(rank) / _BEST_NAME)),
            None,
        )
    else:
        return None
    if not (isinstance(stored.shared, dict) and "trainer_state" in stored.shared):
        return None
    check_version(saved, stored.shared, FORMAT_VERSION)
    return stored
