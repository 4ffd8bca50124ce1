"""Where the program is: all that a backup holds besides weights and optimizers' state.

A moment in mid-epoch also has a `place`: which pass the epoch trains on, the variables that this
pass has changed, and the moment at which the epoch began. A relaunch begins the epoch from that
one, so that the code before the pass does the same again, and then jumps to the saved moment.
"""

import dataclasses
from collections.abc import Collection
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from epochd._errors import Invalid
from epochd._torch_common.random_state import get_random_state, set_random_state
from epochd.accelerate import _frames as frames
from epochd.accelerate._frames import ForStatement
from epochd.accelerate._loaders import Batches, Followed, can_follow
from epochd.accelerate._parts import Parts
from epochd.accelerate._steps import Steps
from epochd.accelerate._variables import Scope, Variables
from epochd.accelerate._watch import Watch

Moment = dict[str, Any]


@dataclasses.dataclass
class TrainingPass:
    """The `for` statement over a prepared loader in which an epoch's training begins."""

    statement: ForStatement
    followed: Followed
    # The loader's index, and how many of its iterators this epoch had read from by then.
    key: tuple[int, int]
    variables: Variables
    # Whether a relaunch can take the statement up in the middle, and whether all ranks think so.
    can_resume: bool
    is_agreed: bool = False
    # How many batches the statement has had, and `Steps.work` when it got the last.
    batches: int = 0
    work: int = 0


class Moments:
    def __init__(
        self, parts: Parts, steps: Steps, statement: ForStatement, ignored: Collection[str]
    ) -> None:
        self._parts = parts
        self._steps = steps
        prepared = filter(can_follow, parts.accelerator._dataloaders)
        self.loaders = [Followed.of(loader) for loader in prepared]
        self.scope = Scope(
            package=frames.package_of(statement.frame),
            prepared={id(each) for each in parts.members() if each is not None},
            tensors=parts.tensors(),
            layers=parts.named_layers(),
            get_groups=parts.groups,
            ignored=ignored,
        )
        self.variables = Variables([statement.frame], self.scope)
        self._unprepared_batches: int | None = self._count_unprepared_batches()

    def make_watch(self) -> Watch:
        return Watch(self._parts.trained_tensors())

    def check_can_be_saved(self) -> None:
        """After a step."""
        self._parts.check_none_were_added()
        for followed in self.loaders:
            followed.check_has_no_strays()
        before, self._unprepared_batches = self._unprepared_batches, None
        if before is not None and before != self._count_unprepared_batches():
            raise Invalid(
                "the loop goes on reading a DataLoader that was not prepared, whose place a backup "
                "cannot hold; give it to accelerator.prepare before the loop"
            )

    def get(self) -> Moment:
        """Between two rounds of the loop."""
        return self._get(
            [each.state_dict(is_made_anew=self._is_made_anew(each)) for each in self.loaders]
        )

    def get_within(self, training: TrainingPass, start: Moment) -> Moment:
        """A batch that the program has got, and has not trained on, comes again."""
        is_unused = training.work == self._steps.work
        loaders = [
            each.state_dict(without_last=is_unused and each is training.followed)
            for each in self.loaders
        ]
        place = {
            "key": training.key,
            "batches": training.batches - is_unused,
            "fetched": training.followed.fetched - is_unused,
            "variables": training.variables.get_changes(self._steps.count),
            "start": start,
        }
        return self._get(loaders) | {"place": place}

    def without_reasons_to_break(self, moment: Moment) -> Moment:
        changes = self.variables.without_reasons_to_break(moment["variables"], self._steps.count)
        inner = moment.get("place")
        return moment | {
            "variables": changes,
            "place": inner and self.without_reasons_to_break(inner),
        }

    def load(self, moment: Moment, training: TrainingPass | None = None) -> None:
        """Collective."""
        self._parts.load_settings(moment["settings"])
        if training:
            training.variables.restore(moment["place"]["variables"])
        self.variables.restore(moment["variables"])
        set_random_state(moment["random"])
        # The last decides the shared generators, which it may have from before an unused batch.
        pairs = zip(self.loaders, moment["loaders"], strict=False)
        for followed, state in sorted(pairs, key=lambda pair: _is_read_in(pair[0], training)):
            followed.load_state_dict(state, self._parts.accelerator.gradient_accumulation_steps)
        if training:
            place = moment["place"]
            training.batches = place["batches"] + training.followed.fetched - place["fetched"]

    def _get(self, loaders: list[dict[str, Any]]) -> Moment:
        return {
            "settings": self._parts.get_settings(),
            "variables": self.variables.get_changes(self._steps.count),
            "random": get_random_state(),
            "loaders": loaders,
            "place": None,
        }

    def _count_unprepared_batches(self) -> int:
        return sum(
            each._num_yielded
            for iterator, is_made_anew in self.variables.iterators()
            for each in frames.within(iterator, Batches)
            if isinstance(each, _BaseDataLoaderIter) and not is_made_anew
        )

    def _is_made_anew(self, followed: Followed) -> bool:
        """As with `batches = iter(loader)` in each epoch, which may never reach the end."""
        return bool(reader := followed.reader) and any(
            is_made_anew and any(each is reader for each in frames.within(iterator, Batches))
            for iterator, is_made_anew in self.variables.iterators()
        )


def _is_read_in(followed: Followed, training: TrainingPass | None) -> bool:
    return training is not None and training.followed is followed
