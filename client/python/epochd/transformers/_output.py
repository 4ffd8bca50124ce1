"""The checkpoints that the Trainer writes by itself: which to resume from, and the best one."""

import filecmp
import json
import os
import re
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import TrainingArguments
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME

_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
# What `enable_jit_checkpoint` keeps in a checkpoint while it writes it.
_INCOMPLETE = "checkpoint-is-incomplete.txt"
_NOT_OF_THE_MODEL = re.compile(rf"{OPTIMIZER_NAME}|{SCHEDULER_NAME}|scaler\.pt|rng_state.*\.pth")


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


def has_optimizer(checkpoint: Path) -> bool:
    """Not so with `save_only_model`."""
    return all(zipfile.is_zipfile(checkpoint / name) for name in (OPTIMIZER_NAME, SCHEDULER_NAME))


def has_random_state(checkpoint: Path, args: TrainingArguments) -> bool:
    """Not so if this rank was killed after the chief had written its files."""
    name = f"rng_state_{args.process_index}.pth" if args.world_size > 1 else "rng_state.pth"
    return zipfile.is_zipfile(checkpoint / name)


def copy_model(checkpoint: Path, to: Path) -> None:
    """Writes only the files that differ, so that one which a kill cuts short is written again."""
    for directory, _, names in os.walk(checkpoint):
        (inside := to / Path(directory).relative_to(checkpoint)).mkdir(parents=True, exist_ok=True)
        for name in names:
            source, copy = Path(directory, name), inside / name
            if _NOT_OF_THE_MODEL.fullmatch(name):
                continue
            if not copy.exists() or not filecmp.cmp(source, copy, shallow=False):
                shutil.copyfile(source, copy)


def read_mtimes(directory: Path) -> dict[str, int]:
    return {path.name: path.stat().st_mtime_ns for path in list_checkpoints(directory)}


def restore_mtimes(directory: Path, mtimes: Mapping[str, int]) -> None:
    """`save_total_limit` goes by these, so a checkpoint that was half deleted looks the newest."""
    for name, mtime in read_mtimes(directory).items():
        if mtimes.get(name, mtime) != mtime:
            os.utime(directory / name, ns=(mtimes[name], mtimes[name]))
