"""Fits that run in child processes while the program waits in their parent: ddp_spawn, ddp_fork.

The run is the parent's. It passes its count of stages to the chief child and takes it back, so that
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
from typing import Any, NamedTuple

from torch.multiprocessing.spawn import ProcessExitedException

from epochd._adapter import stages
from epochd._api.run import RunState, attach_run, detach_run
from epochd.lightning._base import Trainer, classes


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    address: str | os.PathLike[str] | None
    signals: tuple[int, ...]


class _Transfer(NamedTuple):
    """What passes between the processes, for one run."""

    state: RunState
    returned_early: bool


def _detach(run: Run, *, returned_early: bool) -> _Transfer:
    return _Transfer(detach_run(run.name, address=run.address), returned_early)


def _weights_of(trainer: Trainer) -> list[object]:
    return [trainer.lightning_module, *trainer.lightning_module.parameters()]


def pass_runs_to_children(runs_of: Callable[[Trainer], list[Run]]) -> None:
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
    transfers = [
        _detach(run, returned_early=stages.note_weights(run.name, _weights_of(trainer)))
        for run in runs
    ]
    in_child = functools.partial(_fit_in_child, function, trainer, runs, transfers)
    try:
        with _forwarding({signal.SIGTERM}.union(*(run.signals for run in runs)), launcher):
            transfers = original(launcher, in_child, *arguments, trainer=trainer, **options)
    except ProcessExitedException as error:
        if error.exit_code == os.EX_TEMPFAIL:
            raise SystemExit(os.EX_TEMPFAIL) from None
        raise
    finally:
        for run, transfer in zip(runs, transfers, strict=True):
            attach_run(run.name, transfer.state, address=run.address)
    stages.returned_early.update(
        run.name for run, transfer in zip(runs, transfers, strict=True) if transfer.returned_early
    )
    return None


def _fit_in_child(
    function: Callable[..., object],
    trainer: Trainer,
    runs: list[Run],
    transfers: list[_Transfer],
    *arguments: object,
    **options: object,
) -> list[_Transfer]:
    """A fit returns nothing, so its result can carry the runs back."""
    for number in signal.valid_signals():
        if isinstance(handler := signal.getsignal(number), _Forwarder):
            signal.signal(number, handler.previous)
    is_chief = trainer.node_rank == 0 and os.environ["LOCAL_RANK"] == "0"
    for run, transfer in zip(runs, transfers, strict=True):
        if is_chief:
            attach_run(run.name, transfer.state, address=run.address)
        if transfer.returned_early:
            stages.note_weights(run.name, _weights_of(trainer))
            stages.returned_early.add(run.name)
    function(*arguments, **options)
    if not is_chief:
        return transfers
    return [_detach(run, returned_early=run.name in stages.returned_early) for run in runs]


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
