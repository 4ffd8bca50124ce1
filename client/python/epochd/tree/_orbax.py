"""Orbax's format, for what `epochctl import` brings and for exports. Orbax does the work."""

import importlib
import json
import sys
from pathlib import Path

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid, Mismatch
from epochd._nest.codec import Value

_OF_A_TREE = "_METADATA"
_OF_A_JSON_ITEM = "metadata"


def _import_orbax(reason: str) -> Value:
    try:
        return importlib.import_module("orbax.checkpoint")
    except ImportError as error:
        raise Invalid(f"{reason}; install orbax-checkpoint") from error


def _alone(orbax: Value) -> Value:
    """Orbax would otherwise wait for JAX's other processes to come to the same directory."""
    index = sys.modules["jax"].process_index()
    return orbax.options.MultiprocessingOptions(
        primary_host=index, active_processes={index}, barrier_sync_key_prefix=f"epochd-{index}"
    )


def _items_in(directory: Path) -> dict[str, Path]:
    """A CheckpointManager's step has a directory for each."""
    markers = [*directory.glob(f"*/{_OF_A_TREE}"), *directory.glob(f"*/{_OF_A_JSON_ITEM}")]
    return {marker.parent.name: marker.parent for marker in sorted(markers)}


def is_orbax(saved: Checkpoint) -> bool:
    return (saved.path / _OF_A_TREE).exists() or any(saved.path.glob(f"*/{_OF_A_TREE}"))


def _read_item(saved: Checkpoint, directory: Path, like: Value) -> Value:
    if not (directory / _OF_A_TREE).exists():
        return json.loads((directory / _OF_A_JSON_ITEM).read_text())
    orbax = _import_orbax(f"checkpoint {saved.id} is Orbax's")
    with orbax.StandardCheckpointer(multiprocessing_options=_alone(orbax)) as checkpointer:
        try:
            return checkpointer.restore(directory, like)
        except (ValueError, TypeError, KeyError) as error:
            raise Mismatch(f"the tree does not fit checkpoint {saved.id}: {error}") from error


def read_orbax(saved: Checkpoint, like: Value) -> Value:
    """Of several items, gives those that `like` has as keys, or without `like` all of them."""
    if (saved.path / _OF_A_TREE).exists():
        return _read_item(saved, saved.path, like)
    items = _items_in(saved.path)
    if like is None and len(items) > 1:
        like = dict.fromkeys(items)
    if isinstance(like, dict) and like and like.keys() <= items.keys():
        return {name: _read_item(saved, items[name], part) for name, part in like.items()}
    trees = [path for path in items.values() if (path / _OF_A_TREE).exists()]
    if len(trees) > 1:
        raise Mismatch(
            f"checkpoint {saved.id} has Orbax's items {[*items]}; give a dict with those as keys"
        )
    return _read_item(saved, trees[0], like)


def write_orbax(tree: Value, path: Path) -> None:
    orbax = _import_orbax("a path without .safetensors is for an Orbax directory")
    alone = _alone(orbax)
    # The standard handler writes the same, but refuses text.
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        try:
            checkpointer.save(path, args=orbax.args.PyTreeSave(tree))
        except (ValueError, TypeError) as error:
            raise Invalid(f"Orbax cannot store the tree: {error}") from error
