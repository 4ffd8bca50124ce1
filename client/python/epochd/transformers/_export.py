"""A backup as the checkpoint that the Trainer would have written."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from transformers.trainer import FSDP_MODEL_NAME, OPTIMIZER_NAME_BIN
from transformers.utils import ADAPTER_SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_NAME, WEIGHTS_NAME

from epochd._adapter.exports import new_output
from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid
from epochd._torch_common import deepspeed_engine as deepspeed
from epochd._torch_common.file_copies import restore_files
from epochd._torch_common.identity import plain_name
from epochd._torch_common.saved_states import SavedStates
from epochd.transformers import _files as files
from epochd.transformers._backup import STATE_NAME, open_stored
from epochd.transformers._description import adapter_directory
from epochd.transformers._output import list_files, require_state
from epochd.transformers._parts import State


def export(saved: Checkpoint, path: str | os.PathLike[str]) -> None:
    """Writes a new directory that `from_pretrained` and `resume_from_checkpoint` open.

    `saved` is a backup or a final state, as from `epochd.latest`. One process does this, however
    the model was sharded, and needs memory for the whole state.
    """
    if not isinstance(saved, Checkpoint):
        raise Invalid(f"export takes a checkpoint, as from epochd.latest, and not {saved!r}")
    with new_output(path) as directory:
        directory.mkdir()
        if (stored := open_stored(saved)) and stored.states:
            _write(stored.states, stored.shared, directory)
        else:
            _copy(saved, directory)


def _copy(saved: Checkpoint, directory: Path) -> None:
    """What the Trainer's own routines wrote. Each rank's random state is in its shard."""
    require_state(saved)
    found = list_files(saved.path)
    if len([*saved.path.glob("rng_state*.pth")]) < saved.world_size:
        for rank in range(saved.world_size):
            found |= {path.name: path for path in saved.shard(rank).glob("rng_state*.pth")}
    for name in found.keys() - {STATE_NAME}:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(found[name], directory / name)


def _write(states: SavedStates, shared: State, directory: Path) -> None:
    def owns(key: str) -> Iterator[Any]:
        return (states.own(rank)[key] for rank in range(states.checkpoint.world_size))

    facts = shared["description"]
    restore_files(states.files(), directory)
    if "deepspeed" in shared:
        deepspeed.write_checkpoint(shared["deepspeed"], owns("deepspeed"), directory)
        weights = deepspeed.whole_weights(shared["deepspeed"], owns("deepspeed"))
    else:
        weights = states.whole(shared.pop("model"))
        shared["optimizer"] = states.whole(shared["optimizer"])
    _write_model(weights, facts, directory)
    if facts["is_fsdp"]:
        torch.save(weights, directory / f"{FSDP_MODEL_NAME}.bin")
        by_name = _by_name(shared.pop("optimizer"), shared["layers"]["groups"])
        torch.save(by_name, directory / OPTIMIZER_NAME_BIN)
    files.write_optimizer(directory, shared)
    files.write_random_states(directory, [*owns("random")])
    files.write_state(shared["trainer_state"], directory)


def _by_name(optimizer: State, groups: list[list[str]]) -> State:
    """As FSDP stores an optimizer."""
    names = [plain_name(name) for group in groups for name in group]
    return {
        "state": {names[index]: values for index, values in optimizer["state"].items()},
        "param_groups": [
            group | {"params": [names[index] for index in group["params"]]}
            for group in optimizer["param_groups"]
        ],
    }


def _write_safetensors(weights: State, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    contiguous = {name: each.contiguous() for name, each in weights.items()}
    safetensors.torch.save_file(contiguous, path, metadata={"format": "pt"})


def _write_model(weights: State, facts: State, directory: Path) -> None:
    for adapter, names in facts["adapters"].items():
        if names is None:
            raise Invalid(
                f"only the model itself can write the adapter {adapter!r}; resume the job, and "
                "call trainer.save_model"
            )
        path = adapter_directory(directory, adapter) / ADAPTER_SAFE_WEIGHTS_NAME
        # A frozen weight that the file would repeat comes from the base model.
        chosen = {key: weights[name].clone() for key, name in names.items() if name in weights}
        _write_safetensors(chosen, path)
    if facts["adapters"]:
        return
    untied = {id(each): name for name, each in reversed(weights.items())}
    # Only a model of Transformers ties its weights again as it loads.
    may_leave_out = facts["is_pretrained"] or len(untied) == len(weights)
    if may_leave_out and all(map(torch.is_tensor, weights.values())):
        _write_safetensors(
            {name: weights[name] for name in untied.values()}, directory / SAFE_WEIGHTS_NAME
        )
    else:
        torch.save(weights, directory / WEIGHTS_NAME)
