from functools import partial

import jax
import numpy as np
import pytest
import scipy.stats
import torch

import hermfast as hf
from bench.peers import c_sgd, jax_sgd, torch_sgd
from bench.workload import LR, WIDTH, gemm, task


def ours(net, steps, batch, replicas=1, threads=1, lr=LR):
    data, options = task(net.dim), {"batch_size": batch, "threads": threads, "progress": False}

    def run():
        nets = [net.copy() for _ in range(replicas)]
        hf.train(nets, data, steps=steps, lr=lr, tests={}, at=[], rng=0, **options)

    return run


# Each with the rows that take it one or two tenths of a second at d = 128 and batch 1.
CONTENDERS = {
    "hermfast": (ours, 64_000),
    "jax": (jax_sgd.runner, 8_000),
    "jax unrolled": (partial(jax_sgd.runner, unroll=4), 8_000),
    "optim.SGD": (partial(torch_sgd.runner, fit=torch_sgd.fit_with_optimizer), 600),
    "bare autograd": (partial(torch_sgd.runner, fit=torch_sgd.fit_autograd), 600),
    "no autograd": (partial(torch_sgd.runner, fit=torch_sgd.fit_by_hand), 2_000),
}
AGAINST_C = {4: ("erf", 0.004, 640_000), WIDTH: ("relu", LR, 32_000)}  # with the rate and steps


@pytest.mark.parametrize("name", CONTENDERS)
@pytest.mark.parametrize(("dim", "batch"), [(128, 1), (784, 1), (128, 256)])
def test_sgd(record, name, dim, batch):
    runner, rows = CONTENDERS[name]
    steps = rows * 128 // dim if batch == 1 else 128
    run = runner(hf.TwoLayerNet(dim, WIDTH, rng=0), steps, batch)
    record(f"{name}-{dim}-{batch}", run, steps * batch)


@pytest.mark.parametrize("name", ["hermfast", "jax", "jax unrolled"])
def test_float64(record, name):
    runner, rows = CONTENDERS[name]
    with jax.enable_x64():
        run = runner(hf.TwoLayerNet(128, WIDTH, dtype=np.float64, rng=0), rows // 2, 1)
        record(f"{name}-double", run, rows // 2)


@pytest.mark.parametrize(("dtype", "dim"), [("float32", 128), ("float32", 784), ("float64", 128)])
def test_gemm(record, dtype, dim):
    run, products = gemm(dtype)
    record(f"gemm-{dtype}-{dim}", run, products / (2 * dim * WIDTH))


@pytest.mark.parametrize("name", ["hermfast", "c"])
@pytest.mark.parametrize("width", AGAINST_C)
def test_against_c(record, name, width):
    activation, lr, steps = AGAINST_C[width]
    net = hf.TwoLayerNet(128, width, activation=activation, rng=0)
    run = c_sgd.runner(net, steps, lr) if name == "c" else ours(net, steps, 1, lr=lr)
    record(f"{name}-width-{width}", run, steps)


@pytest.mark.parametrize("cores", [1, 2])
def test_replicas(record, use_cores, cores):
    use_cores(cores)
    run = ours(hf.TwoLayerNet(128, WIDTH, rng=0), 48_000, 1, replicas=4, threads=cores)
    record(f"replicas-{cores}", run, 4 * 48_000)


@pytest.mark.parametrize("batch", [1, 8])
def test_peers_do_the_same_work(batch):
    net = hf.TwoLayerNet(16, WIDTH, rng=0)
    x, y = task(16).sample(40 * batch, rng=0)
    batches = x.reshape(40, batch, 16), y.reshape(40, batch)
    outcomes = [jax_sgd.fit(jax_sgd.from_net(net), *batches)] + [
        fit(torch_sgd.from_net(net), *map(torch.tensor, batches))
        for fit in (torch_sgd.fit_with_optimizer, torch_sgd.fit_autograd, torch_sgd.fit_by_hand)
    ]
    net.partial_fit(x, y, lr=LR, batch_size=batch)
    for weights in outcomes:
        for theirs, expected in zip(weights, (net.W.T, net.b, net.a), strict=True):
            np.testing.assert_allclose(theirs, expected, atol=5e-6)


@pytest.mark.parametrize("width", AGAINST_C)
def test_the_c_loop_does_the_same_work(width):
    activation, lr, _ = AGAINST_C[width]
    net = hf.TwoLayerNet(128, width, activation=activation, rng=0)
    x, y = c_sgd.sample(net, 100)
    expected_x, expected_y = task(128).sample(len(x), rng=0)
    for label in (-1, 1):
        samples = x[y == label].ravel(), expected_x[expected_y == label].ravel()
        assert scipy.stats.ks_2samp(*samples).pvalue > 1e-3
    weights = c_sgd.fit(net, x[:70], y[:70], lr)
    net.partial_fit(x[:70], y[:70], lr=lr)
    for theirs, expected in zip(weights, (net.W, net.b, net.a), strict=True):
        np.testing.assert_allclose(theirs, expected, atol=5e-6)
