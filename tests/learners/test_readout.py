import tracemalloc

import numpy as np
import pytest
from scipy.special import erf

import hermfast as hf

X = np.random.default_rng(0).normal(size=(2500, 6))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 3


def relu_features(net, x):
    return net.scale * np.maximum(x @ net.W.T + net.b, 0)


@pytest.mark.parametrize("outputs", [None, 3])
@pytest.mark.parametrize("parametrization", ["torch", "ntk"])
@pytest.mark.parametrize("rows", [12, 2500])
@pytest.mark.parametrize("ridge", [0.01, 1e-13, 0])
def test_it_is_the_least_squares_solution(ridge, rows, parametrization, outputs):
    net = hf.TwoLayerNet(
        6, 20, outputs=outputs, parametrization=parametrization, dtype=float, rng=0
    )
    net.c = 0.5
    net.W[3], net.b[3] = net.W[4], net.b[4]  # so that the least norm has a choice to make
    x = X[:rows]
    y = Y[:rows] if outputs is None else np.arange(rows) % 3
    targets = y[:, None] if outputs is None else np.eye(3)[y]
    features = relu_features(net, x)
    fits_c = parametrization == "torch"
    centre = features.mean(axis=0) if fits_c else np.zeros(20)
    offset = targets.mean(axis=0) if fits_c else 0.5
    left = np.vstack([features - centre, np.sqrt(rows * ridge) * np.eye(20)])
    a = np.linalg.lstsq(left, np.vstack([targets - offset, np.zeros((20, outputs or 1))]))[0]
    assert net.fit_readout(x, y, ridge=ridge) is net
    tolerance = 0.02 if ridge == 1e-13 else 1e-9  # there lstsq itself splits the twins unevenly
    np.testing.assert_allclose(net.a, np.squeeze(a.T), atol=tolerance)
    expected = (features - centre) @ a + offset
    np.testing.assert_allclose(net.predict(x), np.squeeze(expected), atol=1e-9)


def test_the_objectives_gradient_vanishes():
    net = hf.TwoLayerNet(6, 20, parametrization="torch", dtype=float, rng=0)
    residuals = net.fit_readout(X, Y, ridge=0.3).predict(X) - Y
    gradient = residuals @ relu_features(net, X) / len(X) + 0.3 * net.a
    np.testing.assert_allclose([*gradient, residuals.mean()], 0, atol=1e-12)


def test_nearly_dependent_units_are_fitted_in_float64_and_refused_in_float32():
    x = np.linspace(-1, 1, 2000)[:, None]
    y = np.sin(5 * x[:, 0])
    net = hf.TwoLayerNet(1, 40, activation="erf", dtype=float, rng=0).fit_readout(x, y, ridge=0)
    assert np.abs(net.scale * erf(x @ net.W.T) @ net.a - y).max() < 1e-5
    single = hf.TwoLayerNet(1, 40, activation="erf", parametrization="torch", rng=0)
    before = single.a.copy()
    for labels, ridge in ((np.sign(y), 0), (1.7e9 + 10 * y, 0.01)):
        with pytest.raises(ValueError, match="rounding in float32 would spoil"):
            single.fit_readout(x, labels, ridge=ridge)
    np.testing.assert_array_equal(single.a, before)


@pytest.mark.parametrize(("rows", "width"), [(100_000, 64), (20, 6000)])
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_memory_follows_the_smaller_side(rows, width, ridge):
    net = hf.TwoLayerNet(6, width, rng=0).fit_readout(X[:9], Y[:9], ridge=ridge)
    x = np.resize(X, (rows, 6))
    tracemalloc.start()
    net.fit_readout(x, x[:, 0], ridge=ridge)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15e6  # a matrix of all features would take 51 MB, and width² 288 MB


def test_named_classes():
    trees = np.array(["oak", "pine", "yew"])[X[:, :3].argmax(axis=1)]
    net = hf.TwoLayerNet(6, 40, outputs=3, rng=0).fit_readout(X, trees, ridge=1e-9)
    assert np.mean(np.array(net.classes)[net.predict(X).argmax(axis=1)] == trees) > 0.85


@pytest.mark.parametrize(
    ("x", "y", "ridge", "outputs", "message"),
    [
        (X, Y, -1, None, "ridge must be at least 0"),
        (X[:0], Y[:0], 1, None, "at least one row"),
        (X[:, :2], Y, 1, None, r"x must have shape \(rows, 6\)"),
        (X, np.append(Y[1:], np.nan), 1, None, "y must be finite .* row 2499"),
        (X, np.sign(X[:, 0]), 1, 2, "has the label -1"),
        (X * 1e200, Y, 1, None, "too large"),
    ],
)
def test_bad_input_changes_nothing(x, y, ridge, outputs, message):
    net = hf.TwoLayerNet(6, 4, outputs=outputs, rng=0)
    before = net.a.copy()
    with pytest.raises(ValueError, match=message):
        net.fit_readout(x, y, ridge=ridge)
    np.testing.assert_array_equal(net.a, before)
