import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import hermfast as hf
from hermfast.io.readers.fashion import DEBIAN_FOLDER
from tests.reference.network import ACTIVATIONS, Network, problem

PARAMETRIZATIONS = ["mean-field", "ntk", "torch"]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("parametrization", PARAMETRIZATIONS)
def test_reference_gradients_match_finite_differences(activation, parametrization):
    net, x, y = problem(3, 4, 5, activation=activation, parametrization=parametrization)
    reference = Network(net)
    for name, gradient in reference.gradients(x, y).items():
        weights = reference.weights[name]
        for index in np.ndindex(weights.shape):
            weights[index] += 1e-6
            above = reference.loss(x, y)
            weights[index] -= 2e-6
            below = reference.loss(x, y)
            weights[index] += 1e-6
            assert gradient[index] == pytest.approx((above - below) / 2e-6, abs=1e-8)


@settings(max_examples=300)
@given(
    shape=st.tuples(
        st.integers(1, 70) | st.integers(1, 300), st.integers(1, 100), st.integers(0, 130)
    ),
    batch_size=st.one_of(st.just(1), st.integers(1, 13), st.integers(1, 140)),
    # Each takes long to compile. Only ReLU has loops of its own, and softplus is not 0 at 0.
    activation=st.sampled_from(["relu", "softplus"]),
    parametrization=st.sampled_from(PARAMETRIZATIONS),
    shares=st.tuples(*[st.sampled_from([1.0, 0.3, 0.0])] * 4),
    precision=st.sampled_from([(np.float32, 1e-5), (np.float64, 1e-13)]),
)
@pytest.mark.filterwarnings("ignore:lr gives c a rate")  # on purpose: such a c must stay put
def test_kernels_match_the_reference(
    shape, batch_size, activation, parametrization, shares, precision
):
    dtype, tolerance = precision
    net, x, y = problem(*shape, activation=activation, parametrization=parametrization, dtype=dtype)
    rate = 0.2 / (net.dim + net.width * net.scale**2 + 3)
    lr = {name: rate * share for name, share in zip("Wbac", shares, strict=True)}
    reference = Network(net).fit(x, y, lr, batch_size)
    reference.assert_matches(net.partial_fit(x, y, lr=lr, batch_size=batch_size), tolerance)
    np.testing.assert_allclose(net.predict(x), Network(net).predict(x), atol=tolerance)


@pytest.mark.parametrize(
    ("dim", "width", "batch_size"),
    [(128, 512, 1), (784, 512, 1), (128, 512, 256), (1, 1, 1), (3000, 5, 7), (700, 150, 40)],
)
def test_long_runs_across_tiles(dim, width, batch_size):
    net, x, y = problem(dim, width, 2500, dtype=np.float64)
    lr = min(0.1, 0.1 * width / dim, 0.02 * width)
    reference = Network(net).fit(x, y, lr, batch_size)
    reference.assert_matches(net.partial_fit(x, y, lr=lr, batch_size=batch_size), 1e-10)
    np.testing.assert_allclose(net.predict(x), reference.predict(x), atol=1e-10)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("width", range(1, 10))
def test_narrow_networks_match_the_reference_however_the_rows_are_split(width, activation, dtype):
    net, x, y = problem(
        5 * width + 7, width, 96, activation=activation, parametrization="torch", dtype=dtype
    )
    split, reference = net.copy(), Network(net).fit(x, y, 0.005)
    reference.assert_matches(
        net.partial_fit(x, y, lr=0.005), 2e-5 if dtype == np.float32 else 1e-12
    )
    split.partial_fit(x[:32], y[:32], lr=0.005).partial_fit(x[32:], y[32:], lr=0.005)
    np.testing.assert_array_equal(split.W, net.W)


@pytest.mark.parametrize("bias", [-9, -1, 0, 1, 9])
@pytest.mark.parametrize("dim", [128, 200])
def test_any_share_of_active_units(bias, dim, dtype):
    net, x, y = problem(dim, 50, 100, dtype=dtype)
    net.b += bias
    reference = Network(net).fit(x, y, 0.02)
    reference.assert_matches(net.partial_fit(x, y, lr=0.02), 200 * np.finfo(dtype).eps)


def test_frozen_parameters_keep_every_bit():
    net, x, y = problem(5, 9, 60, parametrization="torch")
    before, weights = net.copy(), net.a
    net.partial_fit(x, y, lr={"a": 0.01, "b": 0})
    assert net.a is weights
    assert [np.array_equal(getattr(net, n), getattr(before, n)) for n in "Wbac"] == [1, 1, 0, 1]


