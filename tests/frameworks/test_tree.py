"""epochd.tree, with NumPy alone and with JAX."""

import collections
import dataclasses
import runpy
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from harness import SOURCE, together

import epochd
from epochd.tree import Checkpointer, load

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
        return leaf.aval, np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()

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


def test_an_abstract_target_gives_its_sharding(node):
    checkpointer = Checkpointer(node.join())
    checkpointer.save(0, jnp.arange(4))
    mesh = jax.sharding.Mesh(jax.devices()[:1], "x")
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    array = checkpointer.restore(jax.ShapeDtypeStruct((4,), jnp.int32, sharding=sharding))
    assert (array.tolist(), array.sharding) == ([0, 1, 2, 3], sharding)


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
    checkpointer.save(0, [jax.nn.relu, jnp.tanh, chance], metrics={"rows": jnp.ones(2)})
    relu, tanh, found = checkpointer.restore()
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
