"""The checkpoints that the Trainer writes by itself, and which of them are whole."""

import json
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import TrainingArguments
from transformers.trainer import (
    OPTIMIZER_NAME,
    OPTIMIZER_NAME_BIN,
    SCHEDULER_NAME,
    TRAINER_STATE_NAME,
)

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid

_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
# What `enable_jit_checkpoint` keeps in a checkpoint while it writes it.
_INCOMPLETE = "checkpoint-is-incomplete.txt"


def list_checkpoints(directory: Path) -> list[Path]:
    """The newest first."""
    found = {
        path: int(match[1])
        for path in directory.glob("checkpoint-*")
        if (match := _CHECKPOINT.fullmatch(path.name)) and path.is_dir()
    }
    return sorted(found, key=found.__getitem__, reverse=True)


def read_state(checkpoint: Path) -> dict[str, Any] | None:
    """None if it is absent or was cut short: the Trainer writes this file last."""
    try:
        state = json.loads((checkpoint / TRAINER_STATE_NAME).read_text("utf-8"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    is_whole = isinstance(state, dict) and not (checkpoint / _INCOMPLETE).exists()
    return state if is_whole and isinstance(state.get("global_step"), int) else None


def require_state(saved: Checkpoint) -> dict[str, Any]:
    if not (state := read_state(saved.path)):
        names = ", ".join(sorted(path.name for path in saved.path.iterdir())[:5]) or "no files"
        raise Invalid(
            f"checkpoint {saved.id} is not the Trainer's: it has {names}, and no whole "
            "trainer_state.json; import a checkpoint-N, or give another job name or fresh=True"
        )
    return state


def has_optimizer(checkpoint: Path) -> bool:
    """Not so with `save_only_model`. FSDP and DeepSpeed may write directories."""
    if any(path.is_dir() for path in checkpoint.glob("global_step*")):
        return True
    is_there = (checkpoint / "optimizer_0").is_dir() or any(
        zipfile.is_zipfile(checkpoint / name) for name in (OPTIMIZER_NAME, OPTIMIZER_NAME_BIN)
    )
    return is_there and zipfile.is_zipfile(checkpoint / SCHEDULER_NAME)


def has_random_state(checkpoint: Path, args: TrainingArguments) -> bool:
    """Not so if this rank was killed after the chief had written its files."""
    name = f"rng_state_{args.process_index}.pth" if args.world_size > 1 else "rng_state.pth"
    return zipfile.is_zipfile(checkpoint / name)


def list_files(directory: Path) -> dict[str, Path]:
    """By their paths within it."""
    found = (path for path in sorted(directory.rglob("*")) if path.is_file())
    return {str(path.relative_to(directory)): path for path in found}


def read_mtimes(directory: Path) -> dict[str, int]:
    return {path.name: path.stat().st_mtime_ns for path in list_checkpoints(directory)}


def restore_mtimes(directory: Path, mtimes: Mapping[str, int]) -> None:
    """`save_total_limit` goes by these, so a checkpoint that was half deleted looks the newest."""
    for name, mtime in read_mtimes(directory).items():
        if mtimes.get(name, mtime) != mtime:
            os.utime(directory / name, ns=(mtimes[name], mtimes[name]))
