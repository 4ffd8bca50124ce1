"""tf-keras: all that a `tf.train.Checkpoint` would write, as tensors, and the way back.

TensorFlow knows more state than a model lists: the slots of legacy optimizers, tables, and other
objects that layers hold. It also fills variables that are made only after the restore.
"""

import operator
import sys
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
from tensorflow.python.checkpoint.save_util import serialize_graph_view
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from epochd._errors import Invalid
from epochd.keras._base import Model, Variable

State = dict[str, Any]
# A checkpoint key, and which slice of that variable it is; mostly "".
_Key = tuple[str, str]

_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
# No array can hold these.
_ENCODED_DTYPES = {tf.string, tf.variant, *tf.dtypes.QUANTIZED_DTYPES}


def _root_of(model: Model, metrics: list[Variable]) -> Any:  # noqa: ANN401
    """Metrics are known by their order alone, so another number of them must match nothing."""
    named = {f"metrics_{len(metrics)}": metrics}
    return tf.train.Checkpoint(model=model, train_counter=model._train_counter, **named)


def _to_bytes(data: Any) -> Any:  # noqa: ANN401
    return tf.io.decode_raw(data, tf.uint8)


def _is_plain(value: object) -> bool:
    """Whether it is a variable that TensorFlow saves just as it is."""
    method = getattr(type(value), "_serialize_to_tensors", None)
    return method is ResourceVariable._serialize_to_tensors


def _sources_of(serialized: Any) -> Iterator[tuple[_Key, Any]]:  # noqa: ANN401
    """Each is a plain variable, a function that reads a value, or the value as it is now."""
    for owner, tensors in serialized.items():
        for name, slices in tensors.items():
            for spec, source in (slices if isinstance(slices, dict) else {"": slices}).items():
                yield (
                    (name, spec),
                    owner if _is_plain(owner) else getattr(source, "_tensor", source),
                )


class _Walk:
    """TensorFlow's walk of a model takes longer than a copy of it, so it serves several saves."""

    def __init__(self, model: Model, metrics: list[Variable]) -> None:
        root = _root_of(model, metrics)
        view = root._saver._graph_view
        serialized, _, registered, graph = serialize_graph_view(view)
        if registered:
            raise Invalid(f"part of the model is saved by {[*registered]}, which only writes files")
        self.graph = _to_bytes(graph.SerializeToString())
        self.sources = dict(_sources_of(serialized))
        self._nodes = view.breadth_first_traversal()[0]
        self._links = self._find_links(metrics)

    def holds_for(self, metrics: list[Variable]) -> bool:
        """Whether it has no values that were read already, and each object has the same parts."""
        if not all(callable(each) or _is_plain(each) for each in self.sources.values()):
            return False
        links = self._find_links(metrics)
        return len(links) == len(self._links) and all(map(operator.is_, links, self._links))

    def _find_links(self, metrics: list[Variable]) -> list[object]:
        links: list[object] = [*metrics]
        for node in self._nodes:
            for name, child in node._trackable_children().items():
                links += sys.intern(name), child
            links.append(node)
            if hasattr(type(node), "get_slot_names"):
                links += node.variables()
        return links


class Reader:
    """For the saves of one model."""

    _walk: _Walk | None = None

    def walk(self, model: Model, metrics: list[Variable]) -> _Walk:
        if not (self._walk and self._walk.holds_for(metrics)):
            self._walk = _Walk(model, metrics)
        return self._walk

    def read(self, model: Model, metrics: list[Variable]) -> State:
        walk, values, encoded = self.walk(model, metrics), {}, {}
        for key, source in walk.sources.items():
            # A variable that is not initialized has no value.
            if (value := source() if callable(source) else source) is None:
                continue
            if not _is_plain(value):
                value = tf.convert_to_tensor(value)
            if value.dtype in _ENCODED_DTYPES:
                encoded[key] = (value.dtype.name, _to_bytes(tf.io.serialize_tensor(value)))
            else:
                values[key] = value
        return {"graph": walk.graph, "values": values, "encoded": encoded}


def _write(prefix: str, graph: Any, values: dict[_Key, Any]) -> None:  # noqa: ANN401
    values = values | {(_GRAPH_KEY, ""): graph.SerializeToString()}
    names, specs = zip(*values, strict=True)
    with tf.device("CPU:0"):
        tensors = [*map(tf.convert_to_tensor, values.values())]
        tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=names, shape_and_slices=specs, tensors=tensors
        )


def _remove(prefix: str) -> None:
    """Writing also makes an entry of the prefix's own name."""
    for path in tf.io.gfile.glob(f"{prefix}*"):
        tf.io.gfile.remove(path)


def load(model: Model, metrics: list[Variable], state: State) -> None:
    """Assigns the variables that exist. TensorFlow reads the rest from a checkpoint in memory."""
    root = _root_of(model, metrics)
    graph = TrackableObjectGraph.FromString(state["graph"].tobytes())
    values = dict(state["values"])
    for key, (dtype, data) in state["encoded"].items():
        values[key] = tf.io.parse_tensor(data.tobytes(), dtype)

    _write(prefix := f"ram://epochd-{uuid.uuid4().hex}", graph, {})
    try:
        for node, found in tf.train.CheckpointView(prefix).match(root).items():
            attributes = graph.nodes[node].attributes
            keys = [(attribute.checkpoint_key, "") for attribute in attributes]
            if isinstance(found, tf.Variable) and len(keys) == 1 and keys[0] in values:
                found.assign(values.pop(keys[0]))
                del attributes[:]
        _remove(prefix)
        _write(prefix, graph, values)
        status = root.read(prefix).expect_partial()
    except BaseException:
        _remove(prefix)
        raise
    # It lives for as long as any object may still get its value from there.
    weakref.finalize(status._checkpoint, _remove, prefix).atexit = False
