"""Keeps PyTorch's data loaders alive through the signals that have their worker save and stop.

Launchers signal a worker's children along with it. Each process of a loader installs its own
handler for SIGTERM and dies of it, which fails the worker before it has saved.
"""

import functools
import importlib
import os
import signal
import sys
from collections.abc import Iterable
from typing import Any

from epochd._binding import native

_UTILS = "torch.utils.data._utils"
_IN_FORKSERVER = "epochd._api.in_forkserver"
_signals: set[int] = set()


def is_under_epochctl_run() -> bool:
    return "EPOCHD_RUN_SOCKET" in os.environ


def shield_from(signals: Iterable[int]) -> None:
    """For the loaders that start from now on."""
    _signals.update(signals)
    if _signals and (utils := sys.modules.get(_UTILS)):
        utils.worker._worker_loop = _Loop(utils.worker._worker_loop)
        server = importlib.import_module("multiprocessing.forkserver")
        if _IN_FORKSERVER not in (preloaded := server._forkserver._preload_modules):
            server.set_forkserver_preload([*preloaded, _IN_FORKSERVER])


class _Loop:
    """What a loader's process runs. One that is spawned, and so inherits nothing, unpickles it."""

    def __init__(self, original: Any) -> None:  # noqa: ANN401
        self._original: Any = original._original if isinstance(original, _Loop) else original

    def __call__(self, *arguments: object, **options: object) -> None:
        self._original(*arguments, **options)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return _loop_of_spawned, (os.getpid(), _signals)


def _loop_of_spawned(worker_pid: int, signals: set[int]) -> object:
    utils = importlib.import_module(_UTILS)
    _follow_torchs_handlers(worker_pid, signals)
    return utils.worker._worker_loop


def _follow_torchs_handlers(worker_pid: int, signals: set[int]) -> None:
    handling = getattr(sys.modules.get(_UTILS), "signal_handling", None)
    if not handling or not signals:
        return
    set_torchs = handling._set_worker_signal_handlers

    @functools.wraps(set_torchs)
    def set_both() -> None:
        set_torchs()
        for number in signals:
            native.library().epochd_leave_signal_to(worker_pid, number)

    handling._set_worker_signal_handlers = set_both


os.register_at_fork(after_in_child=lambda: _follow_torchs_handlers(os.getppid(), _signals))
# There a join will catch it, and a loader may start before that.
if is_under_epochctl_run():
    _signals.add(signal.SIGTERM)
