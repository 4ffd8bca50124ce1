"""An optimizer's groups by parameter name, since its state goes by position alone."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from epochd._torch_common.sharding import reshard

# None stands for a parameter that is not the model's.
Groups = list[list[str | None]]


def weights_of(optimizer: Any) -> list[torch.Tensor]:  # noqa: ANN401
    return [each for group in optimizer.param_groups for each in group["params"]]


def name_parameters(model: torch.nn.Module) -> dict[torch.Tensor, str]:
    """The same before and after pruning, and compiled or not."""
    reshard(model)
    return {
        each: name.replace("_orig_mod.", "").removesuffix("_orig")
        for name, each in model.named_parameters()
    }


def get_groups(model: torch.nn.Module, optimizer: Any) -> Groups:  # noqa: ANN401
    names = name_parameters(model)
    return [[names.get(each) for each in group["params"]] for group in optimizer.param_groups]


def find_groups(
    model: torch.nn.Module, groups: Groups, live: list[dict[str, Any]]
) -> list[list[torch.Tensor]] | None:
    """Those without a name are taken from `live` in turn. None if any is not there."""
    names = name_parameters(model)
    by_name = {name: each for each, name in names.items()}
    nameless = (each for group in live for each in group["params"] if each not in names)
    try:
        return [[by_name[name] if name else next(nameless) for name in group] for group in groups]
    except (KeyError, StopIteration):
        return None


def set_groups(model: torch.nn.Module, optimizer: Any, groups: Groups) -> None:  # noqa: ANN401
    """In place, since some optimizers keep these lists. A new group has the default settings."""
    live = optimizer.param_groups
    if (found := find_groups(model, groups, live)) is None:
        return
    del live[len(found) :]
    live.extend(optimizer.defaults | {"params": []} for _ in found[len(live) :])
    for group, parameters in zip(live, found, strict=True):
        group["params"][:] = parameters


@contextlib.contextmanager
def keeping_groups(*optimizers: Any) -> Iterator[None]:  # noqa: ANN401
    """`load_state_dict` makes new dicts for the groups, and the program may hold the old ones."""
    held = [list(each.param_groups) for each in optimizers]
    yield
    for optimizer, before in zip(optimizers, held, strict=True):
        groups = optimizer.param_groups
        for index, (old, new) in enumerate(zip(before, groups, strict=False)):
            if old is not new:
                old.clear()
                old.update(new)
                groups[index] = old
