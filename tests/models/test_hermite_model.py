import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hermfast as hf
from tests.reference import models, stream


@st.composite
def descriptions(draw, most_latents=40, most_units=40):
    """(latents, dim, arguments), with each matrix absent, diagonal or dense."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    kinds = {
        name: draw(st.sampled_from(["absent", "diagonal", "dense"]))
        for name in ("F", "W", "latent_cov")
    }
    latents = draw(st.integers(1, most_latents))
    units = draw(st.integers(1, most_units)) if kinds["F"] == "dense" else latents
    dim = draw(st.integers(1, most_units)) if kinds["W"] == "dense" else units
    arguments = models.random_arguments(rng, latents, units, dim, draw(st.integers(0, 5)))
    for name, kind in kinds.items():
        if kind == "diagonal":
            arguments[name] = np.diag(np.diag(arguments[name]))
        elif kind == "absent":
            del arguments[name]
    for name in draw(st.sets(st.sampled_from(["b", "latent_mean"]))):
        del arguments[name]
    if draw(st.booleans()):
        arguments["coef"] = arguments["coef"][0]
    return latents, dim, arguments


@given(descriptions(), st.integers(0, 60), st.integers(0, 2**40))
def test_samples_follow_the_definition(description, rows, start):
    latents, dim, arguments = description
    model, key = hf.HermiteModel(dim=dim, **arguments), hf.Key(11, 2)
    expected = models.transform(stream.normals(key, rows, latents, start), **arguments)
    for dtype in (np.float32, np.float64):
        got = model.sample(rows, rng=key, start=start, dtype=dtype)
        assert got.dtype == dtype
        tolerance = 200 * np.finfo(dtype).eps * np.abs(expected).max(initial=1)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance)


@given(descriptions(most_units=150, most_latents=150), st.integers(0, 100), st.booleans())
def test_rows_do_not_depend_on_how_they_are_asked_for(description, cut, equivalent):
    _, dim, arguments = description
    model, key = hf.HermiteModel(dim=dim, **arguments), hf.Key(1)
    model = model.gaussian_equivalent() if equivalent else model
    whole = model.sample(100, rng=key)
    np.testing.assert_array_equal(model.sample(cut, rng=key), whole[:cut])
    np.testing.assert_array_equal(model.sample(100 - cut, rng=key, start=cut), whole[cut:])
    where, x = np.random.default_rng(cut).random(100) < cut / 100, np.full_like(whole, 7)
    model.fill_where(x, key, 0, where)
    np.testing.assert_array_equal(x, np.where(where[:, None], whole, 7))


@pytest.mark.parametrize("mixed", [False, True])
def test_threads_give_the_same_rows(mixed):
    F = np.random.default_rng(0).normal(size=(33, 70)) / 8 if mixed else None
    model = hf.HermiteModel([0, 1, 0.2], dim=33, F=F)
    one, two = (model.sample(100_001, rng=0, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)


@given(descriptions(most_latents=3, most_units=4))
def test_exact_moments_match_quadrature(description):
    latents, dim, arguments = description
    model = hf.HermiteModel(dim=dim, **arguments)
    mean, cov = models.moments(latents, **arguments)
    for source in (model, model.gaussian_equivalent()):
        np.testing.assert_allclose(source.mean(), mean, rtol=1e-9, atol=1e-11)
        np.testing.assert_allclose(source.cov(), cov, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("absent", [(), ("F", "latent_cov"), ("F", "latent_cov", "W")])
@pytest.mark.parametrize("equivalent", [False, True])
def test_sample_moments_agree_with_exact_ones(absent, equivalent):
    sizes = (4, 4, 4) if absent else (2, 5, 6)
    arguments = models.random_arguments(np.random.default_rng(0), *sizes, degree=3)
    model = hf.HermiteModel(**{k: v for k, v in arguments.items() if k not in absent})
    source = model.gaussian_equivalent() if equivalent else model
    x = source.sample(400_000, rng=0) - model.mean()
    for values, expected in ((x, 0), (x[:, :, None] * x[:, None, :], model.cov())):
        assert (
            np.abs(values.mean(axis=0) - expected) < 4.5 * values.std(axis=0) / len(x) ** 0.5
        ).all()
    kurtosis = (x**4).mean(axis=0) / (x**2).mean(axis=0) ** 2 - 3
    assert (np.abs(kurtosis).max() < 4.5 * np.sqrt(24 / len(x))) == equivalent


@pytest.mark.parametrize("F", [None, [[0.8, 0.6], [0.0, 1.0], [1.0, 0.0]]])
@pytest.mark.parametrize("slope", [1, -1])
def test_equivalent_keeps_the_latents(F, slope):
    model = hf.HermiteModel([0, slope, 0.1, 0.05], dim=3, F=F)
    x, gaussian = model.sample(5000, rng=0), model.gaussian_equivalent().sample(5000, rng=0)
    assert isinstance(model.gaussian_equivalent(), hf.Gaussian)
    assert (np.corrcoef(x.T, gaussian.T).diagonal(3) > 0.95).all()


def test_a_gaussian_model_is_its_own_equivalent():
    model = hf.HermiteModel([0.4, 0.5, 0, 0], dim=3)
    assert model.gaussian_equivalent() is model


def test_a_unit_without_variance():
    model = hf.HermiteModel([0, 1, 1], F=[[0, 0], [1, 1]], b=2)
    assert (model.mean()[0], model.cov()[0, 0]) == (5, 0)
    assert (model.gaussian_equivalent().sample(9, rng=0)[:, 0] == 5).all()


def test_high_degree_survives_float32():
    model = hf.HermiteModel(hf.hermite.expand("tanh", 101), dim=3)
    expected = np.tanh(hf.Gaussian(dim=3).sample(300, rng=0))
    np.testing.assert_allclose(model.sample(300, rng=0), expected, atol=2e-5)


def test_arguments_are_copied_from_any_layout(layout):
    arguments = {"coef": np.array([1.0, 2, 1]), "F": np.array([[1.0, 2], [0, 1], [3, 1]])}
    model = hf.HermiteModel(**{name: layout(value) for name, value in arguments.items()})
    expected = hf.HermiteModel(**arguments).sample(5, rng=0)
    arguments["F"][:] = 0
    np.testing.assert_array_equal(model.sample(5, rng=0), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).sample(5, rng=0), expected)


def test_a_model_cannot_be_changed():
    model = hf.HermiteModel([0, 1], dim=2)
    with pytest.raises(AttributeError, match="build a new one"):
        model.coef = [0, 2]
    with pytest.raises(ValueError, match="read-only"):
        model.coef[1] = 2
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(model)).coef[1] = 2


def test_a_subclass_that_changes_its_rows_gets_its_own_equivalent():
    class Shifted(hf.HermiteModel):
        def fill(self, x, key, start):
            super().fill(x, key, start)
            x += 10

        def mean(self):
            return super().mean() + 10

        def cov(self):
            return super().cov()

    x = Shifted([0, 1, 0.2], dim=2).gaussian_equivalent().sample(10_000, rng=0)
    assert x.mean() == pytest.approx(10, abs=0.05)


def test_sampling_into_an_array(dtype):
    model, out = hf.HermiteModel([0, 1, 1], dim=2), np.empty((5, 2), dtype)
    assert model.sample(5, rng=0, out=out) is out
    np.testing.assert_array_equal(out, model.sample(5, rng=0, dtype=dtype))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": -1}, "n must be at least 0"),
        ({"dtype": int}, "dtype must be float32 or float64"),
        ({"device": "tpu"}, "unknown device"),
        ({"threads": 0}, "threads must be at least 1"),
        ({"out": np.empty((4, 2))}, r"out must have shape \(5, 2\)"),
        ({"out": np.empty((2, 5)).T}, "C-contiguous"),
        ({"out": np.empty((5, 2), ">f8")}, "out must have dtype"),
        ({"out": np.empty((5, 2)), "dtype": np.float32}, "out must have dtype float32"),
    ],
)
def test_bad_sampling_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hf.HermiteModel([0, 1], dim=2).sample(**{"n": 5} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs dim"),
        ({"coef": [], "dim": 2}, "coef must be non-empty"),
        ({"dim": 2, "F": np.ones((3, 2))}, "units: 2 from dim, 3 from F"),
        ({"W": np.ones((3, 2)), "b": [1, 2, 3]}, "units: 3 from b, 2 from W"),
        ({"W": np.ones((3, 2)), "dim": 2}, "dimension: 2 from dim, 3 from W"),
        ({"F": np.ones((3, 2)), "latent_mean": [1, 2, 3]}, "latents: 3 from latent_mean, 2 from F"),
        ({"F": [1, 2]}, r"F .* shape \(units, latents\)"),
        ({"latent_cov": [[1, 2], [2, 1]]}, "latent_cov must be positive semidefinite"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        hf.HermiteModel(**{"coef": [0, 1]} | arguments)
