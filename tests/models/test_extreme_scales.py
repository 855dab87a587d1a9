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


TIMES = np.random.default_rng(0).normal(size=(400, 2)) * [1, 10] + [0, 1.7e9]
SIGNS = np.resize([-1, 1], 400)
DATES = np.resize([20240100, 20240101], 400)


def second_column(source, **options):
    drawn = source.sample(4000, rng=0, **options)
    return (drawn[0] if isinstance(drawn, tuple) else drawn)[:, 1]


@pytest.mark.parametrize(
    "source",
    [
        hf.HermiteModel.fit(TIMES),
        hf.HermiteModel.fit(TIMES).gaussian_equivalent(),
        hf.HermiteModel([[0, 1], [-1.7e9, 1]], F=np.diag([1, 10]), b=[0, 1.7e9]),
        hf.HiddenManifold("linear", F=np.diag([1, 10]), b=[0, 1.7e9]),
        hf.TanhGenerator(np.eye(2), offset=[0, 1.7e9], scale=16),
        hf.clone(TIMES, SIGNS, kind="gaussian", clip=True),
        hf.clone(TIMES, SIGNS, kind="marginal"),
        hf.Padded(hf.Repeated(hf.Dataset(TIMES, SIGNS), times=2), 3),
        hf.Classification(hf.Gaussian(cov=[1, 100], mean=[0, 1.7e9]), hf.HermiteModel.fit(TIMES)),
        hf.Labelled(hf.HermiteModel.fit(TIMES), hf.TwoLayerNet(2, 1, rng=0)),
    ],
)
def test_a_column_that_float32_would_make_constant_is_refused(source):
    with pytest.raises(ValueError, match=r"float32 cannot hold column 1.*dtype float64"):
        second_column(source)
    assert second_column(source, dtype=float).std() == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize(
    "task",
    [
        hf.clone(TIMES[:, :1], DATES, kind="isotropic"),
        hf.Dataset(TIMES[:, :1], DATES),
        hf.Dataset(TIMES[:, :1], np.where(SIGNS > 0, 20240101, 0)),
        hf.Dataset(TIMES[:, :1], TIMES[:, 1]),
        hf.Teacher(1, [[1.7e9, 10]], rng=0),
    ],
)
def test_labels_that_float32_would_change_are_refused(task):
    with pytest.raises(ValueError, match="float32 cannot hold the labels"):
        task.sample(9, rng=0)
    with pytest.raises(ValueError, match=r"the labels of tests\['it'\].*float64"):
        hf.train(hf.TwoLayerNet(1, 2), hf.Teacher(1, [[0, 1]]), steps=1, lr=0.1, tests={"it": task})
    y = task.sample(99, rng=0, dtype=float)[1]
    assert (y.astype(np.float32) != y).any()


@pytest.mark.parametrize(
    "use",
    [
        lambda model: hf.spherical_sgd(model, contrast="he4", steps=1, lr=0.1),
        lambda model: hf.one_unit_ica(model, n=9, steps=1, whiten=True),
        lambda model: hf.embed.sampler(model),
        lambda model: hf.measure.kurtosis(hf.Classification(model, model)),
    ],
)
def test_whatever_draws_in_float32_refuses_too(use):
    with pytest.raises(ValueError, match="float32 cannot hold column 1"):
        use(hf.HermiteModel.fit(TIMES))


def test_a_spike_that_would_hide_the_noise_is_refused():
    model = hf.MixedCumulant(4, mean_norm=0, cov_snr=1e16, cumulant_snr=1, correlated=False, rng=0)
    with pytest.raises(ValueError, match="float32 cannot hold"):
        model.sample(9, rng=0)


def test_what_float32_holds_is_not_refused():
    years = hf.Gaussian(mean=[1.7e9, 2020], cov=[0, 0.01])
    assert second_column(years).std(dtype=float) == pytest.approx(0.1, rel=0.05)
    exact = hf.Dataset(2.0**23 + SIGNS[:, None], 2**23 + SIGNS, shuffle=False)
    np.testing.assert_array_equal(exact.sample(400, rng=0)[1], 2**23 + SIGNS)


def test_a_learner_misses_nothing_in_a_column_that_is_saturated():
    data = hf.Dataset(np.tanh(TIMES[:, :1] / 9 + [0, 12]), np.sign(TIMES[:, 0]))
    errors = [
        hf.train(hf.TwoLayerNet(2, 8, dtype=dtype, rng=0), data, steps=99, lr=0.1, rng=0).loss
        for dtype in (np.float32, np.float64)
    ]
    np.testing.assert_allclose(errors[0]["train"], errors[1]["train"], rtol=1e-4)
