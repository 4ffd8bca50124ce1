"""One of JAX's processes, with two devices. Usage: PORT INDEX COUNT CASE ARGUMENT..."""

import functools
import hashlib
import json
import signal
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax._src.lib import xla_client
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

import epochd
from epochd.tree import Checkpointer, export, load

STEPS = 6
VALUES = np.arange(12 * 12, dtype="f4").reshape(12, 12)
# The spec that each is saved with on a mesh of processes by devices, and another to restore to.
SPECS = {
    "rows": (Spec(("process", "device")), Spec(None, "process")),
    "grid": (Spec("process", "device"), Spec("device", "process")),
    "halves": (Spec("process"), Spec()),
    "replicas": (Spec("device"), Spec("process")),
    "everywhere": (Spec(), Spec(("device", "process"))),
    "narrow": (Spec(None, "process"), Spec("process")),
    "keys": (Spec("process"), Spec("device")),
}


def start(port, index, count):
    # Gloo would otherwise use the address of the host's name.
    library = getattr(xla_client, "_xla", None) or sys.modules["jaxlib._jax"]
    library.make_gloo_tcp_collectives = functools.partial(
        library.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    return Mesh(np.reshape(jax.devices(), (count, 2)), ("process", "device"))


def join(name="job", **options):
    return epochd.join(name, rank=jax.process_index(), world_size=jax.process_count(), **options)


def is_key(array):
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def local_data(array):
    array = jax.random.key_data(array) if is_key(array) else array
    return [(shard.index, np.asarray(shard.data)) for shard in array.addressable_shards]


class Model(nnx.Module):
    def __init__(self, rngs):
        self.first, self.last = nnx.Linear(8, 16, rngs=rngs), nnx.Linear(16, 4, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, inputs):
        return self.last(self.dropout(jnp.tanh(self.first(inputs))))


def train(directory, pause_at=None):
    """With `pause_at`, it trains unbroken and without epochd, and then anew up to that step."""
    graph, adam = nnx.graphdef(nnx.eval_shape(lambda: Model(nnx.Rngs(0)))), optax.adamw(0.01)

    def build():
        weights, rest = nnx.state(Model(nnx.Rngs(0)), nnx.Param, ...)
        return weights, rest, adam.init(weights)

    abstract, specs = jax.eval_shape(build), [Spec(), Spec("device"), Spec("process", "device")]
    shardings = jax.tree.map(lambda leaf: NamedSharding(MESH, specs[leaf.ndim]), abstract)
    initial = jax.jit(build, out_shardings=shardings)

    @functools.partial(jax.jit, donate_argnums=0, out_shardings=shardings)
    def learn(state, inputs):
        model = nnx.merge(graph, *state[:2])
        gradient = nnx.grad(lambda model: jnp.mean((model(inputs) - inputs[:, :4]) ** 2))(model)
        weights, rest = nnx.state(model, nnx.Param, ...)
        updates, moments = adam.update(gradient, state[2], weights)
        return optax.apply_updates(weights, updates), rest, moments

    def batch(step):
        return np.random.default_rng(step).normal(size=(4, 8)).astype("f4")

    def report(name, state):
        leaves = {
            jax.tree_util.keystr(path): {
                "share": sum(data.size for _, data in local_data(leaf)) / leaf.size,
                "bits": [
                    hashlib.sha256(data.tobytes()).hexdigest() for _, data in local_data(leaf)
                ],
            }
            for path, leaf in jax.tree.leaves_with_path(state)
        }
        Path(directory, f"{name}-{jax.process_index()}").write_text(json.dumps(leaves))

    if pause_at:
        report("unbroken", functools.reduce(learn, map(batch, range(STEPS)), initial()))
    with join(copies=2) as job:
        checkpointer = Checkpointer(job)
        like = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            abstract,
            shardings,
        )
        if (state := checkpointer.restore(like)) is like:
            state = initial()
        print(f"begins at step {job.resume_at.step}")
        for step in range(job.resume_at.step, STEPS):
            if str(step) == pause_at:
                job.wait()
            donated, state = state, learn(state, batch(step))
            assert all(leaf.is_deleted() for leaf in jax.tree.leaves(donated))
            checkpointer.save(0, state, step=step)
            if str(step) == pause_at:
                print("paused", flush=True)
                signal.pause()
        job.finish()
        report("resumed", state)


def whole(name):
    values = VALUES + len(name)
    if name == "keys":
        return jax.random.wrap_key_data(values[:, :2].astype("u4"))
    return (values % 7).astype(jnp.bfloat16) if name == "narrow" else values


