import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermeval
from scipy import stats

import hermfast as hf
from hermfast.cli import main
from tests.reference import models, stream

TANH = [0, 0.6057055096021588, 0, -0.06059922938016236, 0, 0.005709781612574324]


@pytest.mark.parametrize("standardize", [False, True])
def test_a_polynomial_activation_is_reproduced(standardize, tmp_path):
    layers = models.random_arguments(np.random.default_rng(0), 2, 4, 3, 3)
    del layers["coef"]
    layers["F"][0] = 0
    coef = [1, 2, -0.5, 0.3]
    model = hf.HermiteModel.from_activation(
        lambda s: hermeval(s, coef), 3, standardize=standardize, **layers
    )
    hf.save(tmp_path / "model", model)
    loaded = hf.load(tmp_path / "model")
    expected = models.transform(stream.normals(hf.Key(0), 9, 2), coef, **layers)
    np.testing.assert_allclose(loaded.sample(9, rng=hf.Key(0), dtype=float), expected, atol=1e-10)
    assert loaded.truncation.error == model.truncation.error < 1e-10


def test_overrides():
    model = hf.HermiteModel.from_activation(
        "tanh", 5, standardize=False, dim=2, overrides={3: 0, 0: 1}
    )
    np.testing.assert_allclose(model.coef, [1, TANH[1], 0, 0, 0, TANH[5]], atol=1e-13)
    own = hf.HermiteModel.from_activation("tanh", 5, standardize=True, b=[1, 2], overrides={5: 0})
    assert own.coef.astype(bool).tolist() == [[True] * 5 + [False]] * 2
    with pytest.raises(ValueError, match=r"overrides .* at most 5"):
        hf.HermiteModel.from_activation("tanh", 5, standardize=False, dim=2, overrides={7: 0})


def test_a_blow_up_is_reported_and_standardising_cures_it():
    with pytest.warns(hf.TruncationWarning, match="blows up"):
        report = hf.HermiteModel.from_activation("tanh", 5, standardize=False, F=[[2]]).truncation
    square = stats.norm(0, 2).expect(lambda s: np.tanh(s) ** 2)
    error = stats.norm(0, 2).expect(lambda s: (hermeval(s, TANH) - np.tanh(s)) ** 2)
    assert report.error == pytest.approx(np.sqrt(error / square), 1e-6)
    assert (report.largest, report.largest_exact) == pytest.approx((hermeval(9, TANH), 1), 1e-6)
    cured = hf.HermiteModel.from_activation("tanh", 5, standardize=True, F=[[2]]).truncation
    assert cured.error == pytest.approx(report.best_error, 1e-6)
    assert (
        hf.HermiteModel.from_activation("sign", 1, standardize=False, dim=1).truncation.error > 0.5
    )


def test_the_direct_fit_recovers_a_monotone_model():
    correlation = [[1, 0.6, -0.3], [0.6, 1, 0], [-0.3, 0, 1]]
    truth = hf.HermiteModel.from_moments(
        mean=[5, 0, -1],
        variance=[4, 1, 9],
        skewness=[1, -0.5, 0],
        kurtosis=3,
        correlation=correlation,
    )
    model = hf.HermiteModel.fit(truth.sample(400_000, rng=0), degree=3)
    np.testing.assert_allclose(model.coef, truth.coef, atol=0.02)
    np.testing.assert_allclose(model.F @ model.F.T, truth.latent_cov, atol=0.01)


