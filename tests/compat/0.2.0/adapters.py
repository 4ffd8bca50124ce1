"""For each adapter, a program that saves in "job", and one that must find all of that there.

They compare only what was stored, since arithmetic differs among machines.
"""

import contextlib
import os
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

import accelerate
import jax
import keras
import lightning.pytorch as pl
import numpy as np
import torch
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import epochd
import epochd.accelerate
import epochd.keras
import epochd.lightning
import epochd.torch
import epochd.transformers
import epochd.tree

WEIGHTS = [[0.25, -2.0]]


def seed(number):
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


def draw():
    return random.random(), np.random.random(), torch.randint(2**30, ()).item()


def first_draw():
    seed(1)
    return draw()


def torch_state():
    tied = torch.tensor(WEIGHTS).bfloat16()
    atoms = (torch.float16, torch.device("cpu"), torch.Size([2, 3]))
    return {"one": tied, "other": tied, "wide": torch.tensor([1j]).cdouble(), "atoms": atoms}


def save_torch(address):
    with epochd.join("job", address=address) as job:
        seed(1)
        epochd.torch.Checkpointer(job, state=torch_state(), per_rank={"data": {"row": 5}}).save(0)


def check_torch(address):
    state, data = {}, {}
    with epochd.join("job", address=address) as job:
        epochd.torch.Checkpointer(job, state=state, per_rank={"data": data}).restore()
    assert draw() == first_draw()
    assert (repr(state), data) == (repr(torch_state()), {"row": 5})
    assert state["one"] is state["other"]


def save_dcp(address):
    with epochd.join("job", address=address) as job:
        state = {"model": {"weights": torch.tensor(WEIGHTS)}, "place": (3, "text")}
        dcp.save(state, storage_writer=epochd.torch.StorageWriter(job).at(0))


def check_dcp(address):
    state = {"model": {"weights": torch.zeros(1, 2)}, "place": None}
    with epochd.join("job", address=address) as job:
        dcp.load(state, storage_reader=epochd.torch.StorageReader(job.restore()))
    assert (state["model"]["weights"].tolist(), state["place"]) == (WEIGHTS, (3, "text"))


def jax_tree():
    return {"weights": jax.numpy.array(WEIGHTS, "bfloat16"), "key": jax.random.key(1)}


def save_jax(address):
    with epochd.join("job", address=address) as job:
        epochd.tree.Checkpointer(job).save(0, jax_tree())


def check_jax(address):
    with epochd.join("job", address=address) as job:
        assert repr(epochd.tree.Checkpointer(job).restore()) == repr(jax_tree())


def keras_model():
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(2, use_bias=False)])
    model.compile("sgd", "mse", run_eagerly=True)
    return model


def fit_keras(model, callback, epochs, initial_epoch=0, **hooks):
    callbacks = [keras.callbacks.LambdaCallback(**hooks), callback]
    data = np.ones((1, 1)), np.ones((1, 2))
    model.fit(*data, epochs=epochs, initial_epoch=initial_epoch, callbacks=callbacks, verbose=0)


def keras_backup(address):
    return epochd.keras.BackupAndRestore(job="job", address=address, delete_checkpoint=False)


def save_keras(address):
    def settle(*_):
        model.set_weights([np.array(WEIGHTS)])
        seed(1)

    model = keras_model()
    fit_keras(model, keras_backup(address), 1, on_epoch_end=settle)


def check_keras(address):
    def look(epoch, _):
        steps = int(model.optimizer.iterations.numpy())
        found.append((epoch, steps, model.get_weights()[0].tolist(), draw()))

    model, found = keras_model(), []
    fit_keras(model, keras_backup(address), 2, on_epoch_begin=look)
    assert found == [(1, 1, WEIGHTS, first_draw())]


def run_tf_keras(action, address):
    command = [sys.executable, Path(__file__).with_name("legacy_keras.py"), action, address]
    environment = os.environ | {"TF_USE_LEGACY_KERAS": "1", "NO_GCE_CHECK": "true"}
    subprocess.run(command, env=environment, check=True)


def save_tf_keras(address):
    run_tf_keras("save", address)


def check_tf_keras(address):
    run_tf_keras("check", address)


