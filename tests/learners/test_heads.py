"""The heads' steps against plain NumPy, so that other vector widths need no PyTorch."""

import numpy as np
import pytest

import hermfast as hf


def relu(h):
    return np.where(h.real > 0, h, 0)


def mlp(p, x):
    first = relu(x @ p["W"].T + p["b"])
    return relu(relu(first @ p["W2"].T + p["b2"]) @ p["W3"].T + p["b3"]) @ p["a"] + p["c"]


def tied(p, x):
    return p["skip"] * x + relu(x @ p["W"].T + p["b"]) @ p["W"] + p["c"]


def gradient(predict, weights, x, y):
    """By complex steps."""
    found = {}
    for name, values in weights.items():
        nudges = 1e-20j * np.eye(values.size).reshape(-1, *values.shape)
        losses = [np.sum((predict(weights | {name: values + i}, x) - y) ** 2) for i in nudges]
        found[name] = np.imag(losses).reshape(values.shape) / 1e-20 / len(x)
    return found


@pytest.mark.parametrize("batch_size", [1, 6])
@pytest.mark.parametrize("width", [3, 10])
@pytest.mark.parametrize("predict", [mlp, tied])
def test_steps_and_predictions_match_the_reference(predict, width, batch_size):
    x = np.random.default_rng(0).normal(size=(6 * batch_size, 19))
    if predict is mlp:
        net = hf.MLP(19, [width, 21, 5], parametrization="torch", dtype=float, rng=0)
        y = x[:, 0]
    else:
        net = hf.Autoencoder(19, width, activation="relu", tied=True, dtype=float, rng=0)
        y = np.sin(x)
    weights = {name: values.copy() for name, values in net.parameters.items()}
    for rows in np.arange(len(x)).reshape(-1, batch_size):
        for name, slope in gradient(predict, weights, x[rows], y[rows]).items():
            weights[name] -= 0.003 * slope
    net.partial_fit(x, y, lr=dict.fromkeys(weights, 0.003), batch_size=batch_size)
    for name, expected in weights.items():
        np.testing.assert_allclose(net.parameters[name], expected, atol=1e-12, err_msg=name)
    np.testing.assert_allclose(net.predict(x), predict(weights, x), atol=1e-12)
