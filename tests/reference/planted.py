"""Planted models and learners on the sphere, straight from their equations."""

import math

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from scipy import special, stats

from tests.reference import stream

SLOPES = {
    "he4": lambda s: 4 * s**3 - 12 * s,
    "s4": lambda s: 4 * s**3,
    "logcosh": np.tanh,
    "gauss": lambda s: s * np.exp(-s * s / 2),
    "relu": lambda s: 1.0 * (s > 0),
    "erf": lambda s: 2 / np.sqrt(np.pi) * np.exp(-s * s),
    "tanh": lambda s: np.cosh(s) ** -2.0,
}
CURVATURES = {
    "he4": lambda s: 12 * s**2 - 12,
    "s4": lambda s: 12 * s**2,
    "logcosh": lambda s: np.cosh(s) ** -2.0,
    "gauss": lambda s: (1 - s * s) * np.exp(-s * s / 2),
    "erf": lambda s: -4 * s / np.sqrt(np.pi) * np.exp(-s * s),
    "tanh": lambda s: -2 * np.tanh(s) * np.cosh(s) ** -2.0,
}


def latent(name, z):
    if not isinstance(name, str):
        variance = sum(c * c * math.factorial(k) for k, c in enumerate(name) if k)
        return (hermeval(z, name) - name[0]) / np.sqrt(variance)
    law = {"uniform": stats.uniform(-(3**0.5), 12**0.5), "laplace": stats.laplace(0, 0.5**0.5)}
    return np.sign(z) if name == "sign" else law[name].ppf(special.ndtr(z))


def _whitened(snr, v, h, z):
    S = np.eye(len(v)) - snr / (1 + snr + np.sqrt(1 + snr)) * np.outer(v, v)
    return (np.sqrt(snr) * np.outer(h, v) + z) @ S


def spiked(model, key, rows, start=0):
    z, nu = stream.normals(key, rows, model.dim, start), stream.normals(key, rows, 1, start, 8)
    return _whitened(model.snr, model.spike, latent(model.latent, nu[:, 0]), z)


def mixed(model, key, rows, start=0):
    z = stream.normals(key, rows, model.dim, start)
    nu = stream.normals(key, rows, model.rank + 1, start, 8)
    m, *u, e = model.basis
    v = model.alignment * u[0] + np.sqrt(1 - model.alignment**2) * e
    g = np.column_stack([nu[:, 0 if model.correlated else 1], nu[:, 2:]])
    whitened = _whitened(model.cumulant_snr, v, latent(model.latent, nu[:, 0]), z)
    return model.mean_norm * m + np.sqrt(model.cov_snr) * g @ u + whitened


def smoothed_slope(contrast, s, r, dim, smoothing):
    if not smoothing:
        return SLOPES[contrast](s)
    zeta, weights = special.roots_jacobi(32, (dim - 4) / 2, (dim - 4) / 2)
    c = (1 + smoothing**2) ** -0.5
    terms = SLOPES[contrast](c * (s + smoothing * r * zeta)) * (1 - smoothing * zeta * s / r)
    return c * np.average(terms, weights=weights)


def sgd(w, x, y, contrast, lr, smoothing=0):
    """Every w along the way. y is None for ICA."""
    path = [w]
    for t, sample in enumerate(x):
        across = sample - (w @ sample) * w
        slope = smoothed_slope(contrast, w @ sample, np.linalg.norm(across), len(w), smoothing)
        w = w - lr * (1 if y is None else -y[t]) * slope * across
        path.append(w := w / np.linalg.norm(w))
    return np.array(path)


def _chi_square(key, freedom, t, z, u):
    if freedom < 2:
        return freedom * z * z
    d, attempt = freedom / 2 - 1 / 3, 0
    while True:
        v = (1 + z / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(u) < z * z / 2 + d - d * v + d * math.log(v):
            return 2 * d * v
        attempt += 1
        words = [stream.word(key, 4 * t + j, 0x50000 + (attempt << 24)) for j in range(3)]
        z, u = stream.box_muller(*words[:2])[0], (words[2] + 0.5) / 2**32


def spiked_chain(model, key, m, steps, contrast, lr, smoothing=0):
    """The overlap at each step, from the stream that docs/formats.md describes."""
    z, xi, n, nu = (stream.normals(key, steps, 1, f << 52, 0x50000)[:, 0] for f in (1, 2, 3, 4))
    y = (np.sqrt(model.snr) * latent(model.latent, nu) + n) / np.sqrt(1 + model.snr)
    path = [m]
    for t in range(steps):
        u = (stream.word(key, t, 0x50000) % 2**31 + 0.5) / 2**31
        s = m * y[t] + np.sqrt(1 - m * m) * xi[t]
        square = y[t] ** 2 + xi[t] ** 2 + _chi_square(key, model.dim - 2, t, z[t], u) - s * s
        k = -lr * smoothed_slope(contrast, s, np.sqrt(square), model.dim, smoothing)
        path.append(m := (m + k * (y[t] - s * m)) / np.sqrt(1 + k * k * square))
    return np.array(path)


def fastica_step(w, x, contrast):
    moved = SLOPES[contrast](x @ w) @ x / len(x) - CURVATURES[contrast](x @ w).mean() * w
    return moved / np.linalg.norm(moved)
