"""epochd.tree, with NumPy alone and with JAX."""

import collections
import dataclasses
import math
import runpy
import sys
import textwrap
import tracemalloc
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from harness import SOURCE, together
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from safetensors.numpy import load_file

import epochd
from epochd.tree import Checkpointer, export, load

jax.config.update("jax_num_cpu_devices", 4)

Moments = collections.namedtuple("Moments", "count mean")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    bias: object
    name: str = dataclasses.field(default="", metadata={"static": True})


@jax.tree_util.register_pytree_node_class
class Opaque:
    def __init__(self, *children):
        self.children = children

    def tree_flatten(self):
        return self.children, None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def tree_of(seed):
    values = jax.random.normal(jax.random.key(seed), (2, 3))
    return {
        "layers": [Layer(values.astype(jnp.bfloat16), None, "first"), Opaque(values, Opaque())],
        "optimizer": (Moments(jnp.int32(seed), np.asarray(values, np.float64).T), ()),
        "keys": {1: jax.random.key(seed), 2: jax.random.split(jax.random.key(seed, impl="rbg"))},
        "narrow": [values.astype(jnp.float8_e4m3fn), (values * 2).astype(jnp.int4)],
        "weak": [jnp.asarray(seed / 3), jnp.full(2, seed)],
        "plain": [seed, seed / 3, np.float32(seed), str(seed)],
    }


def exactly(tree):
    def bits(leaf):
        if not isinstance(leaf, jax.Array):
            return type(leaf), np.shape(leaf), np.asarray(leaf).tobytes()
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        data = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
        return leaf.shape, leaf.dtype, leaf.aval.weak_type, data.tobytes()

    return jax.tree.structure(tree), [bits(leaf) for leaf in jax.tree.leaves(tree)]


def test_a_tree_comes_back_in_the_classes_of_the_target(node):
    checkpointer, like = Checkpointer(node.join()), tree_of(1)
    assert checkpointer.restore(like) is like
    checkpointer.save(0, tree_of(2))
    assert exactly(checkpointer.restore(like)) == exactly(tree_of(2))
    assert exactly(like) == exactly(tree_of(1))


def test_without_a_target_registered_containers_are_dicts(node):
    checkpointer = Checkpointer(node.join())
    assert checkpointer.restore() is None
    checkpointer.save(0, tree_of(2))
    tree = checkpointer.restore()
    assert tree["layers"][0].keys() == {"weight", "bias"}
    assert tree["optimizer"][0].count == 2
    assert exactly(tree["keys"]) == exactly(tree_of(2)["keys"])


def on_mesh(*spec, shape=(2, 2)):
    devices = np.reshape(jax.devices()[: math.prod(shape)], shape)
    return NamedSharding(Mesh(devices, ("x", "y")), Spec(*spec))


def arrays_of_all_kinds():
    values = np.arange(24).reshape(4, 6) % 8
    return {
        "plain": [jnp.asarray(values.astype(kind)) for kind in ("f4", jnp.bfloat16, jnp.int4)],
        "keys": jax.random.split(jax.random.key(1), (4, 6)),
        "weak": jnp.full((4, 6), 0.5),
        "empty": jnp.zeros((0, 6)),
    }


@pytest.mark.parametrize("saved_on", [on_mesh("x", "y"), None], ids=["sharded", "whole"])
def test_arrays_go_straight_to_the_targets_sharding(node, saved_on):
    checkpointer, tree = Checkpointer(node.join()), arrays_of_all_kinds()
    checkpointer.save(0, jax.device_put(tree, saved_on))
    for sharding in (on_mesh(None, "y", shape=(1, 3)), on_mesh("y"), on_mesh()):
        like = jax.tree.map(
            lambda leaf, to=sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=to),
            tree,
        )
        restored = checkpointer.restore(like)
        assert exactly(restored) == exactly(tree)
        assert all(
            leaf.sharding.is_equivalent_to(sharding, 2) for leaf in jax.tree.leaves(restored)
        )
    assert checkpointer.restore()["plain"][0].sharding == (saved_on or tree["weak"].sharding)
    like["plain"][0] = jax.ShapeDtypeStruct((4, 6), "f4", sharding=on_mesh("y", shape=(1, 3)))
    with pytest.raises(epochd.Mismatch, match="'plain/0' cannot have its sharding"):
        checkpointer.restore(like)


def test_numpys_and_pmaps_arrays_have_their_places_too(node):
    def tree_with(number):
        mapped = jax.pmap(lambda row: row + number)(np.ones((4, 2)))
        return [np.full(4, number, "f4"), np.float32(number), mapped]

    checkpointer, like = Checkpointer(node.join()), tree_with(1)
    checkpointer.save(0, tree_with(2))
    like[:2] = jax.device_put(like[:2], [on_mesh("x"), on_mesh()])
    for found, target, saved in zip(checkpointer.restore(like), like, tree_with(2), strict=True):
        assert (found.sharding, found.tolist()) == (target.sharding, saved.tolist())


