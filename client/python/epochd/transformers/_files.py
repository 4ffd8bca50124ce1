"""Checkpoints as the Trainer's own routines write and read them."""

import copy
import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors
import torch
from transformers import PreTrainedModel, Trainer, TrainerState
from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.utils import SAFE_WEIGHTS_NAME, WEIGHTS_NAME

from epochd._adapter.patches import overriding
from epochd._errors import Invalid

_LOADERS = ("_load_from_checkpoint", "_load_optimizer_and_scheduler", "_load_rng_state")
# Of any other, only the Trainer knows the random state.
_KNOWN_DEVICES = ("cpu", "cuda", "xpu")


def overrides(trainer: Trainer, methods: Iterable[str]) -> bool:
    return any(getattr(type(trainer), name) is not getattr(Trainer, name) for name in methods)


def needs_own_routines(trainer: Trainer) -> bool:
    """A subclass that loads in its own way may need whatever it saves in its own way."""
    return overrides(trainer, _LOADERS) or trainer.args.device.type not in _KNOWN_DEVICES


def write_with_own_routines(trainer: Trainer, path: Path) -> None:
    """Collective. With these settings the Trainer neither uploads nor notes a best checkpoint."""
    settings = {"push_to_hub": False, "save_only_model": False, "save_total_limit": None}
    state = copy.copy(trainer.state)
    state.best_global_step, state.best_metric, state.log_history = None, None, []
    state.stateful_callbacks = copy.deepcopy(state.stateful_callbacks)
    trainer.store_flos()
    state.total_flos = trainer.state.total_flos
    with (
        overriding(trainer.args, output_dir=str(path), **settings),
        overriding(trainer, state=state),
    ):
        try:
            trainer._save_checkpoint(trainer.model_wrapped, None)
        except safetensors.SafetensorError as error:
            # As a RuntimeError, it becomes NoSpace if the disk is full.
            raise RuntimeError(str(error)) from error
    for checkpoint in list(path.glob("checkpoint-*")):
        for file in list(checkpoint.iterdir()):
            file.replace(path / file.name)
        checkpoint.rmdir()


def write_optimizer(path: Path, states: dict[str, Any]) -> None:
    names = {"optimizer": OPTIMIZER_NAME, "scheduler": SCHEDULER_NAME, "scaler": SCALER_NAME}
    for key, name in names.items():
        if states.get(key) is not None:
            torch.save(states[key], path / name)


def write_random_states(path: Path, states: list[dict[str, Any]]) -> None:
    """From each rank's `get_random_state`."""
    for rank, state in enumerate(states):
        version, words, gauss = state["python"]
        numpy, key = state["numpy"], state["numpy"]["state"]
        legacy = (numpy["bit_generator"], *key.values(), numpy["has_gauss"], numpy["gauss"])
        written = {
            "python": (version, tuple(words.tolist()), gauss),
            "numpy": legacy if "key" in key else numpy,
            "cpu": state["torch"],
        }
        if cuda := state["devices"].get("cuda"):
            written["cuda"] = cuda["states"] if len(states) > 1 else state["cuda"]
        torch.save(
            written, path / (f"rng_state_{rank}.pth" if len(states) > 1 else "rng_state.pth")
        )


def read_foreign_optimizer(trainer: Trainer, path: Path) -> None:
    """As the Trainer does, but for several ranks on CPUs, where its older releases fail."""
    parts = {path / OPTIMIZER_NAME: trainer.optimizer, path / SCHEDULER_NAME: trainer.lr_scheduler}
    if all(file.exists() for file in parts):
        for file, part in parts.items():
            part.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))


def write_state(state: dict[str, Any], path: Path) -> None:
    """From the attributes of a `TrainerState`. What JSON cannot hold becomes text."""
    known = {field.name for field in dataclasses.fields(TrainerState)}
    fields = {name: value for name, value in state.items() if name in known}
    text = json.dumps(fields, indent=2, default=_to_json, skipkeys=True)
    (path / TRAINER_STATE_NAME).write_text(text, "utf-8")


def read_foreign_weights(trainer: Trainer, path: Path) -> None:
    """Those that the Trainer wrote, which it would load without noticing that none of them fit."""
    model, stored = trainer.model, _stored_names(path)
    if not stored or needs_own_routines(trainer) or not (lacking := _lacking(model, stored)):
        trainer._load_from_checkpoint(str(path))
        return
    if isinstance(model, PreTrainedModel) and (path / "config.json").exists():
        # It undoes the renaming that `save_pretrained` does for some models.
        loaded, report = type(model).from_pretrained(str(path), output_loading_info=True)
        weights = loaded.state_dict()
        if not (lacking := _lacking(model, weights.keys() - set(report["missing_keys"]))):
            model.load_state_dict(weights, strict=False)
            return
    raise Invalid(
        f"the backup has no weights for {len(lacking)} of the parameters that train, such as "
        f"{lacking[0]}; build the model that saved it, or give another job name or fresh=True"
    )


def _to_json(value: object) -> object:
    is_number = getattr(value, "shape", None) == () and hasattr(value, "item")
    return value.item() if is_number else repr(value)  # type: ignore[attr-defined]


def _stored_names(path: Path) -> set[str]:
    """Empty for a PEFT adapter, which its own library loads."""
    if (path / SAFE_WEIGHTS_NAME).exists():
        with safetensors.safe_open(path / SAFE_WEIGHTS_NAME, "pt") as file:
            return set(file.keys())
    if (path / WEIGHTS_NAME).exists():
        return set(torch.load(path / WEIGHTS_NAME, map_location="meta", weights_only=True))
    indexes = (json.loads(index.read_bytes()) for index in path.glob("*model*.index.json"))
    return {name for index in indexes for name in index["weight_map"]}


def _lacking(model: torch.nn.Module, stored: Iterable[str]) -> list[str]:
    """A tied weight is stored under only one of its names."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    found = {id(parameters[name]) for name in stored if name in parameters}
    return [
        name for name, each in parameters.items() if each.requires_grad and id(each) not in found
    ]
