"""The Hugging Face Trainer on a tiny GPT-2. Kill it and start it again: it resumes exactly.

torchrun --nproc-per-node 2 trainer_tiny.py --output tiny
"""

import argparse
import signal

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

import epochd.transformers

TOKENS = 32
LENGTH = 8


def make_model() -> GPT2LMHeadModel:
    sizes = {"vocab_size": TOKENS, "n_positions": LENGTH, "n_embd": 16, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, resid_pdrop=0.1, bos_token_id=0, eos_token_id=0))


def make_data() -> list[dict[str, torch.Tensor]]:
    """Counting from each start, in each of three strides."""
    rows = [
        (start + stride * torch.arange(LENGTH)) % TOKENS
        for start in range(TOKENS)
        for stride in (1, 2, 3)
    ]
    return [{"input_ids": row, "labels": row} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description="Teach a tiny transformer to count.")
    parser.add_argument("--job", default="tiny")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--output", required=True)
    arguments = parser.parse_args()

    args = TrainingArguments(
        arguments.output,
        num_train_epochs=arguments.epochs,
        per_device_train_batch_size=4,
        learning_rate=1e-2,
        save_strategy="no",
        use_cpu=True,
        report_to="none",
    )
    set_seed(0)
    trainer = Trainer(make_model(), args, train_dataset=make_data())
    # Each rank drops other units.
    torch.manual_seed(args.process_index)
    epochd.transformers.attach(
        trainer, arguments.job, policy={"every_steps": 17}, stop_on=[signal.SIGTERM]
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
