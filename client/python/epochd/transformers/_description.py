"""What a Trainer checkpoint has besides the states: an export needs it, and has no model to ask."""

import contextlib
import copy
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel, Trainer
from transformers.dynamic_module_utils import custom_object_save
from transformers.trainer import TRAINING_ARGS_NAME

from epochd._torch_common.file_copies import Contents
from epochd._torch_common.identity import plain_name
from epochd.transformers._output import list_files


def _write_config(model: Any, directory: Path) -> None:  # noqa: ANN401
    config = copy.deepcopy(model.config)
    config.dtype = model.dtype
    # FSDP gives a model a class of its own.
    config.architectures = [type(model).__name__.removeprefix("FSDP")]
    if model._auto_class is not None:
        custom_object_save(model, str(directory), config=config)
    config.save_pretrained(directory)


def _write_adapter_config(config: Any, directory: Path) -> None:  # noqa: ANN401
    config = copy.copy(config)
    config.inference_mode = True
    config.save_pretrained(str(directory))


def find_processor(trainer: Trainer) -> Any:  # noqa: ANN401
    """The tokenizer or the like that goes into a checkpoint, or None."""
    if trainer.processing_class is not None:
        return trainer.processing_class
    return getattr(trainer.data_collator, "tokenizer", None)


def adapter_directory(checkpoint: Path, adapter: str) -> Path:
    return checkpoint if adapter == "default" else checkpoint / adapter


def _steps(trainer: Trainer, model: Any, directory: Path) -> Iterator[Callable[[], object]]:  # noqa: ANN401
    if hasattr(model, "peft_config"):
        for name, config in model.peft_config.items():
            yield lambda config=config, name=name: _write_adapter_config(  # type: ignore[misc]
                config, adapter_directory(directory, name)
            )
    elif isinstance(model, PreTrainedModel):
        yield lambda: _write_config(model, directory)
        if model.can_generate():
            yield lambda: model.generation_config.save_pretrained(directory)
    if (processor := find_processor(trainer)) is not None:
        yield lambda: processor.save_pretrained(str(directory))
    yield lambda: torch.save(trainer.args, directory / TRAINING_ARGS_NAME)


def _name_adapters(model: Any) -> dict[str, dict[str, str] | None]:  # noqa: ANN401
    """For each adapter, the weights' names by those in its file. None if it computes that."""
    import peft

    # Without their data, or PEFT would gather those that are sharded, and on the chief alone.
    weights = {
        plain_name(name): torch.empty(each.shape, device="meta")
        for name, each in model.state_dict().items()
        if torch.is_tensor(each)
    }
    names = {id(each): name for name, each in weights.items()}
    # One that was added to a model of Transformers is saved as if it wrapped that.
    prefix = "base_model.model." if isinstance(model, PreTrainedModel) else ""
    found: dict[str, dict[str, str] | None] = dict.fromkeys(model.peft_config)
    for adapter, config in model.peft_config.items():
        if not config.is_prompt_learning:
            chosen = peft.get_peft_model_state_dict(model, weights, adapter, False, False)
            if all(id(each) in names for each in chosen.values()):
                found[adapter] = {prefix + key: names[id(each)] for key, each in chosen.items()}
    return found


class Description(NamedTuple):
    files: dict[str, Contents]
    facts: dict[str, Any]

    @classmethod
    def of(cls, trainer: Trainer) -> "Description":
        """What cannot be written is left out: training must not fail for an export's sake."""
        model = getattr(trainer.model, "_orig_mod", trainer.model)
        facts = {
            "is_pretrained": isinstance(model, PreTrainedModel),
            "is_fsdp": trainer.is_fsdp_enabled,
            "adapters": dict.fromkeys(getattr(model, "peft_config", ())),
        }
        files = {}
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory() as directory:
            for step in _steps(trainer, model, Path(directory)):
                with contextlib.suppress(Exception):
                    step()
            listed = list_files(Path(directory))
            files = {name: np.fromfile(path, np.uint8) for name, path in listed.items()}
        if facts["adapters"]:
            with contextlib.suppress(Exception):
                facts["adapters"] = _name_adapters(model)
        return cls(files, facts)
