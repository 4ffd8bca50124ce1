"""What a backup of a fit holds, and how it is made. `_resume` loads it.

shared   Lightning's checkpoint, with more under the key "epochd"
own      what differs from rank to rank
files    the best file of each ModelCheckpoint; of a sharded one, each rank has those that it wrote
"""

import contextlib
import enum
import functools

from epochd._api.job import Job
from epochd._torch_common.snapshots import Snapshots, check_storable
from epochd.lightning import _extra_state, _layers
from epochd.lightning._attributes import Attributes
from epochd.lightning._base import State, Trainer, Wrappers, callbacks_of
from epochd.lightning._best_copy import Copy
from epochd.lightning._checkpoint_files import CheckpointFiles
from epochd.lightning._checkpoint_writes import CheckpointWrites
from epochd.lightning._data import DataOrder
from epochd.lightning._metrics import get_metrics, has_group_sums
from epochd.lightning._optimizers import Optimizers
from epochd.lightning._progress import Progress
from epochd.lightning._sharding import Whole

FORMAT_VERSION = 2


class Point(enum.Enum):
    """Where in Lightning's loops a backup is taken, and a resume goes on."""

    BEFORE_VALIDATION = "after a batch, before any validation"
    BETWEEN_BATCHES = "between batches"
    BETWEEN_EPOCHS = "between epochs"
    END = "after on_train_end"

    @property
    def is_in_epoch(self) -> bool:
        return self in (Point.BEFORE_VALIDATION, Point.BETWEEN_BATCHES)


class Parts:
    """What follows a fit, so that a backup can hold it."""

    def __init__(
        self, trainer: Trainer, job: Job, sharding: Whole, snapshots: Snapshots, wrappers: Wrappers
    ) -> None:
        self.sharding = sharding
        self.order = DataOrder(trainer, wrappers)
        self.progress = Progress(trainer, wrappers)
        self.optimizers = Optimizers(trainer)
        self.attributes = Attributes(trainer)
        self.files = [
            CheckpointFiles(trainer, callback, job, wrappers)
            for callback in callbacks_of(trainer, "ModelCheckpoint")
        ]
        self.writes = CheckpointWrites(trainer, self.files, snapshots.background, wrappers)


class Writer:
    def __init__(self, trainer: Trainer, job: Job, parts: Parts, snapshots: Snapshots) -> None:
        self._trainer = trainer
        self._job = job
        self._parts = parts
        self._snapshots = snapshots
        self._layers: set[str] | None = None

    def note_layers(self) -> None:
        """After `on_train_start`: these are the parameters that a resume can load."""
        self._layers = _layers.parameter_names(self._trainer.lightning_module)

    def check_once(self) -> None:
        """Refuses a fit that could not resume, however far off its first backup is."""
        if self._layers is None:
            return
        _layers.check_none_added(self._trainer, self._layers)
        self._layers = None
        parts = {"data loaders' state": self._parts.order.state(in_epoch=True)}
        # The program's own hooks may need more of an epoch than they have had.
        with contextlib.suppress(Exception):
            parts |= self._parts.sharding.dump()[0]
        callbacks = {f"callback {key}": each for key, each in parts.pop("callbacks", {}).items()}
        for name, part in (parts | callbacks).items():
            check_storable(part, f"this fit's {name}")

    def find_obstacle(self) -> str | None:
        """Why this rank might not resume exactly from here, in mid-epoch."""
        if lost := self._parts.attributes.find_changed()[1]:
            return f"{lost[0]} changes within an epoch, and cannot be saved"
        if has_group_sums(self._trainer):
            return "a metric is summed with a sync_dist_group"
        return self._parts.order.find_obstacle()

    def write(self, epoch: int, step: int | None, point: Point) -> None:
        writes, copy_best = self._parts.writes, functools.partial(self._copy_best, point)
        has_share = self._parts.sharding.is_sharded and not self._job.is_chief
        held = self._snapshots.save(
            epoch,
            step,
            functools.partial(self._get_states, point),
            get_files=copy_best,
            get_own_files=copy_best if has_share else dict,
            hold=bool(writes.deferred),
        )
        for files in self._parts.files:
            files.note_backup()
        if held:
            writes.start(held)

    def _get_states(self, point: Point) -> tuple[State, State]:
        trainer, parts = self._trainer, self._parts
        checkpoint, shared_shards, own_shards = parts.sharding.dump()
        own = {
            "version": FORMAT_VERSION,
            "differences": _extra_state.get_differences(trainer, checkpoint),
            "point": point.name,
            "progress": parts.progress.state(),
            "data": parts.order.state(in_epoch=point.is_in_epoch),
            "metrics": get_metrics(trainer),
            "gradients": _extra_state.get_gradients(trainer) if point.is_in_epoch else {},
            "attributes": parts.attributes.find_changed()[0] if point.is_in_epoch else {},
            "sharding": own_shards,
        }
        checkpoint["epochd"] = {
            "strategy": parts.sharding.name,
            "sharding": shared_shards,
            "common": _extra_state.get_common(trainer),
            "layers": _layers.get_layers(trainer),
            "optimizers": parts.optimizers.state(),
            "names_taken": {files.key: files.count for files in parts.files},
            "changes": parts.writes.deferred,
        }
        return checkpoint, own

    def _copy_best(self, point: Point) -> Copy:
        deferred, has_ended = self._parts.writes.deferred, point is Point.END
        return {
            files.copy_name + rest: contents
            for files in self._parts.files
            for rest, contents in files.copy_best(deferred, has_ended=has_ended).items()
        }
