"""Counts optimizer steps, and knows whose gradients are waiting for one."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from epochd._adapter.patches import Method, intercepting, overriding
from epochd._torch_common import deepspeed_engine
from epochd._torch_common.overlap import runs_hooks
from epochd.accelerate._parts import Parts


class Steps:
    def __init__(self, parts: Parts) -> None:
        # Goes up with each backward pass and each step.
        self._calls = 0
        # True after an exception in either, which may have left half of it done.
        self.is_interrupted = False
        self.before_work: Callable[[], None] | None = None
        self._parts = parts
        self._counts = dict.fromkeys(parts.optimizers, 0)
        self._waiting: set[Any] = set()
        self._offset = -self._most()

    @property
    def count(self) -> int:
        """Those of the optimizer that has taken most, over all launches."""
        return self._offset + self._most()

    @count.setter
    def count(self, count: int) -> None:
        self._offset = count - self._most()

    @property
    def work(self) -> int:
        """Changes with any training. A program may also call a DeepSpeed engine by itself."""
        return self._calls + sum(engine.micro_steps for engine in self._parts.engines)

    @property
    def waiting(self) -> list[Any]:
        """The optimizers that have not stepped since the last backward pass."""
        return [each for each in self._parts.optimizers if each in self._waiting]

    @property
    def is_between(self) -> bool:
        """Whether a step has followed the last backward pass."""
        has_stepped = not self._waiting or len(self._waiting) < len(self._counts)
        return has_stepped and all(map(deepspeed_engine.is_between_steps, self._parts.engines))

    def note_waiting(self, optimizers: list[Any]) -> None:
        self._waiting = set(optimizers)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(intercepting(self._parts.accelerator, backward=self._backward))
            for optimizer in self._parts.optimizers:
                stack.enter_context(overriding(optimizer, step=self._wrap_step(optimizer)))
                # The program may have kept the optimizer that it gave to `prepare`.
                if runs_hooks(inner := optimizer.optimizer):
                    hook = functools.partial(self._note_step, optimizer)
                    stack.enter_context(inner.register_step_post_hook(hook))
            yield

    def _note_step(self, optimizer: Any, *_: object) -> None:  # noqa: ANN401
        self._counts[optimizer] += 1
        self._waiting.discard(optimizer)
        self._parts.replicas.note_step(optimizer)

    def _most(self) -> int:
        engines = (engine.global_steps for engine in self._parts.engines)
        return max((*self._counts.values(), *engines), default=0)

    def _call(self, method: Method, *arguments: object, **named: object) -> object:
        if self.before_work:
            self.before_work()
        self._calls += 1
        self.is_interrupted = True
        result = method(*arguments, **named)
        self.is_interrupted = False
        return result

    def _backward(self, backward: Method, *arguments: object, **named: object) -> object:
        self._waiting.update(self._counts)
        self._parts.replicas.note_backward()
        return self._call(backward, *arguments, **named)

    def _wrap_step(self, optimizer: Any) -> Method:  # noqa: ANN401
        """As a bound method, which a scheduler that is made meanwhile takes it for."""
        original = optimizer.step

        @functools.wraps(original)
        def step(_: object, *arguments: object, **named: object) -> object:
            before = self._counts[optimizer]
            result = self._call(original, *arguments, **named)
            # A step that the loss scaler has skipped counts too.
            if optimizer.gradient_state.sync_gradients and self._counts[optimizer] == before:
                self._note_step(optimizer)
            return result

        return types.MethodType(step, optimizer)
