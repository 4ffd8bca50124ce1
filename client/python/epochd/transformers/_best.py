"""The best of the Trainer's own checkpoints, whose model each backup carries.

Rotation deletes it as soon as there is a better one, which a resumed run has yet to find. And it
may lie on the disk of a node that is lost.
"""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from accelerate.utils import gather_object  # type: ignore[import-untyped]
from transformers import Trainer

from epochd._adapter.patches import overriding
from epochd._torch_common.file_copies import Contents, FileCopies, is_same_file, restore_files
from epochd.transformers._output import list_checkpoints, list_files
from epochd.transformers._progress import Progress

_NOT_OF_THE_MODEL = re.compile(r"optimizer(\.pt|\.bin|_0/.*)|sc(heduler|aler)\.pt|rng_state.*\.pth")
# As FSDP and DeepSpeed name the files that each rank writes.
_OF_ONE_RANK = re.compile(r"(?:/__|zero_pp_rank_)(\d+)_")


def find_model_files(checkpoint: Path, rank: int) -> dict[str, Path]:
    """Those that this rank carries: its own, and on the chief all that are no one rank's."""
    return {
        name: path
        for name, path in list_files(checkpoint).items()
        if not _NOT_OF_THE_MODEL.fullmatch(name)
        and (int(match[1]) if (match := _OF_ONE_RANK.search(name)) else 0) == rank
    }


def copy_model(checkpoint: Path, to: Path) -> None:
    restore_files(FileCopies().read(find_model_files(checkpoint, 0)), to)


class SavedBest:
    """`read` gives the files that one of the `rank_count` ranks of the backup carried."""

    def __init__(
        self, progress: Progress, read: Callable[[int], dict[str, Contents]], rank_count: int
    ) -> None:
        self._trainer: Trainer = progress.trainer
        self._directory = progress.output_dir
        self._read = read
        self._ranks = range(rank_count)

    @contextlib.contextmanager
    def putting_back(self, *, has_ended: bool) -> Iterator[None]:
        """Collective, and lasts to the end of training."""
        args, state = self._trainer.args, self._trainer.state
        best = self._directory / Path(state.best_model_checkpoint).name
        files = self._read_all(self._ranks[args.process_index :: args.world_size])
        if args.should_save and args.process_index and not files:
            files = self._read(0)
        # A later stage may have put its own checkpoints in the directory.
        may_write = not (has_ended and any(gather_object([list_checkpoints(self._directory)])))
        if may_write:
            restore_files(files, best)
        is_intact = may_write or all(is_same_file(files[name], best / name) for name in files)
        # Each rank's answers come after it has written.
        has_copy, are_intact = zip(*gather_object([(bool(files), is_intact)]), strict=True)
        del files
        if not any(has_copy) and not best.is_dir():
            state.best_model_checkpoint = None
        elif Path(state.best_model_checkpoint) != best:
            state.best_model_checkpoint = str(best)
        with contextlib.ExitStack() as ending:
            if has_ended and any(has_copy):
                ending.enter_context(overriding(args, save_total_limit=None))
            if args.load_best_model_at_end and not all(are_intact):
                ending.enter_context(self._from_a_copy())
            yield

    @contextlib.contextmanager
    def _from_a_copy(self) -> Iterator[None]:
        copy = self._directory / f".epochd-best-{self._trainer.args.process_index}"
        try:
            for rank in self._ranks:
                restore_files(self._read(rank), copy)
            with overriding(self._trainer.state, best_model_checkpoint=str(copy)):
                yield
        finally:
            shutil.rmtree(copy, ignore_errors=True)

    def _read_all(self, ranks: range) -> dict[str, Contents]:
        return {name: contents for rank in ranks for name, contents in self._read(rank).items()}
