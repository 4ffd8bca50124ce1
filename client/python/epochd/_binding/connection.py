"""What a job, its backups and its checkpoints share: how a call into the library is made."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from ctypes import byref, c_void_p

from epochd._binding import native
from epochd._errors import Invalid
from epochd._log import warn

# A worker is in its job until it closes it or exits, whenever the collector may run.
_joined: set["Connection"] = set()


@atexit.register
def _fence_all() -> None:
    """The interpreter is about to free arrays that may still be being copied."""
    for connection in list(_joined):
        connection.fence()


def _catch_signals(caught: list[BaseException]) -> Iterator[int]:
    """The library resumes this during a wait, which lets Python's signal handlers run.

    It is a generator so that it resumes inside the try block. A function could get the
    KeyboardInterrupt on entry, and ctypes would print that and go on waiting.
    """
    while True:
        try:
            yield len(caught)
            while True:
                yield len(caught)
        except GeneratorExit:
            return
        except BaseException as exception:
            caught.append(exception)


class Connection:
    def __init__(self) -> None:
        self.library = native.library()
        self.job = c_void_p()  # stays NULL for a reader
        # A path taken from one stays valid even if the program drops the object.
        self.checkpoints: list[object] = []
        self.being_copied: object = None  # keeps a snapshot's arrays alive until the fence
        self.gpu_device: int | None = None  # see arrays.Gpu
        self.ranked_metrics: set[str] = set()  # by which a series keeps the best
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._caught: list[BaseException] = []
        signals = _catch_signals(self._caught)
        next(signals)
        self.interrupted = native.Interrupted(signals.__next__)

    @property
    def lock(self) -> AbstractContextManager[object]:
        """Keeps one thread from freeing a handle that another is using.

        A forked child may have inherited it locked, and cannot use the handles anyway.
        """
        return nullcontext() if self.is_inherited() else self._lock

    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def join(self, name: bytes, options: native.JoinOptions) -> None:
        options.interrupted = self.interrupted
        status = self.library.epochd_join(name, byref(options), byref(self.job))
        if self.job:
            _joined.add(self)
        self.check(status)

    def take_job(self) -> c_void_p:
        """For the caller to close or abandon."""
        handle, self.job = self.job, c_void_p()
        _joined.discard(self)
        return handle

    def open_job(self) -> c_void_p:
        if not self.job:
            raise Invalid("the job is closed; make this call before closing it")
        return self.job

    def call(self, name: str, *arguments: object) -> None:
        """Calls `epochd_NAME` on the job."""
        with self.lock:
            self.check(getattr(self.library, f"epochd_{name}")(self.open_job(), *arguments))

    def fence(self) -> None:
        with self.lock:
            if self.being_copied and self.job and not self.is_inherited():
                status = self.library.epochd_fence(self.job)
                self.being_copied = None
                self.check(status)

    def check(self, status: int) -> None:
        """Ends each call: logs its warnings, and raises its error."""
        error = native.last_error(status) if status else None
        while self.job and (warning := self.library.epochd_next_warning(self.job)):
            warn(warning.decode())
        if self._caught:
            raise self._caught.pop()
        if error:
            raise error
