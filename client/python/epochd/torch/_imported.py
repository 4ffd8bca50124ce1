"""Imported files from torch.save, as the states of a Checkpointer's parts."""

import pickle
from collections.abc import Collection
from pathlib import Path

import torch

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid, Mismatch
from epochd._nest.codec import Value

_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".tar")


def _load(path: Path) -> Value:
    try:
        return torch.load(path, map_location="cpu")
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        raise Invalid(f"torch.load cannot open {path.name} of the checkpoint: {error}") from error


def _keys_for(name: str) -> list[str]:
    """What PyTorch's tutorials and examples call a part in a dict of several."""
    keys = [name, f"{name}_state_dict", f"{name}_state"]
    return [*keys, "state_dict"] if name == "model" else keys


def _pick(whole: Value, names: Collection[str]) -> dict[str, Value]:
    found = {}
    for name in names if isinstance(whole, dict) else ():
        if keys := [key for key in _keys_for(name) if key in whole]:
            found[name] = whole[keys[0]]
    return found


def read_files(
    saved: Checkpoint, shared: Collection[str], own: Collection[str]
) -> dict[str, Value]:
    """The state of each shared part, and of those in `own` that are there too.

    A checkpoint has one file for each part, named after it, or one file with a dict of the parts,
    or one file with the state of the only part.
    """
    entries = sorted(saved.path.iterdir())
    files = [path for path in entries if path.suffix in _SUFFIXES or len(entries) == 1]
    by_stem = {path.stem: path for path in files if path.is_file()}
    names = [*shared, *own]
    if len(by_stem) == 1:
        whole = _load(*by_stem.values())
        states, present = _pick(whole, names), [*whole] if isinstance(whole, dict) else []
        if not states and len(shared) == 1:
            states = dict.fromkeys(shared, whole)
    else:
        states = {name: _load(path) for name, path in _pick(by_stem, names).items()}
        present = [path.name for path in entries]
    if not states or any(name not in states for name in shared):
        missing = next((name for name in names if name not in states), "part")
        raise Mismatch(
            f"checkpoint {saved.id} was not saved by a Checkpointer, and has no {missing!r} from "
            f"torch.save; it has {present[:10]}. Name the parts after those, or load it yourself "
            "from job.restore().path"
        )
    return states
