"""JOB DIRECTORY STEP: the example's model with checkpoints, which waits in STEP to be killed."""

import runpy
import signal
import sys
from pathlib import Path

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed

import epochd.transformers

example = runpy.run_path(str(Path(__file__).parents[3] / "client/examples/trainer_tiny.py"))
job, directory, fatal_step = sys.argv[1], sys.argv[2], int(sys.argv[3])


class Killer(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, **_):
        print("step", state.global_step, flush=True)
        if state.global_step == fatal_step:
            Path(directory, f"waiting-{args.process_index}").touch()
            signal.pause()


args = TrainingArguments(
    directory,
    num_train_epochs=3,
    per_device_train_batch_size=8,
    learning_rate=1e-2,
    eval_strategy="steps",
    eval_steps=4,
    save_steps=4,
    load_best_model_at_end=True,
    metric_for_best_model="distance",
    greater_is_better=False,
    use_cpu=True,
    report_to="none",
    disable_tqdm=True,
)
set_seed(0)
data = example["make_data"]()
trainer = Trainer(
    example["make_model"](),
    args,
    train_dataset=data,
    eval_dataset=data[:4],
    compute_metrics=lambda _: {"distance": abs(trainer.state.global_step - 8)},
    callbacks=[Killer],
)
torch.manual_seed(args.process_index)
if job:
    epochd.transformers.attach(trainer, job, policy={"every_steps": 7})
trainer.train()
trainer.save_model()
