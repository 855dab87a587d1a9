"""SGD at any shape, for us and for JAX: a run to time, and its number of samples."""

import hermfast as hf
from bench.peers import jax_sgd
from bench.ratios import WIDE
from bench.workload import task

LR = 1e-4  # stable at every shape


def _steps_for(seconds, dim, width, batch, least_rows):
    """Roughly that much of our time, and enough rows that setting up does not count."""
    per_row = (dim * width / 50 + dim + width + 30) * 1e-9
    return max(2, int(max(least_rows, seconds / per_row) / batch))


def ours(dim, width, batch, threads):
    net, data = hf.TwoLayerNet(dim, width, rng=0), task(dim)
    least_rows = 32768 if (dim, width, batch) in WIDE else 2048 if dim * width > 2**21 else 8192
    steps = _steps_for(0.1, dim, width, batch, least_rows)
    options = {"batch_size": batch, "tests": {}, "at": [], "threads": threads, "progress": False}

    def run():
        assert not hf.train(net, data, steps=steps, lr=LR, rng=0, **options).diverged.any()

    return run, steps * batch


def unrolls(shape):
    return (1, 4) if shape[2] <= 4 else (1,)


def jax(dim, width, batch, unroll):
    # It draws all its samples at once, and slows down once they leave the cache.
    steps = _steps_for(0.002, dim, width, batch, min(2048, 32 * batch))
    return jax_sgd.runner(
        hf.TwoLayerNet(dim, width, rng=0), steps, batch, unroll, LR
    ), steps * batch
