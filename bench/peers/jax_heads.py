"""A denoiser, an MLP and attention in JAX: samples drawn in bulk, then one scan, under one jit."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

SIGNAL, NOISE = 0.8, 0.6


class Model(NamedTuple):
    predict: Callable  # (weights, x), for one row or for a batch
    draw: Callable  # (key, leading shape, teacher's direction) → x, y


def _denoise(p, x):
    return p["skip"] * x + jax.nn.relu(x @ p["W"] + p["b"]) @ p["V"] + p["c"]


def _noisy_rows(key, shape, direction):
    clean, noise = jax.random.normal(key, (2, *shape, len(direction)))
    return SIGNAL * clean + NOISE * noise, clean


def _mlp(p, x):
    return jax.nn.relu(jax.nn.relu(x @ p["W"] + p["b"]) @ p["W2"] + p["b2"]) @ p["a"] + p["c"]


def _labelled_rows(key, shape, direction):
    x = jax.random.normal(key, (*shape, len(direction)))
    return x, (x @ direction) ** 2 - 1


def _attention(p, x):
    h = x @ p["W"][:, 0]
    return jax.nn.softmax(h[..., :, None] * h[..., None, :])


def _sequences(key, shape, direction):
    x = jax.random.normal(key, (*shape, 2, len(direction)))
    return x, _attention({"W": direction[:, None]}, x)


MODELS = {
    "denoiser": Model(_denoise, _noisy_rows),
    "mlp": Model(_mlp, _labelled_rows),
    "attention": Model(_attention, _sequences),
}


def from_net(net):
    """With each matrix as (inputs, outputs), which is the faster layout."""
    return {name: jnp.array(p.T if name[0] == "W" else p) for name, p in net.parameters.items()}


def fit(model, weights, rates, x, y, batch, unroll=1):
    """x and y have an axis of steps, and one for the batch unless that is 1."""

    def loss(weights, x, y):
        return jnp.sum((model.predict(weights, x) - y) ** 2) / batch

    def step(weights, rows):
        gradient = jax.grad(loss)(weights, *rows)
        return {name: weights[name] - rates[name] * gradient[name] for name in weights}, None

    return jax.lax.scan(step, weights, (x, y), unroll=unroll)[0]


def runner(model, net, rates, steps, batch, unroll):
    @jax.jit
    def train(weights, key, direction):
        x, y = model.draw(key, (steps,) if batch == 1 else (steps, batch), direction)
        return fit(model, weights, rates, x, y, batch, unroll)

    run = partial(train, from_net(net), jax.random.key(0), jnp.full(net.dim, net.dim**-0.5))
    return lambda: jax.block_until_ready(run())
