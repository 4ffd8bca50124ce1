"""A linear model in JAX, whose whole state is one tree. Stop it, and run it again to go on.

    python jax_tree.py --stop-after 4
    python jax_tree.py

The random key is part of the tree, so a resumed run draws the same data as an unbroken one.
"""

import argparse
from typing import NamedTuple

import jax
import jax.numpy as jnp

import epochd
import epochd.tree


class State(NamedTuple):
    weights: jax.Array
    momentum: jax.Array
    key: jax.Array


def loss_of(weights: jax.Array, inputs: jax.Array) -> jax.Array:
    return jnp.mean((inputs @ weights - inputs.sum(1)) ** 2)


@jax.jit
def learn(state: State) -> tuple[State, jax.Array]:
    key, draw = jax.random.split(state.key)
    loss, gradient = jax.value_and_grad(loss_of)(state.weights, jax.random.normal(draw, (64, 8)))
    momentum = 0.5 * state.momentum + gradient.astype(jnp.bfloat16)
    return State(state.weights - 0.1 * momentum, momentum, key), loss


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a linear model to add.")
    parser.add_argument("--job", default="linear")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--stop-after", type=int, metavar="EPOCHS")
    arguments = parser.parse_args()

    with epochd.join(arguments.job) as job:
        checkpointer = epochd.tree.Checkpointer(job)
        state = State(jnp.zeros(8), jnp.zeros(8, jnp.bfloat16), jax.random.key(0))
        state = checkpointer.restore(like=state)
        for epoch in range(job.resume_at.epoch, arguments.epochs):
            state, loss = learn(state)
            checkpointer.save(epoch, state, metrics={"loss": loss})
            print(f"epoch {epoch}: loss {float(loss)}")
            if epoch + 1 == arguments.stop_after:
                return
        job.finish()


if __name__ == "__main__":
    main()
