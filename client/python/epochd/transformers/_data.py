"""What the Trainer adds to the replay of its loaders."""

from typing import Any

from accelerate import skip_first_batches  # type: ignore[import-untyped]
from transformers import Trainer

from epochd._adapter.patches import Method
from epochd._errors import Invalid
from epochd._torch_common.prepared_loaders import Data


def has_own_skip(trainer: Trainer) -> bool:
    """Such a subclass may have moved its dataset on by itself, so nothing is read again."""
    name = "get_resumed_dataloader"
    return getattr(type(trainer), name, None) is not getattr(Trainer, name, None)


def check_loader(loader: object) -> None:
    try:
        skip_first_batches(loader, 1)
    except AttributeError as error:
        raise Invalid(
            f"the Trainer cannot skip batches of a {type(loader).__name__}, so it could not resume "
            "in mid-epoch; have get_train_dataloader give a DataLoader, or set ignore_data_skip"
        ) from error


class Evaluations:
    """With persistent workers, the Trainer keeps its loaders for evaluation, and their state."""

    def __init__(self, trainer: Trainer) -> None:
        self._get_loader = trainer.get_eval_dataloader
        self._are_kept = trainer.args.dataloader_persistent_workers
        self._by_name: dict[str | None, Data] = {}

    def note(self, get_loader: Method, *arguments: object, **named: object) -> object:
        """Intercepts `get_eval_dataloader`, which is called once for each evaluation."""
        loader = get_loader(*arguments, **named)
        if self._are_kept:
            name = next(
                (each for each in (*arguments, *named.values()) if isinstance(each, str)), None
            )
            if name not in self._by_name:
                self._by_name[name] = Data(loader)
            self._by_name[name].note_whole_pass()
        return loader

    def state_dict(self) -> dict[str | None, Any]:
        return {name: data.state_dict() for name, data in self._by_name.items()}

    def replay(self, states: dict[str | None, Any], datasets: object) -> None:
        """Collective. A relaunch may evaluate on other `datasets`."""
        for name, state in states.items():
            is_there = (
                name in datasets
                if isinstance(datasets, dict)
                else datasets is not None and not name
            )
            if self._are_kept and is_there:
                self._by_name[name] = data = Data(self._get_loader(name))
                data.load_state_dict(state)
                data.replay()
