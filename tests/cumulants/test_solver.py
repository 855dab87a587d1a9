import numpy as np
import pytest
from scipy.special import factorial

import hermfast as hf
from hermfast.cumulants import (
    ImpossibleCumulantsError,
    OutOfReachError,
    exact,
    kurtosis_range,
    roots,
    solve,
)
from tests.reference import cumulants, models

# Skewness → the lowest and highest kurtosis at degree 3, from Newton's method at 40 digits.
BOUNDARY = {
    0: (-1.151323, 101.380089),
    0.5: (-0.741701, 101.375035),
    1: (0.424908, 101.358381),
    1.5: (2.370695, 101.325487),
    2: (5.151630, 101.268020),
    3: (13.714113, 101.020408),
    4: (25.330307, 100.408227),
    5: (40.435953, 98.905408),
    6: (61.263814, 94.456253),
}


def random_series(count, degree):
    """With variance 1, from nearly Gaussian to dominated by the top degree."""
    rng, k = np.random.default_rng(degree), np.arange(1, degree + 1)
    a = rng.normal(size=(count, degree)) * rng.uniform(0.05, 1.3, (count, 1)) ** k
    a /= np.linalg.norm(a, axis=1, keepdims=True)
    return np.column_stack([rng.normal(size=count), a / np.sqrt(factorial(k))])


