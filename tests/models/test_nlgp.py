import tracemalloc
from itertools import product

import numpy as np
import pytest
from scipy.special import erf, erfinv
from scipy.stats import multivariate_normal

import hermfast as hf
from hermfast.models.moments.covariance import symmetric_root
from tests.reference import stream

CASES = [
    ((100,), 5, 2, True),
    ((37,), 1, 2, True),
    ((9,), 10, 1, True),
    ((3,), 4, 2, False),
    ((5, 7), 2, 1, False),
    ((12, 10), 1, 2, True),
]


def latent_cov(shape, xi, power, periodic):
    def distance(p, q):
        steps = [abs(a - b) for a, b in zip(p, q, strict=True)]
        return np.linalg.norm(
            [min(s, n - s) if periodic else s for s, n in zip(steps, shape, strict=True)]
        )

    sites = list(product(*map(range, shape)))
    return np.array([[np.exp(-((distance(p, q) / xi) ** power)) for q in sites] for p in sites])


@pytest.mark.parametrize(("shape", "xi", "power", "periodic"), CASES)
def test_samples_follow_the_equation(shape, xi, power, periodic, dtype):
    model, key = hf.NLGP(shape, xi, 3, power=power, periodic=periodic), hf.Key(4)
    values, vectors = np.linalg.eigh(latent_cov(shape, xi, power, periodic))
    z = stream.normals(key, 110, model.dim, 7) @ (vectors * np.sqrt(values.clip(0))) @ vectors.T
    x = model.sample(110, rng=key, start=7, dtype=dtype)
    # The root of a singular matrix is known only to the root of the rounding.
    tolerance = 2e-5 if dtype == np.float32 or xi == 5 else 1e-11
    np.testing.assert_allclose(
        x, erf(3 * z / 2**0.5) / np.sqrt(2 / np.pi * np.arcsin(0.9)), atol=tolerance
    )
    mixed, y = hf.Classification(model, model).sample(300, rng=key, dtype=dtype)
    np.testing.assert_array_equal(
        mixed[y > 0], model.sample(300, rng=hf.Key(4, 0, 0x30000), dtype=dtype)[y > 0]
    )


@pytest.mark.parametrize(("shape", "xi", "power", "periodic"), CASES[1:5])
def test_exact_against_sampled_moments(shape, xi, power, periodic):
    model = hf.NLGP(shape, xi, 3, power=power, periodic=periodic)
    for source in (model, model.gaussian_equivalent()):
        x = source.sample(200_000, rng=0, dtype=float)
        np.testing.assert_allclose(x.mean(axis=0), model.mean(), atol=0.012)
        np.testing.assert_allclose(np.cov(x.T), model.cov(), atol=0.015)


@pytest.mark.parametrize(("gain", "kurtosis"), [(1e-4, 0), (1, -1.2), (3, -1.75675), (1e6, -2)])
def test_marginal_kurtosis(gain, kurtosis):
    model = hf.NLGP(8, 1, gain)
    np.testing.assert_allclose(model.cumulants(4, np.eye(8)[2]), [0, 1, 0, kurtosis], atol=1e-5)
    assert hf.cumulants.estimate(model.sample(500_000, rng=0)[:, 2])[3] == pytest.approx(
        kurtosis, abs=0.025
    )


def test_a_kernel_that_is_no_covariance():
    with pytest.raises(ValueError, match=r"xi=20.* semidefinite.* -0\.00[45]"):
        hf.NLGP(100, 20, 3)
    assert hf.NLGP(100, 10, 3).dim == hf.NLGP(100, 20, 3, periodic=False).dim == 100


@pytest.mark.parametrize(
    "arguments", [((2, 2, 2), 1, 1), ((100, 100), 1, 1), (0, 1, 1), (5, -1, 1), (5, 1, 0)]
)
def test_bad_input(arguments):
    with pytest.raises(ValueError, match="must be"):
        hf.NLGP(*arguments)


@pytest.mark.parametrize(("size", "xi"), [(40, 5), (40, 6.4)])
def test_a_negligible_negative_eigenvalue(size, xi):
    latent = latent_cov((size,), xi, 2, True)
    assert np.linalg.eigvalsh(latent)[0] < -1e-8
    model = hf.NLGP(size, xi, 3)
    factor = model._pipeline.mix / (3 / 2**0.5)
    np.testing.assert_allclose(factor @ factor.T, latent, rtol=0, atol=1e-4)
    np.testing.assert_allclose(np.cov(model.sample(200_000, rng=0).T), model.cov(), atol=0.015)


@pytest.mark.parametrize(
    ("shape", "xi", "periodic"),
    [((16, 17), 1, True), ((16, 20), 2.4, True), ((9, 35), 6, False), ((150, 2), 3, False)],
)
def test_a_grid_has_the_stream_of_its_dense_root(shape, xi, periodic, dtype):
    """With all eigenvalues kept; with some negative; with most lost to rounding; and a strip."""
    model = hf.NLGP(shape, xi, 3, periodic=periodic)
    root = symmetric_root(latent_cov(shape, xi, 2, periodic)) * 3 / 2**0.5
    key = hf.Key(4)
    expected = erf(stream.normals(key, 9, model.dim, 7) @ root) / np.sqrt(
        2 / np.pi * np.arcsin(0.9)
    )
    x = model.sample(9, rng=key, start=7, dtype=dtype)
    np.testing.assert_allclose(x, expected, rtol=0, atol=2e-5 if dtype == np.float32 else 2e-8)
    assert ("_pipeline" in vars(model)) == (shape == (150, 2))
    np.testing.assert_allclose(model._pipeline.mix, root, rtol=0, atol=1e-8)  # as CUDA takes it
    some = np.zeros((6, model.dim), dtype)
    where = np.array([0, 1, 1, 0, 0, 1], bool)
    model.fill_where(some, key, 10, where)
    np.testing.assert_array_equal(some, np.where(where[:, None], x[3:], 0))


def test_a_large_grid_needs_no_dense_matrix():
    tracemalloc.start()
    x = hf.NLGP((64, 64), 5, 3).sample(20, rng=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 4096**2
    assert x.var() == pytest.approx(1, abs=0.02)
    with pytest.raises(ValueError, match=r"it has eigenvalue -0\.000817"):
        hf.NLGP((64, 64), 10, 3)


def test_a_grid_in_compiled_code():
    model = hf.NLGP((16, 16), 2, 3)
    x = np.empty((5, model.dim), np.float32)
    hf.embed.sample(x, hf.embed.sampler(model), hf.embed.stream(0), 3)
    np.testing.assert_array_equal(x, model.sample(5, rng=0, start=3))


def test_the_density_of_a_grid():
    x = hf.NLGP((3, 4), 0.9, 0.8).sample(5, rng=0, dtype=float)
    turned = x.reshape(5, 3, 4).transpose(0, 2, 1).reshape(5, 12)
    scale = 1 / np.sqrt(2 / np.pi * np.arcsin(0.64 / 1.64))
    h = erfinv(x / scale)
    normal = multivariate_normal(cov=0.32 * latent_cov((3, 4), 0.9, 2, True))
    expected = normal.logpdf(h) - (np.log(2 * scale / np.sqrt(np.pi)) - h**2).sum(axis=1)
    np.testing.assert_allclose(hf.NLGP((3, 4), 0.9, 0.8).logpdf(x), expected)
    np.testing.assert_allclose(hf.NLGP((4, 3), 0.9, 0.8).logpdf(turned), expected)
