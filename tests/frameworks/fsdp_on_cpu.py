"""Import this in a rank that runs FSDP2 on a CPU."""

import torch

# FSDP calls these, which PyTorch 2.6 has only for GPUs. On a CPU there is nothing to wait for.
for name in ("record_event", "wait_event"):
    if not hasattr(torch.cpu.Stream, name):
        setattr(torch.cpu.Stream, name, lambda *_: None)