@pytest.mark.parametrize(("parametrization", "scale"), [("mean-field", 1 / 900), ("ntk", 1 / 30)])
def test_gaussian_starts(parametrization, scale):
    net = hf.TwoLayerNet(25, 900, parametrization=parametrization, rng=0)
    assert (net.scale, net.c, net.b.any()) == (pytest.approx(scale), 0, False)
    assert stats.kstest(5 * net.W.ravel(), "norm").pvalue > 1e-3
    assert stats.kstest(net.a, "norm").pvalue > 1e-3


def test_torch_start():
    net = hf.TwoLayerNet(25, 900, parametrization="torch", rng=0)
    assert 0 < abs(net.c) < 1 / 30
    for scaled in (5 * net.W.ravel(), 5 * net.b, 30 * net.a):
        assert stats.kstest(scaled, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_any_layout(layout):
    rng = np.random.default_rng(0)
    x, y = (
        rng.integers(-2, 3, (30, 4)).astype(np.float32),
        rng.integers(-1, 2, 30).astype(np.float32),
    )
    given_x, given_y = layout(x), layout(y)
    net = hf.TwoLayerNet(4, 7, rng=0).partial_fit(given_x, given_y, lr=0.1)
    expected = hf.TwoLayerNet(4, 7, rng=0).partial_fit(x.copy(), y.copy(), lr=0.1).predict(x.copy())
    np.testing.assert_array_equal(net.predict(given_x), expected)
    np.testing.assert_array_equal(given_x, x)


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
@pytest.mark.parametrize("name", ["x", "y"])
def test_bad_row_is_named_and_changes_nothing(name, bad):
    net, x, y = problem(300, 4, 3000)
    before = net.copy()
    {"x": x[:, 17], "y": y}[name][2900] = bad
    with pytest.raises(ValueError, match=f"{name} must be finite in float32, got .* at row 2900"):
        net.partial_fit(x, y, lr=1e-3)
    Network(before).assert_matches(net, 0)


def test_divergence_is_reported_at_the_references_step():
    net, x, y = problem(8, 16, 500, parametrization="torch", activation="tanh", dtype=np.float64)
    reference, step = Network(net), 0
    with np.errstate(over="ignore"):
        while np.isfinite(reference.loss(x[step : step + 1], y[step : step + 1])):
            reference.fit(x[step : step + 1], y[step : step + 1], {"a": 10, "c": 10})
            step += 1
    with pytest.warns(hf.DivergenceWarning, match=f"diverged at step {step};"):
        net.partial_fit(x, y, lr={"a": 10, "c": 10})
    assert np.isnan(net.predict(x)).all()
    with pytest.raises(ValueError, match="weights must be finite"):
        net.partial_fit(x, y, lr=0.1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 kernels flush denormals")
def test_denormal_weights_count_as_zero_inside_kernels_only():
    net = hf.TwoLayerNet(3, 4, parametrization="ntk", rng=0)
    net.W, net.a = 1e-40, 1e30
    x = np.ones((2, 3))
    assert not net.predict(x).any()
    assert not net.partial_fit(x, [1, 1], lr={"b": 1}).b.any()
    assert np.float32(1e-40) * np.float32(2) > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.predict(np.ones(3)), r"x must have shape \(rows, 3\), got shape \(3,\)"),
        (lambda net: net.predict(np.ones((2, 4))), r"x must have shape \(rows, 3\)"),
        (lambda net: net.predict([[1, 2, np.nan]]), "row 0, column 2"),
        (
            lambda net: net.partial_fit(np.ones((2, 3)), np.ones((2, 1)), lr=1),
            r"\(rows, 1\).*\(rows,\)",
        ),
        (lambda net: net.partial_fit(np.ones((1, 3)), [1], lr=-1), "lr must be at least 0"),
        (lambda net: net.partial_fit(np.ones((1, 3)), [1], lr={"w": 1}), "did you mean 'W'"),
        (lambda net: net.partial_fit(np.ones((1, 3)), [1], lr=1, batch_size=0), "batch_size"),
        (lambda net: setattr(net, "W", np.ones((3, 5))), r"W must have shape \(5, 3\)"),
        (lambda net: hf.TwoLayerNet(3, 0), "width must be at least 1"),
        (lambda net: hf.TwoLayerNet(3, 5, activation="ReLU"), "did you mean 'relu'"),
        (
            lambda net: hf.TwoLayerNet(3, 5, parametrization="meanfield"),
            "did you mean 'mean-field'",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(hf.TwoLayerNet(3, 5))


@pytest.mark.usefixtures("t_shirts")
@pytest.mark.slow
def test_tells_t_shirts_from_trousers():
    script = Path(__file__).parents[2] / "scripts" / "fashion_trousers.py"
    printed = subprocess.check_output([sys.executable, script, DEBIAN_FOLDER], text=True)
    assert float(re.findall(r"test error (.*)%", printed)[-1]) < 3
