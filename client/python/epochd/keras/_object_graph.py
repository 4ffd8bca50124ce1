"""tf-keras: all that a `tf.train.Checkpoint` would write, as tensors, and the way back.

TensorFlow knows more state than a model lists: the slots of legacy optimizers, tables, and other
objects that layers hold. It also fills variables that are made only after the restore.
"""

import uuid
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
from tensorflow.python.checkpoint.save_util import serialize_graph_view

from epochd._errors import Invalid

State = dict[str, Any]
# A checkpoint key, and which slice of that variable it is; mostly "".
_Key = tuple[str, str]

_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def _values_of(serialized: Any) -> Iterator[tuple[_Key, Any]]:  # noqa: ANN401
    for tensors in serialized.values():
        for name, slices in tensors.items():
            for spec, source in (slices if isinstance(slices, dict) else {"": slices}).items():
                value = getattr(source, "tensor", source)
                # A variable is read on demand, and has no value if it is not initialized.
                if (value := value() if callable(value) else value) is not None:
                    yield (name, spec), tf.convert_to_tensor(value)


def _to_bytes(data: Any) -> Any:  # noqa: ANN401
    return tf.io.decode_raw(data, tf.uint8)


def save(root: Any) -> State:  # noqa: ANN401
    serialized, _, registered, graph = serialize_graph_view(root._saver._graph_view)
    if registered:
        raise Invalid(f"part of the model is saved by {[*registered]}, which can only write files")
    values, encoded = {}, {}
    for key, value in _values_of(serialized):
        if value.dtype in (tf.string, tf.variant) or value.dtype.is_quantized:
            encoded[key] = (value.dtype.name, _to_bytes(tf.io.serialize_tensor(value)))
        else:
            values[key] = value
    return {"graph": _to_bytes(graph.SerializeToString()), "values": values, "encoded": encoded}


def _write(prefix: str, graph: Any, values: dict[_Key, Any]) -> None:  # noqa: ANN401
    values = values | {(_GRAPH_KEY, ""): graph.SerializeToString()}
    names, specs = zip(*values, strict=True)
    with tf.device("CPU:0"):
        tensors = [*map(tf.convert_to_tensor, values.values())]
        tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=names, shape_and_slices=specs, tensors=tensors
        )


def _remove(prefix: str) -> None:
    for path in tf.io.gfile.glob(f"{prefix}.*"):
        tf.io.gfile.remove(path)


def load(root: Any, state: State) -> None:  # noqa: ANN401
    """Assigns the variables that exist. TensorFlow reads the rest from a checkpoint in memory."""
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
