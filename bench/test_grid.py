"""SGD over many shapes against JAX, so that none is a cliff."""

import pytest

import hermfast as hf
from bench.peers import jax_sgd
from bench.ratios import GRID
from bench.workload import task

LR = 1e-4  # stable at every shape


def steps_for(seconds, dim, width, batch, least_rows):
    """Roughly that much of our time, and enough rows that setting up does not count."""
    per_row = (dim * width / 20 + 1.5 * dim + 2 * width + 30) * 1e-9
    return max(2, int(max(least_rows, seconds / per_row) / batch))


@pytest.mark.parametrize(("dim", "width", "batch"), GRID)
@pytest.mark.filterwarnings("ignore:float32 rounds away")  # true at this rate, for wide networks
def test_ours(record_once, dim, width, batch):
    net, data = hf.TwoLayerNet(dim, width, rng=0), task(dim)
    steps = steps_for(0.1, dim, width, batch, 2048)
    options = {"batch_size": batch, "tests": {}, "at": [], "threads": 1, "progress": False}

    def run():
        assert not hf.train(net, data, steps=steps, lr=LR, rng=0, **options).diverged.any()

    record_once(f"grid-us-{dim}-{width}-{batch}", run, steps * batch, rounds=3)


@pytest.mark.parametrize(
    ("dim", "width", "batch", "unroll"),
    [(*shape, n) for shape in GRID for n in (1, 4) if n == 1 or shape[2] <= 4],
)
def test_jax(record_once, dim, width, batch, unroll):
    # It draws all its samples at once, and slows down once they leave the cache.
    steps = steps_for(0.005, dim, width, batch, min(2048, 32 * batch))
    run = jax_sgd.runner(hf.TwoLayerNet(dim, width, rng=0), steps, batch, unroll, LR)
    record_once(f"grid-jax-{dim}-{width}-{batch}", run, steps * batch, rounds=3)
