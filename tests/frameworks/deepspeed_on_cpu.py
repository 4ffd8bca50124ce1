"""DeepSpeed on CPU ranks over Gloo, with nothing to compile.

Import this before DeepSpeed: in the test, and as a module that the ranks' process preloads. Then
give the engine an optimizer of PyTorch's, since DeepSpeed compiles its own.
"""

import os
from unittest import mock

os.environ.update(DS_ACCELERATOR="cpu", TORCHDYNAMO_DISABLE="1", GLOO_SOCKET_IFNAME="lo")
# Otherwise its look for a GPU would count as a use of CUDA, after which Lightning does not fork.
os.environ.update(CUDA_VISIBLE_DEVICES="", PYTORCH_NVML_BASED_CUDA_CHECK="1")

import deepspeed
import torch

# It would compile an all-reduce over shared memory.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
# PyTorch has half precision on every CPU, if slowly.
deepspeed.get_accelerator().is_fp16_supported = lambda: True

IS_OLDEST = deepspeed.__version__.startswith("0.17.")
if IS_OLDEST:
    # It leaves the padding of its partitions unset, and the tests compare that.
    deepspeed.initialize = mock.patch("torch.empty", torch.zeros)(deepspeed.initialize)
    # Of several gathers it waits only for the last, but Gloo's end in any order.
    gather = deepspeed.comm.all_gather_into_tensor

    def gather_at_once(*arguments, **options):
        if handle := gather(*arguments, **options):
            handle.wait()
        return handle

    deepspeed.comm.all_gather_into_tensor = gather_at_once


def config(stage, **settings):
    """Under ZeRO-3, parameters of more than 16 elements are released between their uses."""
    zero = {"stage": stage, "reduce_bucket_size": 4096}
    if stage == 3:
        zero |= {"stage3_param_persistence_threshold": 16, "stage3_prefetch_bucket_size": 4096}
    else:
        zero |= {"allgather_bucket_size": 4096}
    return {
        "zero_optimization": zero | settings.pop("zero_optimization", {}),
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        **settings,
    }