def sharded_tree(which):
    def place(array, spec):
        return jax.make_array_from_callback(
            array.shape, NamedSharding(MESH, spec), array.__getitem__
        )

    # Processes need not agree on the order of a dict.
    names = sorted(SPECS, reverse=jax.process_index() == 1)
    tree = {name: place(whole(name), SPECS[name][which]) for name in names}
    return tree | {"tied": tree["rows"]} if jax.process_index() else {"tied": tree["rows"]} | tree


def check(tree, like):
    assert tree.keys() == like.keys()
    for name in SPECS:
        array, expected = tree[name], whole(name)
        assert array.dtype == expected.dtype
        assert array.sharding.is_equivalent_to(like[name].sharding, array.ndim), name
        expected = np.asarray(jax.random.key_data(expected)) if is_key(array) else expected
        for index, data in local_data(array):
            assert data.tolist() == expected[index].tolist(), name


def bytes_read(read):
    fill = epochd.Checkpoint._fill
    with mock.patch.object(epochd.Checkpoint, "_fill", autospec=True, side_effect=fill) as spy:
        read()
    tensors = [item for call in spy.call_args_list for item in call.args[2].items()]
    return sum(data.nbytes for name, data in tensors if name != "__epochd_outline__")


def save(directory):
    tree, index = sharded_tree(0), jax.process_index()
    own = jax.device_put(VALUES + index, NamedSharding(Mesh(jax.local_devices(), "x"), Spec("x")))
    with join() as job:
        checkpointer = Checkpointer(job)
        checkpointer.save(0, tree, per_rank={"rows": own})
        check(checkpointer.restore(tree), tree)
        check(checkpointer.restore(sharded_tree(1)), sharded_tree(1))
        saved = job.restore()
        assert (found := load(saved, tree))["tied"] is found["rows"]
        check(load(saved) | {"everywhere": tree["everywhere"]}, tree)
        assert load(saved, rank=index)["rows"].sharding == own.sharding
        assert load(saved, rank=1 - index)["rows"].tolist() == (VALUES + 1 - index).tolist()
        needed = {
            (name, str(at)): data.nbytes for name in SPECS for at, data in local_data(tree[name])
        }
        assert bytes_read(lambda: load(saved, tree)) == sum(needed.values())
        if index == 1:
            export(saved, Path(directory, "own"), rank=0)
            with pytest.raises(epochd.Invalid, match="a program of its own"):
                export(saved, Path(directory, "orbax"))
            export(saved, Path(directory, "whole.safetensors"))
    refuse(tree)


def refuse(tree):
    """All processes raise, so none is left waiting."""
    index = jax.process_index()
    with epochd.join(f"alone-{index}", rank=0, world_size=1) as job:
        checkpointer, words = Checkpointer(job), f"JAX's process {index} of 2 is rank 0 of 1"
        abstract = jax.ShapeDtypeStruct(VALUES.shape, "f4", sharding=tree["rows"].sharding)
        for call in (checkpointer.restore, functools.partial(checkpointer.save, 0)):
            with pytest.raises(epochd.Invalid, match=words):
                call(tree)
        with pytest.raises(epochd.Invalid, match=words):
            checkpointer.restore(abstract)
        checkpointer.save(1, tree["everywhere"])
        assert checkpointer.restore(tree["everywhere"]).sharding == tree["everywhere"].sharding
        with pytest.raises(epochd.Invalid, match=words):
            checkpointer.restore(abstract)

    with join("refused") as job:
        checkpointer = Checkpointer(job)
        with pytest.raises(epochd.Invalid, match="cannot store 'odd'"):
            checkpointer.save(0, tree | {"odd": print})
        with pytest.raises(epochd.Invalid, match="belongs in the shared tree"):
            checkpointer.save(1, {}, per_rank=tree)
        elsewhere = mock.patch("epochd.tree._packing.processes_of", return_value={1})
        with elsewhere, pytest.raises(epochd.Invalid, match="only another process has it"):
            checkpointer.save(2, tree)
        if index:
            with pytest.raises(epochd.Invalid, match="give the tree on all"):
                checkpointer.save(3, None)
        else:
            checkpointer.save(3, tree)
            with pytest.raises(epochd.PeerLost):
                job.wait()
        assert job.restore() is None


def restore(name):
    with join(name) as job:
        for which in (0, 1):
            like = sharded_tree(which)
            check(Checkpointer(job).restore(like), like)


def export_to_orbax(directory):
    export(epochd.latest("job"), Path(directory, "orbax"))


def fail(culprit):
    add_up = jax.jit(jnp.sum)
    rows = sharded_tree(0)["rows"]
    add_up(rows).block_until_ready()
    with join() as job:
        Checkpointer(job).save(0, rows, per_rank=print if job.rank == int(culprit) else 1)
        add_up(rows).block_until_ready()


MESH = start(*map(int, sys.argv[1:4]))
globals()[sys.argv[4]](*sys.argv[5:])
