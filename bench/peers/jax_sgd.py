"""Online SGD in JAX: samples drawn in bulk, then one scan, all under one jit."""

from functools import partial

import jax
import jax.numpy as jnp

from bench.workload import LR, series


def negative_gradients(weights, x, y, lr=1):
    # Gradients by hand: as fast as jax.grad at dim 128, and a little faster at 784.
    W, b, a = weights
    h = x @ W + b
    active = jnp.maximum(h, 0)
    signal = (y - active @ a / len(a)) * (2 * lr / len(a) / len(y))
    delta = jnp.where(h > 0, signal[:, None] * a, 0)
    change = x[0][:, None] * delta[0] if len(y) == 1 else x.T @ delta
    return change, delta.sum(axis=0), signal @ active


def _step(lr, weights, batch):
    return tuple(map(jnp.add, weights, negative_gradients(weights, *batch, lr))), None


def samples(weights, key, steps, batch):
    label_key, input_key = jax.random.split(key)
    y = jax.random.rademacher(label_key, (steps, batch), weights[0].dtype)
    z = jax.random.normal(input_key, (steps, batch, len(weights[0])), y.dtype)
    return jnp.where(y[..., None] > 0, series(z), z), y


def fit(weights, x, y, unroll=1, lr=LR):
    """x is (steps, batch, dim) and y is (steps, batch)."""
    return jax.lax.scan(partial(_step, lr), weights, (x, y), unroll=unroll)[0]


@partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _train(weights, key, steps, batch, unroll, lr=LR):
    return fit(weights, *samples(weights, key, steps, batch), unroll, lr)


@jax.jit
def predict(weights, x):
    """x is (tiles, rows, dim)."""
    W, b, a = weights
    return jax.lax.map(lambda tile: jnp.maximum(tile @ W + b, 0) @ a / len(a), x)


def from_net(net):
    return tuple(jnp.array(values) for values in (net.W.T, net.b, net.a))


def runner(net, steps, batch, unroll=1, lr=LR):
    weights, key = from_net(net), jax.random.key(0)
    return lambda: jax.block_until_ready(_train(weights, key, steps, batch, unroll, lr))


def replicas_runner(net, steps, replicas, unroll):
    weights = tuple(jnp.stack([values] * replicas) for values in from_net(net))
    keys = jax.random.split(jax.random.key(0), replicas)
    train = jax.jit(jax.vmap(lambda weights, key: _train(weights, key, steps, 1, unroll)))
    return lambda: jax.block_until_ready(train(weights, keys))