@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="this JAX has no explicit axes")
def test_explicit_axes_come_back_and_an_abstract_mesh_is_the_current_one(node):
    checkpointer = Checkpointer(node.join())
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,))):
        checkpointer.save(0, array := jax.device_put(np.arange(4.0), Spec("x")))
        like = jax.eval_shape(lambda: jnp.zeros(4, out_sharding=Spec()))
        assert checkpointer.restore(like).sharding == array.sharding.update(spec=Spec(None))
    assert checkpointer.restore().sharding == array.sharding
    with pytest.raises(epochd.Invalid, match=r"within jax\.set_mesh"):
        checkpointer.restore(like)


def peak_memory(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_neither_a_save_nor_an_export_copies_an_array_and_donation_goes_on(node, scratch):
    job = node.join()
    double = jax.jit(lambda array: array * 2, donate_argnums=0)
    array = double(jax.device_put(np.ones((2048, 1024), "f4"), on_mesh("x")))
    address = array.addressable_shards[0].data.unsafe_buffer_pointer()
    assert peak_memory(lambda: Checkpointer(job).save(0, [array])) < array.nbytes / 8
    assert double(array).addressable_shards[0].data.unsafe_buffer_pointer() == address
    assert (double(Checkpointer(job).restore([array])[0]) == 4).all()
    saved, path = job.restore(), scratch / "a.safetensors"
    assert peak_memory(lambda: export(saved, path)) < array.nbytes / 8
    assert (load_file(path)["0"] == 2).all()


class Tied(nnx.Module):
    def __init__(self, seed):
        rngs = nnx.Rngs(seed)
        self.first, self.last = nnx.Linear(2, 2, rngs=rngs), nnx.Linear(2, 2, rngs=rngs)
        self.last.kernel = self.first.kernel
        self.dropout = nnx.Dropout(0.5, rngs=rngs)


def nnx_objects(seed):
    model = Tied(seed)
    return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)


@pytest.mark.skipif(not hasattr(nnx, "Pytree"), reason="the modules of this Flax are no trees")
def test_nnx_objects_and_states_come_back_as_such(node, scratch):
    job, expected = node.join(), exactly(nnx.state(nnx_objects(2)))
    checkpointer = Checkpointer(job)
    checkpointer.save(0, nnx_objects(2))
    model, _ = restored = checkpointer.restore(nnx_objects(1))
    assert exactly(nnx.state(restored)) == expected
    assert model.first.kernel is model.last.kernel

    checkpointer.save(1, nnx.state(nnx_objects(2)))
    own = nnx_objects(1)
    nnx.update(own, checkpointer.restore(nnx.state(own)))
    assert exactly(nnx.state(own)) == expected
    export(job.restore(), scratch / "orbax")
    with ocp.StandardCheckpointer() as stock:
        assert exactly(stock.restore(scratch / "orbax", nnx.state(nnx_objects(1)))) == expected


def test_a_container_that_the_target_has_twice_is_not_tied_for_that(node):
    checkpointer, start = Checkpointer(node.join()), Layer(jnp.zeros(1), None)
    checkpointer.save(0, [Layer(jnp.ones(1), None), Layer(jnp.full(1, 2.0), None)])
    assert [layer.weight for layer in checkpointer.restore([start, start])] == [1, 2]


def test_an_export_has_what_its_format_can_hold_or_says_why_not(node, scratch):
    job = node.join()
    tree = {"m": Moments(np.int8(3), np.ones(2)), "layer": Layer(jnp.ones(1), None), "name": "a"}
    Checkpointer(job).save(0, tree, per_rank={"row": np.arange(2)})
    for name, rank in [("a.safetensors", None), ("own.safetensors", 0), ("orbax", None)]:
        export(job.restore(), scratch / name, rank=rank)
    found = load_file(scratch / "a.safetensors") | load_file(scratch / "own.safetensors")
    expected = {"m.count": 3, "m.mean": [1, 1], "layer.weight": [1], "row": [0, 1]}
    assert {name: array.tolist() for name, array in found.items()} == expected
    with ocp.PyTreeCheckpointer() as stock:
        assert stock.restore(scratch / "orbax")["name"] == "a"

    refused = [
        ([np.ones(1, "c16")], "b.safetensors", "cannot hold '0', of complex128"),
        ({"a.b": np.ones(1), "a": {"b": np.ones(1)}}, "b.safetensors", "would be named 'a.b'"),
        ([1], "b.safetensors", "no tensors"),
        ([np.random.default_rng()], "b", "Orbax cannot store"),
        ([np.ones(1)], "a.safetensors", "replaces nothing"),
    ]
    for epoch, (tree, name, words) in enumerate(refused, 1):
        Checkpointer(job).save(epoch, tree)
        with pytest.raises(epochd.Invalid, match=words):
            export(job.restore(), scratch / name)
    assert not [*scratch.glob("b*"), *scratch.glob(".epochd*")]


