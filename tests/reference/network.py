"""The two-layer network and SGD, one batch at a time."""

import numpy as np
from scipy.special import erf

import hermfast as hf

ACTIVATIONS = {
    "relu": (lambda h: np.maximum(h, 0), lambda h: (h > 0) * 1.0),
    "erf": (erf, lambda h: 2 / np.sqrt(np.pi) * np.exp(-(h**2))),
    "tanh": (np.tanh, lambda h: 1 - np.tanh(h) ** 2),
}


def on_host(array):
    return array.get() if hasattr(array, "get") else array


class Network:
    def __init__(self, net):
        self.weights = {name: np.array(on_host(getattr(net, name)), float) for name in "Wbac"}
        self.scale = {"mean-field": 1 / net.width, "ntk": net.width**-0.5, "torch": 1}[
            net.parametrization
        ]
        self.trained = "Wbac" if net.parametrization == "torch" else "Wba"
        self.value, self.slope = ACTIVATIONS[net.activation]

    def predict(self, x):
        W, b, a, c = self.weights.values()
        return self.scale * self.value(x @ W.T + b) @ a + c

    def loss(self, x, y):
        return np.mean((self.predict(x) - y) ** 2)

    def gradients(self, x, y):
        W, b, a, _ = self.weights.values()
        h = x @ W.T + b
        output = 2 * (self.predict(x) - y) / len(x)
        hidden = self.scale * np.outer(output, a) * self.slope(h)
        return {
            "W": hidden.T @ x,
            "b": hidden.sum(axis=0),
            "a": self.scale * output @ self.value(h),
            "c": output.sum(),
        }

    def fit(self, x, y, lr, batch_size=1):
        for row in range(0, len(x), batch_size):
            gradients = self.gradients(x[row : row + batch_size], y[row : row + batch_size])
            for name in self.trained:
                self.weights[name] -= (lr.get(name, 0) if isinstance(lr, dict) else lr) * gradients[
                    name
                ]
        return self

    def assert_matches(self, net, tolerance):
        for name, expected in self.weights.items():
            assert np.isfinite(expected).all()
            np.testing.assert_allclose(
                on_host(getattr(net, name)), expected, rtol=tolerance, atol=tolerance, err_msg=name
            )


def problem(dim, width, rows, seed=0, **options):
    """A network with biases, and data that its dtype holds exactly."""
    rng = np.random.default_rng(seed)
    net = hf.TwoLayerNet(dim, width, rng=seed, **options)
    net.b = rng.normal(size=width) / 3
    x, y = rng.normal(size=(rows, dim)), rng.normal(size=rows)
    return net, x.astype(net.dtype).astype(float), y.astype(net.dtype).astype(float)
