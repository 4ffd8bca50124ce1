"""The contents of an object that stays in its place, and how they go back into it."""

import ast
import collections
import itertools
from typing import Any

import numpy as np
import torch

from epochd._torch_common import generators
from epochd._torch_common.param_groups import weights_of


def _place_of(counter: "itertools.count[Any]") -> tuple[float, float]:
    """The next number and the step, which nothing but `repr` gives in every Python."""
    start, *step = ast.literal_eval(repr(counter).removeprefix("count")[:-1] + ",)")
    return start, step[0] if step else 1


def get_contents(value: Any, *, has_state_dict: bool) -> object:  # noqa: ANN401
    if isinstance(value, generators.KINDS):
        return generators.get_state(value)
    if isinstance(value, itertools.count):
        return _place_of(value)
    if isinstance(value, torch.optim.Optimizer) and has_state_dict:
        return value.state_dict(), [each.grad for each in weights_of(value)]
    return value.state_dict() if has_state_dict else value


def put_contents(present: Any, contents: Any, *, has_state_dict: bool) -> bool:  # noqa: ANN401
    """False if the object is not one that can take them."""
    if isinstance(present, generators.KINDS):
        generators.set_state(present, contents)
    elif isinstance(present, itertools.count):
        now, step = _place_of(present)
        for _ in range(round((contents[0] - now) / step) if step else 0):
            next(present)
    elif isinstance(present, torch.optim.Optimizer) and has_state_dict:
        present.load_state_dict(contents[0])
        for weight, gradient in zip(weights_of(present), contents[1], strict=True):
            weight.grad = gradient
    elif has_state_dict:
        present.load_state_dict(contents)
    else:
        return type(present) is type(contents) and _put_items(present, contents)
    return True


def _put_items(present: Any, items: Any) -> bool:  # noqa: ANN401
    if isinstance(present, torch.Tensor) and present.shape == items.shape:
        present.detach().copy_(items)
    elif isinstance(present, np.ndarray) and present.shape == items.shape:
        present[...] = items
    elif isinstance(present, list | collections.deque):
        present.clear()
        present.extend(items)
    elif isinstance(present, dict | set):
        present.clear()
        present.update(items)
    else:
        return False
    return True
