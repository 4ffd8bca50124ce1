"""All the state of a DeepSpeed engine, under ZeRO 0 to 3, as values and not as files.

The engine's own routines make and load what its files would hold, with `_Files` standing in for
the disk. Those contents are divided in two:

    shared   the layout, and below ZeRO-3 the model's file, which is the same on all ranks
    own      the optimizer's partition, under ZeRO-3 the model's file too, and what DeepSpeed's
             files leave out: this rank's buffers, and the scaler of `torch_autocast`
"""

import copy
import importlib.resources
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import torch

from epochd._adapter.identity import describe_model
from epochd._adapter.patches import overriding
from epochd._errors import Invalid

Engine: TypeAlias = Any
State = dict[str, Any]

_MODEL_FILE_END = "_model_states.pt"
_SCRIPTS = ("zero_to_fp32.py", "zero_to_torch.py")


class _Files:
    """Stands in for the engine's `checkpoint_engine`."""

    def __init__(self, contents: Mapping[str, State] | None = None) -> None:
        self.contents = dict(contents or {})

    def save(self, state_dict: State, path: str) -> None:
        self.contents[Path(path).name] = state_dict

    def load(self, path: str, **_: object) -> State:
        return self.contents[path]


def _unsupported(engine: Engine) -> Iterator[tuple[str, object]]:
    zero = engine._config.zero_config
    offloads = (zero.offload_optimizer, zero.offload_param)
    yield "NVMe offload", any(each and each.device == "nvme" for each in offloads)
    yield "pipeline parallelism", engine.pipeline_parallelism
    yield "expert parallelism", engine.has_moe_layers
    yield "tensor parallelism", engine.mp_world_size > 1
    yield "MiCS", getattr(zero, "mics_shard_size", 0) > 0
    yield "elastic_checkpoint", zero.elastic_checkpoint
    yield "zero_quantized_nontrainable_weights", zero.zero_quantized_nontrainable_weights
    # These two go on updating after a step has returned.
    yield "ZenFlow", getattr(zero, "zenflow", None)
    yield "SuperOffload", getattr(zero.offload_optimizer, "super_offload", False)


def check_supported(engine: Engine) -> None:
    """Call it before training."""
    if names := [name for name, is_used in _unsupported(engine) if is_used]:
        raise Invalid(
            f"epochd cannot back up a DeepSpeed engine with {' and '.join(names)}; turn that off, "
            "or use DeepSpeed's own checkpoints"
        )
    if not trains(engine):
        raise Invalid("this DeepSpeed engine has no optimizer, so it has nothing to back up")
    if _leaves_out_optimizer(engine):
        raise Invalid(
            "epochd cannot back up bf16 without ZeRO before DeepSpeed 0.18.5; upgrade that, or "
            "use a stage of ZeRO"
        )


def _leaves_out_optimizer(engine: Engine) -> bool:
    """Older releases save bf16's optimizer as if ZeRO had partitioned it, and may not load that."""
    if engine.zero_optimization():
        return False
    return _model_file(_catch_files(engine, exclude_frozen=True))["optimizer"] is None


def trains(engine: Engine) -> bool:
    return engine.basic_optimizer is not None


def is_between_steps(engine: Engine) -> bool:
    """No state holds the gradients that the engine has gathered for a step to come."""
    # Accelerate names each boundary, and otherwise the engine counts.
    if engine._is_gradient_accumulation_boundary is not None:
        return bool(engine._is_gradient_accumulation_boundary)
    return bool(engine.micro_steps % engine.gradient_accumulation_steps() == 0)


def _get_layout(engine: Engine) -> dict[str, object]:
    """What decides which numbers a partition holds. Without ZeRO there are no partitions."""
    stage = int(engine.zero_optimization_stage())
    layout: dict[str, object] = {
        "the ZeRO stage": stage,
        "the precision": str(engine.get_data_types()[0]),
        "the optimizer's wrapper": type(engine.optimizer).__name__,
    }
    if stage:
        layout["the number of ranks"] = engine.seq_dp_world_size
        layout["the order and groups of what trains"] = describe_model(
            (f"{group} {index} {name}", shape, "")
            for group, shapes in enumerate(engine._get_zero_param_shapes())
            for index, (name, shape) in enumerate(shapes.items())
        )
        layout["the size of each partition"] = [each.numel() for each in _partitions(engine)]
    return layout


def _partitions(engine: Engine) -> list[torch.Tensor]:
    if engine.zero_optimization_partition_weights():
        return list(engine.optimizer.fp32_partitioned_groups_flat)
    return [each for group in engine.basic_optimizer.param_groups for each in group["params"]]