@pytest.mark.parametrize(
    ("like", "words"),
    [
        (
            {"a": [Layer(np.ones(3), 0)]},
            r"'a/0/weight' was saved as float64\[2\], not float64\[3\]",
        ),
        ({"a": [Layer(np.ones(2, int), 0)]}, r"not int64\[2\]"),
        ({"a": [Layer(np.ones(2), np.ones(2))]}, "'a/0/bias' was saved as int"),
        ({"a": []}, "'a' was saved as a sequence of 1, not a sequence of 0"),
        ({"b": 0}, r"'the tree' was saved as a dict of \['a'\]"),
    ],
)
def test_a_target_of_another_shape_is_named(node, like, words):
    checkpointer = Checkpointer(node.join())
    checkpointer.save(0, {"a": [Layer(np.ones(2), 0)]})
    with pytest.raises(epochd.Mismatch, match=words):
        checkpointer.restore(like)


def test_wide_arrays_are_not_narrowed_in_silence(node):
    checkpointer = Checkpointer(node.join())
    jax.config.update("jax_enable_x64", True)
    try:
        checkpointer.save(0, jnp.ones(1, jnp.float64))
    finally:
        jax.config.update("jax_enable_x64", False)
    with pytest.raises(epochd.Mismatch, match="jax_enable_x64"):
        checkpointer.restore()


def test_what_cannot_be_stored_is_named(node):
    checkpointer, donated = Checkpointer(node.join()), jnp.ones(2)
    donated.delete()
    with pytest.raises(epochd.Invalid, match=r"'a/bias'.*builtin_function"):
        checkpointer.save(0, {"a": Layer(1, print)})
    with pytest.raises(epochd.Invalid, match=r"'a/weight'.*deleted"):
        checkpointer.save(0, {"a": Layer(donated, 1)})


def test_a_tree_that_would_not_be_saved_is_refused_before_training(node):
    with pytest.raises(epochd.Invalid, match=r"'a/bias'.*top of a module"):
        Checkpointer(node.join()).restore({"a": Layer(jnp.ones(1), lambda: 0)})


def test_functions_and_generators_are_leaves_too(node):
    checkpointer, chance = Checkpointer(node.join()), np.random.default_rng(1)
    held = types.SimpleNamespace(array=jax.device_put(np.arange(2), on_mesh("x")))
    checkpointer.save(0, [jax.nn.relu, jnp.tanh, chance, held], metrics={"rows": jnp.ones(2)})
    relu, tanh, found, held = checkpointer.restore()
    assert held.array.tolist() == [0, 1]
    assert (relu, tanh, found.random()) == (jax.nn.relu, jnp.tanh, chance.random())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["alone", "managed", "composite"])
def test_an_orbax_checkpoint_loads_as_orbax_loads_it(node, scratch, layout):
    def tree(seed):
        return {
            "layer": Layer(jnp.full(2, seed, jnp.bfloat16), None),
            "m": Moments(seed, np.ones(1)),
        }

    arguments = ocp.args.StandardSave(tree(2))
    if layout == "composite":
        arguments = ocp.args.Composite(state=arguments, data=ocp.args.JsonSave({"row": 5}))
    with ocp.CheckpointManager(scratch / "theirs") as manager:
        manager.save(3, args=arguments)
    path = scratch / ("theirs/3/default" if layout == "alone" else "theirs/3")
    node.report("import", "job", path, "--epoch=3")
    checkpointer = Checkpointer(node.join())
    assert exactly(checkpointer.restore(tree(1))) == exactly(tree(2))
    with pytest.raises(epochd.Mismatch, match="does not fit"):
        checkpointer.restore({"other": jnp.ones(2)})
    if layout == "composite":
        both = checkpointer.restore({"state": tree(1), "data": None})
        assert (exactly(both["state"]), both["data"]) == (exactly(tree(2)), {"row": 5})


def test_a_reader_loads_the_shared_tree_and_each_ranks_own(node):
    jobs = node.join_all(2)
    together(jobs, lambda job: Checkpointer(job).save(0, [job.rank], per_rank=np.array(job.rank)))
    together(jobs, epochd.Job.close)
    with epochd.latest("job", address=node.socket) as saved:
        assert (load(saved), load(saved, rank=0), load(saved, rank=1)) == ([0], 0, 1)


def test_numpy_trees_need_no_jax(node):
    job = node.join()
    Checkpointer(job).save(0, {"half": np.ones(2, jnp.bfloat16)})
    job.close()
    code = """
        import sys, epochd.tree
        checkpointer = epochd.tree.Checkpointer(epochd.join("job"))
        checkpointer.save(1, checkpointer.restore({"half": None}))
        checkpointer.restore()["half"].dtype.name, "jax" in sys.modules
    """
    assert node.worker().run(textwrap.dedent(code)) == ("bfloat16", False)


def test_the_example_goes_on_as_if_unbroken(node, monkeypatch, capsys):
    def train(job, *options):
        monkeypatch.setattr(sys, "argv", ["jax_tree.py", f"--job={job}", *options])
        runpy.run_path(str(SOURCE / "client/examples/jax_tree.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    monkeypatch.setenv("EPOCHD_ADDRESS", str(node.socket))
    assert train("broken", "--stop-after=2") + train("broken") == train("unbroken")
