"""What identifies a PyTorch experiment, as traits for `Job.identify`.

Only the traits that both a backup and a launch have are compared, so what cannot be known for
certain is left out.
"""

import functools
import itertools
import numbers
import re
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from epochd._adapter.identity import describe_model
from epochd._torch_common.param_groups import name_parameters

MAX_SETTINGS = 36
MAX_MODELS = 8
# PyTorch's own seeds have 53 bits or more, and NumPy takes none from a program that is this large.
_LEAST_DEFAULT_SEED = 2**32
_DAY_SECONDS = 86400

# What DDP, DeepSpeed, torch.compile, FSDP and activation checkpointing add to a parameter's name.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
# Settings that follow from the hardware, the batch size or the planned length.
_MAY_CHANGE = re.compile(
    "foreach|fused|capturable|differentiable|device|world|batch|steps|total|epoch|warmup|path"
)

_first_seen: "weakref.WeakKeyDictionary[Any, dict[str, str]]" = weakref.WeakKeyDictionary()
_first_seeds: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()
_first_trained: "weakref.WeakKeyDictionary[Any, dict[object, str]]" = weakref.WeakKeyDictionary()


def plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part and part not in _WRAPPERS)


def _flattened_by_fsdp(module: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    """The first FSDP keeps the whole shapes only on the parameter that it joins the others into."""
    for prefix, layer in module.named_modules():
        flat = getattr(vars(layer).get("_handle"), "flat_param", None)
        if flat is not None:
            for name, shape in zip(flat._fqns, flat._shapes, strict=True):
                yield plain_name(f"{prefix}.{name}"), (shape, flat.dtype)


def _layout_of(parameter: torch.nn.Parameter) -> tuple[Any, torch.dtype] | None:
    if torch.nn.parameter.is_lazy(parameter):
        return None
    # DeepSpeed's ZeRO-3 empties a parameter, and notes its shape.
    return getattr(parameter, "ds_shape", parameter.shape), parameter.dtype


def model_traits(module: torch.nn.Module) -> dict[str, object]:
    """From its parameters. Buffers are left out, since some change shape as it trains."""
    layouts = {
        plain_name(name): _layout_of(parameter)
        for name, parameter in module.named_parameters()
        if not name.endswith("_flat_param")
    } | dict(_flattened_by_fsdp(module))
    built = [(name, layout[0], layout[1]) for name, layout in layouts.items() if layout]
    # A lazy module has no shapes until it has run or been loaded.
    traits: dict[str, object] = {}
    if len(built) == len(layouts):
        traits["model"] = describe_model(built)
    return traits | {"model names": describe_model((name, (), "") for name in layouts)}


def _to_text(value: object) -> str | None:
    """None for an object, whose text may hold its address."""
    if value is None or isinstance(value, bool | str):
        return str(value)
    if isinstance(value, numbers.Real) or (isinstance(value, torch.Tensor) and value.numel() == 1):
        return repr(float(value))
    if isinstance(value, tuple | list):
        items = [text for item in value if (text := _to_text(item))]
        return f"({', '.join(items)})" if len(items) == len(value) else None
    return None


def _initial(group: Mapping[str, Any], name: str, default: object) -> object:
    """A scheduler notes the rate that it found, and a cyclic one takes the momentum over."""
    if name in ("momentum", "betas") and "max_momentum" in group:
        return default
    return group.get(f"initial_{name}", group.get(name, default))


def _read_settings(optimizer: Any) -> dict[str, str]:  # noqa: ANN401
    groups, is_new = optimizer.param_groups, not getattr(optimizer, "state", None)
    settings, overrides = {}, []
    for name, default in getattr(optimizer, "defaults", {}).items():
        if _MAY_CHANGE.search(name) or not (text := _to_text(default)):
            continue
        used = {_to_text(_initial(group, name, default)) or text for group in groups}
        # A scheduler changes a tensor in place, and so the default along with the groups.
        if not isinstance(default, torch.Tensor):
            settings[name] = text
            overrides += [f"{name}={other}" for other in sorted(used - {text})]
        elif is_new or all(f"initial_{name}" in group for group in groups):
            settings[name] = ", ".join(sorted(used))
    # Once it has stepped or been loaded, anything may have changed its groups.
    return ({"groups": " ".join(overrides) or "alike"} if is_new else {}) | settings


def _unwrap(optimizer: Any) -> Any:  # noqa: ANN401
    """Lightning, Accelerate and DeepSpeed each wrap an optimizer."""
    inner = getattr(optimizer, "optimizer", None)
    return _unwrap(inner) if hasattr(inner, "param_groups") else optimizer


def optimizer_traits(optimizers: Iterable[Any]) -> dict[str, object]:
    """Their classes and initial settings. Call it before a saved state is loaded into them."""
    optimizers = [_unwrap(optimizer) for optimizer in optimizers]
    values: dict[str, list[str]] = {}
    for optimizer in optimizers:
        settings = _read_settings(optimizer)
        if isinstance(optimizer, torch.optim.Optimizer):
            settings = _first_seen.setdefault(optimizer, settings)
        for name, text in settings.items():
            values.setdefault(name, []).append(text)
    if len(values.get("groups", ())) < len(optimizers):
        values.pop("groups", None)
    kinds = ", ".join(type(optimizer).__name__ for optimizer in optimizers)
    traits: dict[str, object] = {"optimizer": kinds} if kinds else {}
    return traits | {
        f"optimizer {name}": ", ".join(dict.fromkeys(texts))
        for name, texts in itertools.islice(values.items(), MAX_SETTINGS)
    }


def trained_traits(
    model: torch.nn.Module, optimizers: Iterable[Any], stage: object
) -> dict[str, object]:
    """As when this stage was first tried with this model, since training may freeze layers."""
    held = {each for one in optimizers for group in one.param_groups for each in group["params"]}
    text = describe_model(
        (plain_name(name), (), "")
        for each, name in name_parameters(model).items()
        if each.requires_grad and each in held
    )
    return {"what trains": _first_trained.setdefault(model, {}).setdefault(stage, text)}


def _describe_scheduler(scheduler: object) -> str:
    """The schedules of Transformers are all a `LambdaLR`, with a partial of a named function."""
    parts = [_describe_scheduler(each) for each in getattr(scheduler, "_schedulers", ())]
    for each in getattr(scheduler, "lr_lambdas", ())[:1]:
        if isinstance(each, functools.partial) and hasattr(each.func, "__name__"):
            parts.append(each.func.__name__)
    return type(scheduler).__name__ + (f"({', '.join(parts)})" if parts else "")


def scheduler_traits(schedulers: Iterable[object]) -> dict[str, object]:
    """Only their kinds, since any setting may follow from the planned length."""
    return {"scheduler": ", ".join(map(_describe_scheduler, schedulers)) or "none"}


def seed_traits(model: object) -> dict[str, object]:
    """The seed that was set when this model was first seen, since a loop may set others."""
    seed = _first_seeds.setdefault(model, torch.initial_seed())
    is_chosen = seed < _LEAST_DEFAULT_SEED and abs(seed - time.time()) > _DAY_SECONDS
    return {"seed": seed} if is_chosen else {}


def part_traits(parts: Mapping[str, object]) -> dict[str, object]:
    """Under the parts' names, so that a program which restores only some of them agrees."""
    models = {name: part for name, part in parts.items() if isinstance(part, torch.nn.Module)}
    optimizers = {
        name: part for name, part in sorted(parts.items()) if hasattr(part, "param_groups")
    }
    traits = seed_traits(next(iter(models.values()))) if models else {}
    for name in sorted(models)[:MAX_MODELS]:
        for trait, value in model_traits(models[name]).items():
            traits[name + trait.removeprefix("model")] = value
    for trait, value in optimizer_traits(optimizers.values()).items():
        traits[" and ".join(optimizers) + trait.removeprefix("optimizer")] = value
    return traits
