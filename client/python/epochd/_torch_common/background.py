"""Writing a framework's own files from a snapshot's memory, while training goes on."""

import contextlib
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import byref, c_char, c_size_t, c_void_p
from typing import Any

import torch

from epochd._api.job import Job
from epochd._errors import Error
from epochd._nest.codec import Value
from epochd._torch_common.pickled import Pickled, unpickle
from epochd._torch_common.tensors import TENSORS


class HeldSnapshot:
    """The chief's tensors of one snapshot, which stay as they are until `release`.

    Meanwhile no backup is due for a policy's `overhead`.
    """

    def __init__(self, job: Job, handle: c_void_p, saved: Pickled) -> None:
        self._connection = job._connection
        # A tensor is known by its address, which no other can get while this keeps it.
        self._saved = saved
        library, count = self._connection.library, c_size_t()
        weakref.finalize(self, library.epochd_tensors_close, handle).atexit = False
        listed = library.epochd_tensors_list(handle, byref(count))
        self._addresses = {each.name.decode(): each.data for each in listed[: count.value]}

    @classmethod
    def of(cls, job: Job, saved: Pickled) -> "HeldSnapshot | None":
        job._connection.call("hold", byref(handle := c_void_p()))
        return cls(job, handle, saved) if handle else None

    def freeze(self, state: Value) -> Callable[[], Value]:
        """Gives what makes a copy of the state as it is now, later and on any thread.

        No tensor may have changed since the snapshot. Those that are in it come back read-only,
        and the others are copied here.
        """
        pickled, names = Pickled(state), self._saved.names
        held = {name: names[tie] for tie, name in pickled.names.items() if tie in names}
        copies = {
            name: data.detach().to("cpu", copy=True)
            for name, data in pickled.tensors.items()
            if name not in held or not data.numel()
        }
        layouts = {name: (each.dtype, each.nbytes) for name, each in pickled.tensors.items()}
        data, entries = pickled.data, pickled.entries

        def make() -> Value:
            tensors = {}
            for name, (dtype, shape, notes) in entries.items():
                flat = copies[name] if name in copies else self._view(held[name], *layouts[name])
                tensor = TENSORS.finish(dtype, flat.reshape(shape))
                tensors[name] = TENSORS.adapt(tensor, notes, None, place=False)
            return unpickle(data, tensors)

        return make

    def release(self) -> None:
        self._saved = Pickled(None)
        # The job may have been closed.
        with contextlib.suppress(Error):
            self._connection.call("release")

    def _view(self, name: str, dtype: torch.dtype, nbytes: int) -> torch.Tensor:
        memory: Any = (c_char * nbytes).from_address(self._addresses[name])
        # So the mapping lasts as long as any tensor in it.
        memory.owner = self
        return torch.frombuffer(memory, dtype=dtype)


class BackgroundWrite:
    """One at a time, on a thread that the interpreter's exit waits for."""

    def __init__(self) -> None:
        self._result: Future[None] | None = None

    def start(self, write: Callable[[], object], held: HeldSnapshot) -> None:
        """Releases `held` once it is done."""

        def run() -> None:
            try:
                write()
            finally:
                held.release()

        self.wait()
        executor = ThreadPoolExecutor(1, "epochd-write")
        self._result = executor.submit(run)
        executor.shutdown(wait=False)

    def is_done(self) -> bool:
        return not self._result or self._result.done()

    def poll(self) -> None:
        """Raises its error, if it has failed by now."""
        if self.is_done():
            self.wait()

    def wait(self) -> None:
        """Raises its error, once."""
        if result := self._result:
            result.exception()
            self._result = None
            result.result()
