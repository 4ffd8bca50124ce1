"""Opens the exports of test_dcp.py, where epochd cannot be imported. Usage: DIRECTORY RANK SIZE."""

import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed.checkpoint._nested_dict import flatten_state_dict
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.utils._pytree import tree_map_only

assert "epochd" not in sys.modules
sys.modules["epochd"] = None


def whole(state):
    state = tree_map_only(DTensor, DTensor.full_tensor, state)
    return tree_map_only(torch.Tensor, lambda tensor: (tensor.dtype, tensor.tolist()), state)


def blank_shard(tensor):
    blank = torch.zeros_like(tensor)
    return distribute_tensor(blank, mesh, [Shard(tensor.ndim - 1)]) if tensor.ndim else blank


directory, rank, size = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
sharded, plain = pickle.loads((directory / "expected").read_bytes())
assert whole(torch.load(directory / "plain.pt")) == plain

dcp_to_torch_save(directory / "dcp", converted := directory / f"converted-{rank}.pt")
state = torch.load(converted)
assert whole(state) == sharded
tensors = {name: it for name, it in flatten_state_dict(state)[0].items() if torch.is_tensor(it)}
assert whole(load_file(directory / "dcp.safetensors")) == whole(tensors)

dist.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=size)
mesh = init_device_mesh("cpu", (size,))
state = tree_map_only(torch.Tensor, blank_shard, state) | {"position": None}
dcp.load(state, checkpoint_id=directory / "dcp")
assert whole(state) == sharded
dist.destroy_process_group()
