"""Momentum, Adam and sign-SGD in JAX, on the network and the samples of ``jax_sgd``."""

from functools import partial

import jax
import jax.numpy as jnp

from bench.peers.jax_sgd import from_net, negative_gradients, samples

MOMENTUM = 0.9


def _momentum(lr, count, weight, negative_gradient, velocity):
    velocity = MOMENTUM * velocity + negative_gradient
    return weight + lr * velocity, velocity


def _adam(lr, count, weight, negative_gradient, mean, mean_square):
    mean = 0.9 * mean + 0.1 * negative_gradient
    mean_square = 0.999 * mean_square + 0.001 * negative_gradient**2
    root = jnp.sqrt(1 - 0.999**count)  # the corrections go into two numbers, as ours do
    size = lr * root / (1 - 0.9**count)
    return weight + size * mean / (jnp.sqrt(mean_square) + 1e-8 * root), mean, mean_square


def _sign(lr, count, weight, negative_gradient):
    return (weight + lr * jnp.sign(negative_gradient),)


RULES = {"momentum": (_momentum, 1), "adam": (_adam, 2), "sign": (_sign, 0)}


def fit(name, weights, x, y, lr, unroll=1):
    rule, moments = RULES[name]

    def step(state, batch):
        count, *rows = batch
        directions = negative_gradients([weight for weight, *_ in state], *rows)
        pairs = zip(state, directions, strict=True)
        return [rule(lr, count, weight, d, *rest) for (weight, *rest), d in pairs], None

    state = [(weight, *[jnp.zeros_like(weight)] * moments) for weight in weights]
    counts = jnp.arange(1, len(x) + 1, dtype=x.dtype)
    return [weight for weight, *_ in jax.lax.scan(step, state, (counts, x, y), unroll=unroll)[0]]


@partial(jax.jit, static_argnums=(0, 3, 4, 5, 6))
def _train(name, weights, key, steps, batch, lr, unroll):
    return fit(name, weights, *samples(weights, key, steps, batch), lr, unroll)


def runner(name, net, steps, batch, lr, unroll):
    weights, key = from_net(net), jax.random.key(0)
    return lambda: jax.block_until_ready(_train(name, weights, key, steps, batch, lr, unroll))
