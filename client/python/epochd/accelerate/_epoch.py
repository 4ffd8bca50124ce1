"""Follows one epoch through its loaders, to find the points at which it can be backed up.

    the code before the training pass        runs again after a resume
    for batch in loader:                     <- a backup, as it asks for a batch after a step
        ...
    the code after it, with any other passes

A relaunch can only go into the middle of a `for` statement that has no state but the loader's and
a count. So there is no backup within any other kind of pass, nor within a later one.
Nor is there one if the code before the pass has used the weights.
"""

import collections
import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

from accelerate.utils import gather_object  # type: ignore[import-untyped]

from epochd._errors import Invalid
from epochd.accelerate import _frames as frames
from epochd.accelerate._frames import ForStatement
from epochd.accelerate._loaders import Batches, Followed
from epochd.accelerate._moments import Moment, Moments, TrainingPass
from epochd.accelerate._steps import Steps
from epochd.accelerate._variables import Path, Variables, lost_among

_NOT_PLAIN = (
    "for others, train in `for batch in loader`, over a loader that was prepared before, with at "
    "most enumerate, zip or tqdm"
)
_USES_WEIGHTS = (
    "the epoch uses the weights or reads a loader before it trains, which a resume in mid-epoch "
    "could not repeat; for others, move that code to the end of the epoch"
)


@dataclasses.dataclass
class Epochs:
    """What all the epochs of a loop have in common."""

    statement: ForStatement
    moments: Moments
    steps: Steps
    # Is called at each point where a backup can be made, with the function that gives its moment.
    offer: Callable[[Callable[[], Moment]], None]
    # Is told why an epoch has no such points.
    explain: Callable[[str], None]
    # By the site of a `for` statement, since finding out takes long.
    can_resume: dict[object, bool] = dataclasses.field(default_factory=dict)
    declared: dict[object, set[Path]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Jump:
    """From the start of a resumed epoch to the saved moment."""

    moment: Moment
    load_states: Callable[[], object]


def _is_plain(wrapper: Any) -> bool:  # noqa: ANN401
    if type(wrapper) is zip:
        inputs = frames.inputs_of(wrapper)
        return all(isinstance(each, Batches) and each.followed for each in inputs)
    return type(wrapper) is enumerate and frames.can_advance()


class Epoch:
    """The listener of the loaders."""

    def __init__(self, epochs: Epochs, jump: Jump | None) -> None:
        self.jump = jump
        self.start: Moment = jump.moment["place"]["start"] if jump else epochs.moments.get_start()
        self._epochs = epochs
        self._steps = epochs.steps
        self._first_work, self._first_count = self._steps.work, self._steps.count
        self._offered_count = self._steps.count
        self._seen: weakref.WeakSet[Batches] = weakref.WeakSet()
        self._passes: collections.Counter[int] = collections.Counter()
        self._training: TrainingPass | None = None
        self._reader_id = 0
        self.was_cut_short = self._has_fetched = self._has_trained_in_pass = False
        self._obstacle: str | None = None
        self._watch = epochs.moments.make_watch()
        if not jump and epochs.moments.loaders:
            self._watch.start()

    def stop_watching(self) -> None:
        self._watch.stop()

    def end(self) -> None:
        self.check_has_not_missed_jump(is_over=True)
        # A variable has kept the iterator of a pass that the program has left.
        self.was_cut_short |= bool(self._training and self._training.can_resume)
        is_open = self._training and self._training.can_resume
        if self.has_trained and not (self._has_trained_in_pass or is_open):
            self._epochs.explain(self._obstacle or _NOT_PLAIN)

    @property
    def has_trained(self) -> bool:
        return self._steps.work != self._first_work

    def check_has_not_missed_jump(self, *, is_over: bool = False) -> None:
        if self.jump and (is_over or self._steps.count != self._first_count):
            raise Invalid(
                "the backup is from the middle of a `for` statement over a prepared loader, and "
                "this launch has not come to it; undo the change to the loop, or give fresh=True"
            )

    def before_fetch(self, batches: Batches) -> None:
        self.stop_watching()
        self.check_has_not_missed_jump()
        if batches not in self._seen and (followed := batches.followed):
            self._seen.add(batches)
            self._begin_pass(batches, followed)
        self._has_fetched = True
        if (training := self._training) and self._reader_id == id(batches):
            self._offer(training, batches)
            training.batches += 1

    def before_drop(self, batches: Batches) -> None:
        if training := self._training:
            self._has_trained_in_pass |= training.can_resume and self.has_trained
            self.was_cut_short |= self.has_trained and training.statement.is_being_left()
        if self._reader_id == id(batches):
            self._training = None

    def _begin_pass(self, batches: Batches, followed: Followed) -> None:
        index = self._epochs.moments.loaders.index(followed)
        self._passes[index] += 1
        key = index, self._passes[index]
        is_next = key == self.jump.moment["place"]["key"] if self.jump else not self.has_trained
        if self._training or not is_next or not (statement := ForStatement.asking()):
            return
        if not (stack := statement.frames_within(self._epochs.statement)):
            return
        epochs, site = self._epochs, statement.site
        is_unknown = self.jump or site not in epochs.can_resume
        wrappers = frames.wrappers_of(batches) if is_unknown else []
        can_resume = epochs.can_resume.setdefault(site, all(map(_is_plain, wrappers)))
        # An earlier pass is not watched, and is taken for an evaluation.
        if can_resume and not self.jump and (self._has_fetched or self._watch.has_seen_use):
            can_resume, self._obstacle = False, _USES_WEIGHTS
        variables = Variables(stack, epochs.moments.scope, epochs.declared.get(site))
        epochs.declared.setdefault(site, set(variables.declared))
        self._training = TrainingPass(statement, followed, key, variables, can_resume)
        self._reader_id = id(batches)
        if self.jump and can_resume:
            self._make_jump(self.jump, self._training, wrappers)

    def _make_jump(self, jump: Jump, training: TrainingPass, wrappers: list[Any]) -> None:
        self.jump = None
        jump.load_states()
        self._epochs.moments.load(jump.moment, training)
        frames.advance_counters(wrappers, training.batches)
        # What the earlier launch did in this epoch counts.
        self._first_work = -1

    def _find_obstacle(self, training: TrainingPass, batches: Batches) -> str | None:
        if not (training.can_resume and training.followed.is_read_by(batches)):
            return self._obstacle or _NOT_PLAIN
        lost = ", ".join(lost_among(training.variables.get_changes()))
        return f"the loop changes {lost}, which a backup cannot hold" if lost else None

    def _offer(self, training: TrainingPass, batches: Batches) -> None:
        steps = self._steps
        if steps.count == self._offered_count or not steps.is_between:
            return
        self._offered_count = steps.count
        if not training.is_agreed:
            obstacles = gather_object([self._find_obstacle(training, batches)])
            self._obstacle = next(filter(None, obstacles), None)
            training.can_resume, training.is_agreed = not self._obstacle, True
            if self._obstacle:
                self._epochs.explain(self._obstacle)
        # The epoch's end is near, and a relaunch from there has nothing to read again.
        if training.can_resume and not training.followed.is_at_last_batch:
            self._epochs.offer(lambda: self._epochs.moments.get_within(training, self.start))
