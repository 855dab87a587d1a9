"""The compiled operations over their whole range, and the places where slopes go wrong."""

import pickle
import platform

import numba
import numpy as np
import pytest
from scipy import special

from hermfast.formulas.activations import activation_kind, checked_activation, values_and_slopes
from hermfast.formulas.losses import checked_loss
from hermfast_kernels.cpu.intrinsics.pointers import address
from hermfast_kernels.cpu.intrinsics.simd import load, panel_width, store
from hermfast_kernels.scalar import functions

SPECIAL = [0, np.inf, -np.inf, np.nan, 1, -1, 2, -3]


@numba.njit(error_model="numpy")
def _all_functions(x):
    out = np.empty((7, len(x)), x.dtype)
    for i, value in enumerate(x):
        out[0, i] = functions.exp(value)
        out[1, i] = functions.expm1(value)
        out[2, i] = functions.log(value)
        out[3, i] = functions.log1p(value)
        out[4, i] = functions.minus_one_to(value)
        out[5, i] = functions.sin(value)
        out[6, i] = functions.cos(value)
    return out


@np.errstate(all="ignore")
def test_each_function_is_right_to_a_few_last_places_over_its_whole_range(dtype):
    info = np.finfo(dtype)
    sizes = np.exp(np.linspace(np.log(info.smallest_subnormal), np.log(info.max) - 1e-3, 20_000))
    x = np.concatenate([sizes, -sizes, np.linspace(-760, 760, 50_001), SPECIAL]).astype(dtype)
    found = _all_functions(x)
    exact = x.astype(np.longdouble)
    for function, values in zip((np.exp, np.expm1, np.log, np.log1p), found, strict=False):
        expected = function(exact).astype(dtype)
        np.testing.assert_allclose(values, expected, 4 * info.eps, info.smallest_subnormal)
    usual = abs(x) < 1000
    np.testing.assert_array_equal(found[4, usual], np.power(-1.0, x[usual]))
    for function, values in zip((np.sin, np.cos), found[5:], strict=True):
        error = abs(values - function(exact))
        assert (error[usual] < 2 * info.eps).all()
        assert (error <= info.eps * (2 + abs(x)))[np.isfinite(x)].all()
        assert np.array_equal(abs(values) < 1 + 2 * info.eps, np.isfinite(x))


def in_python(text, h):
    """The generated method, without the wait for a compiler."""
    kind = activation_kind(checked_activation(text))
    with np.errstate(all="ignore"):
        return np.transpose([kind.activate(field) for field in np.float32(h)])


@pytest.mark.parametrize(
    ("text", "values", "slopes"),
    [
        ("log(1 + exp(h))", [0, 200], [0, 1]),
        ("log1p(exp(h))", [0, 200], [0, 1]),
        ("log(exp(h) + 2)", [np.log(2), 200], [0, 1]),
        ("log(exp(h) + exp(-h))", [200, 200], [-1, 1]),
        ("log(cosh(h)) + log(2)", [200, 200], [-1, 1]),
        ("h / (1 + exp(-h))", [0, 200], [0, 1]),
        ("exp(h) / (1 + exp(h))", [0, 1], [0, 0]),
        ("(exp(2 * h) - 1) / (exp(2 * h) + 1)", [-1, 1], [0, 0]),
        ("(exp(h) - exp(-h)) / (exp(h) + exp(-h))", [-1, 1], [0, 0]),
        ("log(1 / (1 + exp(-h)))", [-200, 0], [1, 0]),
        ("log(1 - sigmoid(h))", [0, -200], [0, -1]),
        ("1 / cosh(h)", [0, 0], [0, 0]),
        ("where(h > 0, h, exp(h) - 1)", [-1, 200], [0, 1]),
        ("where(h > 0, h * log(h), 0)", [0, 200 * np.log(200)], [0, 1 + np.log(200)]),
        ("where(h < 0, h, sqrt(h))", [-200, 200**0.5], [1, 0.5 / 200**0.5]),
        ("where(abs(h) < 1, h ** 32, h)", [-200, 200], [1, 1]),
        ("min(h ** 64, 1)", [1, 1], [0, 0]),
        ("max(h, 0) ** 0.7", [0, 200**0.7], [0, 0.7 * 200**-0.3]),
    ],
)
def test_no_needless_overflow_and_no_nan_from_the_other_branch(text, values, slopes):
    np.testing.assert_allclose(in_python(text, [-200, 200]), [values, slopes], 1e-6)


