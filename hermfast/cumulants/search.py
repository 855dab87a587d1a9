"""Searching the series of one degree, with mean 0 and variance 1, for given moments.

A *point* holds the coefficients of the orthonormal h_1 … h_degree, and has length 1. Its first
entry is the correlation of σ(z) with z, so the largest one is the nearest to Gaussian.
``moments`` are E xⁿ for n = 2, 3, ….
"""

import warnings
from collections.abc import Callable
from functools import cache

import numpy as np

from hermfast import hermite
from hermfast.key import Key
from hermfast_kernels.cpu.statistics.moment_roots import newton
from hermfast_kernels.types import Array

_STARTS = 256
_REFINED = 8  # how many of the solutions found are then optimised locally
_SAME_ROOT = 1e-5
_NOISE = 1e-14


@cache
def _rule(degree: int, order: int) -> tuple[Array, Array]:
    """The basis at Gauss nodes, and weights, exact for moments up to ``order``."""
    nodes, weights = hermite.quadrature(degree * order // 2 + 1)
    return hermite.vander(nodes, degree, normalized=True)[:, 1:].copy(), weights


@cache
def _starts(degree: int) -> Array:
    """The identity map, then fixed points whose coefficients fall off at many different rates."""
    points = np.empty((_STARTS, degree))
    Key(0).fill_normal(points)
    points *= np.linspace(0.2, 1.2, _STARTS)[:, None] ** np.arange(degree)
    points[0] = np.eye(degree)[0]
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def converge(starts: Array, moments: Array) -> Array:
    """Newton's method from each start, to its own moments or to shared ones; NaN if it fails."""
    points = np.array(starts, order="C")
    degree = starts.shape[1]
    rows = np.array(np.broadcast_to(moments, (len(points), moments.shape[-1])), order="C")
    newton(points, rows, *_rule(degree, moments.shape[-1] + 1))
    points[np.abs(points) < _NOISE] = 0
    # z → −z flips the odd degrees and keeps the law, so make the first odd coefficient positive.
    odd = points[:, ::2]
    leading = odd[np.arange(len(odd)), (odd != 0).argmax(axis=1)]
    odd[leading < 0] *= -1
    return points + 0.0


def solutions(moments: Array, degree: int, hint: Array | None = None) -> Array:
    """The distinct points found with these moments, nearest to Gaussian first.

    With more unknowns than equations they form a surface, and only its nearest point is returned.
    """
    feasible = _feasible(moments, degree, hint)
    if degree > len(moments) and len(feasible):
        return _best(feasible, moments, lambda a: (-a[0], -np.eye(degree)[0]))[None]
    close = np.abs(feasible[:, None] - feasible).max(axis=2, initial=0) < _SAME_ROOT
    return feasible[~np.tril(close, -1).any(axis=1)]


def extreme(moments: Array, degree: int, sign: int, hint: Array | None = None) -> Array | None:
    """The point with these moments whose next one is highest (sign 1) or lowest (−1), if any."""
    feasible = _feasible(moments, degree, hint)
    order = len(moments) + 2
    if not len(feasible):
        return None
    basis, weights = _rule(degree, order)

    def cost(a: Array) -> tuple[float, Array]:
        # On a logarithmic scale, since high moments span many orders of magnitude.
        x = basis @ a
        value = weights @ x**order
        gradient = order * (weights * x ** (order - 1)) @ basis
        return -sign * np.arcsinh(value), -sign * gradient / np.hypot(1, value)

    return _best(feasible, moments, cost)


def moment(point: Array, order: int) -> float:
    basis, weights = _rule(len(point), order)
    return weights @ (basis @ point) ** order


def _feasible(moments: Array, degree: int, hint: Array | None) -> Array:
    starts = _starts(degree) if hint is None else np.vstack([hint, _starts(degree)])
    if degree == 2 and len(moments) == 2:  # Newton stalls at a pure He_2; this root is closed
        second = 2 * np.sin(np.arcsin(np.clip(moments[1] / np.sqrt(8), -1, 1)) / 3)
        starts = np.array([[np.sqrt(max(0, 1 - second**2)), second]])
    points = converge(starts, moments)
    points = points[np.isfinite(points[:, 0])]
    return points[np.argsort(-points[:, 0], kind="stable")]


def _best(points: Array, moments: Array, cost: Callable[[Array], tuple[float, Array]]) -> Array:
    """Minimise over the surface with these moments, from its most promising known points."""
    from scipy.optimize import minimize

    basis, weights = _rule(points.shape[1], len(moments) + 1)
    orders = np.arange(2, len(moments) + 2)[:, None]
    scale = np.maximum(1, np.abs(moments))
    constraints = {
        "type": "eq",
        "fun": lambda a: ((basis @ a) ** orders @ weights - moments) / scale,
        "jac": lambda a: (orders * weights * (basis @ a) ** (orders - 1)) @ basis / scale[:, None],
    }
    ranked = points[np.argsort([cost(point)[0] for point in points], kind="stable")]
    # Mostly the best, and some from further down, which may lie on another sheet of the surface.
    chosen = np.unique(np.geomspace(1, len(ranked), _REFINED).astype(int)) - 1
    settings = {"jac": True, "method": "SLSQP", "options": {"ftol": 1e-13, "maxiter": 200}}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        ends = [minimize(cost, a, constraints=constraints, **settings).x for a in ranked[chosen]]
    ends_rounded = np.where(np.abs(ends) < 1e-7, 0, ends)  # so that a symmetric law stays so
    candidates = np.vstack([converge(ends_rounded, moments), ranked[:1]])
    candidates = candidates[np.isfinite(candidates[:, 0])]
    return min(candidates, key=lambda point: cost(point)[0])
