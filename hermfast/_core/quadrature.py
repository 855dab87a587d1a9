"""Averages over N(0, 1) of functions that may have kinks and jumps."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial.legendre import Legendre, leggauss

from hermfast_kernels.types import Array

_REACH = 24.0  # standard deviations; the density there is 1e-126
_NODES = 17
_TOLERANCE = 1e-15
_MAX_HALVINGS = 60
_MAX_VALUES = 1 << 22

_gauss_legendre = cache(leggauss)


def normal_density(z: Array) -> Array:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def panel_rule(edges: Array, nodes: int) -> tuple[Array, Array]:
    """Nodes and weights for N(0, 1): a Gauss–Legendre rule between each two ``edges``.

    They rise along the last axis, and should include every kink. Both results are (..., points).
    """
    lefts = edges[..., :-1, None]
    lengths = edges[..., 1:, None] - lefts
    points, weights = _gauss_legendre(nodes)
    z = lefts + lengths * ((points + 1) / 2)
    masses = (lengths * weights * np.exp(-z * z / 2)).reshape(*edges.shape[:-1], -1)
    masses /= masses.sum(axis=-1, keepdims=True)
    return z.reshape(masses.shape), masses


def cut_rule(grid: Array, nodes: int, cuts: Array) -> tuple[Array, Array]:
    """``panel_rule`` on the grid, with the ``cuts``, (..., count), as further edges."""
    grids = np.broadcast_to(grid, (*cuts.shape[:-1], len(grid)))
    edges = np.concatenate([grids, np.clip(cuts, grid[0], grid[-1])], axis=-1)
    return panel_rule(np.sort(edges), nodes)


@cache
def split_rule() -> tuple[Array, Array]:
    """Nodes and weights for N(0, 1), accurate to rounding for functions with a jump at 0."""
    return panel_rule(np.arange(-20, 21), 20)


def trapezoid_rule(reach: float, nodes: int) -> tuple[Array, Array]:
    """Evenly spaced nodes for N(0, 1). Unlike Gauss's, they need no smoothness to be near right."""
    z = np.linspace(-reach, reach, nodes)
    weights = np.exp(-z * z / 2)
    return z, weights / weights.sum()


def _lobatto() -> tuple[Array, Array]:
    """A rule on [0, 1] that includes both ends.

    Open rules, such as the Gauss–Kronrod ones in SciPy, can miss a jump just inside an end.
    """
    legendre = Legendre.basis(_NODES - 1)
    nodes = np.concatenate([[-1], legendre.deriv().roots().real, [1]])  # NumPy 2.5: complex
    nodes = (nodes - nodes[::-1]) / 2
    weights = 1 / legendre(nodes) ** 2
    return (nodes + 1) / 2, weights / weights.sum()


def gaussian_average(function: Callable[[Array], Array]) -> Array:
    """E function(z), where function maps (n,) to (n, m) and may jump in unknown places.

    Halves each interval until that no longer changes its integral. Entries that are within
    rounding of zero, next to the largest integral of an absolute value, come back as zero.
    """
    nodes, weights = _lobatto()

    def integrand(left: Array, length: float) -> Array:
        z = (left[:, None] + length * nodes).reshape(-1)
        return (function(z) * normal_density(z)[:, None]).reshape(len(left), _NODES, -1)

    length = 0.125
    left = np.arange(-_REACH, _REACH, length)
    values = integrand(left, length)
    size = (length * weights @ np.abs(values)).sum(axis=0).max()
    if np.abs(values[[0, -1]]).max() > max(1e-12 * size, 1e-60):
        raise ValueError("activation grows too fast to have a Hermite expansion at this std")
    coarse = length * weights @ values
    total = np.zeros(values.shape[2])
    error = 0.0
    for _ in range(_MAX_HALVINGS):
        length /= 2
        left = np.concatenate([left, left + length])
        halves = length * weights @ integrand(left, length)
        change = np.abs(halves.reshape(2, *coarse.shape).sum(axis=0) - coarse).max(axis=1)
        unsettled = np.tile(change > _TOLERANCE * size, 2)
        total += halves[~unsettled].sum(axis=0)
        left = left[unsettled]
        coarse = halves[unsettled]
        error = change.sum()
        if not len(left) or coarse.size * _NODES > _MAX_VALUES:
            break
    if len(left) and error > 1e-6 * size:
        raise ValueError(
            f"the activation is too rough to integrate: the error would be about {error:.1e}; "
            "smooth it, or compute it in a higher precision"
        )
    total += coarse.sum(axis=0)
    return np.where(np.abs(total) > 10 * _TOLERANCE * size, total, 0.0)
