"""The model, the optimizer, the scheduler and the loss scaler, however they are sharded.

Their states are the plain ones. The Trainer's own routines do not carry all that trains: they
refuse tied weights in a plain module and NumPy's numbers in a scheduler, rename some models'
tensors and then load none of them, and leave out a PEFT model's buffers.
"""

import functools
from typing import Any

import torch
from transformers import Trainer

from epochd._errors import Invalid
from epochd._torch_common import deepspeed_engine as deepspeed
from epochd._torch_common.identity import plain_name
from epochd._torch_common.param_groups import keeping_groups
from epochd._torch_common.saved_states import SavedStates
from epochd._torch_common.sharding import find_rank_states, is_sharded
from epochd._torch_common.snapshots import Snapshots, check_storable
from epochd.transformers._files import needs_own_routines

State = dict[str, Any]

_SHARDINGS = (
    "is_fsdp_enabled",
    "is_fsdp_xla_enabled",
    "is_deepspeed_enabled",
    "is_distributed_loading_by_transformers",
)


def shards_the_model(trainer: Trainer) -> bool:
    has_flag = any(getattr(trainer, name, False) for name in _SHARDINGS)
    return has_flag or any(map(is_sharded, trainer.model.parameters()))


def check_sharding(trainer: Trainer) -> None:
    if trainer.is_fsdp_enabled and trainer.accelerator.state.fsdp_plugin.fsdp_version < 2:
        raise Invalid('epochd needs the second version of FSDP; set "version": 2 in fsdp_config')
    if shards_the_model(trainer) and needs_own_routines(trainer):
        raise Invalid(
            f"this {type(trainer).__name__} shards the model, and its class or its device loads "
            "checkpoints in a way of its own; epochd cannot back up both together"
        )


def _uncompiled(name: str) -> str:
    return name.replace("_orig_mod.", "")


def _renamed(weights: State, names: dict[str, str]) -> State:
    """In place, which keeps the modules' versions that a state dict has as an attribute."""
    for name in list(weights):
        weights[names.get(name, _uncompiled(name))] = weights.pop(name)
    return weights


def _frozen_base(model: Any, optimizer: torch.optim.Optimizer) -> set[str]:  # noqa: ANN401
    """The parameters that each launch loads from the base model, and that nothing changes."""
    trained = {id(each) for group in optimizer.param_groups for each in group["params"]}
    return {
        plain_name(name)
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if not parameter.requires_grad
        and id(parameter) not in trained
        and set(name.split(".")).isdisjoint(model.peft_config)
    }


def _tie(weights: State, model: torch.nn.Module) -> None:
    """A sharded weight is stored once only if all its names lead to one object."""
    first: dict[int, str] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if (name := plain_name(name)) in weights:
            weights[name] = weights[first.setdefault(id(parameter), name)]


class Parts:
    """Use it once the Trainer has prepared them."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    @functools.cached_property
    def are_sharded(self) -> bool:
        return shards_the_model(self._trainer)

    @property
    def optimizer(self) -> Any:  # noqa: ANN401
        """The one that steps, within any wrappers."""
        if self._engine:
            return self._engine.basic_optimizer
        return getattr(self._trainer.optimizer, "optimizer", self._trainer.optimizer)

    def check_can_be_saved(self) -> None:
        trainer = self._trainer
        check_storable(trainer.lr_scheduler.state_dict(), "the scheduler's state")
        if self._engine:
            deepspeed.check_supported(self._engine)
            return
        check_storable(trainer.model.state_dict(), "the model's state")
        groups = [group | {"params": []} for group in trainer.optimizer.param_groups]
        check_storable(groups, "the optimizer")

    def reserve(self, snapshots: Snapshots) -> None:
        if self._engine:
            snapshots.reserve_bytes(deepspeed.estimate_bytes(self._engine))
        # Most of an adapted model is its base, which no backup holds.
        elif not self._is_adapted:
            snapshots.reserve(self._trainer.model, [self.optimizer])

    def get_states(self) -> tuple[State, State]:
        """What all ranks share, and this rank's own."""
        trainer = self._trainer
        if trainer.args.process_index != 0 and not self.are_sharded:
            return {}, {}
        scaler = trainer.accelerator.scaler
        shared = {
            "scheduler": trainer.lr_scheduler.state_dict(),
            "scaler": scaler and scaler.state_dict(),
            "lacks_base": self._is_adapted,
        }
        if self._engine:
            engine, own = deepspeed.get_states(self._engine, exclude_frozen=self._is_adapted)
            return shared | {"deepspeed": engine}, {"deepspeed": own}
        shared |= {"model": self._get_weights(), "optimizer": trainer.optimizer.state_dict()}
        return shared, {"optimizer": find_rank_states(shared["optimizer"], trainer.optimizer)}

    def check_fits(self, shared: State) -> None:
        """Before anything is loaded."""
        if ("deepspeed" in shared) != bool(self._engine):
            was, now = ("with", "without") if "deepspeed" in shared else ("without", "with")
            raise Invalid(
                f"the backup was made {was} DeepSpeed, and this launch is {now} it; launch as "
                "before, or take the weights from epochd.transformers.export"
            )
        if self._engine:
            deepspeed.check_fits(self._engine, shared["deepspeed"])

    def load_states(self, states: SavedStates, shared: State, own: State) -> None:
        """Collective. It takes the tensors out of `shared`, so that they are soon freed."""
        trainer = self._trainer
        if self._engine:
            deepspeed.load(self._engine, shared.pop("deepspeed"), own.pop("deepspeed"))
        else:
            self._load_weights(states, shared.pop("model"), lacks_base=shared["lacks_base"])
            optimizer = trainer.optimizer
            with keeping_groups(optimizer):
                optimizer.load_state_dict(
                    states.fit_optimizer(shared.pop("optimizer"), optimizer, own.get("optimizer"))
                )
        trainer.lr_scheduler.load_state_dict(shared["scheduler"])
        if shared["scaler"] and trainer.accelerator.scaler:
            trainer.accelerator.scaler.load_state_dict(shared["scaler"])

    @property
    def _engine(self) -> Any:  # noqa: ANN401
        return self._trainer.model_wrapped if self._trainer.is_deepspeed_enabled else None

    @property
    def _is_adapted(self) -> bool:
        return hasattr(self._trainer.model, "peft_config")

    def _get_weights(self) -> State:
        model = getattr(self._trainer.model, "_orig_mod", self._trainer.model)
        weights = _renamed(model.state_dict(), {})
        if self.are_sharded:
            _tie(weights, model)
        if self._is_adapted:
            frozen = _frozen_base(model, self._trainer.optimizer)
            for name in list(weights):
                # A quantized weight keeps its scales under its own name.
                if any(name.rsplit(".", depth)[0] in frozen for depth in range(3)):
                    del weights[name]
        return weights

    def _load_weights(self, states: SavedStates, weights: State, *, lacks_base: bool) -> None:
        model = self._trainer.model
        names = {_uncompiled(name): name for name in model.state_dict()}
        fitted = states.fit_weights(_renamed(weights, names), model)
        if unexpected := model.load_state_dict(fitted, strict=not lacks_base).unexpected_keys:
            raise Invalid(f"the backup has {unexpected[0]}, which this model lacks")
