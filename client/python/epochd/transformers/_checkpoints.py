"""The Trainer's own checkpoints, written from a backup's snapshot while training goes on.

1. Where the Trainer would write one, `postpone` does only its bookkeeping.
2. The backup of that step follows at once, and says that it owes the checkpoint.
3. On a thread, the chief writes the files from that snapshot, renames their directory into place,
   and rotates the older ones. The next backup waits for that, and so do the program's callbacks.

So a backup that owes one is the only kind that may lack it, and a resume writes that one again.
"""

import copy
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object  # type: ignore[import-untyped]
from transformers import PreTrainedModel, TrainerState, trainer_utils
from transformers.trainer import TRAINER_STATE_NAME

from epochd._adapter.patches import Method
from epochd._torch_common.background import BackgroundWrite, HeldSnapshot
from epochd._torch_common.random_state import get_random_state
from epochd.transformers import _files as files
from epochd.transformers._description import find_processor
from epochd.transformers._parts import State
from epochd.transformers._progress import Progress

_DRAFT_NAME = ".epochd-checkpoint"
_SAVERS = (
    "_save_checkpoint",
    "save_model",
    "_save",
    "_save_optimizer_and_scheduler",
    "_save_scaler",
    "_save_rng_state",
)
# The program may cause these on one rank alone, where the ranks cannot meet.
_LOCAL_EVENTS = ("on_log", "on_prediction_step")
# Loggers whose `on_save` reads the files only if they were told to upload them.
_UPLOADS: dict[str, Callable[[Any], bool]] = {
    "WandbCallback.on_save": lambda logger: logger._log_model == "checkpoint",
    "MLflowCallback.on_save": lambda logger: logger._initialized and logger._log_artifacts,
    "TrackioCallback.on_save": lambda _: False,
}


def _may_read_files(callback: Any) -> bool:  # noqa: ANN401
    uploads = _UPLOADS.get(getattr(callback.on_save, "__qualname__", ""))
    return (
        not uploads
        or not callback.on_save.__module__.startswith("transformers.")
        or uploads(callback)
    )


def _reads_live_weights(model: Any) -> bool:  # noqa: ANN401
    """Whether `save_pretrained` would, whatever state it is given."""
    method = getattr(model, "save_pretrained", None)
    return bool(
        (method and getattr(method, "__module__", "") != "transformers.modeling_utils")
        or any(getattr(model, name, None) for name in ("hf_quantizer", "peft_config"))
        or {"cpu", "disk"} & set(getattr(model, "hf_device_map", {}).values())
    )


def _set_apart(trainer: Any) -> Any:  # noqa: ANN401
    """A copy to save with, which has the model's configuration of this moment and no tokenizer."""
    apart = copy.copy(trainer)
    apart.processing_class = apart.data_collator = None
    if isinstance(model := getattr(trainer.model, "_orig_mod", trainer.model), PreTrainedModel):
        apart.model = copy.copy(model)
        for name in vars(model).keys() & {"config", "generation_config"}:
            setattr(apart.model, name, copy.deepcopy(getattr(model, name)))
    return apart


def _publish(draft: Path, checkpoint: Path) -> None:
    """A directory that is there already may hold what a callback has put in it."""
    if not checkpoint.exists():
        draft.rename(checkpoint)
        return
    (checkpoint / TRAINER_STATE_NAME).unlink(missing_ok=True)
    for path in sorted(draft.iterdir(), key=lambda path: path.name == TRAINER_STATE_NAME):
        if (old := checkpoint / path.name).is_dir():
            shutil.rmtree(old)
        path.replace(old)
    draft.rmdir()


