import numpy as np
import pytest

import hermfast as hf
from bench import workload
from bench.peers import jax_nlgp

LR = 0.004
TASK = hf.Classification(hf.NLGP(100, xi=5, gain=3), hf.NLGP(100, xi=1, gain=3))


def network(width=8):
    net = hf.TwoLayerNet(100, width, activation="erf", rng=0)
    net.a, net.b = 1, (-1) ** np.arange(width) / 2**0.5
    return net


def test_ours(record):
    options = {"steps": 300_000, "lr": {"W": LR, "b": LR}, "tests": {}, "at": [], "threads": 1}
    record("nlgp-hermfast", lambda: hf.train(network(), TASK, rng=0, **options), 300_000)


@pytest.mark.parametrize("unroll", [1, 8])
def test_jax(record, unroll):
    record(f"nlgp-jax-{unroll}", jax_nlgp.runner(network(), TASK, 50_000, LR, unroll), 50_000)


@pytest.mark.parametrize("width", [1, 8, 16])
def test_width(record, width):
    (x, y), net = TASK.sample(20_000, rng=0), network(width)
    record(f"narrow-{width}", lambda: net.partial_fit(x, y, lr=LR), len(x), 20)


@pytest.mark.parametrize("grouping", ["together", "alone"])
@pytest.mark.parametrize("data", ["classes", "teacher"])
def test_tiny_networks(record, data, grouping):
    task = workload.task(16) if data == "classes" else hf.Teacher(16, [[0, 1]], rng=0)
    count, steps = (64, 1 << 17) if grouping == "together" else (1, 1 << 20)
    options = {"steps": steps, "lr": 0.01, "tests": {}, "at": [], "threads": 1}

    def run():
        hf.train([hf.TwoLayerNet(16, 4, rng=r) for r in range(count)], task, rng=0, **options)

    record(f"tiny-{grouping}-{data}", run, count * steps, 3)


def test_the_peer_does_the_same_work():
    net, (x, y) = network(), TASK.sample(200, rng=0)
    W, b = jax_nlgp.fit((net.W.copy(), net.b.copy()), x, y, LR)
    net.partial_fit(x, y, lr={"W": LR, "b": LR})
    np.testing.assert_allclose(W, net.W, atol=1e-6)
    np.testing.assert_allclose(b, net.b, atol=1e-5)
