"""Power-law spectra, and fitting a power law to a curve."""

import tomllib

import numpy as np
import pytest

import hermfast as hf
from hermfast.experiments import kinds
from hermfast.experiments.runs.context import Context


def test_a_spectrum_is_its_formula():
    plain = [j**-1.5 for j in range(1, 6)]
    np.testing.assert_allclose(hf.power_law(5, 1.5), plain)
    np.testing.assert_allclose(hf.power_law(5, 1.5, total=2), [2 * v / sum(plain) for v in plain])
    assert hf.Gaussian(cov=hf.power_law(10**6, 1.5)).dim == 10**6
    with pytest.raises(ValueError, match="overflows"):
        hf.power_law(1000, -200)
    with pytest.raises(ValueError, match="total must be at least 0"):
        hf.power_law(3, 1, total=-1)


def test_a_spectrum_scales_the_columns_of_a_random_manifold():
    def manifold(**spectrum):
        return hf.HiddenManifold.random("linear", dim=4, latents=3, rng=0, **spectrum)

    np.testing.assert_allclose(manifold(spectrum=[4, 1, 0]).F, manifold().F * [2, 1, 0])
    with pytest.raises(ValueError, match="3 from latents, 2 from spectrum"):
        manifold(spectrum=[1, 1])
    with pytest.raises(ValueError, match="spectrum must be at least 0"):
        manifold(spectrum=[1, -1, 1])


def test_a_file_names_a_power_law_where_an_array_goes():
    text = """
    kind = "custom"
    replicas = 1
    let = { d = 6 }
    network = { width = 4 }
    learner = { type = "train", steps = 20, lr = 0.1, test_size = 9 }
    [task]
    type = "Labelled"
    inputs = { type = "Gaussian", cov = { type = "power_law", dim = "= d", exponent = 1.5 } }
    teacher.type = "MultiIndex"
    teacher.basis = { type = "power_law", dim = "= d", exponent = 0.7, total = 2 }
    teacher.link = "linear"
    """
    found = kinds.parse(tomllib.loads(text)).run(Context()).result
    teacher = hf.MultiIndex(hf.power_law(6, 0.7, total=2), "linear")
    task = hf.Labelled(hf.Gaussian(cov=hf.power_law(6, 1.5)), teacher)
    expected = hf.train(hf.TwoLayerNet(6, 4, rng=0), task, steps=20, lr=0.1, test_size=9, rng=0)
    np.testing.assert_equal(found.loss, expected.loss)


SAMPLES = np.unique(np.geomspace(10, 10**4, 25).round().astype(int))


def result_of(curves, samples=SAMPLES, **fields):
    """One whose test loss is these curves, (replica, time)."""
    rows, times = curves.shape
    blank = {"test": np.zeros_like(curves)}
    never = np.full(rows, -1)
    own = {
        "steps": samples // 2,
        "samples": samples,
        "loss": {"test": curves},
        "loss_se": blank,
        "error": blank,
        "gap_se": np.zeros((rows, times, 1, 1)),
        "overlap": np.zeros((rows, times, 0)),
        "directions": [],
        "measured": {},
        "weights": np.zeros((rows, 0)),
        "key": hf.Key(0),
        "replica": np.arange(rows),
        "diverged_at": never,
        "stopped_at": never,
    }
    return hf.Result(**own | fields)


def test_an_exact_power_law_is_found_within_its_stretch_and_above_its_floor():
    curve = np.where((SAMPLES >= 100) & (SAMPLES <= 5000), 0.25 + 3 * SAMPLES**-0.6, 9)
    fit = result_of(curve[None]).fit_power_law(100, 5000, floor=0.25)
    np.testing.assert_allclose(fit, [0.6, 0, 3, 0, 0], atol=1e-9)


def test_the_fit_is_a_line_through_the_mean():
    curves = SAMPLES**-0.5 * np.random.default_rng(0).lognormal(0, 0.3, (5, len(SAMPLES)))
    slope, intercept = np.polyfit(np.log(SAMPLES), np.log(curves.mean(axis=0)), 1)
    fit = result_of(curves).fit_power_law(1, 10**4)
    np.testing.assert_allclose([fit.exponent, fit.prefactor], [-slope, np.exp(intercept)])


@pytest.mark.parametrize("replicas", [1, 2, 5, 30])
@pytest.mark.parametrize("noise", ["white", "walk"])
def test_two_errors_cover_the_exponent(replicas, noise):
    shocks = 0.05 * np.random.default_rng(0).normal(size=(400, replicas, len(SAMPLES)))
    logs = shocks.cumsum(axis=2) if noise == "walk" else shocks
    curves = SAMPLES**-0.5 * np.exp(logs) / np.exp(logs).mean(axis=(0, 1))
    fits = np.array([result_of(each).fit_power_law(1, 10**4)[:2] for each in curves])
    assert np.mean(abs(fits[:, 0] - 0.5) < 2 * fits[:, 1]) > 0.92  # 95%, less three errors
    if replicas == 30:
        assert np.median(fits[:, 1]) < 1.5 * fits[:, 0].std()


@pytest.mark.parametrize("replicas", [1, 20])
def test_the_error_of_a_bent_curve_covers_its_local_exponents(replicas):
    noise = np.random.default_rng(0).lognormal(0, 0.01, (replicas, len(SAMPLES)))
    fit = result_of((1 / SAMPLES + 0.003) * noise).fit_power_law(1, 10**4)
    local = 1 / (1 + 0.003 * SAMPLES)
    assert abs(local - fit.exponent).max() < 2 * fit.se < 1


def test_a_fit_is_refused_with_the_reason():
    curves = np.tile(1 / SAMPLES, (2, 1))
    lost = np.where(SAMPLES > 900, np.nan, curves)
    for result, arguments, words in [
        (result_of(curves), {"last": 20}, "needs 4 measurements, and there are 3"),
        (result_of(curves), {"first": 0}, "first must be at least 1"),
        (result_of(curves), {"floor": 0.001}, "positive, and is not at 1,000 samples"),
        (result_of(curves), {"test": "tset"}, "did you mean 'test'"),
        (result_of(curves, labels={"lr": np.array([1, 2])}), {}, "differ in lr; select"),
        (result_of(lost, diverged_at=np.array([450, 450])), {}, "1,000 samples.*diverged"),
        (result_of(lost), {}, "not measured"),
    ]:
        with pytest.raises(ValueError, match=words):
            result.fit_power_law(**{"first": 1, "last": 10**4} | arguments)


def test_the_loss_that_is_fitted_by_default_is_not_the_training_loss():
    task = hf.Teacher(6, [[0, 1]], rng=0)

    def trained(data, **tests):
        net = hf.TwoLayerNet(6, 4, rng=0)
        return hf.train(net, data, steps=99, lr=0.1, test_size=9, rng=0, **tests)

    result = trained(hf.FixedSet(task, 5))
    fit = result.fit_power_law(1, 99)
    assert (
        fit == result.fit_power_law(1, 99, test="test") != result.fit_power_law(1, 99, test="train")
    )
    with pytest.raises(ValueError, match="test must name"):
        trained(task, tests={"a": task, "b": task}).fit_power_law(1, 99)