def best_after(address, epoch, score):
    """The record has the file's whole path, and this one is the same on every machine."""
    callback = epochd.keras.ModelCheckpoint(
        "/proc/self/cwd/best.keras", "score", save_best_only=True, mode="max", job="job"
    )
    with contextlib.chdir(address.parent), mock.patch.dict(os.environ, EPOCHD_ADDRESS=str(address)):
        fit_keras(
            keras_model(),
            callback,
            epoch + 1,
            epoch,
            on_epoch_end=lambda _, logs: logs.update(score=score),
        )
    return callback.best


def save_keras_best(address):
    best_after(address, 0, 0.75)


def check_keras_best(address):
    assert best_after(address, 1, 0.5) == 0.75


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1, bias=False)
        self.found = []

    def training_step(self, _):
        self.found.append(
            (self.current_epoch, self.global_step, self.layer.weight.tolist(), draw())
        )
        return self.layer.weight.sum()

    def on_train_epoch_end(self):
        self.layer.weight.data = torch.tensor(WEIGHTS)
        seed(1)

    def on_train_end(self):
        raise InterruptedError("so that the backup stays")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit_lightning(address, epochs):
    extras = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    backup = epochd.lightning.BackupAndRestore("job", address=address)
    trainer = pl.Trainer(
        accelerator="cpu", max_epochs=epochs, callbacks=[backup], **dict.fromkeys(extras, False)
    )
    with contextlib.suppress(InterruptedError):
        trainer.fit(module := Module(), range(1))
    return module.found


def save_lightning(address):
    fit_lightning(address, 1)


def check_lightning(address):
    assert fit_lightning(address, 2) == [(1, 1, WEIGHTS, first_draw())]


EACH_STEP = {"every_steps": 1}


class Sum(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 1, bias=False)

    def forward(self, row):
        return {"loss": self.weight.sum()}


def begin_accelerate():
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


class Settle(transformers.TrainerCallback):
    def __init__(self):
        self.found = []

    def on_pre_optimizer_step(self, args, state, control, model, optimizer, **_):
        steps = [int(each["step"]) for each in optimizer.state.values()]
        self.found.append((state.global_step, steps, model.weight.tolist(), draw()))
        if state.global_step:
            raise InterruptedError("so that the backup stays")

    def on_step_end(self, args, state, control, model, **_):
        model.weight.data.copy_(torch.tensor(WEIGHTS))
        seed(1)


def train(address):
    begin_accelerate()
    with contextlib.chdir(address.parent), contextlib.suppress(InterruptedError):
        args = transformers.TrainingArguments(
            "out",
            per_device_train_batch_size=1,
            save_strategy="no",
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
        )
        rows = [{"row": row} for row in range(3)]
        trainer = transformers.Trainer(Sum(), args, train_dataset=rows, callbacks=[it := Settle()])
        epochd.transformers.attach(trainer, "job", policy=EACH_STEP, address=address)
        trainer.train()
    return it.found


def save_trainer(address):
    train(address)


def check_trainer(address):
    assert train(address) == [(1, [1], WEIGHTS, first_draw())]


def loop_under_accelerate(address, number):
    """It has a sharded state too, of which this one rank has all."""
    begin_accelerate()
    accelerator, model = accelerate.Accelerator(cpu=True), Sum()
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.AdamW(model.parameters()), torch.utils.data.DataLoader(range(3))
    )
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    average = torch.nn.Module()
    zeros = distribute_tensor(torch.zeros(1, 2), init_device_mesh("cpu", (1,)), [Shard(0)])
    average.register_buffer("weight", zeros)
    accelerator.register_for_checkpointing(average)
    log = []
    try:
        for _ in epochd.accelerate.epochs(accelerator, "job", policy=EACH_STEP, address=address):
            for index, row in enumerate(loader):
                if index:
                    weights = model.weight.tolist(), average.weight.to_local().tolist()
                    log.append((index, row.item(), *weights, draw()))
                    raise InterruptedError("so that the backup stays")
                accelerator.backward(model(row)["loss"])
                optimizer.step()
                for each in model.weight.data, average.weight.to_local():
                    each.copy_(torch.tensor(WEIGHTS))
                log.append(torch.tensor(number))
                seed(1)
    except InterruptedError:
        return log
    finally:
        torch.distributed.destroy_process_group()


def save_accelerate(address):
    loop_under_accelerate(address, 7)


def check_accelerate(address):
    assert loop_under_accelerate(address, 8) == [7, (1, 1, WEIGHTS, WEIGHTS, first_draw())]
