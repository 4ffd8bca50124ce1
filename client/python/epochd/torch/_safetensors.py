"""PyTorch's tensors in the safetensors file of an export."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from epochd._binding.arrays import dtype_name
from epochd._nest.safetensors_file import create_safetensors


def create_tensors(
    path: Path, layouts: Mapping[str, tuple[torch.dtype, Sequence[int]]]
) -> dict[str, torch.Tensor]:
    """Takes each one's dtype and shape, and gives tensors that lie in the file, to be filled."""
    named = {name: (dtype_name(dtype), shape) for name, (dtype, shape) in layouts.items()}
    tensors = {}
    for name, memory in create_safetensors(path, named, "pt").items():
        dtype, shape = layouts[name]
        flat = torch.frombuffer(memory, dtype=dtype) if memory.size else torch.empty(0, dtype=dtype)
        tensors[name] = flat.view(tuple(shape))
    return tensors
