import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermeval, hermevander
from scipy import special, stats

from hermfast import hermite


def exact(degree, x):
    return mpmath.hermite(degree, mpmath.mpf(x) / mpmath.sqrt(2)) / mpmath.sqrt(2) ** degree


@given(st.integers(0, 2**32), st.integers(0, 30), st.lists(st.integers(0, 40), max_size=2))
def test_evaluate_and_vander_match_numpy(seed, degree, shape):
    rng = np.random.default_rng(seed)
    norms = np.sqrt(special.factorial(np.arange(degree + 1)))
    coef = rng.normal(size=degree + 1) / norms
    for dtype, tolerance in ((np.float32, 2e-5), (np.float64, 1e-12)):
        x = rng.uniform(-3, 3, shape).astype(dtype)
        got, basis = hermite.evaluate(x, coef), hermite.vander(x, degree, normalized=True)
        assert got.dtype == basis.dtype == dtype
        assert got.shape == x.shape
        np.testing.assert_allclose(got, hermeval(x.astype(float), coef), rtol=0, atol=5 * tolerance)
        expected = hermevander(x.astype(float), degree) / norms
        assert basis.shape == expected.shape
        np.testing.assert_allclose(basis, expected, rtol=0, atol=tolerance)
        np.testing.assert_allclose(hermite.vander(x, degree) / norms, expected, atol=tolerance)


def test_several_series_at_once():
    x, coef = np.linspace(-2, 2, 10).reshape(2, 5), np.arange(12.0).reshape(4, 3)
    np.testing.assert_allclose(hermite.evaluate(x, coef), hermeval(x, coef), strict=True)


def test_large_input_on_several_threads():
    x = np.linspace(-3, 3, 3_000_001)
    np.testing.assert_allclose(hermite.evaluate(x, [1, 2, 3]), hermeval(x, [1, 2, 3]), atol=1e-13)


def test_high_degree():
    assert hermite.evaluate(1.0, [0] * 400 + [1]) == np.inf
    assert hermite.vander(1.0, 400)[0, -1] == np.inf
    assert hermite.vander(1.0, 400, normalized=True)[0, -1] == pytest.approx(
        0.102197156248159, 1e-12
    )


@pytest.mark.parametrize("degree", [19, 20, 150, 399, 400, 401])
def test_overflow_keeps_its_sign(degree, dtype):
    x = np.tile([-1e30, -200.0, -1.0, 0.5, 1.0, 3.0, 200.0, 1e30], 5).astype(dtype)
    with np.errstate(over="ignore"):
        expected = np.array([float(exact(degree, float(point))) for point in x]).astype(dtype)
    np.testing.assert_allclose(hermite.evaluate(x, [0] * degree + [1]), expected, rtol=1e-4)
    np.testing.assert_allclose(hermite.vander(x, degree)[:, -1], expected, rtol=1e-4)


def test_infinite_and_missing_points():
    x = [np.inf, -np.inf, 1e200, -1e200]
    np.testing.assert_array_equal(hermite.evaluate(x, [1, 1, 1, -2, 0]), [-np.inf, np.inf] * 2)
    np.testing.assert_array_equal(hermite.evaluate(x, [3]), [3] * 4)
    np.testing.assert_array_equal(hermite.vander(-np.inf, 3)[0], [1, -np.inf, np.inf, -np.inf])
    assert np.isnan(hermite.evaluate([np.nan] * 40, [1])).all()
    assert np.isnan(hermite.vander(np.nan, 2)).all()


def test_any_layout(layout):
    x = np.arange(-20.0, 20).reshape(8, 5)
    given = layout(x)
    np.testing.assert_array_equal(hermite.evaluate(given, layout(x[0])), hermeval(x, x[0]))
    np.testing.assert_array_equal(hermite.vander(given, 3), hermevander(x, 3))
    np.testing.assert_array_equal(given, x)


def test_large_gauss_rule():
    z, weights = hermite.quadrature(400)
    basis = hermite.vander(z, 60, normalized=True)
    np.testing.assert_allclose(basis.T @ (weights[:, None] * basis), np.eye(61), atol=1e-11)


