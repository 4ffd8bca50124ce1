"""Prints the epoch that it starts at, and a digest of its weights. Usage: JOB [EPOCH_TO_DIE_IN]."""

import hashlib
import os
import signal
import sys

import torch

import epochd
import epochd.torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1))
optimizer = torch.optim.AdamW(model.parameters())

with epochd.join(sys.argv[1]) as job:
    checkpointer = epochd.torch.Checkpointer(job, model=model, optimizer=optimizer)
    checkpointer.restore()
    print(job.resume_at.epoch)
    for epoch in range(job.resume_at.epoch, 8):
        inputs = torch.randn(16, 8)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).backward()
        optimizer.step()
        if sys.argv[2:] == [str(epoch)]:
            job.wait()
            os.kill(os.getpid(), signal.SIGKILL)
        checkpointer.save(epoch)
    job.finish()

weights = torch.nn.utils.parameters_to_vector(model.parameters())
print(hashlib.sha256(weights.detach().numpy()).hexdigest())
