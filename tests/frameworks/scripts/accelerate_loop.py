"""Ten steps with Accelerate's own checkpoints, from the job's backup if it has one."""

import sys

import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration, set_seed

import epochd

project, address = sys.argv[1:]
set_seed(0)
naming = ProjectConfiguration(project, automatic_checkpoint_naming=True)
accelerator = Accelerator(cpu=True, project_config=naming)
model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.1)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)

with epochd.join("job", address=address) as job:
    if saved := job.restore():
        accelerator.load_state(saved.path)
    for step in range(job.resume_at.step, 10):
        optimizer.zero_grad()
        accelerator.backward(model(torch.rand(4, 3)).pow(2).mean())
        optimizer.step()
        scheduler.step()
        print(step, sum(weight.sum().item() for weight in model.parameters()))
        if step % 4 == 3:
            accelerator.save_state()
