from functools import cache

import numpy as np
import pytest
from picard import amari_distance, picard
from sklearn import decomposition
from sklearn.decomposition import _fastica

import hermfast as hf
from hermfast.contrast import Objective
from hermfast.learners.ica import fixed_point

ROWS, DIM, ITERATIONS = 200_000, 64, 8
START = np.random.default_rng(1).normal(size=(DIM, DIM)).astype(np.float32)


@cache
def mixture():
    generator = np.random.default_rng(0)
    mixing = generator.normal(size=(DIM, DIM))
    return (generator.laplace(size=(ROWS, DIM)) @ mixing.T).astype(np.float32), mixing


@cache
def white():
    return (np.random.default_rng(0).laplace(size=(ROWS, DIM)) / 2**0.5).astype(np.float32)


@pytest.mark.parametrize("units", [DIM, 1])
def test_our_iteration(record, units):
    step = fixed_point.fused_step(white(), Objective("logcosh"), threads=1)
    record(
        f"ica-hermfast-{units}",
        lambda: fixed_point.symmetric(step, START[:units], 0, ITERATIONS, lambda _: None),
        ITERATIONS,
        3,
    )


@pytest.mark.filterwarnings("ignore:FastICA did not converge")
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("units", [DIM, 1])
def test_scikit_learns_iteration(record, units, layout):
    columns = np.asarray(white().T, order=layout)

    def one_unit():
        """The body of its deflation loop, which cannot be asked for just one unit."""
        w = START[0] / np.linalg.norm(START[0])
        for _ in range(ITERATIONS):
            g, curvature = _fastica._logcosh(w @ columns, {})
            w = (columns * g).mean(axis=1) - curvature.mean() * w
            w /= np.linalg.norm(w)

    def symmetric():
        _fastica._ica_par(columns, 0, _fastica._logcosh, {}, ITERATIONS, START)

    record(f"ica-sklearn-{units}-{layout}", symmetric if units > 1 else one_unit, ITERATIONS, 3)


def _picard(x):
    # In float64, which it iterates in anyway; its float32 whitening costs it accuracy.
    whitening, rotation, _ = picard(x.T.astype(float), ortho=True, tol=1e-3, random_state=0)
    return rotation @ whitening


FITS = {
    "hermfast": lambda x: hf.FastICA(random_state=0, threads=1).fit(x).components_,
    "sklearn": lambda x: decomposition.FastICA(random_state=0).fit(x).components_,
    "picard": _picard,
}


@pytest.mark.parametrize("name", FITS)
def test_whole_fit(record_once, name):
    (x, mixing), found = mixture(), []
    FITS[name](white()[:2000, :4].copy())  # so that compiling is not timed
    record_once(f"ica-fit-{name}", lambda: found.append(FITS[name](x)), 1)
    # Sampling noise limits them all, so the same accuracy means within 2% of that limit.
    best = hf.FastICA(random_state=0, tol=1e-7).fit(x).components_
    assert amari_distance(found[0], mixing) < 1.02 * amari_distance(best, mixing)
