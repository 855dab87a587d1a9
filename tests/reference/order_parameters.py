"""The mean step of SGD on white inputs, by plain quadrature."""

from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss
from scipy.integrate import solve_ivp
from scipy.special import erf

_ANGLES = leggauss(12)
_RADII = leggauss(24)


def erf_unit(gain):
    return lambda h: (erf(gain * h), 2 * gain / np.sqrt(np.pi) * np.exp(-((gain * h) ** 2)))


def averages(W, a, scale, unit, target, noise, nodes=28):
    """For the loss (f − y)², and δ = −∂loss/∂h: E loss, E[δ xᵀ], E[δ δᵀ] and E[−∂loss/∂a]."""
    z, weights = hermegauss(nodes)
    x = np.array(list(product(z, repeat=W.shape[1])))
    weights = np.prod(list(product(weights / weights.sum(), repeat=W.shape[1])), axis=1)
    values, slopes = unit(x @ W.T)
    residual = target(x) - scale * values @ a
    backward = 2 * scale * a * slopes
    return (
        weights @ residual**2 + noise**2,
        (backward.T * residual * weights) @ x,
        (backward.T * (residual**2 + noise**2) * weights) @ backward,
        2 * scale * (weights * residual) @ values,
    )


def _pull(unit, w, v):
    """E[σ′(w·x) σ(v·x) x], in polar coordinates in their plane, cut where either field is 0."""
    value, slope = unit
    first = w / np.linalg.norm(w)
    rest = v - (v @ first) * first
    second = rest / max(np.linalg.norm(rest), 1e-8)  # which is rounding if the two are parallel
    angle = np.arctan2(np.linalg.norm(rest), v @ first)
    cuts = np.pi / 2 + np.array([0, angle, np.pi, np.pi + angle, 2 * np.pi])
    halves = np.diff(cuts)[:, None] / 2
    turns = (cuts[:-1, None] + halves * (_ANGLES[0] + 1)).ravel()
    radii = 4.5 * (_RADII[0] + 1)
    weights = np.outer(halves * _ANGLES[1], 4.5 * _RADII[1] * radii * np.exp(-(radii**2) / 2))
    x = np.outer(np.cos(turns), radii), np.outer(np.sin(turns), radii)
    product = slope(w @ first * x[0]) * value(v @ first * x[0] + v @ second * x[1]) * weights
    return ((product * x[0]).sum() * first + (product * x[1]).sum() * second) / (2 * np.pi)


def committee_escape(unit, W, teacher, level):
    """lr × the steps until some unit has that cosine with the first input, as lr × dim → 0."""

    def descent(_, flat):
        W = flat.reshape(-1, teacher.shape[1])
        pulls = [[_pull(unit, w, v) for v in (*teacher, *W)] for w in W]
        return 2 * (np.repeat([1, -1], [len(teacher), len(W)]) @ np.array(pulls)).ravel()

    def escaped(_, flat):
        W = flat.reshape(-1, teacher.shape[1])
        return np.abs(W[:, 0] / np.linalg.norm(W, axis=1)).max() - level

    escaped.terminal = True
    path = solve_ivp(descent, (0, 1e6), W.ravel(), "LSODA", events=escaped, rtol=1e-8, atol=1e-9)
    return path.t_events[0][0]
