"""An adapter's states through `snapshot`. `saved_states` reads them back.

The chief's part has the plain tensors of the shared state, its pickle, and copies of files. Each
rank's shard has its pieces of that state's sharded tensors, and the same three of its
own. In each, a document in JSON describes the tensors.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from epochd._api.job import Job
from epochd._errors import Error, Invalid
from epochd._nest.codec import Value
from epochd._nest.store import to_document
from epochd._torch_common.background import BackgroundWrite, HeldSnapshot
from epochd._torch_common.overlap import StepObserver, find_fenced, runs_hooks
from epochd._torch_common.param_groups import weights_of
from epochd._torch_common.pickled import Pickled
from epochd._torch_common.sharding import is_sharded, pieces_to_save

DOCUMENT_NAME = "__epochd_states__"
PICKLE_NAME = "__epochd_pickle__"
FILES_PREFIX = "__epochd_files__/"
# Less growth than this fits in what `reserve` adds for a header.
_SLACK_BYTES = 1 << 20


def check_storable(value: Value, what: str) -> None:
    """Copies no tensor."""
    try:
        Pickled(value)
    except Exception as error:
        raise Invalid(f"{what} cannot be pickled, so it could not resume: {error}") from error


def _states_per_weight(optimizer: Any) -> int:  # noqa: ANN401
    """Before its first step. Those of other libraries may be far smaller than their weights."""
    settings = optimizer.defaults if type(optimizer).__module__.startswith("torch.") else {}
    if "betas" in settings:
        return 3 if settings.get("amsgrad") else 2
    return int(bool(settings.get("momentum")))


def _contents(state: Pickled, files: Mapping[str, Any], **more: object) -> dict[str, Any]:
    # The files come before the pickle, so that they keep their offsets as it grows.
    copies = {FILES_PREFIX + name: contents for name, contents in files.items()}
    document = to_document({"tensors": state.entries} | more)
    return state.tensors | copies | {PICKLE_NAME: state.data, DOCUMENT_NAME: document}


class Snapshots:
    """For one call of training. Close it before the job."""

    def __init__(self, job: Job) -> None:
        self.background = BackgroundWrite()
        self._job = job
        self._observers: dict[torch.optim.Optimizer, StepObserver] = {}
        self._reserved_bytes = 0

    def __enter__(self) -> "Snapshots":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Raises the error of a write in the background."""
        try:
            for observer in self._observers.values():
                observer.remove()
            self._observers.clear()
            # The program is free to change anything from here on.
            self._job.fence()
        finally:
            self.background.wait()

    def reserve(self, model: torch.nn.Module, optimizers: Iterable[Any]) -> None:
        """For as much as is known before the first step. A save makes up for the rest."""
        tensors = [*model.parameters(), *model.buffers()]
        for optimizer in optimizers:
            trained = [each for each in weights_of(optimizer) if each.requires_grad]
            tensors += trained * _states_per_weight(optimizer)
        saved = (each for each in tensors if self._job.is_chief or is_sharded(each))
        self.reserve_bytes(
            sum(piece.data.nbytes for each in saved for piece in pieces_to_save(each))
        )

    def reserve_bytes(self, nbytes: int) -> None:
        if nbytes > self._reserved_bytes + _SLACK_BYTES:
            self._reserved_bytes = nbytes
            # A save says what is wrong, under the adapter's rules for failures.
            with contextlib.suppress(Error):
                self._job.reserve(nbytes)

    def save(
        self,
        epoch: int,
        step: int | None,
        get_states: Callable[[], tuple[Value, Value]],
        *,
        steady: Iterable[Any] = (),
        get_files: Callable[[], Mapping[str, Any]] = dict,
        get_own_files: Callable[[], Mapping[str, Any]] = dict,
        hold: bool = False,
    ) -> HeldSnapshot | None:
        """All ranks call this. It first waits for a write in the background.

        `get_states` gives what all ranks share, and this rank's own. A rank but the chief need give
        only as much of the first as has sharded tensors. `get_files` is called on the chief,
        and `get_own_files` on every rank.

        The state of the `steady` optimizers is copied beside training, until their next step. Name
        them only if no code of the program's can change that state sooner, or fence before it does.

        With `hold`, the chief gets the snapshot, unless that is not in memory.
        """
        try:
            self.background.wait()
            began = time.monotonic()
            shared_state, own_state = get_states()
            shared, own = Pickled(shared_state), Pickled(own_state, "own", is_own=True)
            tensors = _contents(shared, get_files()) if self._job.is_chief else {}
            shard = shared.pieces | _contents(own, get_own_files(), blocks=shared.blocks)
            fenced = find_fenced(self._observers_of(() if hold else steady), tensors, shard)
        except Exception:
            # Aborts this rank's part, so that the others hear of it and stay in step.
            with self._job.backup(epoch, step=step):
                raise
        spent = time.monotonic() - began
        self._job.snapshot(
            epoch, tensors, shard=shard, step=step, overlap=fenced, preparation_seconds=spent
        )
        held = HeldSnapshot.of(self._job, shared) if hold else None
        self.reserve_bytes(sum(each.nbytes for each in (*tensors.values(), *shard.values())))
        return held

    def _observers_of(self, optimizers: Iterable[Any]) -> list[StepObserver]:
        hooked = [each for each in optimizers if runs_hooks(each)]
        for each in hooked:
            if each not in self._observers:
                self._observers[each] = StepObserver(self._job, each, with_weights=False)
        return [self._observers[each] for each in hooked]
