"""A backup as the directory that `Accelerator.save_state` would have written."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from epochd._adapter.exports import new_output
from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid
from epochd._torch_common import deepspeed_engine
from epochd._torch_common.saved_states import SavedStates
from epochd.accelerate._parts import State
from epochd.accelerate._run import read_shared


def export(saved: Checkpoint, path: str | os.PathLike[str]) -> None:
    """Writes a new directory that `Accelerator.load_state` opens. It needs no launcher."""
    if not isinstance(saved, Checkpoint):
        raise Invalid(f"export takes a Checkpoint first, not {type(saved).__name__}")
    if not (states := SavedStates.of(saved)):
        raise Invalid(f"checkpoint {saved.id} is not of an Accelerate loop; use epochctl export")
    parts = read_shared(states)["parts"]
    with new_output(path) as draft:
        draft.mkdir()
        (_write_fsdp if parts["files"]["fsdp"] else _write_plain)(states, parts, draft)
        if parts["scaler"]:
            torch.save(parts["scaler"], draft / "scaler.pt")
        for n, state in parts["objects"].items():
            torch.save(states.whole(state), draft / f"custom_checkpoint_{n}.pkl")
        for rank in range(saved.world_size):
            _write_rank(parts, states.own(rank), rank, draft)


def _numbered(stem: str, index: int) -> str:
    return f"{stem}_{index}" if index else stem


def _write_plain(states: SavedStates, parts: State, directory: Path) -> None:
    for n, weights in zip(parts["files"]["models"], parts["models"], strict=True):
        # Of weights that are tied, safetensors takes only the first.
        first = {id(each): name for name, each in reversed(weights.items())}
        untied = states.whole({name: weights[name] for name in first.values()})
        if others := [name for name, each in untied.items() if not torch.is_tensor(each)]:
            raise Invalid(f"safetensors cannot hold {others[0]} of the model, which is no tensor")
        safetensors.torch.save_file(
            {name: each.contiguous() for name, each in untied.items()},
            directory / f"{_numbered('model', n)}.safetensors",
            metadata={"format": "pt"},
        )
    for n, state in enumerate(parts["optimizers"]):
        torch.save(states.whole(state), directory / f"{_numbered('optimizer', n)}.bin")


def _without_wrappers(name: str) -> str:
    return name.replace("_orig_mod.", "").replace("_checkpoint_wrapped_module.", "")


def _by_names(state: State, groups: list[list[str]]) -> State:
    """As FSDP has an optimizer's state. The names begin with the index of their model."""
    named = [[_without_wrappers(name.partition(".")[2]) for name in group] for group in groups]
    pairs = [*zip(state["param_groups"], named, strict=True)]
    names = {
        index: name
        for group, own in pairs
        for index, name in zip(group["params"], own, strict=True)
    }
    return {
        "state": {names[index]: values for index, values in state["state"].items()},
        "param_groups": [group | {"params": own} for group, own in pairs],
    }


def _fsdp_states(parts: State) -> Iterator[tuple[str, str, int, State]]:
    for n, weights in enumerate(parts["models"]):
        renamed = {_without_wrappers(name): each for name, each in weights.items()}
        yield "model", "pytorch_model_fsdp", n, renamed
    for n, (state, groups) in enumerate(zip(parts["optimizers"], parts["groups"], strict=True)):
        yield "optimizer", "optimizer", n, _by_names(state, groups)


def _write_fsdp(states: SavedStates, parts: State, directory: Path) -> None:
    from torch.distributed.checkpoint.filesystem import FileSystemWriter
    from torch.distributed.checkpoint.state_dict_saver import _save_state_dict

    for key, stem, n, state in _fsdp_states(parts):
        if parts["files"]["fsdp"] == "FULL_STATE_DICT":
            torch.save(states.whole(state), directory / f"{_numbered(stem, n)}.bin")
        else:
            # In PyTorch 2.6, `save` waits for the other ranks whenever there are any.
            writer = FileSystemWriter(directory / f"{stem}_{n}")
            _save_state_dict({key: states.whole(state)}, writer, no_dist=True)


def _write_rank(parts: State, own: State, rank: int, directory: Path) -> None:
    settings, files = own["moment"]["settings"], parts["files"]
    engines = zip(files["engines"], parts["engines"], own["parts"]["engines"], strict=True)
    for n, shared, partition in engines:
        tag = _numbered("pytorch_model", n)
        deepspeed_engine.write_checkpoint(shared, [partition], directory, tag)
    random = _random_states(own["moment"]["random"]) | {"step": settings["batches"]}
    torch.save(random, directory / f"random_states_{rank}.pkl")
    if rank:
        return
    for n, index in enumerate(files["schedulers"]):
        torch.save(settings["schedulers"][index], directory / f"{_numbered('scheduler', n)}.bin")
    for n, state in own["parts"]["objects"].items():
        torch.save(state, directory / f"custom_checkpoint_{n}.pkl")


def _random_states(random: State) -> dict[str, Any]:
    version, words, gauss = random["python"]
    (legacy := np.random.RandomState()).set_state(random["numpy"])
    return {
        "random_state": (version, tuple(words.tolist()), gauss),
        "numpy_random_seed": legacy.get_state(),
        "torch_manual_seed": random["torch"],
    } | {f"torch_{name}_manual_seed": each["states"] for name, each in random["devices"].items()}
