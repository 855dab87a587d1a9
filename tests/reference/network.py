"""The two-layer network and SGD, one batch at a time."""

import numpy as np
from numpy.polynomial import HermiteE
from scipy.special import erf, expit, log_softmax, ndtr, softmax

import hermfast as hf
from tests.reference import formulas


def _density(h):
    return np.exp(-(h**2) / 2) / np.sqrt(2 * np.pi)


ACTIVATIONS = {
    "relu": (lambda h: np.maximum(h, 0), lambda h: (h > 0) * 1.0),
    "erf": (erf, lambda h: 2 / np.sqrt(np.pi) * np.exp(-(h**2))),
    "tanh": (np.tanh, lambda h: 1 - np.tanh(h) ** 2),
    "linear": (lambda h: h, np.ones_like),
    "square": (np.square, lambda h: 2 * h),
    "sigmoid": (expit, lambda h: expit(h) * expit(-h)),
    "softplus": (lambda h: np.logaddexp(0, h), expit),
    "gelu": (lambda h: h * ndtr(h), lambda h: ndtr(h) + h * _density(h)),
    "scaled-erf": (lambda h: 2 * ndtr(h) - 1, lambda h: 2 * _density(h)),
}

# Each row's loss, and its gradient in f. With several outputs, y is one-hot.
LOSSES = {
    "squared": (lambda f, y: (f - y) ** 2, lambda f, y: 2 * (f - y)),
    "logistic": (lambda f, y: np.log1p(np.exp(-y * f)), lambda f, y: -y / (1 + np.exp(y * f))),
    "hinge": (lambda f, y: np.clip(1 - y * f, 0, None), lambda f, y: -y * (y * f < 1)),
    "correlation": (lambda f, y: 1 - y * f, lambda f, y: -y),
    "cross-entropy": (lambda f, y: -y * log_softmax(f, 1), lambda f, y: softmax(f, 1) - y),
}


def on_host(array):
    return array.get() if hasattr(array, "get") else array


class Network:
    def __init__(self, net, loss="squared"):
        self.weights = {name: np.array(on_host(getattr(net, name)), float) for name in "Wbac"}
        scales = {"mean-field": 1 / net.width, "ntk": net.width**-0.5}
        self.scale = scales.get(net.parametrization, 1)
        self.trained = "Wbac" if net.parametrization == "torch" else "Wba"
        if isinstance(net.activation, str):
            self.value, self.slope = (ACTIVATIONS | formulas.ACTIVATIONS)[net.activation]
        else:
            self.value = HermiteE(net.activation)
            self.slope = self.value.deriv()
        self.row_loss, self.loss_slope = (LOSSES | formulas.LOSSES)[loss]
        self.outputs = net.outputs

    def predict(self, x):
        W, b, a, c = self.weights.values()
        return self.scale * self.value(x @ W.T + b) @ a.T + c

    def targets(self, y):
        return y if self.outputs is None else np.eye(self.outputs)[y.astype(int)]

    def loss(self, x, y):
        return np.sum(self.row_loss(self.predict(x), self.targets(y))) / len(x)

    def gradients(self, x, y):
        W, b, a, _ = self.weights.values()
        h = x @ W.T + b
        output = self.loss_slope(self.predict(x), self.targets(y)) / len(x)
        backward = np.outer(output, a) if self.outputs is None else output @ a
        hidden = self.scale * backward * self.slope(h)
        return {
            "W": hidden.T @ x,
            "b": hidden.sum(axis=0),
            "a": self.scale * output.T @ self.value(h),
            "c": output.sum(axis=0),
        }

    def fit(self, x, y, lr, batch_size=1, optimizer=None, schedule=None, first_step=0):
        optimizer = optimizer or hf.SGD()
        step_of = _adam_step if isinstance(optimizer, hf.Adam) else _sgd_step
        memories = {name: {} for name in self.trained}
        lengths = np.linalg.norm(self.weights["W"], axis=1, keepdims=True)
        trained = [name for name in self.trained if not isinstance(lr, dict) or lr.get(name)]
        total = 0.0
        for step, row in enumerate(range(0, len(x), batch_size), first_step):
            gradients = self.gradients(x[row : row + batch_size], y[row : row + batch_size])
            norm = np.sqrt(sum(np.sum(gradients[name] ** 2) for name in trained))
            total += norm**2
            gain = _gain(optimizer, norm, total)
            for name in self.trained:
                rate = lr.get(name, 0) if isinstance(lr, dict) else lr
                factor = schedule.get(name) if isinstance(schedule, dict) else schedule
                rate *= factor(np.array([step]))[0] if factor else 1
                weights = self.weights[name]
                decay = optimizer.weight_decay
                decay = (decay.get(name, 0) if isinstance(decay, dict) else decay) * weights
                weights -= rate * step_of(optimizer, memories[name], decay, gain * gradients[name])
            if getattr(optimizer, "spherical", False):
                W = self.weights["W"]
                W *= lengths / np.linalg.norm(W, axis=1, keepdims=True)
        return self

    def assert_matches(self, net, tolerance):
        for name, expected in self.weights.items():
            assert np.isfinite(expected).all()
            np.testing.assert_allclose(
                on_host(getattr(net, name)), expected, rtol=tolerance, atol=tolerance, err_msg=name
            )


def _gain(optimizer, norm, total):
    """What multiplies the gradient."""
    clip = getattr(optimizer, "clip", None)
    rescale = getattr(optimizer, "rescale", None)
    gain = min(1, clip / (norm + 1e-6)) if clip else 1
    if rescale:
        gain *= eval(rescale, {"norm": norm, "total": total, "sqrt": np.sqrt})
    return gain


def _sgd_step(optimizer, memory, decay, gradient):
    gradient = gradient + decay
    memory["v"] = optimizer.momentum * memory.get("v", 0) + gradient
    return gradient + optimizer.momentum * memory["v"] if optimizer.nesterov else memory["v"]


def _adam_step(optimizer, memory, decay, gradient):
    if not optimizer.decoupled:
        gradient = gradient + decay
    first, second = optimizer.betas
    memory["t"] = memory.get("t", 0) + 1
    memory["m"] = first * memory.get("m", 0) + (1 - first) * gradient
    memory["v"] = second * memory.get("v", 0) + (1 - second) * gradient**2
    mean = memory["m"] / (1 - first ** memory["t"])
    mean_square = memory["v"] / (1 - second ** memory["t"])
    step = mean / (np.sqrt(mean_square) + optimizer.eps)
    return step + decay if optimizer.decoupled else step


def problem(dim, width, rows, seed=0, **options):
    """A network with biases, and data that its dtype holds exactly."""
    rng = np.random.default_rng(seed)
    net = hf.TwoLayerNet(dim, width, rng=seed, **options)
    net.b = rng.normal(size=width) / 3
    x, y = rng.normal(size=(rows, dim)), rng.normal(size=rows)
    return net, x.astype(net.dtype).astype(float), y.astype(net.dtype).astype(float)
