"""The model, the optimizer and the Trainer's state in a backup, under the Trainer's file names.

The Trainer's own routines do not carry all that trains: they refuse tied weights in a plain module
and NumPy's numbers in a scheduler, rename some models' tensors and then load none of them, and
leave out a PEFT model's buffers. So they are used only where a subclass or the device needs them.
"""

import copy
import dataclasses
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch.serialization import default_restore_location
from transformers import PreTrainedModel, Trainer, TrainerState
from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.utils import SAFE_WEIGHTS_NAME, WEIGHTS_NAME

from epochd._adapter.patches import overriding
from epochd._errors import Invalid

# Under the usual name, `from_pretrained` would take it for the whole model.
_PEFT_WEIGHTS_NAME = "epochd_weights.pt"


def load(path: Path, device: object = "cpu") -> Any:  # noqa: ANN401
    """What was on any accelerator goes to `device`."""

    def place(storage: Any, origin: str) -> Any:  # noqa: ANN401
        return storage if origin == "cpu" else default_restore_location(storage, str(device))  # type: ignore[no-untyped-call]

    return torch.load(path, map_location=place, weights_only=False)


def check_pickling(value: object, what: str) -> None:
    try:
        torch.save(value, io.BytesIO())
    except Exception as error:
        raise Invalid(f"{what} cannot be pickled, so it could not resume: {error}") from error


def needs_own_routines(trainer: Trainer) -> bool:
    """A subclass that loads in its own way may need whatever it saves in its own way."""
    loaders = ("_load_from_checkpoint", "_load_optimizer_and_scheduler")
    is_special = any(getattr(type(trainer), name) is not getattr(Trainer, name) for name in loaders)
    return is_special or trainer.args.device.type == "xla"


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


def write(trainer: Trainer, path: Path) -> None:
    model = getattr(trainer.model, "_orig_mod", trainer.model)
    weights = _renamed(model.state_dict(), {})
    if hasattr(model, "peft_config"):
        frozen = _frozen_base(model, trainer.optimizer)
        for name in list(weights):
            # A quantized weight keeps its scales under its own name.
            if any(name.rsplit(".", depth)[0] in frozen for depth in range(3)):
                del weights[name]
        model.save_pretrained(str(path))
        torch.save(weights, path / _PEFT_WEIGHTS_NAME)
    else:
        if isinstance(model, PreTrainedModel):
            model.config.to_json_file(path / "config.json")
        torch.save(weights, path / WEIGHTS_NAME)
    torch.save(trainer.optimizer.state_dict(), path / OPTIMIZER_NAME)
    torch.save(trainer.lr_scheduler.state_dict(), path / SCHEDULER_NAME)
    if trainer.accelerator.scaler is not None:
        torch.save(trainer.accelerator.scaler.state_dict(), path / SCALER_NAME)


def read(trainer: Trainer, path: Path) -> None:
    """The Trainer reads the scaler by itself."""
    is_partial = (path / _PEFT_WEIGHTS_NAME).exists()
    weights = load(path / (_PEFT_WEIGHTS_NAME if is_partial else WEIGHTS_NAME))
    names = {_uncompiled(name): name for name in trainer.model.state_dict()}
    result = trainer.model.load_state_dict(_renamed(weights, names), strict=not is_partial)
    if result.unexpected_keys:
        raise Invalid(f"the backup has {result.unexpected_keys[0]}, which this model lacks")
    del weights
    trainer.optimizer.load_state_dict(load(path / OPTIMIZER_NAME))
    trainer.lr_scheduler.load_state_dict(load(path / SCHEDULER_NAME))


def read_foreign_optimizer(trainer: Trainer, path: Path) -> None:
    """As the Trainer does, but for several ranks on CPUs, where its older releases fail."""
    parts = {path / OPTIMIZER_NAME: trainer.optimizer, path / SCHEDULER_NAME: trainer.lr_scheduler}
    if all(file.exists() for file in parts):
        for file, part in parts.items():
            part.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))


def write_state(state: TrainerState, path: Path) -> None:
    """For the Trainer and for people. What JSON cannot hold is exact in the backup's document."""
    fields = {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}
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


def _uncompiled(name: str) -> str:
    return name.replace("_orig_mod.", "")


def _renamed(weights: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """In place, which keeps the modules' versions that a state dict has as an attribute."""
    for name in list(weights):
        weights[names.get(name, _uncompiled(name))] = weights.pop(name)
    return weights


def _frozen_base(model: Any, optimizer: torch.optim.Optimizer) -> set[str]:  # noqa: ANN401
    """The parameters that each launch loads from the base model, and that nothing changes."""
    trained = {id(each) for group in optimizer.param_groups for each in group["params"]}
    return {
        _uncompiled(name)
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if not parameter.requires_grad
        and id(parameter) not in trained
        and set(name.split(".")).isdisjoint(model.peft_config)
    }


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
