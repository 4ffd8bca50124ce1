"""The trait that identifies a model, in the same form for every framework."""

import hashlib
from collections.abc import Iterable


def describe_model(tensors: Iterable[tuple[str, Iterable[int], object]]) -> str:
    """The trait "model" for `Job.identify`, from each tensor's name, whole shape and type."""
    lines = sorted(f"{name} {[*map(int, shape)]} {dtype}" for name, shape, dtype in tensors)
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
    return f"{len(lines)} tensors, whose names, shapes and types hash to {digest}"
