"""A snapshot, in the formats that other programs read."""

from pathlib import Path

import torch

from epochd._api.checkpoint import Checkpoint
from epochd._errors import Invalid
from epochd._nest.safetensors_file import is_safetensors
from epochd._nest.store import Packed, Stored
from epochd._torch_common.tensors import TORCH
from epochd.torch._safetensors import create_tensors


def export_states(saved: Checkpoint, path: Path, rank: int | None) -> None:
    """Those of a Checkpointer."""
    states = Stored(TORCH, saved, rank).read()
    if not is_safetensors(path):
        torch.save(states, path)
        return
    packed = Packed(TORCH, states)
    tensors: dict[str, torch.Tensor] = {}
    for first, value in packed.originals.items():
        if not torch.is_tensor(value):
            continue
        if first in packed.in_objects:
            raise Invalid(
                f"safetensors cannot hold {first!r}, which is part of an object, such as a sparse "
                "tensor; export without that suffix"
            )
        # The format has no ties, so each name gets a copy.
        for place in (first, *packed.entries[first][-1]):
            if tensors.setdefault(name := place.replace("/", "."), value) is not value:
                raise Invalid(f"two tensors would be named {name!r}; export without .safetensors")
    layouts = {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}
    for name, in_file in create_tensors(path, layouts).items():
        in_file.copy_(tensors[name].detach())
