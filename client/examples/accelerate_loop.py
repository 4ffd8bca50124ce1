"""A plain loop under Accelerate. Kill it and start it again: it resumes exactly.

torchrun --nproc-per-node 2 accelerate_loop.py --output waves
"""

import argparse

import torch
from accelerate import Accelerator  # type: ignore[import-untyped]
from torch.utils.data import DataLoader, TensorDataset

import epochd.accelerate


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit a small network to a sine wave.")
    parser.add_argument("--job", default="waves")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--output", required=True)
    arguments = parser.parse_args()

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    torch.manual_seed(0)
    inputs = torch.linspace(-3, 3, 512).unsqueeze(1)
    loader = DataLoader(TensorDataset(inputs, inputs.sin()), batch_size=16, shuffle=True)
    model = torch.nn.Sequential(
        torch.nn.Linear(1, 64), torch.nn.Tanh(), torch.nn.Dropout(0.05), torch.nn.Linear(64, 1)
    )
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.995)
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)

    losses = []
    # In place of: for epoch in range(arguments.epochs):
    for epoch in epochd.accelerate.epochs(accelerator, arguments.job, arguments.epochs):
        total = 0.0
        for x, y in loader:
            with accelerator.accumulate(model):
                loss = torch.nn.functional.mse_loss(model(x), y)
                accelerator.backward(loss)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            total += loss.item()
        losses.append(total / len(loader))
        accelerator.print(f"epoch {epoch}: loss {losses[-1]:.4f}")

    accelerator.print(f"the loss went from {losses[0]:.4f} to {losses[-1]:.4f}")
    accelerator.save_model(model, arguments.output)
    accelerator.end_training()


if __name__ == "__main__":
    main()
