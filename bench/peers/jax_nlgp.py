"""The localisation run in JAX: samples drawn in bulk, then one scan, all under one jit."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import circulant


def fit(weights, x, y, lr, unroll=1):
    """A mean of erf units, with W (width, dim) and b trained."""

    def step(weights, sample):
        (W, b), (x, y) = weights, sample
        h = W @ x + b
        delta = (y - jax.lax.erf(h).mean()) * (4 * lr / len(b) / np.pi**0.5) * jnp.exp(-h * h)
        return (W + delta[:, None] * x, b + delta), None

    return jax.lax.scan(step, weights, (x, y), unroll=unroll)[0]


@partial(jax.jit, static_argnums=(5, 6))
def _train(weights, key, roots, spread, lr, steps, unroll):
    label_key, input_key = jax.random.split(key)
    y = jax.random.rademacher(label_key, (steps,), jnp.float32)
    z = jax.random.normal(input_key, (steps, len(roots[0])))
    x = jax.lax.erf(jnp.where(y[:, None] > 0, z @ roots[1], z @ roots[0])) / spread
    return fit(weights, x, y, lr, unroll)


def runner(net, task, steps, lr, unroll):
    def root(model):
        apart = np.minimum(np.arange(net.dim), net.dim - np.arange(net.dim))
        spectrum = np.fft.fft(np.exp(-((apart / model.xi) ** 2))).real.clip(0)
        return jnp.array(
            circulant(np.fft.ifft(spectrum**0.5).real) * model.gain / 2**0.5, jnp.float32
        )

    gain, roots = task.positive.gain, (root(task.negative), root(task.positive))
    spread = float(np.sqrt(2 / np.pi * np.arcsin(gain**2 / (1 + gain**2))))
    weights, key = (jnp.array(net.W), jnp.array(net.b)), jax.random.key(0)
    return lambda: jax.block_until_ready(_train(weights, key, roots, spread, lr, steps, unroll))