def _scalers(engine: Engine) -> list[Any]:
    found = (
        getattr(engine, "torch_autocast_z0_gradscaler", None),
        getattr(engine.optimizer, "torch_autocast_gradscaler", None),
    )
    return [each for each in found if each is not None]


def _local_data(parameter: Any) -> torch.Tensor:  # noqa: ANN401
    local: torch.Tensor = getattr(parameter, "ds_tensor", parameter)
    return local.detach()


def _catch_files(engine: Engine, *, exclude_frozen: bool) -> dict[str, State]:
    """Not through `save_checkpoint`, which waits for all ranks, and under ZeRO-3 gathers."""
    files = _Files()
    with overriding(
        engine,
        checkpoint_engine=files,
        save_non_zero_checkpoint=True,
        _copy_recovery_script=lambda _: None,
        # The engine's own would copy each to the CPU.
        _get_param_fragment_func=_local_data,
    ):
        engine._save_checkpoint("", "", exclude_frozen_parameters=exclude_frozen)
        if engine.zero_optimization():
            engine._save_zero_checkpoint("", "")
    for contents in files.contents.values():
        if "loss_scaler" in (optimizer := contents.get("optimizer_state_dict", {})):
            optimizer["loss_scaler"] = copy.copy(optimizer["loss_scaler"])
    return files.contents


def _model_file(files: Mapping[str, State]) -> State:
    return next(each for name, each in files.items() if name.endswith(_MODEL_FILE_END))


def _complete_partitioned(engine: Engine, model: State, *, exclude_frozen: bool) -> None:
    stepped = {name for group in model["param_shapes"] for name in group}
    for name, parameter in engine.module.named_parameters(remove_duplicate=False):
        if exclude_frozen and not parameter.requires_grad:
            model["module"].pop(name, None)
        elif name in model["module"]:
            # Small parameters stay gathered between steps, but only their partitions count.
            model["module"][name] = torch.empty(0, dtype=parameter.dtype)
    # DeepSpeed leaves out those that are not frozen, but that the optimizer was not given.
    for parameter, name in engine.param_names.items():
        if parameter.requires_grad and name not in stepped:
            for key, value in (
                ("frozen_param_shapes", parameter.ds_shape),
                ("frozen_param_fragments", _local_data(parameter)),
            ):
                model[key] = (model[key] or {}) | {name: value}


def estimate_bytes(engine: Engine) -> int:
    """Of this rank's part of a snapshot, before the first step. The optimizer is taken for Adam."""
    is_first: bool = engine.global_rank == 0
    stepped = sum(each.numel() for each in _partitions(engine)) * torch.float32.itemsize
    if engine.zero_optimization_partition_weights():
        frozen = (each for each in engine.module.parameters() if not each.requires_grad)
        return 3 * stepped + sum(_local_data(each).nbytes for each in frozen)
    weights: int = sum(each.nbytes for each in engine.module.parameters())
    if engine.zero_optimization():
        return 3 * stepped + weights * is_first
    has_master_weights = engine.optimizer is not engine.basic_optimizer
    return ((2 + has_master_weights) * stepped + weights) * is_first


def get_states(engine: Engine, *, exclude_frozen: bool = False) -> tuple[State, State]:
    """Gives `shared` and `own`, whose tensors are the live ones. It is not collective."""
    files = _catch_files(engine, exclude_frozen=exclude_frozen)
    model = _model_file(files)
    shared_files = {}
    if engine.zero_optimization_partition_weights():
        _complete_partitioned(engine, model, exclude_frozen=exclude_frozen)
    else:
        shared_files = {name: each for name, each in files.items() if each is model}
    shared = {
        "layout": _get_layout(engine),
        "files": shared_files,
        "lacks_frozen": exclude_frozen,
        "steps": engine.global_steps,
    }
    own = {
        "rank": engine.global_rank,
        "files": {name: each for name, each in files.items() if name not in shared_files},
        "buffers": {name: model["module"].get(name) for name in model["buffer_names"]},
        "scalers": [each.state_dict() for each in _scalers(engine)],
        "gradient_norm": engine._global_grad_norm,
    }
    return shared, own


def check_fits(engine: Engine, shared: State) -> None:
    """All ranks come to the same verdict. Call it before asking for a rank's `own`."""
    for what, now in _get_layout(engine).items():
        if (before := shared["layout"].get(what)) != now:
            raise Invalid(
                f"DeepSpeed cannot resume from this backup: {what} was {before}, and is now {now}. "
                "Launch as before, or export the backup and convert it with ds_to_universal"
            )


