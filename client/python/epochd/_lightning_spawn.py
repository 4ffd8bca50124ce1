"""Fits that run in child processes while the program waits in their parent: ddp_spawn, ddp_fork.

The run is the parent's. It lends its count of stages to the chief child and takes it back, so that
only its own exit ends the run. No hook of a callback runs in the parent, so the launcher's class is
changed; a trainer without one of our callbacks is launched as before.
"""

import contextlib
import dataclasses
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch.multiprocessing.spawn import ProcessExitedException

from . import _run
from ._lightning_base import Trainer, classes


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    address: str | os.PathLike[str] | None
    signals: tuple[int, ...]


def lend_runs_to_children(runs_of: Callable[[Trainer], list[Run]]) -> None:
    for kind in classes("strategies.launchers.multiprocessing._MultiProcessingLauncher"):
        kind.launch = functools.partialmethod(_launch, kind.launch, runs_of)


def _launch(
    launcher: Any,  # noqa: ANN401
    original: Callable[..., Any],
    runs_of: Callable[[Trainer], list[Run]],
    function: Callable[..., object],
    *arguments: object,
    trainer: Trainer = None,
    **options: object,
) -> object:
    runs = runs_of(trainer) if trainer and trainer.state.fn == "fit" else []
    if not runs:
        return original(launcher, function, *arguments, trainer=trainer, **options)
    states = [_run.detach_run(run.name, address=run.address) for run in runs]
    in_child = functools.partial(_fit_in_child, function, trainer, runs, states)
    try:
        with _forwarding({signal.SIGTERM}.union(*(run.signals for run in runs)), launcher):
            states = original(launcher, in_child, *arguments, trainer=trainer, **options)
    except ProcessExitedException as error:
        if error.exit_code == os.EX_TEMPFAIL:
            raise SystemExit(os.EX_TEMPFAIL) from None
        raise
    finally:
        for run, state in zip(runs, states, strict=True):
            _run.attach_run(run.name, state, address=run.address)
    return None


def _fit_in_child(
    function: Callable[..., object],
    trainer: Trainer,
    runs: list[Run],
    states: list[_run.RunState],
    *arguments: object,
    **options: object,
) -> list[_run.RunState]:
    """A fit returns nothing, so its result can carry the states back."""
    for number in signal.valid_signals():
        if isinstance(handler := signal.getsignal(number), _Forwarder):
            signal.signal(number, handler.previous)
    is_chief = trainer.node_rank == 0 and os.environ["LOCAL_RANK"] == "0"
    for run, state in zip(runs, states, strict=True) if is_chief else ():
        _run.attach_run(run.name, state, address=run.address)
    function(*arguments, **options)
    return [_run.detach_run(run.name, address=run.address) for run in runs] if is_chief else states


@dataclasses.dataclass
class _Forwarder:
    launcher: Any
    previous: Any

    def __call__(self, number: int, frame: object) -> None:
        self.launcher.kill(number)
        if callable(self.previous) and self.previous is not signal.default_int_handler:
            self.previous(number, frame)


@contextlib.contextmanager
def _forwarding(signals: set[int], launcher: object) -> Iterator[None]:
    """These would end the parent, and with it the children, before they have saved."""
    with contextlib.ExitStack() as undo:
        for number in signals if threading.current_thread() is threading.main_thread() else ():
            previous = signal.getsignal(number) or signal.SIG_DFL
            signal.signal(number, _Forwarder(launcher, previous))
            undo.callback(signal.signal, number, previous)
        yield
