"""FSDP through torch.distributed.checkpoint, which goes on with any number of ranks.

    torchrun --nproc-per-node 4 fsdp_reshard.py --stop-after 2
    torchrun --nproc-per-node 3 fsdp_reshard.py

Each rank saves its own chunks, and loads from whichever shards have what it needs.
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import epochd
from epochd.torch import StorageReader, StorageWriter


def train(job: epochd.Job, epochs: int, stop_after: int | None) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 50), nn.Tanh(), nn.Linear(50, 1))
    fully_shard(model, mesh=init_device_mesh("cpu", (job.world_size,)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

    writer = StorageWriter(job, model=model, optimizer=optimizer)
    if saved := job.restore():
        weights, moments = get_state_dict(model, optimizer)
        into = {"model": weights, "optimizer": moments}
        state_dict_loader.load(into, storage_reader=StorageReader(saved))
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)

    for epoch in range(job.resume_at.epoch, epochs):
        torch.manual_seed(epoch * job.world_size + job.rank)
        for inputs in torch.randn(5, 32, 8):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
            torch.autograd.backward(loss)
            optimizer.step()
        weights, moments = get_state_dict(model, optimizer)
        state = {"model": weights, "optimizer": moments}
        state_dict_saver.save(state, storage_writer=writer.at(epoch, metrics={"loss": loss.item()}))
        if job.is_chief:
            print(f"epoch {epoch} on {job.world_size} ranks: loss {loss.item():.4f}", flush=True)
        if epoch + 1 == stop_after:
            return
    job.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small sharded network to add.")
    parser.add_argument("--job", default="sharded")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--stop-after", type=int, metavar="EPOCHS")
    arguments = parser.parse_args()

    with epochd.join(arguments.job) as job:
        dist.init_process_group("gloo")
        train(job, arguments.epochs, arguments.stop_after)
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
