"""Where a writer's tensors go: into a snapshot, also from the process that `async_save` starts.

Only the process that has joined the job can save. So when DCP sends a writer to its own process,
the writer takes one end of a pipe along, and a thread waits at the other. DCP's process plans the
save, and sends its tensors back. They are in shared memory, so that copies none of them. The thread
makes the snapshot, and answers with the error, if there was one.
"""

import contextlib
import dataclasses
import multiprocessing
import threading
from collections.abc import Callable
from multiprocessing import reduction
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

from epochd._adapter.saving import Logs, Saving
from epochd._errors import Unavailable
from epochd._nest.codec import Value

# Gives the chief's tensors and this rank's shard.
Prepare = Callable[[], tuple[dict[str, Value], dict[str, Value]]]


@dataclasses.dataclass(frozen=True)
class Destination:
    saving: Saving
    epoch: int
    step: int | None
    metrics: Logs | None

    def save(self, prepare: Prepare) -> None:
        with self.saving.preparing(self.epoch, self.step):
            tensors, shard = prepare()
        self.saving.snapshot(self.epoch, self.step, self.metrics, tensors, shard)


class _RemoteDestination:
    """What a `Destination` is in another process. It takes one save."""

    def __init__(self, descriptor: Value) -> None:
        self._pipe = Connection(descriptor.detach())

    def save(self, prepare: Prepare) -> None:
        try:
            message = ForkingPickler.dumps(prepare())
        except Exception as error:
            message = ForkingPickler.dumps(error)
        try:
            with self._pipe:
                self._pipe.send_bytes(message)
                failure = self._pipe.recv()
        except (EOFError, OSError) as error:
            raise Unavailable(f"the process that has joined the job is gone: {error!r}") from error
        if failure:
            raise failure


def _unpack(message: bytes) -> Value:
    if isinstance(prepared := ForkingPickler.loads(message), Exception):
        raise prepared
    return prepared


def _serve(destination: Destination, pipe: Connection) -> None:
    # If the pipe just closes, DCP has given the save up before any writing, and reports that.
    with pipe, contextlib.suppress(EOFError, OSError):
        message = pipe.recv_bytes()
        try:
            destination.save(lambda: _unpack(message))
        except Exception as error:
            pipe.send(error)
        else:
            pipe.send(None)


def _reduce(destination: Destination) -> tuple[Any, ...]:
    ours, theirs = multiprocessing.Pipe()
    threading.Thread(target=_serve, args=(destination, ours), name="epochd", daemon=True).start()
    with theirs:
        return _RemoteDestination, (reduction.DupFd(theirs.fileno()),)


ForkingPickler.register(Destination, _reduce)
