"""The Trainer, Lightning and Accelerate on distilgpt2 with AdamW, against each without epochd.

adapters.py [--steps N] [--rounds N] [FRAMEWORK...]
"""

import argparse
import itertools
import logging
import os
import shutil
import statistics
import time
import warnings

import torch
from harness import Node, scratch_directory
from measure import THREADS, huge_pages, in_new_process, interleaved, plain_copy, report, unwatched
from torch.optim.optimizer import register_optimizer_step_post_hook

LENGTH = 64
OFTEN = 8
FIRST_STEPS = 2
EACH_STEP = {"every_steps": 1, "flush_seconds": 600}


def with_trainer(model, rows, directory, every, backup):
    import transformers

    import epochd.transformers

    saving = {"save_steps": every, "save_total_limit": 2} if every else {"save_strategy": "no"}
    args = transformers.TrainingArguments(
        directory,
        num_train_epochs=1,
        per_device_train_batch_size=1,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        **saving,
    )
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    trainer = transformers.Trainer(model, args, train_dataset=rows)
    trainer.remove_callback(transformers.PrinterCallback)
    if backup:
        epochd.transformers.attach(trainer, **backup)
    trainer.train()


def with_lightning(model, rows, directory, every, backup):
    import lightning

    from epochd.lightning import BackupAndRestore

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), fused=True)

    logging.disable(logging.INFO)
    callbacks = [BackupAndRestore(**backup)] if backup else []
    if every:
        checkpoint = lightning.pytorch.callbacks.ModelCheckpoint
        callbacks.append(checkpoint(directory, every_n_train_steps=every))
    lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=bool(every),
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Module(), torch.utils.data.DataLoader(rows))


def with_accelerate(model, rows, directory, every, backup):
    """With the adapter, such a loop has no more use for `save_state`."""
    import accelerate

    import epochd.accelerate

    accelerator = accelerate.Accelerator(cpu=True)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    loader = torch.utils.data.DataLoader(rows)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    options = dict(backup or {})
    job = options.pop("job", None)
    for _ in epochd.accelerate.epochs(accelerator, job, 1, **options) if job else range(1):
        for step, batch in enumerate(loader, 1):
            accelerator.backward(model(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()
            if every and not job and step % every == 0:
                accelerator.save_state(directory)


FRAMEWORKS = {"Trainer": with_trainer, "Lightning": with_lightning, "Accelerate": with_accelerate}


class Bench:
    def __init__(self, name, node):
        import transformers

        self.name, self.node, self.jobs = name, node, itertools.count()
        self.model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
        self.starts, self.ends = [], []
        self.model.register_forward_pre_hook(lambda *_: self.starts.append(time.perf_counter()))
        register_optimizer_step_post_hook(lambda *_: self.ends.append(time.perf_counter()))

    def train(self, steps, every=None, policy=None):
        """A `policy` of {} is the adapter's default, and None is no adapter."""
        self.starts.clear()
        self.ends.clear()
        rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(LENGTH))] * steps
        job, directory = f"job {next(self.jobs)}", self.node.directory / "out"
        backup = {"job": job, "address": self.node.socket, "copies": 1, "policy": policy}
        FRAMEWORKS[self.name](
            self.model, rows, str(directory), every, policy is not None and backup
        )
        shutil.rmtree(directory, ignore_errors=True)
        self.node.ctl("delete-backup", job, "--yes")
        os.sync()

    def pauses(self, steps, **options):
        """From the end of each step's update to the next forward pass, in milliseconds."""
        self.train(steps, **options)
        return [(b - a) * 1000 for a, b in zip(self.ends, self.starts[1:], strict=False)]

    def duration(self, steps, **options):
        """Of the first steps, in which memory is reserved, and of the rest, in milliseconds."""
        self.train(FIRST_STEPS + steps, **options)
        began, went_on = self.starts[0], self.starts[FIRST_STEPS]
        return {"first": (went_on - began) * 1000, "rest": (self.ends[-1] - went_on) * 1000}

    def stalls(self):
        name, usual = self.name, statistics.median(self.pauses(4))
        ours = self.pauses(10, policy=EACH_STEP)
        own = statistics.median(self.pauses(4, every=1)) - usual
        nbytes = 3 * sum(each.nbytes for each in self.model.parameters())
        source, target = huge_pages(nbytes), huge_pages(nbytes)
        copy = interleaved(5, copy=lambda: plain_copy(source, target, THREADS))["copy"]
        stall = statistics.median(ours) - usual
        print(f"{name}: the first stall: {ours[0] - usual:.0f} ms")
        report(f"{name}: stall", stall, "a plain copy", copy, 1.5)
        report(f"{name}: stall", stall, "its own save", own, 0.1)
        if name != "Accelerate":
            pauses = self.pauses(3 * OFTEN + 1, every=OFTEN, policy={})[OFTEN - 1 :: OFTEN]
            stall = statistics.median(pauses) - usual
            report(f"{name}: stall with its own checkpoint", stall, "a plain copy", copy, 1.5)
            report(f"{name}: stall with its own checkpoint", stall, "without epochd", own, 0.1)

    def training(self, rounds, steps):
        found = interleaved(
            rounds,
            plain=lambda: self.duration(steps),
            ours=lambda: self.duration(steps, policy={}),
            often=lambda: self.duration(steps, every=OFTEN),
            both=lambda: self.duration(steps, every=OFTEN, policy={}),
        )
        figure = f"{self.name}: {steps} steps"
        added = found["ours"]["first"] - found["plain"]["first"]
        print(f"{self.name}: added to the first {FIRST_STEPS} steps: {added:.0f} ms")
        plain, ours, often, both = (each["rest"] for each in found.values())
        report(figure, ours, "without epochd", plain, 1.02)
        report(f"{figure}, saving every {OFTEN}", both, "without", often, 1)


def measure(name, rounds, steps):
    logging.getLogger("epochd").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    with scratch_directory() as scratch, Node(scratch, command=unwatched()) as node:
        bench = Bench(name, node)
        bench.stalls()
        if rounds:
            bench.training(rounds, steps)


def main(names=FRAMEWORKS, rounds=3, steps=40):
    for name in names:
        in_new_process(measure, name, rounds, steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=FRAMEWORKS)
    parser.add_argument("--rounds", type=int, default=3, help="0 for only the stalls")
    parser.add_argument("--steps", type=int, default=40)
    main(**vars(parser.parse_args()))
