"""Import this in a rank that runs FSDP2 on a CPU. Only PyTorch 2.6 needs it."""

import torch
from torch.distributed.fsdp._fully_shard import _fsdp_collectives

if not hasattr(torch.cpu.Stream, "record_event"):
    # On a CPU there is nothing to wait for.
    torch.cpu.Stream.record_event = lambda _: torch.cpu.Event()
    torch.cpu.Stream.wait_event = lambda *_: None
    # Its Gloo sums when asked for an average. For half precision, FSDP does the division itself.
    factors = _fsdp_collectives._get_gradient_divide_factors
    _fsdp_collectives._get_gradient_divide_factors = lambda shards, copies, _: factors(
        shards, copies, torch.float16
    )
