"""Every variable of a model, of its optimizers and of its metrics, exactly as it is.

Keras 3's `save_weights` will not do: it merges LoRA's factors into their kernels, and leaves out
seeds. Variables are known by their order, since their names count all layers of the process.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from epochd._errors import Mismatch
from epochd._log import warn
from epochd.keras import _arrays as arrays
from epochd.keras._base import (
    IS_LEGACY,
    Model,
    Variable,
    is_tensor,
    is_variable,
    keras,
    to_numpy,
    to_tensor,
)

if IS_LEGACY:
    from epochd.keras import _object_graph as object_graph

    _OPTIMIZERS: tuple[type, ...] = (
        keras.optimizers.Optimizer,
        keras.optimizers.legacy.Optimizer,
        keras.mixed_precision.LossScaleOptimizer,
    )
else:
    _OPTIMIZERS = (keras.optimizers.Optimizer,)

State = dict[str, Any]

_CONTAINERS = (dict, list, tuple)


def _optimizers_of(owner: object) -> Iterable[Any]:
    found = []
    for name, value in vars(owner).items():
        if isinstance(value, _OPTIMIZERS):
            found.append((name, value))
        elif isinstance(value, _CONTAINERS) and value:
            held = value.values() if isinstance(value, dict) else value
            found += [(name, each) for each in held if isinstance(each, _OPTIMIZERS)]
    for _, optimizer in sorted(found, key=lambda pair: pair[0]):
        yield optimizer
        yield from _optimizers_of(optimizer)


def optimizers(model: Model) -> list[Any]:
    """Also a GAN's, those of its compiled parts, and those that others wrap, after them."""
    found = (each for layer in model._flatten_layers() for each in _optimizers_of(layer))
    return [*{id(each): each for each in found}.values()]


def _all_variables(optimizer: Any) -> list[Variable]:  # noqa: ANN401
    """For tf-keras's legacy optimizers it is a method."""
    found = optimizer.variables
    return [*(found() if callable(found) else found)]


def _own_variables(optimizer: Any) -> list[Variable]:  # noqa: ANN401
    """Without those of the optimizers that it wraps."""
    inner = {
        id(variable) for each in _optimizers_of(optimizer) for variable in _all_variables(each)
    }
    return [variable for variable in _all_variables(optimizer) if id(variable) not in inner]


def _metric_variables(model: Model) -> list[Variable]:
    return [variable for metric in model.metrics for variable in metric.variables]


def can_list(model: Model) -> bool:
    """tf-keras may refuse to list the variables of a model that is not built."""
    return model.built or not IS_LEGACY or "build" not in vars(type(model))


class Listing:
    """What a model has at one moment. Each of these lists takes a walk of all its layers."""

    def __init__(self, model: Model) -> None:
        self.weights: list[Variable] = [*model.weights] if can_list(model) else []
        self.variables: list[Variable] = self.weights if IS_LEGACY else model.variables
        self.metrics = _metric_variables(model)
        self.optimizers = optimizers(model)

    def counts(self) -> dict[str, int]:
        """Some variables are made only by the first step."""
        return {"model": len(self.variables), "metrics": len(self.metrics)}


def non_finite(model: Model) -> set[int]:
    """The ids of the trainable weights that hold NaN or infinity."""
    weights = model.trainable_weights if can_list(model) else []
    return {id(weight) for weight in arrays.non_finite(weights)}


def _bytes_of(variables: Iterable[Variable]) -> int:
    def size_of(variable: Variable) -> int:
        dtype = np.dtype(getattr(variable.dtype, "as_numpy_dtype", variable.dtype))
        return int(math.prod(length or 0 for length in variable.shape) * dtype.itemsize)

    # tf-keras lists tables among the weights.
    return sum(map(size_of, filter(is_variable, variables)))


def snapshot_bytes(model: Model, *, sets_of_weights: int) -> int:
    """Of the variables that exist by now."""
    listing = Listing(model)
    of_optimizers = sum(_bytes_of(_own_variables(each)) for each in listing.optimizers)
    of_buffers = 0 if IS_LEGACY else sum(buffer.nbytes for buffer in _buffers(model))
    return sets_of_weights * _bytes_of(listing.weights) + of_optimizers + of_buffers


def _trained_by(optimizer: Any, variables: list[Variable]) -> list[int]:  # noqa: ANN401
    """Where in the model's variables those are that it was built for, in its own order."""
    keys = getattr(optimizer, "_index_dict" if IS_LEGACY else "_trainable_variables_indices", None)
    if not keys:
        # In Keras 3.10, a LossScaleOptimizer leaves this to the one that it wraps.
        inner = None if IS_LEGACY else getattr(optimizer, "inner_optimizer", None)
        return _trained_by(inner, variables) if inner else []
    places = {
        optimizer._var_key(each): place for place, each in enumerate(variables) if is_variable(each)
    }
    return [places[key] for key in keys] if places.keys() >= keys.keys() else []