def load(engine: Engine, shared: State, own: State) -> None:
    """Collective. The optimizer may keep the tensors that it is given.

    Without ZeRO the number of ranks may have changed, and then any rank's `own` will do.
    """
    check_fits(engine, shared)
    files = shared["files"] | own["files"]
    model = _model_file(files)
    weights = copy.copy(model["module"])
    weights.update({name: each for name, each in own["buffers"].items() if each is not None})
    partition = next((name for name, each in files.items() if each is not model), None)
    # The engine checks that the model's file exists, and then has `checkpoint_engine` read it.
    files[os.devnull] = model | {"module": weights, "frozen_param_fragments": None}
    if engine.zero_optimization_partition_weights():
        # The engine would go by what is frozen now, and not by what was.
        parameters = dict(engine.module.named_parameters())
        for name, piece in (model["frozen_param_fragments"] or {}).items():
            _local_data(parameters[name]).copy_(piece)
    with overriding(
        engine,
        checkpoint_engine=_Files(files),
        load_universal_checkpoint=lambda: False,
        _get_all_ckpt_names=lambda *_: [os.devnull],
        # It reads only the one at its own rank.
        _get_all_zero_checkpoint_names=lambda *_: [partition] * engine.seq_dp_world_size,
    ):
        engine.load_checkpoint("", "", load_module_strict=not shared["lacks_frozen"])
    for scaler, state in zip(_scalers(engine), own["scalers"], strict=False):
        scaler.load_state_dict(state)
    engine._global_grad_norm = own["gradient_norm"]
    engine.micro_steps = engine.global_steps * engine.gradient_accumulation_steps()


def write_checkpoint(
    shared: State,
    owns: Iterable[State],
    directory: Path,
    tag: str | None = None,
    *,
    client_state: Mapping[str, Any] | None = None,
    save_latest: bool = True,
) -> None:
    """Writes the files that `engine.save_checkpoint` would have on the ranks of `owns`.

    Each rank may write its own, or one process those of all, with one `own` in memory at a time.
    """
    tag = tag or f"global_step{shared['steps']}"
    (tagged := directory / tag).mkdir(parents=True, exist_ok=True)
    has_first = False
    for own in owns:
        has_first |= (is_first := own["rank"] == 0)
        for name, contents in ((shared["files"] if is_first else {}) | own["files"]).items():
            extra = client_state if client_state and name.endswith(_MODEL_FILE_END) else {}
            torch.save({**contents, **extra}, tagged / name)
    if has_first and shared["layout"]["the ZeRO stage"]:
        _copy_scripts(directory)
    if has_first and save_latest:
        (directory / "latest").write_text(tag)


def _copy_scripts(directory: Path) -> None:
    for name in _SCRIPTS:
        if (script := importlib.resources.files("deepspeed") / "utils" / name).is_file():
            (directory / name).write_bytes(script.read_bytes())
            (directory / name).chmod(0o755)


def whole_weights(shared: State, owns: Iterable[State]) -> State:
    """The model's `state_dict`, in the types it trains in. `owns` has each rank's, in turn."""
    if shared["files"]:
        return dict(_model_file(shared["files"])["module"])
    whole: State = {}
    tied: dict[str, str] = {}
    for own in owns:
        model = _model_file(own["files"])
        if own["rank"] == 0:
            whole, tied = dict(model["module"]), model["shared_params"]
        for name, shape, piece in _pieces(own, shared["layout"]["the number of ranks"]):
            if own["rank"] == 0:
                whole[name] = torch.empty(shape, dtype=whole[name].dtype)
            # The last pieces are padded.
            place = whole[name].view(-1)[own["rank"] * len(piece) :][: len(piece)]
            place.copy_(piece[: len(place)])
    return whole | {name: whole[first] for name, first in tied.items() if first in whole}


def _pieces(own: State, ranks: int) -> Iterator[tuple[str, torch.Size, torch.Tensor]]:
    """Under ZeRO-3, each rank has an equal piece of every parameter."""
    model = _model_file(own["files"])
    partition = next(each for each in own["files"].values() if each is not model)
    flat = torch.cat(partition["optimizer_state_dict"]["fp32_flat_groups"])
    shapes = {name: shape for group in model["param_shapes"] for name, shape in group.items()}
    sizes = [math.ceil(shape.numel() / ranks) for shape in shapes.values()]
    yield from zip(shapes, shapes.values(), torch.split(flat, sizes), strict=True)
    for name, piece in (model["frozen_param_fragments"] or {}).items():
        yield name, model["frozen_param_shapes"][name], piece