def closed_form(name, k):
    j = k // 2
    if name == "relu":
        even = (-1) ** (j + 1) / (math.sqrt(2 * math.pi) * 2**j * math.factorial(j) * (2 * j - 1))
        return 0.5 * (k == 1) if k % 2 else even
    front, base = (math.sqrt(2 / math.pi), 2) if name == "sign" else (2 / math.sqrt(3 * math.pi), 3)
    return k % 2 * front * (-1) ** j / (base**j * math.factorial(j) * k) if k else 0


@pytest.mark.parametrize(
    ("name", "function"), [("relu", lambda s: max(s, 0)), ("sign", np.sign), ("erf", math.erf)]
)
def test_expansions_match_closed_forms(name, function):
    expected = np.array([closed_form(name, k) for k in range(61)])
    norms = np.sqrt(special.factorial(np.arange(61)))
    for activation in (name, function):
        np.testing.assert_allclose(
            hermite.expand(activation, 60) * norms, expected * norms, atol=1e-13
        )
    np.testing.assert_allclose(
        hermite.expand(name, 60, normalized=True), expected * norms, atol=1e-13
    )


def test_tanh_expansion():
    coef = hermite.expand("tanh", 7)
    odd = [0.6057055096021588, -0.06059922938016236, 0.005709781612574324, -0.0004429371650450623]
    np.testing.assert_allclose(coef[1::2], odd, rtol=1e-12)
    assert not coef[::2].any()


@given(st.floats(-3, 3), st.floats(-2, 2), st.floats(0.1, 10))
def test_jump_in_an_unknown_place(edge, mean, std):
    z = (edge - mean) / std
    higher = stats.norm.pdf(z) * hermevander(z, 4)[0] / special.factorial(np.arange(1, 6))
    got = hermite.expand(lambda s: s > edge, 5, mean=mean, std=std)
    np.testing.assert_allclose(got, [stats.norm.sf(z), *higher], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("abs", abs),
        ("sigmoid", lambda s: 1 / (1 + mpmath.exp(-s))),
        ("softplus", lambda s: mpmath.log1p(mpmath.exp(s))),
        ("gelu", lambda s: s * mpmath.ncdf(s)),
    ],
)
def test_other_named_activations(name, function):
    integral = mpmath.quad(
        lambda z: function(1 + 2 * z) * (z * z - 1) * mpmath.npdf(z), [-12, -0.5, 12]
    )
    assert hermite.expand(name, 2, mean=1, std=2)[2] == pytest.approx(float(integral) / 2, 1e-10)


@given(st.floats(-3, 3))
def test_a_bump_at_the_stated_resolution(left):
    got = hermite.expand(lambda s: (s > left) & (s < left + 0.01), 0)
    assert got[0] == pytest.approx(stats.norm.cdf(left + 0.01) - stats.norm.cdf(left), abs=1e-12)


def test_an_activation_that_is_almost_always_zero():
    assert np.abs(hermite.expand("relu", 3, mean=-1, std=0.043)).max() < 1e-100


def test_single_precision_and_rough_activations():
    got = hermite.expand(lambda s: np.tanh(s.astype(np.float32)), 5)
    np.testing.assert_allclose(got, hermite.expand("tanh", 5), atol=1e-7)
    with pytest.raises(ValueError, match="too rough"):
        hermite.expand(lambda s: np.sin(1e9 * s), 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hermite.vander([1], -2), "degree .* at least 0"),
        (lambda: hermite.vander([1], 1.5), "degree must be a whole number"),
        (lambda: hermite.evaluate([1], []), "coef must be non-empty"),
        (
            lambda: hermite.evaluate([1], [1, np.nan]),
            r"coef .* finite.* index \[1\]",
        ),
        (lambda: hermite.evaluate([1j], [1]), "x must hold real numbers"),
        (lambda: hermite.evaluate([[1], [1, 2]], [1]), "x must be a rectangular"),
        (lambda: hermite.evaluate(np.ma.masked_equal([1, 2], 2), [1]), "masked"),
        (lambda: hermite.expand("rellu", 3), "did you mean 'relu'"),
        (lambda: hermite.expand("relu", 3, std=0), "std must be positive"),
        (lambda: hermite.expand(np.log, 3), "activation must be finite"),
        (lambda: hermite.expand(lambda s: np.exp(s * s / 2), 3), "grows too fast"),
        (lambda: hermite.expand(lambda s: s[:2], 3), "keep its input's shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
