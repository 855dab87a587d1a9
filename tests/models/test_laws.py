"""StudentT and Independent, against SciPy."""

import pickle

import numpy as np
import pytest
from scipy import stats

import hermfast as hf

KEY = hf.Key.from_rng(0)
LAWS = {
    "t": stats.t(3, scale=0.1),
    "gamma": stats.gamma(2, 1, 0.5),
    "half-infinite": stats.truncnorm(0, np.inf),
    "poisson": stats.poisson(3, loc=0.5),
    "listed": stats.rv_discrete(values=([-1.5, 2], [0.25, 0.75])),
    "by column": stats.laplace(scale=[1, 2, 3]),
    "bare": stats.logistic,
}
MODELS = {"StudentT": hf.StudentT(3, 2.5)} | {k: hf.Independent(v, 3) for k, v in LAWS.items()}


def uniforms(key, shape, start=0):
    out = np.empty(shape)
    key.fill_uniform(out, start)
    return out


@pytest.mark.parametrize("name", LAWS)
def test_a_value_is_the_quantile_of_a_float64_uniform(name, dtype):
    expected = LAWS[name].ppf(uniforms(KEY.substream(9), (50, 3), 2**40))
    found = MODELS[name].sample(50, rng=KEY, start=2**40, dtype=dtype)
    np.testing.assert_array_equal(found, expected.astype(dtype))


def test_a_row_of_student_t_is_normals_over_one_chi():
    z = hf.Gaussian(dim=3).sample(50, rng=KEY, start=7, dtype=float)
    squares = stats.chi2(2.5).ppf(uniforms(KEY.substream(8), (50, 1), 7))
    found = MODELS["StudentT"].sample(50, rng=KEY, start=7, dtype=float)
    np.testing.assert_allclose(found, z / np.sqrt(squares / 2.5), rtol=1e-13)


@pytest.mark.parametrize("df", [0.7, 3, 1e9])
def test_student_t_has_scipys_law(df):
    model = hf.StudentT(4, df)
    x = model.sample(20_000, rng=0, dtype=float)
    assert stats.kstest(x @ [0.6, 0, 0.8, 0], stats.t(df).cdf).pvalue > 1e-3
    assert stats.kstest((x * x).mean(axis=1), stats.f(4, df).cdf).pvalue > 1e-3
    law = stats.multivariate_t(np.zeros(4), df=df) if df < 9 else stats.multivariate_normal([0] * 4)
    np.testing.assert_allclose(model.logpdf(x[:50]), law.logpdf(x[:50]), rtol=1e-7)


@pytest.mark.parametrize("name", ["StudentT", "t", "poisson"])
def test_rows_depend_on_no_tile_or_thread(name, dtype):
    model = MODELS[name]
    whole = model.sample(40_000, rng=0, dtype=dtype, threads=2)
    for start, rows in ((0, 1), (1, 0), (5, 17), (39_000, 1000)):
        part = model.sample(rows, rng=0, start=start, dtype=dtype, threads=1)
        np.testing.assert_array_equal(part, whole[start : start + rows])


@pytest.mark.parametrize("df", [6.5, 1e9])
def test_the_cumulants_of_student_t(df):
    model = hf.StudentT(2, df)
    variance = 25 * df / (df - 2)
    sixth = 240 / ((df - 4) * (df - 6)) * variance**3
    expected = [0, variance, 0, 6 / (df - 4) * variance**2, 0, sixth]
    np.testing.assert_allclose(model.cumulants(6, [3, 4]), expected, rtol=1e-12)
    np.testing.assert_allclose(model.cov(), np.eye(2) * stats.t(df).var())
    assert model.mean().tolist() == [0, 0]


def test_the_statistics_of_independent_columns():
    shapes = np.array([1.0, 2, 3])
    law = stats.gamma(shapes, scale=0.5)
    model = hf.Independent(law, 3)
    w = np.array([1, -2, 0.5])
    expected = [factor * shapes @ (w / 2) ** n for n, factor in enumerate([1, 1, 2, 6], 1)]
    np.testing.assert_allclose(model.cumulants(4, w), expected)
    np.testing.assert_allclose(model.gaussian_equivalent().mean(), shapes / 2)
    np.testing.assert_allclose(model.gaussian_equivalent().cov(), np.diag(shapes / 4))
    rows = [[1, 2, 3], [1, -1, 1]]
    np.testing.assert_allclose(model.logpdf(rows), law.logpdf(rows).sum(axis=1))
    np.testing.assert_allclose(MODELS["poisson"].cumulants(4, [1, 0, 0]), [3.5, 3, 3, 3])
    with pytest.raises(NotImplementedError, match="above order 4"):
        model.cumulants(5, w)
    with pytest.raises(NotImplementedError, match="discrete"):
        MODELS["poisson"].logpdf(rows)


