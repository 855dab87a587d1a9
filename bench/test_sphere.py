import numpy as np
import pytest

import hermfast as hf
from bench.peers import jax_sphere


def ours(dim, steps, replicas=1, **options):
    model, lr = hf.SpikedCumulant(dim, 15, rng=0), 0.2 / dim**2
    options |= {"steps": steps, "replicas": replicas, "at": [], "threads": 1, "progress": False}
    return lambda: hf.spherical_sgd(model, contrast="he4", lr=lr, rng=0, **options)


@pytest.mark.parametrize("dim", [64, 1024])
def test_full_engine(record, dim):
    record(f"sphere-full-{dim}", ours(dim, 2**26 // dim), 2**26 // dim)


@pytest.mark.parametrize("dim", [1024, 10**6])
def test_overlap_engine(record, dim):
    record(f"sphere-overlap-{dim}", ours(dim, 2**18, 32, engine="overlap"), 2**23)


@pytest.mark.parametrize("unroll", [1, 8])
def test_jax(record, unroll):
    run = jax_sphere.runner(hf.SpikedCumulant(64, 15, rng=0), 2**16, 0.2 / 64**2, unroll)
    record(f"sphere-jax-{unroll}", run, 2**16)


def test_the_peer_does_the_same_work():
    model, options = hf.SpikedCumulant(64, 15, rng=0), {"contrast": "he4", "lr": 1e-3, "rng": 0}
    start, end = (hf.spherical_sgd(model, steps=n, **options).weights[0] for n in (0, 50))
    theirs = jax_sphere.fit(start.astype(np.float32), model.sample(50, rng=0), 1e-3)
    np.testing.assert_allclose(theirs, end, atol=1e-5)
