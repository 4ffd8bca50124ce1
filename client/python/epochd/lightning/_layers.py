"""Models whose layers change as they train: by pruning, or as buffers appear and grow."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.utils import prune

from epochd._errors import Invalid
from epochd.lightning._base import Module, State, Trainer, callbacks_of, class_for


def parameter_names(module: Module) -> set[str]:
    """The same before and after pruning."""
    return {name.removesuffix("_orig") for name, _ in module.named_parameters()}


def loads_itself(trainer: Trainer) -> bool:
    """Such a module may change its layers to suit a checkpoint."""
    kind, plain = type(trainer.lightning_module), class_for(trainer, "LightningModule")
    hooks = ("on_load_checkpoint", "load_state_dict")
    return any(getattr(kind, hook) is not getattr(plain, hook) for hook in hooks)


def check_none_added(trainer: Trainer, names: set[str]) -> None:
    module = trainer.lightning_module
    added = parameter_names(module) - names
    if added and module.strict_loading and not loads_itself(trainer):
        raise Invalid(
            f"this fit could not resume, since the parameter {min(added)} is made during an "
            "epoch; make it by on_train_start, or also in on_load_checkpoint"
        )


def _pruned_names(module: Module) -> set[str]:
    masked = {name[:-5] for name, _ in module.named_buffers() if name.endswith("_mask")}
    parameters = module.named_parameters() if masked else ()
    return masked & {name[:-5] for name, _ in parameters if name.endswith("_orig")}


def _locate(module: Module, name: str) -> tuple[torch.nn.Module, str]:
    path, _, attribute = name.rpartition(".")
    return module.get_submodule(path), attribute


def _tickets(trainer: Trainer) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """The weights to which the lottery ticket hypothesis goes back, each with its parameter."""
    for callback in callbacks_of(trainer, "ModelPruning"):
        for layer in (callback._original_layers or {}).values():
            for index, name in layer["names"]:
                live, _ = callback._parameters_to_prune[index]
                parameter = getattr(live, f"{name}_orig", getattr(live, name))
                yield getattr(layer["data"], name), parameter


def get_layers(trainer: Trainer) -> State:
    """`ModelPruning` multiplies the masks into its checkpoints, and so loses them."""
    module = trainer.lightning_module
    return {
        "parameters": sorted(parameter_names(module)),
        "buffers": [name for name, _ in module.named_buffers()],
        "pruned": {
            name: (module.get_parameter(f"{name}_orig").data, module.get_buffer(f"{name}_mask"))
            for name in _pruned_names(module)
        },
        # On a CPU, going back leaves the two with the same memory.
        "tickets": [
            (ticket.data, ticket.data_ptr() == parameter.data_ptr())
            for ticket, parameter in _tickets(trainer)
        ],
    }


def match(module: Module, weights: State, state: State) -> None:
    """Has `weights` load into the model as it is now.

    Pruning first would reorder the parameters, and with them the optimizer's state.
    """
    live = _pruned_names(module)
    for name, (original, mask) in state["pruned"].items():
        for key in (name, f"{name}_orig", f"{name}_mask"):
            weights.pop(key, None)
        if name in live:
            weights |= {f"{name}_orig": original, f"{name}_mask": mask}
        else:
            weights[name] = original
    for name in live - state["pruned"].keys():
        if name in weights:
            weights[f"{name}_mask"] = torch.ones_like(weights[name])
            weights[f"{name}_orig"] = weights.pop(name)
    _make_buffers(module, {name: weights[name] for name in state["buffers"] if name in weights})


def _make_buffers(module: Module, saved: State) -> None:
    layers = dict(module.named_modules())
    for name, value in saved.items():
        path, _, attribute = name.rpartition(".")
        live: Any = getattr(layers.get(path), attribute, None)
        if path not in layers or torch.nn.parameter.is_lazy(live):
            continue
        if not hasattr(layers[path], attribute):
            layers[path].register_buffer(attribute, value.to(module.device))
        elif live is None or live.shape != value.shape:
            setattr(
                layers[path], attribute, value.to(module.device if live is None else live.device)
            )


def set_pruning(trainer: Trainer, state: State) -> None:
    module = trainer.lightning_module
    live = _pruned_names(module)
    for name in live - state["pruned"].keys():
        prune.remove(*_locate(module, name))  # type: ignore[no-untyped-call]
    for name, (_, mask) in state["pruned"].items():
        if name not in live:
            prune.custom_from_mask(*_locate(module, name), mask.to(module.device))  # type: ignore[no-untyped-call]
    pairs = zip(_tickets(trainer), state["tickets"], strict=False)
    for (ticket, parameter), (saved, is_shared) in pairs:
        ticket.data = parameter.data if is_shared else saved.to(ticket.device)
