"""One loop, from its restore to its last backup.

A backup's shared state has how far the loop has come, and the large parts. Each rank's own has its
large parts, and the moment of the backup. After a `break` it has a second moment, to go on from.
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
from epochd.accelerate._epoch import Epoch, Epochs, Jump
from epochd.accelerate._frames import ForStatement
from epochd.accelerate._moments import Moment, Moments
from epochd.accelerate._parts import Parts, State
from epochd.accelerate._steps import Steps
from epochd.accelerate._variables import lost_among

FORMAT_VERSION = 1
_ADAPTER = "accelerate"


@dataclasses.dataclass
class Progress:
    # The epoch or step that the loop is in, or comes to next.
    index: int = 0
    # The program has said that training is complete, or has left the loop without a word.
    is_complete: bool = False
    has_broken: bool = False
    # The instruction at which it did.
    break_offset: int | None = None
    # After how many batches the program left the last epoch's pass, only to begin the next epoch.
    batch_limit: int | None = None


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
    def __init__(
        self,
        job: Job,
        parts: Parts,
        statement: ForStatement,
        failure_limit: FailureLimit,
        ignored: Collection[str],
        *,
        counts_epochs: bool,
    ) -> None:
        self.progress = Progress()
        self._job = job
        self._parts = parts
        self._statement = statement
        self._failure_limit = failure_limit
        self._counts_epochs = counts_epochs
        self._snapshots = Snapshots(job)
        self._steps = Steps(parts)
        self._moments = Moments(parts, self._steps, statement, ignored)
        self._epochs = Epochs(statement, self._moments, self._steps, self._offer, self._explain)
        self._epoch: Epoch | None = None
        self._jump: Jump | None = None
        # After a `break`: the count of steps then, and what goes back to that state.
        self._way_back: tuple[int, Callable[[], None]] | None = None
        self._is_due = self._is_backed_up = self._has_warned = False
        self._work_before_round = 0

    def rounds(self, count: int | None) -> Iterator[int]:
        progress = self.progress
        with self._snapshots, self._steps.following(), contextlib.ExitStack() as stack:
            stack.callback(self._listen, None)
            self._parts.check_can_be_saved()
            self._restore(count)
            if not self._is_over(count):
                self._parts.reserve(self._snapshots)
            while not self._is_over(count):
                self._begin_round()
                try:
                    yield progress.index
                except GeneratorExit:
                    self._stop_watching()
                    # An iterator around this one, such as `islice`, may have run out.
                    if self._statement.is_being_left() or self._statement.has_run_out():
                        self._end_at_break()
                    raise
                self._end_round(count)
            hand_over = None if self._is_backed_up else self._save_between_rounds
            self._failure_limit.end_training(self._job, hand_over, done=True)

    def _is_over(self, count: int | None) -> bool:
        return self.progress.is_complete or (count is not None and self.progress.index >= count)

    def _restore(self, count: int | None) -> None:
        job, parts = self._job, self._parts
        digests = (digest_of(each.dataset) for each in parts.accelerator._dataloaders)
        digest = " ".join(filter(None, digests)) or None
        stages.begin_training(job, parts.weights(), digest)
        if digest:
            job.label_stage(digest)
        traits = parts.traits() | {"loop": "over epochs" if self._counts_epochs else "over steps"}
        # By a later stage, the generators' seed is whichever the earlier ones left.
        job.identify(
            {name: each for name, each in traits.items() if name != "seed" or not job.stage}
        )
        if not (saved := job.restore()):
            return
        if states := SavedStates.of(saved):
            warn_of_differences(job, saved)
            self._load(states, count)
        else:
            self._load_imported(saved)

    def _load(self, states: SavedStates, count: int | None) -> None:
        shared, saved = read_shared(states), states.checkpoint
        self._parts.check_fits(shared["parts"])
        own = self._load_states(states, shared)
        vars(progress := self.progress).update(shared["progress"])
        # A `break` becomes final when the program goes on to another stage.
        progress.is_complete |= progress.has_broken and saved.final
        if progress.has_broken:
            self._way_back = shared["steps"], lambda: self._go_back(states)
        progress.has_broken, self._is_backed_up = False, True
        self._steps.count = shared["steps"]
        if (lost := lost_among(own["moment"]["variables"])) and self._job.is_chief:
            warn(
                f"the loop had changed {', '.join(lost)}, which a backup cannot hold; unless each "
                "round makes that anew, training goes on with what was there before the loop"
            )
        if self._is_over(count):
            self._moments.load(own["moment"])
        elif place := (moment := own["to_go_on"] or own["moment"])["place"]:
            self._moments.load(place["start"])
            self._jump = Jump(moment, lambda: self._load_states(states, states.shared()))
        else:
            self._moments.load(moment)

    def _may_go_back(self) -> bool:
        """A limit on the steps ends the relaunch too, but the program looks at it after a step."""
        if self._way_back and self._steps.count > self._way_back[0] + 1:
            self._way_back = None
        return bool(self._way_back)

    def _go_back(self, states: SavedStates) -> None:
        self._parts.drop_gradients()
        self._moments.load(self._load_states(states, states.shared())["moment"])
        if self._job.is_chief:
            warn(
                "the program has left its loop again within one step, so all is put back as the "
                "last launch left it; call loop.finish() if training is complete"
            )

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
        if self._epoch:
            self._end_epoch(self._epoch)
        self._moments.check_can_be_saved()
        progress.index += 1
        if self._is_over(count):
            return
        if self._counts_epochs:
            if not (steps.is_between or self._parts.can_hold_gradients()):
                return
            self._is_due |= job.should_save(progress.index - 1, max(steps.count - 1, 0))
        elif not steps.is_between:
            return
        self._is_due |= job.should_save(*self._position_between_rounds())
        self._save_if_due(self._save_between_rounds)

    def _end_epoch(self, epoch: Epoch) -> None:
        epoch.end()
        left_at = epoch.left_at
        self.progress.batch_limit = left_at["place"]["batches"] if left_at else None
        self._listen(None)

    def _explain(self, obstacle: str) -> None:
        if not self._has_warned and self._job.is_chief:
            warn(f"backups come only between epochs: {obstacle}")
        self._has_warned = True

    def _end_at_break(self) -> None:
        progress, epoch = self.progress, self._epoch
        hand_over = None
        offset = self._statement.frame.f_lasti if self._statement.is_being_left() else None
        is_as_before = offset and offset == progress.break_offset and not progress.is_complete
        if is_as_before and self._may_go_back() and self._way_back:
            self._way_back[1]()
        elif not self._steps.is_interrupted and not (epoch and epoch.jump):
            progress.has_broken, progress.break_offset = True, offset
            hand_over = self._plan_last_save(epoch)
        self._failure_limit.end_training(self._job, hand_over, done=progress.is_complete)

    def _plan_last_save(self, epoch: Epoch | None) -> Callable[[], None]:
        """An unbroken run would not have done what came between two `break`s, as an evaluation."""
        progress, moments = self.progress, self._moments
        now, left_at = moments.get(), epoch.left_at if epoch else None
        if left_at and left_at["place"]["batches"] != progress.batch_limit:
            to_go_on, position = left_at, self._position_within()
        else:
            has_trained = (
                epoch.has_trained if epoch else self._steps.work != self._work_before_round
            )
            if epoch and epoch.was_cut_short and not progress.is_complete and self._job.is_chief:
                warn(f"epoch {progress.index} was left early, and a relaunch begins the next")
            progress.index += has_trained
            to_go_on = epoch.start if epoch and not has_trained else now
            position = self._position_between_rounds()
        return lambda: self._save(position, lambda: now, moments.without_reasons_to_break(to_go_on))

    def _position_within(self) -> tuple[int, int | None]:
        return self.progress.index, max(self._steps.count - 1, 0)

    def _position_between_rounds(self) -> tuple[int, int | None]:
        last = self.progress.index - 1
        return (last, None) if self._counts_epochs and last >= 0 else (0, max(last, 0))

    def _offer(self, get_moment: Callable[[], Moment]) -> None:
        self._moments.check_can_be_saved()
        self._is_due |= self._job.should_save(*self._position_within())
        self._save_if_due(lambda: self._save(self._position_within(), get_moment))

    def _save_if_due(self, hand_over: Callable[[], None]) -> None:
        if self._is_due and not self._may_go_back():
            self._is_due = False
            self._failure_limit.save_or_stop(self._job, hand_over)

    def _save_between_rounds(self) -> None:
        self._save(self._position_between_rounds(), self._moments.get)

    def _save(
        self,
        position: tuple[int, int | None],
        get_moment: Callable[[], Moment],
        to_go_on: Moment | None = None,
    ) -> None:
        def get_states() -> tuple[Any, Any]:
            shared, own = self._parts.get_states(self._steps.waiting)
            about = {"adapter": _ADAPTER, "version": FORMAT_VERSION, "steps": self._steps.count}
            return (
                about | {"progress": vars(self.progress), "parts": shared},
                {"parts": own, "moment": get_moment(), "to_go_on": to_go_on},
            )

        # No overlap: the program's own code runs next, and is free to change anything.
        self._snapshots.save(*position, get_states)