@pytest.mark.parametrize(
    "text", ["where(h > 0, h, 0)", "h > 0", "max(0, h)", "min(h, 1)", "sign(h)", "erf(h)"]
)
def test_a_nan_field_stays_nan(text):
    assert np.isnan(in_python(text, [np.nan])[0])


@pytest.mark.parametrize("text", ["f - y * log(f)", "log1p(f - 1)", "sqrt(f)", "f ** 1.7"])
def test_a_loss_that_is_nan_has_no_finite_slope_to_train_on(text):
    kind = checked_loss(text, None).kind
    with np.errstate(all="ignore"):
        inside, outside = (kind.negative_gradient(*np.float64([f, 1])) for f in (0.5, -0.5))
    assert np.isfinite(inside)
    assert np.isnan(outside)


def test_a_slope_at_a_kink_is_that_of_the_built_in():
    for text in ("max(h, 0)", "max(0, h)", "abs(h)", "sqrt(abs(h))"):
        assert in_python(text, [0])[1] == 0
    assert in_python("max(h, 0.25 * h)", [0])[1] == 0.25


def test_a_smooth_function_that_is_written_with_kinks_has_its_slope_at_zero():
    assert in_python("max(h, 0) + log1p(exp(-abs(h)))", [0])[1] == 0.5
    assert in_python("sign(h) * log1p(abs(h))", [0])[1] == 1


def test_another_process_can_unpickle_a_formulas_class(python):
    """As Numba does with the cache of a user's own function, which takes an embedded trainer."""
    kind = activation_kind("max(h, 0.5 * h)")
    for pickled in (pickle.dumps(kind), numba.core.serialize.dumps(kind)):
        assert (
            python(f"import pickle; print(pickle.loads({pickled}).activate(-1.0))") == "(-0.5, 0.5)"
        )


def test_the_compiled_slope_of_a_branch_that_is_not_taken():
    h = np.linspace(-200, 200, 101)
    text = checked_activation("where(h > 0, h * log(h), 0) + log(1 + exp(h))")
    values, slopes = values_and_slopes(text, h, np.float32)
    positive = np.maximum(h, 0)
    np.testing.assert_allclose(values, special.xlogy(positive, h) + np.logaddexp(0, h), 1e-6, 1e-9)
    expected = special.xlogy(h > 0, np.e * h) + special.expit(h)
    np.testing.assert_allclose(slopes, expected, 1e-6, 1e-9)


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("(f - y) ** 2", "squared"),
        (lambda f, y: 4 * np.mean((f - y) ** 2), "squared"),
        (lambda f, y: np.log(np.sum(np.exp(f))) - y @ f, "cross-entropy"),
        ("-y * log(exp(f) / sum(exp(f)))", "cross-entropy"),
    ],
)
def test_a_loss_of_several_outputs_gets_them_all_and_a_one_hot_label(formula, name):
    rng = np.random.default_rng(0)
    f = rng.normal(size=(30, 4)) * np.geomspace(0.1, 1000, 30)[:, None]
    y = rng.integers(4, size=30).astype(float)
    own = checked_loss(formula, 4)
    built_in = checked_loss(name, 4)
    np.testing.assert_allclose(own.values(f, y), built_in.values(f, y), 1e-12, 1e-12)
    expected = built_in.negative_gradients(f, y)
    np.testing.assert_allclose(own.negative_gradients(f, y), expected, 1e-12, 1e-12)


def test_formulas_that_differ_only_in_numbers_share_their_kernels():
    gentle, steep = (activation_kind(f"max(h, {slope} * h)") for slope in (0.1, 0.3))
    assert type(gentle) is type(steep)
    assert type(gentle) is not type(activation_kind("min(h, 0.1 * h)"))
    assert [gentle.activate(-1.0), steep.activate(-1.0)] == [(-0.1, 0.1), (-0.3, 0.3)]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86-64's instructions")
def test_a_rules_functions_are_vectorised():
    @numba.njit(error_model="numpy")
    def on_a_vector(x):
        store(address(x), 0, functions.tanh(load(address(x), 0)))

    x = np.linspace(-3, 3, panel_width(np.float32), dtype=np.float32)
    expected = np.tanh(x)
    on_a_vector(x)
    np.testing.assert_allclose(x, expected, 1e-6)
    (code,) = on_a_vector.inspect_asm().values()
    assert "divps" in code
    assert "divss" not in code
