"""A safetensors file for an export. It is filled through a mapping, so it may exceed the memory."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from epochd._errors import Invalid

# The format's name for each, and the bytes of an element.
_DTYPES = {
    "bool": ("BOOL", 1),
    "bfloat16": ("BF16", 2),
    "float8_e4m3fn": ("F8_E4M3", 1),
    "float8_e5m2": ("F8_E5M2", 1),
    "complex64": ("C64", 8),
    **{f"float{bits}": (f"F{bits}", bits // 8) for bits in (16, 32, 64)},
    **{f"int{bits}": (f"I{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"U{bits}", bits // 8) for bits in (8, 16, 32, 64)},
}


def is_safetensors(path: Path) -> bool:
    return path.suffix == ".safetensors"


def create_safetensors(
    path: Path, tensors: Mapping[str, tuple[str, Sequence[int]]], framework: str
) -> dict[str, NDArray[np.uint8]]:
    """Takes each tensor's dtype and shape, and gives its bytes in the file, to be filled."""
    if not tensors:
        raise Invalid("the checkpoint has no tensors; export to a path without .safetensors")
    for name, (dtype, _) in tensors.items():
        if dtype not in _DTYPES or name == "__metadata__":
            raise Invalid(
                f"safetensors cannot hold {name!r}, of {dtype}; export without that suffix"
            )
    header: dict[str, object] = {"__metadata__": {"format": framework}}
    spans, end = {}, 0
    # The format allows no gaps, so only with the widest first are all aligned.
    for name, (dtype, shape) in sorted(tensors.items(), key=lambda item: -_DTYPES[item[1][0]][1]):
        code, width = _DTYPES[dtype]
        start, end = end, end + width * math.prod(shape)
        header[name] = {"dtype": code, "shape": [*shape], "data_offsets": [start, end]}
        spans[name] = slice(start, end)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("xb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        # A write to the mapping would meet a full disk with SIGBUS.
        os.posix_fallocate(file.fileno(), 0, file.tell() + end)
    data = np.asarray(np.memmap(path, np.uint8, "r+"))[8 + len(text) :]
    return {name: data[span] for name, span in spans.items()}
