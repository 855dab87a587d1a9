import numpy as np
import pytest
from scipy import stats

import hermfast as hf
from hermfast.theory import ridge


def white_loss(n, d, penalty, signal, noise):
    """By the Stieltjes transform of the Marchenko–Pastur law."""
    b = 1 - d / n - penalty
    k = (-b + np.sqrt(b * b + 4 * penalty)) / 2
    return (noise + signal * k**2 / (1 + k) ** 2) / (1 - d / n / (1 + k) ** 2)


def test_white_inputs():
    task = hf.Teacher(50, [[0.5, 2, 0, 0, 0.1]], noise=0.3, rng=0)
    n = np.array([[10, 49], [50, 400]])
    expected = white_loss(n, 50, 0.01, 4, 0.25 + 0.24 + 0.09)
    np.testing.assert_allclose(ridge(task, n, ridge=0.01).loss, expected, rtol=1e-4)


def test_a_power_law():
    """Values from another implementation. The size of the teacher was set by the first."""
    spectrum = np.arange(1, 201) ** -0.7
    teacher = hf.MultiIndex(np.full(200, np.sqrt(1.238 / spectrum.sum())), [0, 1])
    task = hf.Labelled(hf.Gaussian(cov=spectrum), teacher, noise=0.3)
    found = ridge(task, [100, 200, 400, 1000], ridge=0.001).loss
    np.testing.assert_allclose(found, [0.620, 0.405, 0.169, 0.112], atol=5e-4)


def test_tiny_ridges_and_the_peak():
    task = hf.Teacher(100, [[0, 1]], noise=0.5, rng=0)
    for penalty in (0, 1e-30):
        curves = ridge(task, [20, 98, 102, 500], ridge=penalty)
        expected = [0.8 + 0.25 / 0.8, 0.02 + 0.25 / 0.02, 0.25 * 51, 0.25 / 0.8]
        np.testing.assert_allclose(curves.loss, expected)
        np.testing.assert_allclose(curves.train_loss, [0, 0, 0.25 / 51, 0.2], atol=1e-12)
    assert ridge(task, 100, ridge=1e-40).loss == pytest.approx(0.25 / 2 * 1e20)


def test_a_singular_covariance_counts_by_its_rank():
    rotation = stats.ortho_group.rvs(30, random_state=0)[:10]
    inputs = hf.Gaussian(cov=rotation.T @ rotation)
    task = hf.Labelled(inputs, hf.MultiIndex(rotation[0], [0, 1]), noise=0.5)
    np.testing.assert_allclose(ridge(task, [5, 30], ridge=0).loss, [1, 0.375])
    with pytest.raises(ValueError, match=r"ridge of 0 at n = 10 .* is 10"):
        ridge(task, 10, ridge=0)


def test_a_million_eigenvalues():
    task = hf.Labelled(hf.Gaussian(dim=10**6, cov=2), hf.MultiIndex(np.full(10**6, 1e-3), [0, 1]))
    expected = white_loss(5e5, 1e6, 0.1, 2, 0)
    assert ridge(task, 500_000, ridge=0.2).loss == pytest.approx(expected)


def _tasks():
    spectrum = np.arange(1, 61) ** -0.7
    direction = np.ones(60) / np.sqrt(spectrum.sum())
    committee = hf.TwoLayerNet(60, 3, parametrization="ntk", dtype=float, rng=1)
    manifold = hf.HiddenManifold.random("tanh", dim=60, latents=40, rng=0)
    of_latents = hf.MultiIndex.random(40, [0, 1], rng=1)
    linear = hf.MultiIndex(direction, [0, 1])
    return {
        "power law": (hf.Labelled(hf.Gaussian(cov=spectrum), linear, noise=0.3), False),
        "labels with a mean": (hf.Labelled(hf.Gaussian(dim=60), committee), False),
        "inputs with a mean": (hf.Labelled(hf.Gaussian(dim=60, mean=0.5), committee), True),
        "latents": (hf.Labelled(manifold, of_latents, on="latents", noise=0.4, sign=True), False),
    }


@pytest.mark.parametrize("name", _tasks())
def test_it_is_the_mean_of_simulations(name):
    task, intercept = _tasks()[name]
    options = {"n": [20, 60, 180], "ridge": 0.01, "intercept": intercept}
    curves = ridge(task, **options)
    result = hf.minimise(task.gaussian_equivalent(), replicas=60, test_size=500, rng=0, **options)
    pairs = (curves.loss, result.loss["test"]), (curves.train_loss, result.measured["train_loss"])
    for expected, found in pairs:
        se = found.std(axis=0) / np.sqrt(60)
        assert (np.abs(found.mean(axis=0) - expected) < 3 * se + expected / 60).all()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (hf.Labelled(hf.Gaussian(dim=4, mean=1), hf.MultiIndex(np.ones(4), [0, 1])), "have a mean"),
        (hf.Labelled(hf.StudentT(4, 2), hf.MultiIndex(np.ones(4), [0, 1])), "no finite moment"),
        (hf.Labelled(hf.Gaussian(dim=4), hf.TwoLayerNet(4, 2, outputs=3)), "one output"),
        (hf.Dataset(np.eye(2), [1, 2]), "a Teacher or a Labelled"),
    ],
)
def test_refusals(task, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ridge(task, 9, ridge=0.1)


def test_a_fit_that_reaches_into_rounding_is_refused():
    spectrum = hf.power_law(400, 8)
    inputs = hf.HiddenManifold.random("linear", dim=200, latents=400, spectrum=spectrum, rng=0)
    task = hf.Labelled(inputs, hf.MultiIndex.random(400, "linear", rng=0), on="latents")
    assert hf.theory.ridge(hf.FixedSet(task, 9), 1000, ridge=1e-6).loss < 1
    with pytest.raises(ValueError, match="lost in the rounding"):
        hf.theory.ridge(task, 1000, ridge=0)
