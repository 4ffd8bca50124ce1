"""A rank's metrics: what `self.log` and torchmetrics have summed so far, and the latest values."""

import copy
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torchmetrics import Metric

from epochd.lightning._base import State, Trainer

_LATEST = ("callback_metrics", "logged_metrics", "progress_bar_metrics")
_LOG_OPTIONS = (
    "fx",
    "name",
    "prog_bar",
    "logger",
    "on_step",
    "on_epoch",
    "reduce_fx",
    "enable_graph",
    "add_dataloader_idx",
    "metric_attribute",
)


def get_metrics(trainer: Trainer) -> State:
    connector = trainer._logger_connector
    return {
        "latest": {name: _detach(dict(getattr(trainer, name))) for name in _LATEST},
        "objects": {
            name: _detach(metric.metric_state) | {"_update_count": metric.update_count}
            for name, metric in trainer.lightning_module.named_modules()
            if isinstance(metric, Metric)
        },
        "logged": [
            _describe(result)
            for result in trainer.fit_loop.epoch_loop._results.values()
            # A process group does not outlive its processes.
            if not result.has_reset and result.meta.sync.group is None
        ],
        # By these, Lightning tells whether a call of `log` is the first of an epoch.
        "place": {name: getattr(connector, name) for name in ("_first_loop_iter", "_current_fx")},
    }


def has_group_sums(trainer: Trainer) -> bool:
    """Those that `get_metrics` leaves out."""
    return any(
        not result.has_reset and result.meta.on_epoch and result.meta.sync.group is not None
        for result in trainer.fit_loop.epoch_loop._results.values()
    )


def set_metrics(trainer: Trainer, state: State) -> None:
    module, results = trainer.lightning_module, trainer.fit_loop.epoch_loop._results
    state = apply_to_collection(state, torch.Tensor, lambda tensor: tensor.to(module.device))
    layers = dict(module.named_modules())
    for name, metric in layers.items():
        # Each gets its own copy, since those of a collection share their sums.
        for attribute, value in copy.deepcopy(state["objects"].get(name, {})).items():
            setattr(metric, attribute, value)

    results.clear()
    for logged in state["logged"]:
        options, sums = logged["options"], logged["sums"]
        if (value := sums.get("value", layers.get(options["metric_attribute"]))) is None:
            continue
        results.log(
            value=value,
            batch_size=1,
            sync_dist_fn=trainer.strategy.reduce,
            rank_zero_only=logged["rank_zero_only"],
            **options,
        )
        *_, result = results.values()
        result.meta.sync.should = logged["sync_dist"]
        vars(result).update(sums)
    vars(trainer._logger_connector).update(state["place"])
    for name, values in state["latest"].items():
        getattr(trainer, name).update(values)


def _describe(result: Any) -> State:  # noqa: ANN401
    meta = result.meta
    return {
        "options": {name: getattr(meta, name) for name in _LOG_OPTIONS},
        "sync_dist": meta.sync.should,
        "rank_zero_only": meta.sync.rank_zero_only,
        "sums": _detach(result.metric_state | {"_forward_cache": result._forward_cache}),
    }


def _detach(values: State) -> State:
    detached: State = apply_to_collection(values, torch.Tensor, torch.Tensor.detach)
    return detached
