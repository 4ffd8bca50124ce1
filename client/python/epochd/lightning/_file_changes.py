"""What a `ModelCheckpoint` does to its directory, as values that a backup can hold."""

import contextlib
import os
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, Literal, TypedDict

import torch

from epochd._adapter.exports import sync
from epochd._torch_common.pickled import Pickled
from epochd.lightning._base import State

Kind = Literal["write", "link", "remove"]


class Change(TypedDict):
    # The callback's `state_key`.
    owner: str
    kind: Kind
    path: str
    # The checkpoint, or what the link leads to.
    content: Any
    # Where the checkpoint's tensors were, if not on the CPU.
    devices: dict[str, str]


# For each thread, the device that `torch.save` is to record for the storage at an address.
_saving = threading.local()
torch.serialization.register_package(
    1, lambda storage: getattr(_saving, "devices", {}).get(storage.data_ptr()), lambda *_: None
)


def find_devices(checkpoint: object) -> dict[str, str]:
    tensors = Pickled(checkpoint).tensors
    return {name: str(each.device) for name, each in tensors.items() if not each.is_cpu}


def serialize(checkpoint: State, devices: Mapping[str, str], file: IO[bytes]) -> None:
    """As if its tensors were still on their devices, where `load_from_checkpoint` puts a model."""
    tensors = Pickled(checkpoint).tensors if devices else {}
    _saving.devices = {
        each.untyped_storage().data_ptr(): devices[name]
        for name, each in tensors.items()
        if name in devices and each.numel()
    }
    try:
        torch.save(checkpoint, file)
    finally:
        _saving.devices = {}


def write_whole(change: Change, draft: Path) -> None:
    """It is on the disk when this returns, since the file before it is deleted next."""
    path = Path(change["path"])
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as file:
            serialize(change["content"], change["devices"], file)
        sync(draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    # Some file systems cannot sync a directory.
    with contextlib.suppress(OSError):
        sync(path.parent)


def link(change: Change, draft: Path) -> None:
    path, target = Path(change["path"]), change["content"]
    if os.path.abspath(target) == os.path.abspath(path):  # noqa: PTH100
        return
    draft.unlink(missing_ok=True)
    try:
        draft.symlink_to(os.path.relpath(target, path.parent))
    except OSError:
        # As Lightning does on a file system without links.
        shutil.copy(target, draft)
    draft.replace(path)
