"""A loop of one's own: train with early stopping, then fine-tune. Usage: JOB DIRECTORY."""

import copy
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import epochd
import epochd.torch

TEST_TIMEOUT = 2

name, directory = sys.argv[1], Path(sys.argv[2])
job = epochd.join(name, copies=1) if name else None

torch.manual_seed(0)
inputs = torch.randn(96, 8)
targets = inputs.sum(1, keepdim=True) + torch.randn(96, 1)
loader = DataLoader(TensorDataset(inputs[:64], targets[:64]), batch_size=16, shuffle=True)
model = nn.Sequential(nn.Linear(8, 64), nn.BatchNorm1d(64), nn.Dropout(0.2), nn.Linear(64, 1))


def train(optimizer, epochs):
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, factor=0.7)
    best, start = {"loss": float("inf"), "waited": 0}, 0
    if job:
        checkpointer = epochd.torch.Checkpointer(
            job, model=model, optimizer=optimizer, scheduler=scheduler, best=best, overlap=True
        )
        checkpointer.restore()
        start = job.resume_at.epoch
    for epoch in range(start, epochs):
        if best["waited"] > TEST_TIMEOUT:
            break
        model.train()
        for batch, wanted in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(batch), wanted).backward()
            optimizer.step()
        loss = nn.functional.mse_loss(model.eval()(inputs[64:]), targets[64:]).item()
        scheduler.step(loss)
        best["waited"] += 1
        if loss < best["loss"]:
            best.update(loss=loss, waited=0, weights=copy.deepcopy(model.state_dict()))
        if job:
            checkpointer.save(epoch, metrics={"loss": loss})
    if job:
        job.finish()
    return best["weights"]


model.load_state_dict(train(torch.optim.AdamW(model.parameters(), 0.02), 30))
torch.save(model.state_dict(), directory / "pretrained.pt")
best_weights = train(torch.optim.SGD(model[3].parameters(), 0.01, momentum=0.9), 6)
torch.save(best_weights, directory / "best.pt")
torch.save(model.state_dict(), directory / "final.pt")
if job:
    job.close()