@pytest.mark.parametrize("degree", [1, 2, 7, 40])
@pytest.mark.parametrize("latents", [None, 1, 2, 99])
def test_means_and_variances_are_exact_with_constant_and_repeated_columns(degree, latents):
    rng = np.random.default_rng(0)
    skewed, coin = rng.exponential(size=50), rng.integers(0, 2, 50)
    x = np.column_stack([skewed, np.full(50, 14.3), coin, skewed, 1e9 - skewed])
    model = hf.HermiteModel.fit(x, degree=degree, latents=latents)
    np.testing.assert_allclose(model.mean(), x.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(model.cov().diagonal(), x.var(axis=0), rtol=1e-6, atol=1e-20)
    assert model.latents <= (latents or 5)
    assert (model.sample(5, rng=0, dtype=float)[:, 1] == 14.3).all()


def test_data_with_no_variation_at_all():
    assert hf.HermiteModel.fit([[1, 2], [1, 2]], degree=3).sample(1).tolist() == [[1, 2]]


@pytest.mark.parametrize("degree", [3, 5])
def test_the_direct_fit_of_t_shirts(t_shirts, degree):
    model, cov = hf.HermiteModel.fit(t_shirts, degree=degree), np.cov(t_shirts.T, bias=True)
    quality = hf.fit_quality(model, t_shirts)
    assert quality.cov_error == pytest.approx(
        np.linalg.norm(model.cov() - cov) / np.linalg.norm(cov)
    )
    assert quality.mean_error < 1e-12
    assert quality.cov_error <= 0.06


@pytest.mark.slow
@pytest.mark.release
def test_the_fashion_preset_keeps_its_generator(t_shirts, tmp_path, monkeypatch):
    small = [
        "steps=300",
        "replicas=1",
        "generator.epochs=1",
        "network.width=16",
        "measure.test_size=50",
    ]
    command = ["run", "hermite-fashion", *(word for change in small for word in ("--set", change))]
    assert main([*command, "--out", str(tmp_path / "first")]) == 0
    monkeypatch.setattr("hermfast.fit_gan", lambda *_, **__: 1 / 0)
    assert main([*command, "--out", str(tmp_path / "second")]) == 0
    first, second = (hf.load(tmp_path / name / "result.npz") for name in ("first", "second"))
    np.testing.assert_equal(first.loss, second.loss)
    assert first.gap(*first.loss).value.any(axis=1).tolist() == [False, True, True]
    with pytest.raises(ZeroDivisionError):
        main([*command, "--set", "generator.init=bias", "--out", str(tmp_path / "third")])


def test_the_correlation_error_does_not_depend_on_units():
    x = hf.Gaussian(cov=[[1, 0.6], [0.6, 1]]).sample(999, rng=0, dtype=float) * [1e6, 1]
    quality = hf.fit_quality(hf.Gaussian(mean=x.mean(axis=0), cov=x.var(axis=0)), x)
    assert quality.cov_error < 1e-5
    assert quality.correlation_error == pytest.approx(np.corrcoef(x.T)[0, 1])


def test_centred_data_have_no_relative_error_of_the_mean():
    x = np.random.default_rng(0).exponential(size=(999, 3))
    x -= x.mean(axis=0)
    assert hf.fit_quality(hf.Gaussian(dim=3), x).mean_error < 1e-14


def test_a_generators_covariance_where_its_units_saturate_together():
    correlation = 0.99
    F = 1000 * np.array([[1, 0], [correlation, np.sqrt(1 - correlation**2)]])
    of_signs = 2 / np.pi * np.arcsin(correlation)
    assert hf.TanhGenerator(F, scale=2).cov()[0, 1] == pytest.approx(4 * of_signs, rel=1e-3)


def test_an_experiment_gets_a_series_that_blows_up_only_by_name(preset, monkeypatch):
    wide = hf.TanhGenerator([[2.0]])
    monkeypatch.setattr("hermfast.gallery.online_sgd.trained", lambda *_: wide)
    small = "steps=1", "replicas=1", "network.width=2", "measure.test_size=9", "panels=[]"
    with pytest.raises(ValueError, match=r"blows up.*data\.standardize"):
        preset("hermite-fashion", *small, "data={degree=5}")
    with pytest.warns(hf.TruncationWarning):
        preset("hermite-fashion", *small)
    preset("hermite-fashion", *small, "data.standardize=true")