@pytest.mark.parametrize(
    ("model", "order"),
    [
        *((hf.StudentT(1, df), df) for df in (1, 2, 4)),
        *((hf.Independent(stats.t(df), 1), df) for df in (1, 2, 4)),
        (hf.Independent(stats.zipf(2.5), 1), 2),
        (hf.Independent(stats.invweibull(0.4), 1), 1),  # SciPy gives its mean as 2.36
    ],
)
def test_a_moment_that_does_not_exist_is_refused(model, order):
    if order > 1:
        assert np.isfinite(model.cumulants(order - 1, [1])).all()
    asked = {1: model.mean, 2: model.gaussian_equivalent, 4: lambda: model.cumulants(4, [1])}
    with pytest.raises(ValueError, match=f"moment of order {order}"):
        asked[order]()


@pytest.mark.parametrize("heavy", [hf.StudentT(2, 4), hf.Independent(stats.t(4), 2)])
def test_no_measurement_estimates_a_cumulant_that_does_not_exist(heavy):
    task = hf.Classification(hf.Gaussian(dim=2), heavy)
    with pytest.raises(ValueError, match="moment of order 4"):
        hf.measure.cumulant_use(task)(hf.TwoLayerNet(2, 2, rng=0), 0, 0)


@pytest.mark.parametrize("model", [hf.StudentT(1, 0.1), hf.Independent(stats.pareto(0.1), 1)])
def test_a_rare_overflow_is_refused(model):
    assert np.isfinite(model.sample(100_000, rng=0, dtype=float)).all()
    with pytest.raises(ValueError, match="float64"):
        model.fill(np.empty((100_000, 1), np.float32), KEY, 0)


def test_float32_is_refused_if_it_would_round_the_law_away():
    with pytest.raises(ValueError, match="float32 cannot hold"):
        hf.Independent(stats.cauchy(1.7e9), 2).sample(1, rng=0)


@pytest.mark.parametrize("name", MODELS)
def test_saving_and_pickling(name, tmp_path):
    model = MODELS[name]
    hf.save(tmp_path / "model.npz", model)
    for again in (hf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert repr(again) == repr(model)
        np.testing.assert_array_equal(again.sample(9, rng=0), model.sample(9, rng=0))


class Own(stats.rv_continuous):
    def _cdf(self, x):
        return x


@pytest.mark.parametrize(
    ("distribution", "error", "cause"),
    [
        ("laplase", ValueError, "did you mean 'laplace'"),
        ("kstest", ValueError, "unknown name"),
        ("t(3)", ValueError, "unknown name"),
        ({"df": 3}, ValueError, "unknown name"),
        (stats.t, ValueError, "value for df"),
        ({"name": "t", "df": 3, "sigma": 1}, ValueError, "sigma"),
        ({"name": "poisson", "mu": 3, "scale": 2}, ValueError, "scale"),
        ({"name": "t", "df": "3"}, TypeError, "df"),
        (stats.t(-1), ValueError, "out of range"),
        (stats.norm(np.nan), ValueError, "out of range"),
        (stats.norm([1, 2]), ValueError, "shape"),
        (stats.levy_stable(1.5, 0), ValueError, "tails"),
        (Own(a=0, b=1, name="uniform"), TypeError, "fill_uniform"),
        (stats.multivariate_t([0, 0, 0]), TypeError, "distribution"),
        (3, TypeError, "distribution"),
    ],
)
def test_a_bad_distribution(distribution, error, cause):
    with pytest.raises(error, match=cause):
        hf.Independent(distribution, 3)


@pytest.mark.parametrize(
    ("dim", "df", "cause"), [(0, 3, "dim"), (2, 0, "df"), (2, np.inf, "df"), (2, np.nan, "df")]
)
def test_a_bad_student_t(dim, df, cause):
    with pytest.raises(ValueError, match=cause):
        hf.StudentT(dim, df)
