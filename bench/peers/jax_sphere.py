"""Online SGD on the sphere in JAX: spiked samples drawn in bulk, then one scan, under one jit."""

from functools import partial

import jax
import jax.numpy as jnp


def fit(w, x, lr, unroll=1):
    def step(w, sample):
        s = w @ sample
        moved = w - lr * (4 * s * (s * s - 3)) * (sample - s * w)
        return moved * jax.lax.rsqrt(moved @ moved), None

    return jax.lax.scan(step, w, x, unroll=unroll)[0]


@partial(jax.jit, static_argnums=(4, 5))
def _train(key, spike, snr, lr, steps, unroll):
    start_key, noise_key, latent_key = jax.random.split(key, 3)
    w, z = (
        jax.random.normal(start_key, spike.shape),
        jax.random.normal(noise_key, (steps, len(spike))),
    )
    n, g = z @ spike, jax.random.rademacher(latent_key, (steps,), jnp.float32)
    x = z + jnp.outer((jnp.sqrt(snr) * g + n) / jnp.sqrt(1 + snr) - n, spike)
    return fit(w / jnp.linalg.norm(w), x, lr, unroll)


def runner(model, steps, lr, unroll):
    key, spike = jax.random.key(0), jnp.array(model.spike, jnp.float32)
    return lambda: jax.block_until_ready(_train(key, spike, model.snr, lr, steps, unroll))
