"""A saved tree, in the formats that other programs read."""

from pathlib import Path

import numpy as np

from epochd._errors import Invalid
from epochd._nest.codec import Value
from epochd._nest.safetensors_file import create_safetensors
from epochd.tree._fitting import map_leaves
from epochd.tree._jax import NUMPY, JaxArrays
from epochd.tree._orbax import write_orbax
from epochd.tree._processes import is_distributed
from epochd.tree._stored import SavedArray


def export_safetensors(tree: Value, path: Path) -> None:
    arrays: dict[str, Value] = {}

    def collect(leaf: Value, place: str) -> None:
        if not isinstance(leaf, SavedArray | np.generic):
            return
        if (name := place.replace("/", ".")) in arrays:
            raise Invalid(f"two arrays would be named {name!r}; export to an Orbax directory")
        arrays[name] = leaf

    map_leaves(collect, tree)
    layouts = {
        name: (leaf.data_dtype.plain, leaf.whole.sizes)
        if isinstance(leaf, SavedArray)
        else (str(leaf.dtype), ())
        for name, leaf in arrays.items()
    }
    for name, memory in create_safetensors(path, layouts, "flax").items():
        if isinstance(leaf := arrays[name], SavedArray):
            leaf.fill({leaf.whole: memory.view(leaf.allocate(()).dtype).reshape(leaf.whole.sizes)})
        else:
            memory.view(leaf.dtype)[0] = leaf


def _on_host(leaf: Value, path: str) -> Value:
    if not isinstance(leaf, SavedArray):
        return leaf
    dtype = leaf.data_dtype
    if dtype.algorithm and is_distributed():
        raise Invalid(
            f"under jax.distributed, Orbax lets no single process write keys such as {path!r}; "
            "export from a program of its own, with epochd.latest"
        )
    if dtype.algorithm:
        return JaxArrays().finish(f"{dtype.plain} {dtype.algorithm}", leaf.read_data())
    return NUMPY.finish(dtype.plain, leaf.read_data())


def export_orbax(tree: Value, path: Path) -> None:
    write_orbax(map_leaves(_on_host, tree), path)
