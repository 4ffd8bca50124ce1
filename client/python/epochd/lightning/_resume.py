"""Has Lightning load a backup, and adds what it leaves out."""

from collections.abc import Callable
from pathlib import Path

import torch

from epochd._adapter.checks import check_version
from epochd._api.checkpoint import Checkpoint, names_in
from epochd._errors import Invalid
from epochd._torch_common.saved_states import SavedStates
from epochd.lightning import _best_copy, _extra_state, _layers
from epochd.lightning._backup import FORMAT_VERSION, Parts, Point
from epochd.lightning._base import State, Trainer, Wrappers, callbacks_of
from epochd.lightning._checkpoint_files import CheckpointFiles, Place
from epochd.lightning._checkpoint_writes import tell_loggers
from epochd.lightning._metrics import set_metrics
from epochd.lightning._sharding import Whole

# Format 1 is these files, of the chief and of each rank.
TRAINER_FILE = "trainer.ckpt"
_RANK_FILE = "rank.pt"


def _load(path: Path) -> State:
    # Hyperparameters may be any objects, and the file is this user's own.
    loaded: State = torch.load(path, map_location="cpu", weights_only=False)
    return loaded


def read_own(states: SavedStates, rank: int, *, place: bool = False) -> State:
    own = states.own(rank, place=place)
    if isinstance(own, dict) and "version" in own:
        check_version(states.checkpoint, own, FORMAT_VERSION)
        if "point" in own:
            return own
    raise Invalid(f"checkpoint {states.checkpoint.id} is another adapter's, and not Lightning's")


class Resume:
    """One rank's view of a backup that this adapter wrote."""

    def __init__(
        self,
        trainer: Trainer,
        parts: Parts,
        saved: Checkpoint,
        states: SavedStates | None,
        own: State,
    ) -> None:
        self._trainer = trainer
        self._parts = parts
        self._saved = saved
        self._states = states
        self._own = own
        self._places: dict[str, Place] | None = None
        self._checkpoint: State | None = None
        self._extras: State = {}
        self.point = Point[own["point"]]
        self.progress: State = own["progress"]
        # The program has moved on to another stage, so this one stops where it did then.
        self.is_closed = saved.final and self.progress.get("returned_early", False)
        if self.is_closed:
            self.progress |= {"should_stop": True, "stopped_early": True}
        self.data: State = own["data"]

    @classmethod
    def of(cls, trainer: Trainer, parts: Parts, saved: Checkpoint) -> "Resume | None":
        """None if it was imported."""
        rank = trainer.global_rank % saved.world_size
        if states := SavedStates.of(saved):
            return cls(trainer, parts, saved, states, read_own(states, rank, place=True))
        if TRAINER_FILE not in names_in(saved):
            return None
        try:
            path = saved.shard(rank) / _RANK_FILE
        except Invalid:
            return None
        if not path.exists():
            return None
        check_version(saved, own := _load(path), 1)
        return cls(trainer, parts, saved, None, _upgrade(trainer, own, saved))

    def read(self) -> State:
        if self._checkpoint is None:
            states = self._states
            self._checkpoint = states.shared() if states else _load(self._saved.path / TRAINER_FILE)
        return self._checkpoint

    def start(self, resume_start: Callable[[str], None]) -> None:
        """Gives Lightning the checkpoint, past any plug-in, since none wrote it."""
        with Wrappers() as wrappers:
            wrappers.wrap(self._trainer.strategy, "load_checkpoint", lambda *_, **__: self._take())
            resume_start(f"epochd-backup-{self._saved.id}")

    def lacks_layers(self) -> bool:
        """Whether the backup has parameters that `on_train_start` is yet to make."""
        live = _layers.parameter_names(self._trainer.lightning_module)
        return bool(self._extras) and not live.issuperset(self._extras["layers"]["parameters"])

    @property
    def optimizers(self) -> State | None:
        """Once it has started. Format 1 has none."""
        return self._extras.get("optimizers")

    def load_again(self) -> None:
        """Undoes what the hooks at the start have changed, and adds what Lightning leaves out."""
        trainer, optimizers = self._trainer, self._parts.optimizers
        if self._extras:
            optimizers.arrange(self._extras["optimizers"]["layout"])
        self.start(trainer._checkpoint_connector.restore)
        if not self._extras:
            return
        optimizers.renew_settings(self._extras["optimizers"])
        _layers.set_pruning(trainer, self._extras["layers"])
        _extra_state.set_common(trainer, self._extras["common"])
        if not self._parts.sharding.is_sharded or self._saved.world_size == trainer.world_size:
            _extra_state.set_gradients(trainer.lightning_module, self._own["gradients"])
        set_metrics(trainer, self._own["metrics"])
        for files in self._parts.files if trainer.is_global_zero else ():
            # The launch that made the backup may not have got to that.
            if any(change["owner"] == files.key for change in self._extras["changes"]):
                tell_loggers(trainer, files.callback)

    def set_attributes(self) -> None:
        """After the loaders have been read again, which may change them."""
        self._parts.attributes.restore(self._own.get("attributes", {}))

    def _take(self) -> State:
        """Each load gets a copy of its own, since hooks may change it."""
        trainer, checkpoint, self._checkpoint = self._trainer, self.read(), None
        extras, sharding = checkpoint.get("epochd", {}), self._parts.sharding
        if (strategy := extras.get("strategy", Whole.name)) != sharding.name:
            raise Invalid(
                f"the backup is of {strategy}, and this fit has {sharding.name}; launch as before, "
                "or give ckpt_path an export from epochd.lightning.export, with fresh=True"
            )
        _extra_state.set_differences(checkpoint, self._own["differences"])
        checkpoint["loops"]["fit_loop"]["state_dict"].pop("combined_loader", None)
        if self._states:
            for key in checkpoint.keys() & {"state_dict", "current_model_state"}:
                _layers.match(trainer.lightning_module, checkpoint[key], extras["layers"])
            sharding.prepare(checkpoint, extras["sharding"], self._own["sharding"], self._states)
        self._extras = checkpoint.pop("epochd", {})
        self._update_best_models(checkpoint["callbacks"])
        _restart_clocks(trainer, checkpoint["callbacks"])
        return checkpoint

    def _update_best_models(self, states: State) -> None:
        trainer = self._trainer
        known = [files for files in self._parts.files if files.key in states]
        if self._places is None:
            chiefs = known if trainer.is_global_zero else ()
            places = {files.key: self._place_files(files, states[files.key]) for files in chiefs}
            self._places = places = trainer.strategy.broadcast(places)
            self._put_shares({files.copy_name: places[files.key][1] for files in known})
        for files in known:
            files.update_state(states[files.key], *self._places[files.key])

    def _place_files(self, files: CheckpointFiles, state: State) -> Place:
        return files.resume(
            state,
            self._states.files(files.copy_name) if self._states else {},
            [each for each in self._extras.get("changes", ()) if each["owner"] == files.key],
            self._extras.get("names_taken", {}).get(files.key, 0),
            has_ended=self.point is Point.END,
        )

    def _put_shares(self, bests: dict[str, str]) -> None:
        """Of a sharded best model, each rank has saved the files that it wrote."""
        if not (self._states and self._parts.sharding.is_sharded):
            return
        rank, ranks = self._trainer.global_rank, self._trainer.world_size
        for saved_rank in range(rank, self._saved.world_size, ranks):
            for name, contents in self._states.own_files(saved_rank).items():
                copy_name, slash, rest = name.partition("/")
                if copy_name in bests:
                    _best_copy.put({slash + rest: contents}, bests[copy_name])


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
