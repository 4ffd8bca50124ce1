"""JAX's arrays and containers in nested values. JAX is imported only to load its arrays."""

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence

from epochd._adapter.checks import require_release
from epochd._errors import Mismatch
from epochd._nest.array_kinds import NumpyArrays
from epochd._nest.codec import Value


def check_release() -> None:
    if jax := sys.modules.get("jax"):
        require_release("JAX", jax.__version__, "0.5")


class JaxArrays(NumpyArrays):
    """Their dtype is NumPy's, then "weak" for a weak type, or the algorithm of a PRNG key."""

    name = "jax"

    def owns(self, kind: type) -> bool:
        return "jax" in sys.modules and issubclass(kind, sys.modules["jax"].Array)

    def holds(self, value: Value) -> bool:
        return True

    def take(self, value: Value, path: str) -> tuple[str, Value, Hashable]:
        import jax

        if jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            plain, variant = jax.random.key_data(value), str(jax.random.key_impl(value))
        else:
            plain, variant = value, "weak" if value.weak_type else ""
        dtype, data, _ = super().take(plain, path)
        return f"{dtype} {variant}".strip(), data, id(value)

    def allocate(self, dtype: str, shape: Sequence[int]) -> Value:
        return super().allocate(dtype.partition(" ")[0], shape)

    def finish(self, dtype: str, data: Value) -> Value:
        import jax

        dtype, _, variant = dtype.partition(" ")
        plain = super().finish(dtype, data)
        array = jax.device_put(plain)
        if array.dtype != plain.dtype:
            raise Mismatch(f"JAX would narrow a saved array of {dtype}; set jax_enable_x64")
        if variant == "weak":
            # It decides how the array promotes, and only a Python scalar has it to pass on.
            return jax.numpy.full(array.shape, plain.dtype.type().item()).at[...].set(array)
        return jax.random.wrap_key_data(array, impl=variant) if variant else array


def _name_of(key: object) -> str:
    """Of one step in a path. JAX 0.5.0 lacks `keystr(simple=True)`."""
    names = (getattr(key, field) for field in ("name", "key", "idx") if hasattr(key, field))
    return str(next(names, key))


def open_node(value: Value) -> tuple[dict[str, Value], Callable[[Iterable[Value]], Value]] | None:
    """A registered container's children by key, and what makes another. None for anything else."""
    if "jax" not in sys.modules:
        return None
    import jax

    children, shape = jax.tree.flatten_with_path(value, is_leaf=lambda child: child is not value)
    if children and not children[0][0]:
        return None
    keyed = {"".join(map(_name_of, path)): child for path, child in children}
    if len(keyed) < len(children):  # keys such as 1 and "1" read alike
        keyed = {str(index): child for index, (_, child) in enumerate(children)}
    return keyed, lambda values: jax.tree.unflatten(shape, values)


def place_like(like: Value, array: Value) -> Value:
    """Puts the array on the devices that `like` is bound to, if it is bound to any."""
    sharding = getattr(like, "sharding", None)
    if sharding is None or not getattr(like, "committed", True):
        return array
    return sys.modules["jax"].device_put(array, sharding)
