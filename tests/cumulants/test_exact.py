import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hermfast as hf
from hermfast.cumulants import diagrams, exact
from tests.reference import cumulants, models


def test_a_known_answer():
    expected = [0.4, 0.39, 0.94, 4.3848, 27.52128, 240.29124, 2598.150384, 34904.5369344]
    np.testing.assert_allclose(exact([0.4, 0.5, 0.2, 0.1], 8), expected, rtol=1e-14)
    np.testing.assert_allclose(
        cumulants.of_series(["0.4", "0.5", "0.2", "0.1"], 8), expected, rtol=1e-15
    )


@given(st.lists(st.integers(-99, 99), min_size=1, max_size=8), st.integers(1, 12))
def test_against_rational_arithmetic(numerators, order):
    coef = np.array(numerators) / 64
    without_cancellation = cumulants.of_series(np.abs(coef), order)
    error = exact(coef, order) - cumulants.of_series(coef, order)
    assert (np.abs(error) <= 1e-13 * without_cancellation).all()


def test_nearly_gaussian_series_keep_their_precision():
    coef = [1e9, 1, 1e-9, 1e-12]
    np.testing.assert_allclose(exact(coef, 8), cumulants.of_series(coef, 8), rtol=1e-13)
    assert exact([3, 2], 8).tolist() == [3, 4, 0, 0, 0, 0, 0, 0]


def test_a_series_for_each_unit():
    coef = np.random.default_rng(0).normal(size=(3, 4))
    np.testing.assert_allclose(
        exact(coef, 5), np.transpose([cumulants.of_series(c, 5) for c in coef])
    )


def by_quadrature(arguments, latents, direction, order):
    points, weights = models.quadrature_grid(
        latents, (arguments["coef"].shape[-1] - 1) * order // 2 + 1
    )
    y = models.transform(points, **arguments) @ direction
    centred = y - weights @ y
    return [
        weights @ y,
        *cumulants.from_moments([weights @ centred**n for n in range(1, order + 1)])[1:],
    ]


@settings(max_examples=60)
@given(
    st.integers(1, 3), st.integers(1, 6), st.integers(1, 9), st.integers(1, 4), st.integers(0, 999)
)
def test_dependent_units_against_quadrature(latents, units, degree, order, seed):
    rng = np.random.default_rng(seed)
    arguments, direction = (
        models.random_arguments(rng, latents, units, 2, degree),
        rng.normal(size=2),
    )
    expected = by_quadrature(arguments, latents, direction, order)
    got = hf.HermiteModel(**arguments).cumulants(order, direction)
    np.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("F", [np.diag([2, -0.5]), np.array([[0.6, 0.8], [-1.6, 1.2]])])
def test_independent_units_to_any_order(F):
    arguments = models.random_arguments(np.random.default_rng(0), 2, 2, 3, 3) | {"F": F}
    del arguments["latent_cov"]
    got = hf.HermiteModel(**arguments).cumulants(9, [1, -2, 0.5])
    np.testing.assert_allclose(got, by_quadrature(arguments, 2, [1, -2, 0.5], 9), rtol=1e-9)


def test_gaussians():
    assert hf.Gaussian(mean=[1, 2], cov=[[2, 1], [1, 3]]).cumulants(4, [1, 1]) == pytest.approx(
        [3, 7, 0, 0]
    )
    model = hf.HermiteModel(**models.random_arguments(np.random.default_rng(0), 2, 3, 2, 3))
    for source in (model, hf.HermiteModel([1, 2, 3], W=[[1, 2], [0, 1]])):
        expected = [*source.cumulants(2, [1, 2]), 0]
        np.testing.assert_allclose(source.gaussian_equivalent().cumulants(3, [1, 2]), expected)


def test_limits_are_refused_before_any_work_and_count_only_the_units_involved(monkeypatch):
    model = hf.HermiteModel([0, 1, 0.1, 0.1], F=np.random.default_rng(0).normal(size=(784, 9)) / 3)
    monkeypatch.delattr(diagrams, "cumulant")
    with pytest.raises(ValueError, match=r"at most 556 dependent units, .* involves 784"):
        model.cumulants(4, np.ones(784))
    with pytest.raises(ValueError, match="order must be at most 4"):
        model.cumulants(5, np.ones(784))
    assert model.cumulants(2, np.ones(784))[1] == pytest.approx(model.cov().sum())
    assert model.cumulants(8, np.eye(784)[5])[1] == pytest.approx(model.cov()[5, 5])
    assert not model.cumulants(3, np.zeros(784)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact([0, 1], 0), "order must be at least 1"),
        (lambda: exact([], 2), "coef must be non-empty"),
        (lambda: exact([0] * 20 + [1], 60), "overflow"),
        (lambda: hf.Gaussian(dim=2).cumulants(2, [1]), "2 from the model, 1 from direction"),
        (
            lambda: hf.HermiteModel([1] * 11, F=np.ones((2, 1))).cumulants(3, [1, 1]),
            "degree up to 9",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
