"""A loop in JAX: train, then fine-tune from the best weights. Usage: JOB DIRECTORY."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import epochd
import epochd.tree

name, directory = sys.argv[1], Path(sys.argv[2])
job = epochd.join(name, copies=1) if name else None
inputs = np.random.default_rng(0).normal(size=(64, 8)).astype("f4")


def loss_of(weights, batch):
    return jnp.mean((batch @ weights - batch.sum(1)) ** 2)


@jax.jit
def learn(weights, key, batch, rate):
    key, draw = jax.random.split(key)
    kept = jax.random.bernoulli(draw, 0.8, weights.shape)
    weights -= rate * kept * jax.grad(loss_of)(weights, batch)
    return weights, key, loss_of(weights, inputs)


def train(weights, rate, epochs):
    state = {"weights": weights, "key": jax.random.key(0), "order": np.random.default_rng(0)}
    state |= {"best": weights, "least": float("inf")}
    start = 0
    if job:
        checkpointer = epochd.tree.Checkpointer(job)
        state = checkpointer.restore(like=state)
        start = job.resume_at.epoch
    for epoch in range(start, epochs):
        for batch in state["order"].permutation(inputs).reshape(4, 16, 8):
            state["weights"], state["key"], loss = learn(
                state["weights"], state["key"], batch, rate * 0.99**epoch
            )
        if float(loss) < state["least"]:
            state |= {"best": state["weights"], "least": float(loss)}
        if job:
            checkpointer.save(epoch, state, metrics={"loss": loss})
            job.wait()
    if job:
        job.finish()
    return state


pretrained = train(jnp.zeros(8), 0.004, 20)
np.save(directory / "pretrained.npy", pretrained["best"])
tuned = train(pretrained["best"], 0.001, 20)
np.save(directory / "best.npy", tuned["best"])
np.save(directory / "final.npy", tuned["weights"])
if job:
    job.close()