def is_built(optimizer: Any) -> bool:  # noqa: ANN401
    return bool(getattr(optimizer, "_built" if IS_LEGACY else "built", False))


def are_all_made(model: Model) -> bool:
    return bool(model.built) and all(map(is_built, optimizers(model)))


def _build_optimizers(model: Model, trained: list[list[int]]) -> None:
    variables = model.variables
    for optimizer, places in zip(optimizers(model), trained, strict=False):
        if places and max(places) < len(variables) and not is_built(optimizer):
            build(optimizer, model, [variables[place] for place in places])


def build(optimizer: Any, model: Model, variables: list[Variable]) -> None:  # noqa: ANN401
    if hasattr(model, "distribute_strategy"):
        with model.distribute_strategy.scope():
            optimizer.build(variables)
    else:
        optimizer.build(variables)


def _fits(variables: Sequence[Variable], values: Sequence[Any]) -> bool:
    return [tuple(each.shape) for each in variables] == [each.shape for each in values]


def _assign(variables: Sequence[Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def seeds(model: Model) -> list[Variable]:
    """Those of layers such as Dropout, which neither Keras counts among the weights."""
    if IS_LEGACY:
        sources = (getattr(layer, "_random_generator", None) for layer in model._flatten_layers())
        generators = (getattr(source, "_generator", None) for source in sources)
        return [generator.state for generator in generators if generator]
    weights = {id(weight) for weight in model.weights}
    return [variable for variable in model.variables if id(variable) not in weights]


def _buffers(model: Model) -> list[Any]:
    """Keras makes variables of a PyTorch module's parameters only."""
    layers = model._flatten_layers()
    wrappers = (each for each in layers if isinstance(each, keras.layers.TorchModuleWrapper))
    return [buffer for wrapper in wrappers for buffer in wrapper.module.buffers()]


def _self_saving(model: Model) -> list[Any]:
    """The program's layers that may store more than their variables."""
    layers = model._flatten_layers()
    return [each for each in layers if not each.save_own_variables.__module__.startswith("keras.")]


def _store_of(layer: Any) -> dict[str, Any]:  # noqa: ANN401
    store: dict[str, Any] = {}
    layer.save_own_variables(store)
    return {
        str(name): value if is_variable(value) or is_tensor(value) else np.asarray(to_numpy(value))
        for name, value in store.items()
    }


class Reader:
    """For the saves of one fit. All ranks use it, since reading a variable can be a collective."""

    def __init__(self) -> None:
        self._graph = object_graph.Reader() if IS_LEGACY else None

    def prepare(self, model: Model) -> None:
        if self._graph:
            self._graph.walk(model, _metric_variables(model))

    def read(self, model: Model, listing: Listing) -> tuple[State, State]:
        """Gives what all ranks share, and this rank's own."""
        shared: State = {
            "trained": [_trained_by(each, listing.variables) for each in listing.optimizers]
        }
        own: State = {"seeds": seeds(model)}
        if self._graph:
            return shared | self._graph.read(model, listing.metrics), own
        shared |= {
            "weights": listing.weights,
            "optimizers": [_own_variables(each) for each in listing.optimizers],
            "buffers": _buffers(model),
            "layers": [_store_of(layer) for layer in _self_saving(model)],
        }
        return shared, own | {"metrics": listing.metrics}


def load(model: Model, shared: State, own: State) -> None:
    """`own` is empty for a rank that the backup lacks."""
    _build_optimizers(model, shared["trained"])
    if IS_LEGACY:
        object_graph.load(model, _metric_variables(model), shared)
    else:
        _load_shared(model, shared)
    for name, variables in (("seeds", seeds(model)), ("metrics", _metric_variables(model))):
        if name in own and _fits(variables, own[name]):
            _assign(variables, own[name])


def _load_shared(model: Model, shared: State) -> None:
    if not _fits(model.weights, shared["weights"]):
        raise Mismatch(
            "the backup's weights differ from this model's in number or in shape; "
            "give another job name, or start over with fresh=True"
        )
    for layer, store in zip(_self_saving(model), shared["layers"], strict=False):
        layer.load_own_variables(store)
    _assign(model.weights, shared["weights"])
    for buffer, value in zip(_buffers(model), shared["buffers"], strict=False):
        buffer.data.copy_(to_tensor(value))
    for optimizer, values in zip(optimizers(model), shared["optimizers"], strict=False):
        if _fits(variables := _own_variables(optimizer), values):
            _assign(variables, values)
        else:
            # Only a program that has waived the check of its identity gets here.
            warn(f"the backup is of another optimizer, so {optimizer.name} starts afresh")
