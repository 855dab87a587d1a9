import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hermfast as hf
from hermfast.cumulants import Accumulator, estimate, standard_errors
from tests.reference import cumulants


@settings(max_examples=40)
@given(st.integers(4, 1300), st.integers(1, 8), st.sampled_from([0, -1e4, 1e12]), st.data())
def test_against_rational_arithmetic_whole_or_in_pieces(rows, order, shift, data):
    x = np.random.default_rng(rows).exponential(size=rows) + shift
    expected = cumulants.of_sample(x, order)
    tolerance = 1e-11 * np.array([np.mean(np.abs(x - x.mean()) ** n) for n in range(1, order + 1)])
    tolerance[0] += 4e-16 * abs(shift)
    first, second, third = np.split(x, sorted(data.draw(st.integers(0, rows)) for _ in range(2)))
    elsewhere = pickle.loads(pickle.dumps(Accumulator(order).update(third)))
    merged = Accumulator(order).update(first).update(second).merge(elsewhere)
    assert (merged.count, elsewhere.count) == (rows, len(third))
    for got in (estimate(x, order), merged.cumulants()):
        assert (np.abs(got - expected) <= tolerance).all()


def test_k_statistics_are_unbiased():
    every_sample = np.array(list(itertools.product([0, 1, 5], repeat=5)))
    population = cumulants.from_moments([(1 + 5**n) / 3 for n in range(1, 5)])
    np.testing.assert_allclose(estimate(every_sample, axis=1).mean(axis=1), population)


def test_inputs_that_break_naive_sums():
    np.testing.assert_allclose(estimate(np.array([0, 0, 0, 0, 1]) + 1e4)[1:], 0.2, rtol=1e-12)
    constant = Accumulator().update([14.3] * 7)
    assert constant.cumulants().tolist() == [14.3, 0, 0, 0]
    assert np.isnan([constant.skewness(), constant.kurtosis()]).all()
    assert not constant.standard_errors().any()
    assert estimate(np.ones((20_000_000, 2), np.float32), 2, axis=0).tolist() == [[1, 1], [0, 0]]


def test_axes_and_directions(dtype):
    x = np.random.default_rng(0).exponential(size=(5, 600, 7)).astype(dtype)
    for axis in (0, 1, -1):
        expected = np.apply_along_axis(
            cumulants.of_sample, 0, np.moveaxis(x, axis, 0)[:, :2, :2], 5
        )
        got = estimate(x, 5, axis=axis)
        assert got.shape == (5, *np.delete(x.shape, axis))
        np.testing.assert_allclose(got[:, :2, :2], expected, rtol=1e-9)
    direction = np.arange(7) - 2.5
    expected = cumulants.of_sample(x[0].astype(float) @ direction, 4)
    np.testing.assert_allclose(estimate(x[0], direction=direction), expected, rtol=1e-10)
    np.testing.assert_allclose(estimate(x[0].T, axis=1, direction=direction), expected, rtol=1e-10)


def test_any_layout(layout):
    x = np.random.default_rng(0).integers(-9, 9, (30, 3)).astype(float)
    np.testing.assert_allclose(estimate(layout(x)), estimate(x.copy()))


def test_standard_errors_match_the_spread_over_samples():
    x = np.random.default_rng(0).beta(1, 3, (3000, 2000))
    typical = np.sqrt((standard_errors(x, 6) ** 2).mean(axis=1))
    np.testing.assert_allclose(typical, estimate(x, 6).std(axis=1), rtol=0.07)


def test_skewness_and_kurtosis():
    moments = Accumulator().update(
        hf.HermiteModel.from_moments(mean=5, variance=4, skewness=0.5, kurtosis=1, dim=1).sample(
            2_000_000, rng=0
        )
    )
    assert (moments.skewness(), moments.kurtosis()) == pytest.approx((0.5, 1), abs=0.04)


def test_a_bad_update_changes_nothing():
    accumulator, bad = Accumulator().update([1, 2, 3, 5]), np.ones(2_000_000)
    bad[-1] = np.nan
    with pytest.raises(ValueError, match="nan at row 1999999"):
        accumulator.update(bad)
    np.testing.assert_allclose(accumulator.cumulants(), estimate([1, 2, 3, 5]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: estimate([1, 2, 3]), "needs at least 4 samples, got 3"),
        (lambda: estimate([], 1), "got 0"),
        (lambda: estimate(3.0), "axis of samples"),
        (lambda: estimate([1, 2], axis=1), "axis must be at most 0"),
        (lambda: estimate([1e200, 0, 0, 0]), "overflows"),
        (lambda: estimate(np.ones((5, 2)), direction=[1, 2, 3]), "3 columns"),
        (lambda: Accumulator().update(np.ones((5, 2))).update(np.ones((5, 3))), "as before"),
        (lambda: Accumulator(4).merge(Accumulator(3)), "same order"),
        (lambda: Accumulator().merge(Accumulator(direction=[1])), "same order, direction"),
        (lambda: Accumulator(errors=False).standard_errors(), "errors=True"),
        (lambda: Accumulator(2).skewness(), "order of at least 3"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