class Checkpoints:
    def __init__(self, progress: Progress, background: BackgroundWrite) -> None:
        self.is_owed = False
        self._progress = progress
        self._trainer = progress.trainer
        self._background = background
        self._random_states: list[State] = []
        self._state = TrainerState()
        self._is_awaited = False
        # At which a callback of the program's runs, on any rank.
        self._foreign_events: set[str] = set()

    def begin(self) -> None:
        if self._trainer.args.process_index == 0:
            shutil.rmtree(self._progress.output_dir / _DRAFT_NAME, ignore_errors=True)

    def postpone(self) -> bool:
        """Collective. False if the Trainer must write this one itself."""
        self.wait()
        events = self._progress.callbacks.find_foreign_events()
        votes = gather_object([(self._can_be_postponed(), get_random_state(), events)])
        if not all(can for can, _, _ in votes):
            return False
        self.is_owed = self._is_awaited = True
        self._random_states = [state for _, state, _ in votes]
        self._foreign_events = {event for _, _, events in votes for event in events}
        trainer, state = self._trainer, self._trainer.state
        if trainer.hp_search_backend is None and self._progress.trial is None:
            trainer.store_flos()
        if state.best_global_step:
            best = self._path_of(state.best_global_step)
            if state.best_global_step == state.global_step or os.path.exists(best):  # noqa: PTH110
                state.best_model_checkpoint = best
        state.stateful_callbacks = self._progress.callbacks.as_the_trainer_writes()
        self._state = copy.copy(state)
        return True

    def write_if_owed(self, held: HeldSnapshot | None = None) -> None:
        """Without a snapshot, it is written at once."""
        trainer, was_owed, self.is_owed = self._trainer, self.is_owed, False
        if not was_owed or trainer.args.process_index != 0:
            return
        scaler = trainer.accelerator.scaler
        states = {"model": trainer.model.state_dict(), "trainer_state": self._state}
        if not trainer.args.save_only_model:
            states |= {
                "optimizer": trainer.optimizer.state_dict(),
                "scheduler": trainer.lr_scheduler.state_dict(),
                "scaler": scaler and scaler.state_dict(),
                "random": self._random_states,
            }
        # Not on the thread: training uses the tokenizer, and each call may change it.
        if (processor := find_processor(trainer)) is not None:
            processor.save_pretrained(str(self._progress.output_dir / _DRAFT_NAME))
        writer = _set_apart(trainer)
        if held:
            frozen = held.freeze(states)
            self._background.start(lambda: self._write(writer, frozen()), held)
        else:
            self._write(writer, states)

    def write_now(self, save: Method, *arguments: object, **named: object) -> object:
        """The Trainer's own way. It may be the only rank here, as on SIGTERM."""
        self._background.wait()
        return save(*arguments, **named)

    def wait(self) -> None:
        """Collective: until all ranks can see the last checkpoint."""
        self._background.wait()
        if self._is_awaited:
            self._is_awaited = False
            self._trainer.accelerator.wait_for_everyone()

    def wait_before(self, event: str) -> None:
        """The program's callbacks may read the checkpoint, such as the best."""
        if event in self._foreign_events:
            (self._background.wait if event in _LOCAL_EVENTS else self.wait)()

    def _can_be_postponed(self) -> bool:
        trainer, args = self._trainer, self._trainer.args
        return not (
            # Each rank has only its shard, and the Trainer gathers them or writes them together.
            self._progress.parts.are_sharded
            or args.save_on_each_node
            or args.push_to_hub
            or files.needs_own_routines(trainer)
            or files.overrides(trainer, _SAVERS)
            or _reads_live_weights(getattr(trainer.model, "_orig_mod", trainer.model))
            or any(map(_may_read_files, self._progress.callbacks.listening_to("on_save")))
        )

    def _path_of(self, step: int) -> str:
        """Spelt as the Trainer does, since it compares the text."""
        directory = self._trainer._get_output_dir(self._progress.trial)
        return os.path.join(directory, f"checkpoint-{step}")  # noqa: PTH118

    def _write(self, trainer: Any, states: State) -> None:  # noqa: ANN401
        state = states["trainer_state"]
        draft = self._progress.output_dir / _DRAFT_NAME
        try:
            trainer._save(str(draft), state_dict=states["model"])
            files.write_optimizer(draft, states)
            files.write_random_states(draft, states.get("random", []))
            state.save_to_json(str(draft / TRAINER_STATE_NAME))
            _publish(draft, draft.with_name(f"checkpoint-{state.global_step}"))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self._rotate(state)

    def _rotate(self, state: TrainerState) -> None:
        trainer, where = (
            self._trainer,
            {"output_dir": str(self._progress.output_dir), "use_mtime": True},
        )
        if hasattr(trainer_utils, "rotate_checkpoints"):
            trainer_utils.rotate_checkpoints(
                save_total_limit=trainer.args.save_total_limit,
                best_model_checkpoint=state.best_model_checkpoint,
                **where,
            )
        else:
            trainer._rotate_checkpoints(**where)
