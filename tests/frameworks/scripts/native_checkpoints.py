"""Has each framework write its own checkpoints in the directory given. An epoch has four steps."""

import contextlib
import os
import sys
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import keras
import lightning.pytorch as pl
import numpy as np
import orbax.checkpoint as ocp
import tf_keras
import torch
import torch.distributed.checkpoint as dcp
import transformers


class Net(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)
        self.save_hyperparameters({"epoch": 77, "global_step": 99})

    def forward(self, x):
        return {"loss": self.layer(x).pow(2).mean()}

    def training_step(self, x):
        return self(x)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def with_trainer():
    arguments = transformers.TrainingArguments(
        "trainer",
        num_train_epochs=2,
        per_device_train_batch_size=4,
        save_steps=6,
        use_cpu=True,
        report_to=[],
    )
    data = [{"x": x} for x in torch.rand(16, 3)]
    transformers.Trainer(Net(), arguments, train_dataset=data).train()


def with_lightning():
    callbacks = [
        pl.callbacks.ModelCheckpoint("lightning", "by-steps", every_n_train_steps=6),
        pl.callbacks.ModelCheckpoint("lightning", save_top_k=-1),
    ]
    trainer = pl.Trainer(max_epochs=2, logger=False, accelerator="cpu", callbacks=callbacks)
    trainer.fit(Net(), torch.utils.data.DataLoader(torch.rand(16, 3), 4))
    trainer.save_checkpoint("lightning/final.ckpt")
    trainer.save_checkpoint("lightning-weights/final.ckpt", weights_only=True)


def with_keras(library, name, *more):
    def crash(epoch, logs):
        if epoch == 3:
            raise InterruptedError

    own = library.callbacks
    callbacks = [
        own.ModelCheckpoint(name + "/weights.{epoch:02d}.keras"),
        own.ModelCheckpoint(name + "-h5/cp-{epoch:04d}.weights.h5", save_weights_only=True),
        own.BackupAndRestore(name + "-backup"),
        own.BackupAndRestore(name + "-steps", save_freq=5),
        *more,
        own.LambdaCallback(on_epoch_begin=crash),
    ]
    model = library.Sequential([library.Input((3,)), library.layers.Dense(1)])
    model.compile("adam", "mse")
    with contextlib.suppress(InterruptedError):
        model.fit(np.ones((16, 3)), np.ones(16), 4, epochs=5, verbose=2, callbacks=callbacks)
    return model


def with_orbax():
    with ocp.CheckpointManager(Path("orbax").absolute()) as manager:
        for step in (10, 20):
            manager.save(step, args=ocp.args.StandardSave({"w": np.ones(3)}))


os.chdir(sys.argv[1])
with_trainer()
with_lightning()
dcp.save({"model": Net().state_dict(), "note": "text"}, checkpoint_id="dcp/step-10")
with_orbax()
Path("keras-shards").mkdir()
with_keras(keras, "keras").save_weights("keras-shards/ckpt-3.weights.json", max_shard_size=2e-8)
prefixes = tf_keras.callbacks.ModelCheckpoint(
    "tf-keras-prefix/model-{epoch}", save_weights_only=True
)
with_keras(tf_keras, "tf-keras", prefixes).save("tf-keras-saved/model-3")
