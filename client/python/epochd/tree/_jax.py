"""JAX's arrays and containers in nested values. JAX is imported only to load its arrays."""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from epochd._adapter.checks import require_release
from epochd._binding.arrays import DTYPE_CODES, dtype_name
from epochd._errors import Mismatch
from epochd._nest.array_kinds import NUMPY_KINDS, NumpyArrays
from epochd._nest.codec import ATOMS, Value
from epochd._nest.objects import Rules
from epochd._nest.store import SupportedTypes
from epochd.tree._pieces import Box

NUMPY = NumpyArrays()


def check_release() -> None:
    if jax := sys.modules.get("jax"):
        require_release("JAX", jax.__version__, "0.5")


class OnDevices(NamedTuple):
    """The data of a JAX array, which has not been fetched."""

    plain: Value  # the array, or a key's numbers
    shape: tuple[int, ...]


class Dtype(NamedTuple):
    """A stored one: NumPy's, then "weak" for a weak type, or the algorithm of a PRNG key."""

    plain: str
    is_weak: bool
    algorithm: str | None

    @classmethod
    def parse(cls, text: str) -> "Dtype":
        plain, _, variant = text.partition(" ")
        return cls(plain, variant == "weak", None if variant in ("", "weak") else variant)


class JaxArrays(NumpyArrays):
    name = "jax"

    def owns(self, kind: type) -> bool:
        return "jax" in sys.modules and issubclass(kind, sys.modules["jax"].Array)

    def holds(self, value: Value) -> bool:
        return True

    def take(self, value: Value, path: str) -> tuple[str, Value, Hashable]:
        import jax

        if value.is_deleted():
            raise ValueError("it has been deleted or donated; save what the step has returned")
        if getattr(getattr(value.sharding, "spec", None), "unreduced", None):
            raise ValueError("its devices hold parts of a sum; reduce it first")
        if jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            plain, variant = jax.random.key_data(value), str(jax.random.key_impl(value))
        else:
            plain, variant = value, "weak" if value.weak_type else ""
        dtype = dtype_name(plain.dtype)
        shape = plain.shape if dtype in DTYPE_CODES else (*plain.shape, plain.dtype.itemsize)
        return f"{dtype} {variant}".strip(), OnDevices(plain, shape), id(value)

    def finish(self, dtype: str, data: Value) -> Value:
        """On the default device, and not bound to it."""
        import jax

        parsed = Dtype.parse(dtype)
        return _with_weak_type(parsed, jax.device_put(_from_data(parsed, data)))


def _from_data(dtype: Dtype, data: Value) -> Value:
    import jax

    plain = NUMPY.finish(dtype.plain, data)
    if jax.dtypes.canonicalize_dtype(plain.dtype) != plain.dtype:
        raise Mismatch(f"JAX would narrow a saved array of {dtype.plain}; set jax_enable_x64")
    return jax.random.wrap_key_data(plain, impl=dtype.algorithm) if dtype.algorithm else plain


def _with_weak_type(dtype: Dtype, array: Value) -> Value:
    """It decides how the array promotes. JAX has no public way to set it."""
    from jax._src.lax.lax import _convert_element_type

    return _convert_element_type(array, weak_type=True) if dtype.is_weak else array


def abstract_keys(dtype: Dtype, data_shape: Sequence[int]) -> Value:
    """Has the shape and the dtype of the keys that such data stands for."""
    import jax

    data = jax.ShapeDtypeStruct(data_shape, dtype.plain)  # type: ignore[no-untyped-call]
    return jax.eval_shape(lambda data: jax.random.wrap_key_data(data, impl=dtype.algorithm), data)


def assemble(
    dtype: Dtype, target: Value, data_shape: Sequence[int], blocks: Mapping[Box, Value]
) -> Value:
    """An array with the shape, dtype and sharding of `target`, from its local devices' data."""
    import jax

    shard_shape = target.sharding.shard_shape(target.shape)

    def shard_at(index: Value) -> Value:
        return _from_data(dtype, blocks[Box.of_index(index, data_shape)]).reshape(shard_shape)

    # JAX 0.5 lacks the argument, which only a process with none of the devices needs.
    options = {} if blocks else {"dtype": target.dtype}
    array: Value = jax.make_array_from_callback(target.shape, target.sharding, shard_at, **options)
    # Otherwise the host could come to hold the blocks of all arrays.
    return _with_weak_type(dtype, array.block_until_ready())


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


TREES = SupportedTypes(
    (*NUMPY_KINDS, JaxArrays()),
    ATOMS,
    Rules(),
    lambda value: node[0] if (node := open_node(value)) else None,
)
