"""Opens the exports of jax_processes.py, where epochd cannot be imported. Usage: DIRECTORY."""

import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from safetensors.flax import load_file

assert "epochd" not in sys.modules
sys.modules["epochd"] = None
jax.config.update("jax_num_cpu_devices", 3)

directory, values = Path(sys.argv[1]), np.arange(12 * 12, dtype="f4").reshape(12, 12)
expected = {
    name: values + len(name) for name in ("rows", "grid", "halves", "replicas", "everywhere")
}
expected |= {
    "tied": expected["rows"],
    "narrow": ((values + 6) % 7).astype(jax.numpy.bfloat16),
    "keys": (values + 4)[:, :2].astype("u4"),
}


def check(found):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].dtype, found[name].tolist()) == (array.dtype, array.tolist()), name


check(load_file(directory / "whole.safetensors"))

mesh = jax.sharding.Mesh(jax.devices(), "x")
sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
places = {
    name: ocp.ArrayRestoreArgs(restore_type=jax.Array, sharding=sharding) for name in expected
}
with ocp.PyTreeCheckpointer() as checkpointer:
    restored = checkpointer.restore(directory / "orbax", restore_args=places)
assert (restored["grid"].sharding, restored["keys"].dtype) == (sharding, jax.random.key(0).dtype)
check(restored | {"keys": jax.random.key_data(restored["keys"])})
