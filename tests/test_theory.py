from math import factorial

import numpy as np
import pytest
from scipy.stats import binom

import hermfast as hf
from hermfast import theory
from hermfast.theory import dynamics

SPIKED = hf.SpikedCumulant(16, 15, rng=0)
A2 = 15 / 16


def perceptron(dim=64, **changes):
    settings = {"mean_norm": 0, "cov_snr": 5, "cumulant_snr": 10, "correlated": True, "rng": 0}
    return hf.Classification(hf.Gaussian(dim=dim), hf.MixedCumulant(dim, **settings | changes))


def test_the_likelihood_ratio_of_signs():
    t = np.linspace(-2, 2, 9)
    expected = 4 * np.exp(-7.5 * (1 + t * t)) * np.cosh(np.sqrt(240) * t)
    np.testing.assert_allclose(theory.likelihood_ratio(SPIKED, t), expected, rtol=1e-12)
    coefficients = np.array([1, 0, -2, 16, -132, 1216]) * A2 ** np.arange(6)
    np.testing.assert_allclose(
        theory.likelihood_coefficients(SPIKED, 10)[::2], coefficients, rtol=1e-12
    )


@pytest.mark.parametrize("latent", ["sign", "uniform", "laplace", [0, 1, 0.1]])
def test_the_coefficients_are_those_of_the_ratio(latent):
    model, t = hf.SpikedCumulant(2, 3, latent=latent), np.arange(-30, 30, 0.1)
    density = theory.likelihood_ratio(model, t) * np.exp(-t * t / 2) / np.sqrt(2 * np.pi)
    expected = 0.1 * density @ hf.hermite.vander(t, 6)
    np.testing.assert_allclose(theory.likelihood_coefficients(model, 6), expected, atol=1e-6)


def test_the_low_degree_norm_tends_to_the_whole_norm():
    model, q = hf.SpikedCumulant(10, 1), np.arange(11) / 5 - 1
    rho = q / 2
    f = np.exp(-(rho**2) / (1 - rho**2)) * np.cosh(rho / (1 - rho**2)) / np.sqrt(1 - rho**2)
    whole = binom.pmf(range(11), 10, 0.5) @ f**30
    assert theory.low_degree_norm(model, 30, 80, prior="hypercube") == pytest.approx(
        whole, rel=1e-10
    )
    assert theory.low_degree_norm(model, 30, 3) == 1
    assert theory.low_degree_norm(model, 30, 4) == pytest.approx(1 + 30 * 0.25 / 24 * 3 / 120)


@pytest.mark.parametrize(
    ("link", "information", "generative"),
    [
        ("relu", 1, 1),
        ("abs", 2, 2),
        ([0, 0, 0, 1], 3, 1),
        ([0, 0, 0, 0, 1], 4, 2),
        (lambda z: z * z * np.exp(-z * z), 4, 4),
        (SPIKED, 4, 4),
        (hf.SpikedCumulant(2, 1, latent=[0, 1, 0.2]), 3, 3),
    ],
)
def test_exponents(link, information, generative):
    assert theory.information_exponent(link) == information
    assert theory.generative_exponent(link) == generative


@pytest.mark.parametrize("contrast", ["logcosh", "gauss", "s4"])
def test_the_population_loss_is_its_hermite_series(contrast):
    function = {
        "logcosh": lambda s: np.log(np.cosh(s)),
        "gauss": lambda s: -np.exp(-s * s / 2),
        "s4": lambda s: s**4,
    }
    terms = hf.hermite.expand(function[contrast], 40) * theory.likelihood_coefficients(SPIKED, 40)
    expected = np.polynomial.polynomial.polyval([0, 0.3, -0.6], terms)
    np.testing.assert_allclose(
        theory.population_loss(SPIKED, contrast, [0, 0.3, -0.6]), expected, atol=1e-8
    )


def test_the_perceptrons_loss_against_samples_and_its_expansion():
    task = perceptron(4)
    w, (x, y) = np.array([0, 0.8, 0.6]) @ task.positive.basis, task.sample(2_000_000, rng=0)
    sampled = 1 - np.mean(y * np.maximum(x @ w, 0))
    assert theory.population_loss(task, "relu", [0, 0.8, 0.6]) == pytest.approx(sampled, abs=0.003)
    c = theory.loss_coefficients(task.positive, "relu")
    published = [0.498678, 0.339319, 0.013738, -0.623347, -0.565532, 0, 0.102824]
    np.testing.assert_allclose(
        c[[2, 1, 0, 4, 3, 2, 1], [0, 1, 4, 0, 1, 2, 3]], published, atol=1e-6
    )
    series = 1 - np.polynomial.polynomial.polyval2d(0.02, 0.05, c)
    assert theory.population_loss(task, "relu", [0, 0.02, 0.05]) == pytest.approx(series, abs=1e-8)


