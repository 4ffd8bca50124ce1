"""One loop, from its restore to its last backup.

A backup's shared state has how far the loop has come, and the large parts. Each rank's own has its
large parts, and the moment of the backup.

A `break` may be for a time limit or for the end of training, and only the program can tell. So a
relaunch goes on from the backup before it, and the program comes to its own test again. The backup
made at the `break` is for readers, and is the final state if the program goes on to another stage.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any

from epochd._adapter import stages
from epochd._adapter.checks import check_version, warn_of_differences
from epochd._adapter.data_digest import digest_of
from epochd._adapter.failures import FailureLimit
from epochd._api.checkpoint import Checkpoint
from epochd._api.job import Job
from epochd._errors import Invalid
from epochd._log import warn
from epochd._torch_common.saved_states import SavedStates
from epochd._torch_common.snapshots import Snapshots
from epochd.accelerate import _frames as frames
from epochd.accelerate._epoch import Epoch, Epochs, Jump
from epochd.accelerate._frames import ForStatement
from epochd.accelerate._iterators import LastingIterators
from epochd.accelerate._moments import Moment, Moments
from epochd.accelerate._parts import Parts, State
from epochd.accelerate._steps import Steps
from epochd.accelerate._variables import lost_among

FORMAT_VERSION = 1
_ADAPTER = "accelerate"
_REPEATING = (
    "that backup was made at a `break`, so the loop goes back to {}, and the program decides "
    "again. To repeat no steps, call loop.finish() when training is complete, and "
    "loop.job.request_stop() at a time limit"
)


@dataclasses.dataclass
class Progress:
    # The epoch or step that the loop is in, or comes to next.
    index: int = 0
    # The program has said that training is complete, or has left the loop without a word.
    is_complete: bool = False
    has_broken: bool = False
    # If it has, whether there is an earlier backup.
    has_earlier: bool = False
    # How many epochs in a row have ended with a `break` out of their training pass.
    epochs_cut_short: int = 0


def read_shared(states: SavedStates) -> State:
    shared: State = states.shared()
    if not isinstance(shared, dict) or shared.get("adapter") != _ADAPTER:
        raise Invalid(
            f"checkpoint {states.checkpoint.id} is not of an Accelerate loop; "
            "give another job name, or fresh=True"
        )
    check_version(states.checkpoint, shared, FORMAT_VERSION)
    return shared


class Run:
    """`wrappers` are the built-in iterators between the loop and its `for` statement."""

    def __init__(
        self,
        job: Job,
        parts: Parts,
        statement: ForStatement,
        failure_limit: FailureLimit,
        ignored: Collection[str],
        wrappers: list[Any],
        *,
        counts_epochs: bool,
    ) -> None:
        self.progress = Progress()
        self._job = job
        self._parts = parts
        self._statement = statement
        self._failure_limit = failure_limit
        self._wrappers = wrappers
        self._counts_epochs = counts_epochs
        self._snapshots = Snapshots(job)
        self._steps = Steps(parts)
        self._moments = Moments(parts, statement, ignored)
        self._epochs = Epochs(statement, self._moments, self._steps, self._offer, self._explain)
        self._lasting = LastingIterators(self._moments.variables, self._moments.loaders, wrappers)
        self._epoch: Epoch | None = None
        self._jump: Jump | None = None
        self._is_backed_up = self._has_warned = False
        self._work_before_round = 0

    def rounds(self, count: int | None) -> Iterator[int]:
        progress = self.progress
        with self._snapshots, self._steps.following(), contextlib.ExitStack() as stack:
            stack.callback(self._listen, None)
            self._parts.check_can_be_saved()
            self._identify()
            self._restore()
            frames.advance_counters(self._wrappers, progress.index)
            # They hold this generator, which a `break` must drop.
            self._wrappers.clear()
            if not self._is_over(count):
                self._parts.reserve(self._snapshots)
            while not self._is_over(count):
                self._begin_round()
                try:
                    yield progress.index
                except GeneratorExit:
                    self._stop_watching()
                    if self._statement.is_being_left():
                        self._end_at_break()
                    elif self._statement.has_run_out():
                        self._end_at_limit_outside()
                    raise
                self._end_round(count)
            hand_over = None if self._is_backed_up else self._save_between_rounds
            self._failure_limit.end_training(self._job, hand_over, done=True)

    def _is_over(self, count: int | None) -> bool:
        return self.progress.is_complete or (count is not None and self.progress.index >= count)

    def _identify(self) -> None:
        job, parts = self._job, self._parts
        stages.begin_next(job)
        digests = (digest_of(each.dataset) for each in parts.accelerator._dataloaders)
        if digest := " ".join(filter(None, digests)):
            job.label_stage(digest)
        traits = parts.traits() | {"loop": "over epochs" if self._counts_epochs else "over steps"}
        # By a later stage, the generators' seed is whichever the earlier ones left.
        job.identify(
            {name: each for name, each in traits.items() if name != "seed" or not job.stage}
        )

    def _restore(self) -> None:
        job = self._job
        while saved := job.restore():
            if not (states := SavedStates.of(saved)):
                self._load_imported(saved)
                return
            shared = read_shared(states)
            progress = Progress(**shared["progress"])
            if saved.final or progress.is_complete or not progress.has_broken:
                warn_of_differences(job, saved)
                self._load(states, shared)
                return
            if job.is_chief:
                warn(_REPEATING.format("the one before" if progress.has_earlier else "its start"))
            if not progress.has_earlier:
                return
            # Or it would count towards `keep`, and the next `break` would prune the earlier one.
            if job.is_chief:
                saved.reject("it was made at a `break`")

    def _load(self, states: SavedStates, shared: State) -> None:
        self._parts.check_fits(shared["parts"])
        own = self._load_states(states, shared)
        vars(progress := self.progress).update(shared["progress"])
        progress.is_complete |= progress.has_broken
        self._is_backed_up = True
        self._steps.count = shared["steps"]
        if (lost := lost_among(own["moment"]["variables"])) and self._job.is_chief:
            warn(
                f"the loop had changed {', '.join(lost)}, which a backup cannot hold; unless each "
                "round makes that anew, training goes on with what was there before the loop"
            )
        if place := (moment := own["moment"])["place"]:
            self._moments.load(place["start"])
            self._jump = Jump(moment, lambda: self._load_states(states, states.shared()))
        else:
            self._moments.load(moment)

    def _load_states(self, states: SavedStates, shared: State) -> State:
        own: State = states.own(self._job.rank % states.checkpoint.world_size, place=True)
        count = self._steps.count
        self._steps.note_waiting(self._parts.load(states, shared["parts"], own["parts"]))
        self._steps.count = count
        return own

    def _load_imported(self, saved: Checkpoint) -> None:
        """What `save_state` wrote."""
        if not (saved.path / "random_states_0.pkl").exists():
            raise Invalid(
                f"checkpoint {saved.id} is not of an Accelerate loop; import what save_state "
                "wrote, or give another job name or fresh=True"
            )
        if self._counts_epochs != (saved.step is None):
            needed = "--epoch and no step" if self._counts_epochs else "--step"
            raise Invalid(
                f"this loop cannot go on from checkpoint {saved.id}; import with {needed}"
            )
        self._parts.accelerator.load_state(str(saved.path))
        resume_at = self._job.resume_at
        self.progress.index = resume_at.epoch if self._counts_epochs else resume_at.step
        self._steps.count = 0
        for loader in self._parts.accelerator._dataloaders if self._counts_epochs else ():
            loader.set_epoch(resume_at.epoch)

    def _stop_watching(self) -> None:
        if self._epoch:
            self._epoch.stop_watching()

    def _listen(self, epoch: Epoch | None) -> None:
        self._stop_watching()
        self._epoch, self._steps.before_work = epoch, epoch.stop_watching if epoch else None
        for followed in self._moments.loaders:
            followed.listener = epoch

    def _begin_round(self) -> None:
        self._is_backed_up, self._work_before_round = False, self._steps.work
        if self._counts_epochs:
            jump, self._jump = self._jump, None
            self._listen(Epoch(self._epochs, jump))

    def _end_round(self, count: int | None) -> None:
        job, progress, steps = self._job, self.progress, self._steps
        self._count_round()
        # A time limit may have cut it short, and may end the loop at the top of the next.
        if self._is_over(count) or progress.epochs_cut_short == 1:
            return
        if not self._can_save_between_rounds():
            return
        is_due = self._counts_epochs and job.should_save(
            progress.index - 1, max(steps.count - 1, 0)
        )
        if job.should_save(*self._position_between_rounds()) or is_due:
            self._failure_limit.save_or_stop(job, self._save_between_rounds)

    def _count_round(self) -> None:
        if self._epoch:
            self._epoch.end()
            in_a_row = self.progress.epochs_cut_short + 1
            self.progress.epochs_cut_short = in_a_row if self._epoch.was_cut_short else 0
            self._listen(None)
        self._moments.check_can_be_saved()
        self._lasting.check_after_round()
        self.progress.index += 1

    def _can_save_between_rounds(self) -> bool:
        return self._steps.is_between or (self._counts_epochs and self._parts.can_hold_gradients())

    def _explain(self, obstacle: str) -> None:
        if not self._has_warned and self._job.is_chief:
            warn(f"backups come only between epochs: {obstacle}")
        self._has_warned = True

    def _end_at_break(self) -> None:
        job, progress, epoch = self._job, self.progress, self._epoch
        has_trained = epoch.has_trained if epoch else self._steps.work != self._work_before_round

        def hand_over() -> None:
            progress.has_broken, progress.has_earlier = True, job.saved_epoch >= 0
            if epoch and has_trained:
                self._save(self._position_within(), self._moments.get)
            else:
                progress.index += has_trained
                self._save_between_rounds()

        is_whole = not self._steps.is_interrupted and not (epoch and epoch.jump)
        self._failure_limit.end_training(
            job, hand_over if is_whole else None, done=progress.is_complete
        )

    def _end_at_limit_outside(self) -> None:
        """An iterator around the loop, such as `islice`, has run out after a whole round."""
        self._count_round()
        is_done = self.progress.is_complete
        can_save = is_done or self._can_save_between_rounds()
        self._failure_limit.end_training(
            self._job, self._save_between_rounds if can_save else None, done=is_done
        )

    def _position_within(self) -> tuple[int, int | None]:
        return self.progress.index, max(self._steps.count - 1, 0)

    def _position_between_rounds(self) -> tuple[int, int | None]:
        last = self.progress.index - 1
        return (last, None) if self._counts_epochs and last >= 0 else (0, max(last, 0))

    def _offer(self, get_moment: Callable[[], Moment]) -> None:
        self._moments.check_can_be_saved()
        if self._job.should_save(*(position := self._position_within())):
            self._failure_limit.save_or_stop(self._job, lambda: self._save(position, get_moment))

    def _save_between_rounds(self) -> None:
        self._save(self._position_between_rounds(), self._moments.get)

    def _save(self, position: tuple[int, int | None], get_moment: Callable[[], Moment]) -> None:
        def get_states() -> tuple[Any, Any]:
            shared, own = self._parts.get_states(self._steps.waiting)
            about = {"adapter": _ADAPTER, "version": FORMAT_VERSION, "steps": self._steps.count}
            return (
                about | {"progress": vars(self.progress), "parts": shared},
                {"parts": own, "moment": get_moment()},
            )

        # No overlap: the program's own code runs next, and is free to change anything.
        self._snapshots.save(*position, get_states)
