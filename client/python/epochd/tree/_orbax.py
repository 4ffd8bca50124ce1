"""Checkpoints in Orbax's format, such as `epochctl import` brings. Orbax itself reads them."""

import json
from pathlib import Path

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid, Mismatch
from epochd._nest.codec import Value

_OF_A_TREE = "_METADATA"
_OF_A_JSON_ITEM = "metadata"


def _items_in(directory: Path) -> dict[str, Path]:
    """A CheckpointManager's step has a directory for each."""
    markers = [*directory.glob(f"*/{_OF_A_TREE}"), *directory.glob(f"*/{_OF_A_JSON_ITEM}")]
    return {marker.parent.name: marker.parent for marker in sorted(markers)}


def is_orbax(saved: Checkpoint) -> bool:
    return (saved.path / _OF_A_TREE).exists() or any(saved.path.glob(f"*/{_OF_A_TREE}"))


def _read_item(saved: Checkpoint, directory: Path, like: Value) -> Value:
    if not (directory / _OF_A_TREE).exists():
        return json.loads((directory / _OF_A_JSON_ITEM).read_text())
    try:
        from orbax.checkpoint import StandardCheckpointer  # type: ignore[import-untyped]
    except ImportError as error:
        raise Invalid(f"checkpoint {saved.id} is Orbax's; install orbax-checkpoint") from error
    with StandardCheckpointer() as checkpointer:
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
