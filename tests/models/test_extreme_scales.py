"""Scales near the ends of a dtype give the right numbers, or a refusal."""

import numpy as np
import pytest

import hermfast as hf

CORRELATION = np.array([[1, 0.3, -0.2], [0.3, 1, 0.5], [-0.2, 0.5, 1]])


@pytest.mark.parametrize("spreads", [[1e-19, 1, 1], [1, 1e-30, 1e12], [1e-100, 1e100, 1e-15]])
def test_faint_columns_keep_their_correlations(spreads):
    cov = CORRELATION * np.outer(spreads, spreads)
    gaussian = hf.Gaussian(cov=cov)
    x = gaussian.sample(40_000, rng=0, dtype=float)
    bent = hf.HermiteModel.from_moments(
        variance=np.square(spreads), skewness=1, kurtosis=3, correlation=CORRELATION
    )
    for model in (
        gaussian,
        hf.HermiteModel([0, 1], latent_cov=cov),
        bent.gaussian_equivalent(),
        hf.HermiteModel.fit(x),
        hf.clone(x, np.zeros(len(x)), kind="gaussian").models[0],
    ):
        found = model.sample(40_000, rng=1, dtype=float) / spreads
        np.testing.assert_allclose(np.cov(found.T), CORRELATION, atol=0.04)


def test_a_faint_column_in_float32():
    x = hf.Gaussian(cov=[[1e-38, 3e-20], [3e-20, 1]]).sample(40_000, rng=0) / [1e-19, 1]
    np.testing.assert_allclose(np.cov(x.T), CORRELATION[:2, :2], atol=0.03)


def test_an_impossible_faint_column_spoils_no_other():
    with pytest.warns(UserWarning, match="smallest column, 0"):
        model = hf.Gaussian(cov=[[1e-38, 5e-19], [5e-19, 1]])
    assert model.sample(40_000, rng=0)[:, 1].var() == pytest.approx(1, abs=0.03)


def test_a_column_whose_variance_underflows_is_refused():
    x = np.random.default_rng(0).normal(size=(50, 2)) * [1, 1e-200]
    with pytest.raises(ValueError, match=r"column 1 of x is too small.*rescale"):
        hf.HermiteModel.fit(x)


def test_moments_at_any_variance():
    variances = np.array([1, 1e-300, 1e-160, 1e160, 1e300])
    model = hf.HermiteModel.from_moments(mean=2, variance=variances, skewness=1, kurtosis=4)
    np.testing.assert_allclose(model.coef[:, 1:], np.outer(variances**0.5, model.coef[0, 1:]))
    np.testing.assert_array_equal(model.coef[:, 0], 2)


@pytest.mark.parametrize(
    "source",
    [
        hf.HermiteModel([0, 1e39], dim=2),
        hf.HermiteModel([0, 1e38], dim=2),  # only its tails overflow
        hf.Gaussian(cov=[[1e80, 1], [1, 1]]),
        hf.Classification(hf.Gaussian(dim=1), hf.Gaussian(mean=[1e39])),
        hf.Teacher(2, [[0, 1e39]], rng=0),
    ],
)
def test_samples_beyond_float32_are_refused(source):
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="sample with dtype float64"):
        source.sample(20_000, rng=0)
    drawn = source.sample(20_000, rng=0, dtype=float)
    assert np.isfinite(np.column_stack(drawn) if isinstance(drawn, tuple) else drawn).all()


def test_large_samples_that_fit_are_given():
    x = hf.HermiteModel([0, 1e30], dim=1).sample(5000, rng=0)
    assert x.std(dtype=float) == pytest.approx(1e30, rel=0.05)
