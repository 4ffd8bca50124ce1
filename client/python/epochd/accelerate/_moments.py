"""Where the program is: all that a backup holds besides weights and optimizers' state.

A moment in mid-epoch also has a `place`: which pass the epoch trains on, the variables that this
pass has changed, and the moment at which the epoch began. A relaunch begins the epoch from that
one, so that the code before the pass does the same again, and then jumps to the saved moment.
"""

import dataclasses
from collections.abc import Collection
from typing import Any

from epochd._torch_common.random_state import get_random_state, set_random_state
from epochd.accelerate import _frames as frames
from epochd.accelerate._frames import ForStatement
from epochd.accelerate._loaders import Batches, Followed, can_follow
from epochd.accelerate._members import settings_of
from epochd.accelerate._parts import Parts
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
    # How many batches the statement has had.
    batches: int = 0


class Moments:
    def __init__(self, parts: Parts, statement: ForStatement, ignored: Collection[str]) -> None:
        self._parts = parts
        prepared = [*filter(can_follow, parts.accelerator._dataloaders)]
        self.loaders = [Followed.of(loader) for loader in prepared]
        self.scope = Scope(
            package=frames.package_of(statement.frame),
            prepared={id(each) for each in parts.members() if each is not None},
            tensors=parts.tensors(),
            optimizers=[*parts.accelerator._optimizers],
            layers=parts.named_layers(),
            loaders=settings_of(prepared),
            get_groups=parts.groups,
            ignored=ignored,
        )
        self.variables = Variables([statement.frame], self.scope)

    def make_watch(self) -> Watch:
        return Watch(self._parts.trained_tensors())

    def check_can_be_saved(self) -> None:
        """After a step."""
        self._parts.check_none_were_added()
        for followed in self.loaders:
            followed.check_has_no_strays()

    def get(self) -> Moment:
        """Between two rounds of the loop."""
        return self._get(
            [each.state_dict(is_made_anew=self._is_made_anew(each)) for each in self.loaders]
        )

    def get_start(self) -> Moment:
        """Of an epoch, whose first lines may read what was registered for checkpointing."""
        return self.get() | {"objects": self._parts.get_small_states()}

    def get_within(self, training: TrainingPass, start: Moment) -> Moment:
        place = {
            "key": training.key,
            "batches": training.batches,
            "fetched": training.followed.fetched,
            "variables": training.variables.get_changes(),
            "start": start,
        }
        return self._get([each.state_dict() for each in self.loaders]) | {"place": place}

    def load(self, moment: Moment, training: TrainingPass | None = None) -> None:
        """Collective."""
        self._parts.load_small_states(moment.get("objects", {}))
        if training:
            training.variables.restore(moment["place"]["variables"])
        self.variables.restore(moment["variables"])
        self._parts.load_settings(moment["settings"])
        set_random_state(moment["random"])
        for followed, state in zip(self.loaders, moment["loaders"], strict=False):
            followed.load_state_dict(state, self._parts.accelerator.gradient_accumulation_steps)
        if training:
            place = moment["place"]
            training.batches = place["batches"] + training.followed.fetched - place["fetched"]

    def _get(self, loaders: list[dict[str, Any]]) -> Moment:
        return {
            "settings": self._parts.get_settings(),
            "variables": self.variables.get_changes(),
            "random": get_random_state(),
            "loaders": loaders,
            "place": None,
        }

    def _is_made_anew(self, followed: Followed) -> bool:
        """As with `batches = iter(loader)` in each epoch, which may never reach the end."""
        return bool(reader := followed.reader) and any(
            is_made_anew and any(each is reader for each in frames.within(iterator, Batches))
            for _, iterator, is_made_anew in self.variables.iterators()
        )
