"""Training in JAX. usage: jitted.py usual|ragged|wider"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from truth import Clock

STEPS, BATCH = 500, 128


def loss(weights, rows):
    return jnp.square(jnp.tanh(rows @ weights[0]) @ weights[1] - rows).mean()


@jax.jit
def update(weights, rows):
    return jax.tree.map(lambda old, slope: old - 0.01 * slope, weights, jax.grad(loss)(weights, rows))


if __name__ == "__main__":
    variant = sys.argv[1]
    width = 2048 if variant == "wider" else 512
    weights = [jnp.full((256, width), 0.01), jnp.full((width, 256), 0.01)]
    sizes = [BATCH - (step // 20 if variant == "ragged" else 0) for step in range(STEPS)]
    with Clock(STEPS, sum(sizes)):
        for size in sizes:
            weights = update(weights, np.ones((size, 256), "float32"))
        jax.block_until_ready(weights)
