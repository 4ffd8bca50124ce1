"""What a backup of a fit holds, how it is written, and how Lightning is made to load it.

trainer.ckpt   the chief's: a Lightning checkpoint, with more under the key "epochd"
best-*         the chief's: the best file of each ModelCheckpoint
rank.pt        in each shard: what differs from rank to rank
"""

import contextlib
import enum
from collections.abc import Callable
from pathlib import Path

import torch

from epochd._adapter.checks import check_version
from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job
from epochd._errors import Invalid
from epochd.lightning import _extra_state, _layers
from epochd.lightning._base import State, Trainer, Wrappers, callbacks_of
from epochd.lightning._checkpoint_files import CheckpointFiles, Place
from epochd.lightning._data import DataOrder
from epochd.lightning._metrics import get_metrics, set_metrics
from epochd.lightning._optimizers import Optimizers
from epochd.lightning._progress import Progress

FORMAT_VERSION = 2

_TRAINER_FILE = "trainer.ckpt"
_RANK_FILE = "rank.pt"


class Point(enum.Enum):
    """Where in Lightning's loops a backup is taken, and a resume goes on."""

    BEFORE_VALIDATION = "after a batch, before any validation"
    BETWEEN_BATCHES = "between batches"
    BETWEEN_EPOCHS = "between epochs"
    END = "after on_train_end"

    @property
    def is_in_epoch(self) -> bool:
        return self in (Point.BEFORE_VALIDATION, Point.BETWEEN_BATCHES)


def _load(path: Path) -> State:
    # Hyperparameters may be any objects, and the file is this user's own.
    loaded: State = torch.load(path, map_location="cpu", weights_only=False)
    return loaded


class Writer:
    def __init__(
        self,
        trainer: Trainer,
        job: Job,
        progress: Progress,
        order: DataOrder,
        optimizers: Optimizers,
        files: list[CheckpointFiles],
    ) -> None:
        self._trainer = trainer
        self._job = job
        self._progress = progress
        self._order = order
        self._optimizers = optimizers
        self._files = files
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
        parts = {"data loaders' state": self._order.state(in_epoch=True)}
        # The program's own hooks may need more of an epoch than they have had.
        with contextlib.suppress(Exception):
            parts |= self._dump()
        callbacks = {f"callback {key}": each for key, each in parts.pop("callbacks", {}).items()}
        _extra_state.check_can_be_saved(parts | callbacks)

    def write(self, epoch: int, step: int | None, point: Point) -> None:
        trainer, checkpoint = self._trainer, self._dump()
        own = {
            "version": FORMAT_VERSION,
            "point": point.name,
            "progress": self._progress.state(),
            "data": self._order.state(in_epoch=point.is_in_epoch),
            "metrics": get_metrics(trainer),
            "gradients": _extra_state.get_gradients(trainer) if point.is_in_epoch else {},
            "differences": _extra_state.get_differences(trainer, checkpoint),
        }
        with self._job.backup(epoch, step=step) as backup:
            if self._job.is_chief:
                for files in self._files:
                    files.copy_best(backup.path, has_ended=point is Point.END)
                checkpoint["epochd"] = {
                    "common": _extra_state.get_common(trainer),
                    "layers": _layers.get_layers(trainer),
                    "optimizers": self._optimizers.state(),
                    "names_taken": {files.key: files.count for files in self._files},
                }
                torch.save(checkpoint, backup.path / _TRAINER_FILE)
            torch.save(own, backup.shard() / _RANK_FILE)

    def _dump(self) -> State:
        # Not save_checkpoint, whose barrier a chief that fails to write would miss.
        checkpoint: State = self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        return checkpoint


