"""JAX's shardings: which processes hold what, and where a restored array belongs."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from epochd._errors import Invalid
from epochd._nest.codec import Node, Value
from epochd.tree._pieces import CACHED_LAYOUTS, Box


class Layout(NamedTuple):
    boxes: dict[Value, Box]  # by device
    holders: dict[Box, list[int]]  # the processes that have each


@functools.lru_cache(CACHED_LAYOUTS)
def layout_of(sharding: Value, shape: tuple[int, ...], data_shape: tuple[int, ...]) -> Layout:
    """The data of a key, or of a dtype that is stored as bytes, has more axes than its array."""
    indices = sharding.devices_indices_map(shape)
    boxes = {device: Box.of_index(index, data_shape) for device, index in indices.items()}
    holders: dict[Box, set[int]] = {}
    for device, box in boxes.items():
        holders.setdefault(box, set()).add(device.process_index)
    return Layout(boxes, {box: sorted(processes) for box, processes in holders.items()})


@functools.lru_cache(CACHED_LAYOUTS)
def processes_of(sharding: Value) -> frozenset[int]:
    return frozenset(device.process_index for device in sharding.device_set)


def spans_processes(sharding: Value) -> bool:
    """Whether some process would need another's help to save the array."""
    if sharding.is_fully_addressable:
        return False
    is_everywhere = len(processes_of(sharding)) == sys.modules["jax"].process_count()
    return not (sharding.is_fully_replicated and is_everywhere)


def describe(sharding: Value) -> dict[str, Node] | None:
    """A NamedSharding as JSON."""
    mesh = getattr(sharding, "mesh", None)
    if mesh is None or not all(isinstance(name, str) for name in mesh.axis_names):
        return None
    return {
        "devices": mesh.device_ids.tolist(),
        "axes": mesh.axis_names,
        "explicit": getattr(mesh, "explicit_axes", ()),
        "spec": [*sharding.spec],
        "memory": sharding.memory_kind,
    }


def rebuild(described: dict[str, Node], *, is_local: bool) -> Value:
    """The reverse of `describe`, or None if this launch lacks any of the devices."""
    import jax

    present = {device.id: device for device in (jax.local_devices if is_local else jax.devices)()}
    ids = np.array(described["devices"])
    if not present.keys() >= set(ids.flat):
        return None
    devices = np.array([present[number] for number in ids.flat]).reshape(ids.shape)
    if described["memory"] not in {each.kind for each in devices.flat[0].addressable_memories()}:
        described = described | {"memory": None}
    options: dict[str, Any] = {}
    if explicit := described["explicit"]:
        kinds = jax.sharding.AxisType
        options["axis_types"] = tuple(
            kinds.Explicit if axis in explicit else kinds.Auto for axis in described["axes"]
        )
    spec = (tuple(axes) if isinstance(axes, list) else axes for axes in described["spec"])
    return jax.sharding.NamedSharding(
        jax.sharding.Mesh(devices, tuple(described["axes"]), **options),
        jax.sharding.PartitionSpec(*spec),  # type: ignore[no-untyped-call]
        memory_kind=described["memory"],
    )


def target_of(like: Value) -> Value:
    """The sharding that a leaf of `like` asks for, or None if it is bound to no devices."""
    sharding = getattr(like, "sharding", None)
    if sharding is None or not getattr(like, "committed", True):
        return None
    import jax

    if not isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        return sharding
    if sharding.mesh.empty:
        return None
    # What `eval_shape` gives names no devices.
    mesh = jax.sharding.get_mesh() if hasattr(jax.sharding, "get_mesh") else None
    if mesh is None or mesh.shape != sharding.mesh.shape:
        raise Invalid(
            f"a sharding in `like` is on {sharding.mesh}, which has no devices; "
            "restore within jax.set_mesh, or give a sharding on a Mesh"
        )
    return jax.sharding.NamedSharding(mesh, sharding.spec)