@pytest.mark.parametrize(
    ("targets", "degree", "count"),
    [(3, 2, 1000), (4, 3, 1000), (5, 4, 1000), (6, 5, 1000), (3, 3, 30), (4, 5, 30), (6, 7, 30)],
)
@pytest.mark.slow
@pytest.mark.release
def test_solve_then_exact_returns_the_targets(targets, degree, count):
    source = random_series(count, degree)
    wanted = exact(source, targets)
    coef = solve(wanted, degree=degree).coef
    np.testing.assert_allclose(exact(coef, targets), wanted, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(
        cumulants.of_series(coef[0], targets), wanted[:, 0], rtol=1e-9, atol=1e-9
    )
    assert (coef[:, 1] > np.abs(source[:, 1]) - 1e-6).all()  # no further from Gaussian


def test_the_nearest_root_close_to_a_pure_square():
    targets = [0, 1, 2.819465, 11.901801]  # Newton's method from the identity finds the other one
    assert solve(targets).coef[1] == pytest.approx(0.3069, abs=1e-3)
    np.testing.assert_allclose(exact(solve([0, 2, 8]).coef, 3), [0, 2, 8], atol=1e-12)


def test_both_roots_and_their_monotonicity():
    first, second = roots([0, 1, 1, 2])
    np.testing.assert_allclose(first.coef, [0, 0.97634107, 0.14721082, 0.02386092], atol=1e-8)
    np.testing.assert_allclose(second.coef, [0, 0.77171, 0.34553, -0.16617], atol=1e-5)
    assert (first.monotone, second.monotone) == (True, False)
    np.testing.assert_allclose(solve([0, 1, 1, 2]).coef, first.coef, atol=1e-13)
    np.testing.assert_array_equal(solve([0, 1, 1, 2], root=1).coef, second.coef)
    np.testing.assert_allclose(
        solve([0, 1, 0, 0], root=1).coef, [0, 0.85084, 0, -0.21450], atol=1e-5
    )


def test_monotone_matches_the_closed_form():
    solution = solve(exact(random_series(300, 3), 4))
    _, c1, c2, c3 = solution.coef.T
    np.testing.assert_array_equal(solution.monotone, (c3 >= 0) & (c2**2 <= 3 * c3 * (c1 - 3 * c3)))
    assert 0 < solution.monotone.sum() < 300


@pytest.mark.parametrize("degree", [3, 5, 9])
def test_gaussian_and_constant_targets(degree):
    assert solve([3, 4, 0, 0], degree=degree).coef == pytest.approx(
        [3, 2] + [0] * (degree - 1), abs=1e-13
    )
    assert solve([3, 4, 0, 0], degree=degree).monotone
    assert solve([3, 0, 0, 0], degree=degree).coef.tolist() == [3] + [0] * degree


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_any_scale(scale):
    targets = np.array([0, 1, 1, 2]) * scale ** np.arange(1, 5)
    np.testing.assert_allclose(solve(targets).coef, scale * solve([0, 1, 1, 2]).coef)


def test_spare_coefficients_go_toward_the_gaussian():
    slopes = [solve([0, 1, 1, 6], degree=degree).coef[1] for degree in (3, 4, 5, 7)]
    assert (np.diff(slopes) > 0).all()
    # At a constrained maximum of c1, its gradient lies in the span of the constraints' gradients.
    coef, steps = solve([0, 1, 1, 6], degree=5).coef, 1e-6 * np.eye(6)[1:]
    gradients = (exact(coef + steps, 4) - exact(coef - steps, 4))[1:].T / 2e-6
    assert np.linalg.lstsq(gradients, np.eye(5)[0])[1].item() < 1e-8


@pytest.mark.parametrize("skewness", BOUNDARY)
def test_the_degree_three_boundary(skewness):
    low, high = BOUNDARY[skewness]
    assert kurtosis_range(-skewness) == pytest.approx((low, high), abs=1e-6)
    for inside, outside in ((low + 1e-5, low - 1e-5), (high - 1e-5, high + 1e-5)):
        assert exact(solve([0, 1, skewness, inside]).coef, 4)[3] == pytest.approx(inside, abs=1e-9)
        with pytest.raises(OutOfReachError):
            solve([0, 1, skewness, outside])


def test_degree_five_reaches_the_uniform_laws_kurtosis():
    coef = solve([0, 1, 0, -1.2], degree=5).coef
    np.testing.assert_allclose(cumulants.of_series(coef, 4), [0, 1, 0, -1.2], atol=1e-12)
    assert not coef[::2].any()


@pytest.mark.parametrize(
    ("targets", "error", "message"),
    [
        ([0, 1, 2, 1], ImpossibleCumulantsError, "no distribution .* at least 2, got 1"),
        ([0, 1, 0, -2, 1], ImpossibleCumulantsError, "another κ5"),
        ([0, -1], ImpossibleCumulantsError, "the variance is -1"),
        ([0, 0, 1], ImpossibleCumulantsError, "only a constant"),
        ([0, 1, 0, 0, 0, -7], ImpossibleCumulantsError, "κ6 of at least -6"),
        (
            [0, 1, 0, -1.2],
            OutOfReachError,
            "degree 3.* -1.151323 to 101.38",
        ),
        ([0, 1, 7, 90], OutOfReachError, "skewness 7 .* -6.482405 to 6.482405"),
        ([0, 1, 3], OutOfReachError, "degree 2.* -2.828427"),
        ([0, 1, 0, -2], OutOfReachError, "two-point"),
        ([0, 1, 0, 0, 0, -5], OutOfReachError, "κ6 -5 .* degree 5"),
        ([[0, 0], [1, 1], [0, 1], [0, 0]], OutOfReachError, r"targets\[:, 1\]"),
        ([0, 1e-200, 1, 1], ValueError, "too large"),
        ([0], ValueError, "2 to 6 cumulants"),
        ([0, 1, np.nan], ValueError, "must be finite"),
    ],
)
def test_failures_are_told_apart(targets, error, message):
    with pytest.raises(error, match=message) as caught:
        solve(targets)
    assert caught.type is error


def test_bad_degree_and_root():
    with pytest.raises(ValueError, match="for 4 targets, must be at least 3"):
        solve([0, 1, 0, 0], degree=2)
    with pytest.raises(ValueError, match="root must be below 2"):
        solve([0, 1, 1, 2], root=2)


def pair(correlation):
    return hf.HermiteModel.from_moments(
        skewness=2, kurtosis=7, correlation=[[1, correlation], [correlation, 1]]
    )


def test_vale_maurelli():
    assert pair(0.5).latent_cov[0, 1] == pytest.approx(0.5400539, abs=1e-7)
    assert pair(1).latent_cov[0, 1] == pytest.approx(1)
    assert pair(0).latent_cov[0, 1] == 0
    with pytest.raises(OutOfReachError, match=r"correlation\[0, 1\] = -0.9 .* lowest is -0.729553"):
        pair(-0.9)
    with pytest.raises(OutOfReachError, match=r"together .* eigenvalue"):
        hf.HermiteModel.from_moments(skewness=2, kurtosis=7, correlation=1.48 * np.eye(3) - 0.48)


def test_a_model_from_moments_has_them():
    mean, variance, skewness, kurtosis = np.array([[1, -2, 0], [4, 1, 9], [1, -0.5, 0], [3, 1, -1]])
    correlation = np.array([[1, -0.4, 0.3], [-0.4, 1, 0], [0.3, 0, 1]])
    model = hf.HermiteModel.from_moments(
        mean=mean, variance=variance, skewness=skewness, kurtosis=kurtosis, correlation=correlation
    )
    got_mean, cov = models.moments(3, coef=model.coef, latent_cov=model.latent_cov)
    np.testing.assert_allclose(got_mean, mean, atol=1e-12)
    np.testing.assert_allclose(cov, correlation * np.sqrt(np.outer(variance, variance)), atol=1e-12)
    x, expected = (
        model.sample(1_000_000, rng=0),
        [mean, variance, skewness * variance**1.5, kurtosis * variance**2],
    )
    assert (
        np.abs(hf.cumulants.estimate(x) - expected) < 4.5 * hf.cumulants.standard_errors(x)
    ).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs dim"),
        ({"variance": 0, "dim": 1}, "variance must be positive"),
        ({"mean": [0, 0], "kurtosis": [1, 2, 3]}, "2 from mean, 3 from kurtosis"),
        ({"correlation": [[2, 0], [0, 1]]}, "ones on its diagonal"),
        ({"correlation": [[1, 2], [2, 1]]}, "correlation must be positive semidefinite"),
    ],
)
def test_bad_moments(arguments, message):
    with pytest.raises(ValueError, match=message):
        hf.HermiteModel.from_moments(**arguments)