class Resume:
    """One rank's view of a backup that this adapter wrote."""

    def __init__(
        self, trainer: Trainer, saved: Checkpoint, own: State, files: list[CheckpointFiles]
    ) -> None:
        check_version(saved, own, FORMAT_VERSION)
        self._trainer = trainer
        self._saved = saved
        self._own = own if own["version"] > 1 else _upgrade(trainer, own, saved)
        self._files = files
        self._places: dict[str, Place] | None = None
        self._checkpoint: State | None = None
        self._extras: State = {}
        self.point = Point[self._own["point"]]
        self.progress: State = self._own["progress"]
        # The program has moved on to another stage, so this one stops where it did then.
        self.is_closed = saved.final and self.progress.get("returned_early", False)
        if self.is_closed:
            self.progress |= {"should_stop": True, "stopped_early": True}
        self.data: State = self._own["data"]

    @classmethod
    def of(
        cls, trainer: Trainer, job: Job, saved: Checkpoint, files: list[CheckpointFiles]
    ) -> "Resume | None":
        """None if something else wrote it."""
        if not (saved.path / _TRAINER_FILE).exists():
            return None
        try:
            path = saved.shard(job.rank % saved.world_size) / _RANK_FILE
        except Invalid:
            return None
        return cls(trainer, saved, _load(path), files) if path.exists() else None

    def read(self) -> State:
        if self._checkpoint is None:
            self._checkpoint = _load(self._saved.path / _TRAINER_FILE)
        return self._checkpoint

    def start(self, resume_start: Callable[[str], None]) -> None:
        """Gives Lightning the checkpoint, past any plug-in, since none wrote it."""
        with Wrappers() as wrappers:
            wrappers.wrap(self._trainer.strategy, "load_checkpoint", lambda *_, **__: self._take())
            resume_start(str(self._saved.path / _TRAINER_FILE))

    def lacks_layers(self) -> bool:
        """Whether the backup has parameters that `on_train_start` is yet to make."""
        live = _layers.parameter_names(self._trainer.lightning_module)
        return bool(self._extras) and not live.issuperset(self._extras["layers"]["parameters"])

    @property
    def optimizers(self) -> State | None:
        """Once it has started. Format 1 has none."""
        return self._extras.get("optimizers")

    def load_again(self, optimizers: Optimizers) -> None:
        """Undoes what the hooks at the start have changed, and adds what Lightning leaves out."""
        trainer, connector = self._trainer, self._trainer._checkpoint_connector
        if self._extras:
            optimizers.arrange(self._extras["optimizers"]["layout"])
        self.start(connector.restore)
        if self._extras:
            optimizers.renew_settings(self._extras["optimizers"])
            _layers.set_pruning(trainer, self._extras["layers"])
            _extra_state.set_common(trainer, self._extras["common"])
            _extra_state.set_gradients(trainer.lightning_module, self._own["gradients"])
            set_metrics(trainer, self._own["metrics"])

    def _take(self) -> State:
        """Each load gets a copy of its own, since hooks may change it."""
        trainer, checkpoint, self._checkpoint = self._trainer, self.read(), None
        self._extras = checkpoint.pop("epochd", {})
        _extra_state.set_differences(checkpoint, self._own["differences"])
        checkpoint["loops"]["fit_loop"]["state_dict"].pop("combined_loader", None)
        if self._extras:
            layers = self._extras["layers"]
            for key in checkpoint.keys() & {"state_dict", "current_model_state"}:
                _layers.match(trainer.lightning_module, checkpoint[key], layers)
        self._update_best_models(checkpoint["callbacks"])
        _restart_clocks(trainer, checkpoint["callbacks"])
        return checkpoint

    def _update_best_models(self, states: State) -> None:
        known = [files for files in self._files if files.key in states]
        if self._places is None:
            counts, has_ended = self._extras.get("names_taken", {}), self.point is Point.END
            places = {
                files.key: files.resume(
                    states[files.key], self._saved.path, counts.get(files.key, 0), has_ended
                )
                for files in (known if self._trainer.is_global_zero else ())
            }
            self._places = self._trainer.strategy.broadcast(places)
        for files in known:
            files.update_state(states[files.key], *self._places[files.key])


def _restart_clocks(trainer: Trainer, states: State) -> None:
    """A time limit that has run out would end each later launch before its first step."""
    for timer in callbacks_of(trainer, "Timer"):
        elapsed = states.get(timer.state_key, {}).get("time_elapsed", {})
        if timer._duration is not None and elapsed.get("train", 0) >= timer._duration:
            elapsed["train"] = 0


def _upgrade(trainer: Trainer, own: State, saved: Checkpoint) -> State:
    """From format 1, which has the default generators' states and the stateful loaders' only."""
    seeds = {name: {"default": state, "own": {}} for name, state in own["seeds"].items()}
    loaders = own["loaders"].get("combined_loader", [])
    data = {
        "made": {"train": {"epoch": saved.epoch, "random": seeds["fit"]}},
        "random": {"default": own["random"], "own": {}},
        "loaders": loaders,
        "is_one_behind": False,
    }
    if own["progress"]:
        batches = own["progress"]["current"]["completed"]
        # The first epoch's iterator came with the loaders.
        is_first = saved.epoch == 0
        data |= {
            "opening": {"random": seeds["fit" if is_first else "epoch"], "is_first": is_first},
            "fetches": batches,
            "fetched": batches,
            "noted": {0: {"torch": own["seeds"]["epoch"]["torch"].numpy().tobytes()}}
            if is_first
            else {},
            "length": None,
            "exhausted": None,
            "ahead": [],
        }
    stopped_early = own["should_stop"] and bool(trainer.early_stopping_callbacks)
    return {
        "point": (Point.BETWEEN_BATCHES if own["progress"] else Point.BETWEEN_EPOCHS).name,
        "progress": {"raw_steps": 0, "should_stop": stopped_early, "stopped_early": stopped_early},
        "data": data,
        "differences": {},
    }
