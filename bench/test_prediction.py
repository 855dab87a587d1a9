import jax
import numpy as np
import pytest

import hermfast as hf
from bench.peers import jax_sgd
from bench.workload import WIDTH, gemm, task

pytestmark = pytest.mark.parametrize("dim", [128, 784])


def problem(dim):
    return hf.TwoLayerNet(dim, WIDTH, rng=0), task(dim).sample(2**23 // dim // 256 * 256, rng=0)[0]


def test_ours(record, dim):
    net, x = problem(dim)
    record(f"predict-hermfast-{dim}", lambda: net.predict(x, threads=1), len(x))


@pytest.mark.parametrize("tiled", [False, True])
def test_jax(record, dim, tiled):
    net, x = problem(dim)
    weights, tiles = (
        jax_sgd.from_net(net),
        jax.numpy.array(x.reshape(-1, 256 if tiled else len(x), dim)),
    )
    np.testing.assert_allclose(jax_sgd.predict(weights, tiles).ravel(), net.predict(x), atol=1e-5)
    record(
        f"predict-jax-{dim}", lambda: jax_sgd.predict(weights, tiles).block_until_ready(), len(x)
    )


def test_sgemm(record, dim):
    run, products = gemm("float32")
    record(f"predict-gemm-{dim}", run, products / (dim * WIDTH))