@pytest.mark.parametrize("dim", [16, 256])
def test_the_smoothed_gradient_of_he4(dim):
    m, lam = np.array([0.01, 0.3, 0.9]), dim**0.25
    bracket = (
        4 * m**3
        + 12 * lam**2 * m * (1 - 2 * m * m) / (dim - 1)
        - 12 * lam**4 * m * (1 - m * m) / (dim**2 - 1)
    )
    expected = 2 * A2**2 * (1 - m * m) * bracket / (1 + lam**2) ** 2
    drift = theory.drift(hf.SpikedCumulant(dim, 15), "he4", m, lr=1e-14, smoothing=lam)
    np.testing.assert_allclose(drift / 1e-14, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("source", "contrast", "start", "lr", "smoothing", "steps"),
    [
        (hf.SpikedCumulant(4096, 15), "he4", {"spike": 0.5}, 2e-6, 0, 10**6),
        (hf.SpikedCumulant(4096, 15), "he4", {"spike": 0.75}, 0.004, 8, 2 * 10**6),
        (perceptron(4096), "relu", {"m": 0, "u": 0.2, "v": -0.1}, 1 / 4096, 0, 10**5),
    ],
)
def test_the_full_drift_predicts_the_path_and_its_plateau(
    source, contrast, start, lr, smoothing, steps
):
    options, at = {"lr": lr, "smoothing": smoothing}, np.linspace(0, steps, 11).astype(int)
    result = hf.spherical_sgd(
        source,
        contrast=contrast,
        steps=steps,
        init_overlap=start,
        at=at,
        engine="overlap",
        replicas=16,
        rng=0,
        **options,
    )
    predicted = theory.trajectory(source, contrast, list(start.values()), at, **options)
    np.testing.assert_allclose(result.overlap.mean(axis=0), predicted, atol=0.015)
    small_steps = theory.trajectory(
        source, contrast, list(start.values()), at * 1e3, lr=lr / 1e3, smoothing=smoothing
    )
    assert np.abs(small_steps - predicted).max() > 0.015  # so the term in lr² was needed


def test_a_solver_that_fails_is_not_taken_for_leaving_the_sphere(monkeypatch):
    monkeypatch.setattr(dynamics, "_gradient", lambda *given: np.where(given[2] < 0.4, -1, np.nan))
    with pytest.raises(RuntimeError, match="solver failed"):
        theory.trajectory(hf.SpikedCumulant(64, snr=15), "he4", 0.3, [0, 1e6], lr=1e-6)


def test_the_expansion_holds_at_small_overlap_and_then_leaves_the_sphere():
    task, small = perceptron(), [0, 1e-3, 2e-3]
    full, expanded = (
        theory.drift(task, "relu", small, lr=1e-9, expansion=e) for e in (False, True)
    )
    np.testing.assert_allclose(expanded, full, rtol=1e-3, atol=1e-25)
    path = theory.trajectory(task, "relu", small, [0, 1, 100], lr=1, expansion=True)
    assert np.isnan(path).any(axis=1).tolist() == [False, False, True]
    assert theory.drift(SPIKED, "he4", 0.1, lr=1, expansion=True) == pytest.approx(
        24 * 2 * A2**2 / factorial(3) * 1e-3
    )


@pytest.mark.parametrize(
    ("contrast", "K"), [("he4", 0.515), ("s4", 0.206), ("gauss", 0.125), ("logcosh", 0.0288)]
)
def test_the_constant_of_one_fastica_step(contrast, K):
    assert theory.fastica_overlap(SPIKED, contrast, 16**4) == pytest.approx(
        (16 * K + 1) / (16 * K + 16), rel=0.003
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.likelihood_ratio(hf.Gaussian(dim=2), 0), "must be a SpikedCumulant"),
        (lambda: theory.population_loss(SPIKED, "he4", 1.5), "no unit vector"),
        (lambda: theory.population_loss(perceptron(), "relu", [0.1, 0.1]), "last axis for"),
        (lambda: theory.drift(perceptron(), "relu", [0, 0, 0], lr=1, smoothing=1), "one direction"),
        (lambda: theory.information_exponent([1.0]), "no signal"),
        (lambda: theory.loss_coefficients(perceptron(mean_norm=1).positive, "relu"), "mean_norm 0"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_leading_order_is_the_first_that_the_contrast_sees():
    skewed = hf.SpikedCumulant(16, 15, latent=[0, 1, 0.3])
    full, expanded = (
        theory.drift(skewed, "he4", 0.01, lr=1e-15, expansion=e) for e in (False, True)
    )
    assert expanded == pytest.approx(full, rel=1e-3, abs=0)
    assert theory.fastica_overlap(SPIKED, "he3", 1e9) == 1 / SPIKED.dim  # no order in common
