"""Exact cumulants of one Hermite series."""

from __future__ import annotations

from math import comb

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import integer, parameter
from hermfast._core.series import trimmed
from hermfast_kernels.types import Array

MAX_ORDER = 64


def exact(coef: ArrayLike, order: int) -> Array:
    """Cumulants 1..order of σ(z) = Σ_k coef[k] He_k(z), for z ~ N(0, 1).

    coef (degree + 1,) gives (order,), and (units, degree + 1) gives (order, units).

    Gaussian integration by parts gives κ_{j+1} = j! E Γ_j, where Γ_0 = σ and Γ_j = σ′ · LΓ_{j−1},
    and L lowers He_n to He_{n−1}. Unlike a route through moments, this subtracts nothing, so a
    nearly Gaussian series keeps its small cumulants to full precision.

    >>> exact([0, 0, 1], 4)
    array([ 0.,  2.,  8., 48.])
    """
    series = trimmed(parameter("coef", coef, (1, 2), "(degree + 1,) or (units, degree + 1)")).T
    order = integer("order", order, 1, MAX_ORDER)
    cumulants = np.zeros((order, *series.shape[1:]))
    slope = _derivative(series)
    gamma = series
    with np.errstate(over="ignore", invalid="ignore"):
        for j in range(order):
            if not len(gamma):
                break
            cumulants[j] = gamma[0]
            # A term of higher degree than this cannot come back down to degree 0 in time.
            useful = (order - 1 - j) * len(slope)
            gamma = (j + 1) * _product(slope, gamma[1 : useful + 1])
    if not np.isfinite(cumulants).all():
        raise ValueError(f"order {order} is too high for this coef: its cumulants overflow float64")
    return cumulants


def _derivative(series: Array) -> Array:
    return (series[1:].T * np.arange(1, len(series))).T


def _product(left: Array, right: Array) -> Array:
    """He_k · p = Σ_r C(k, r) R^(k−r) p⁽ʳ⁾, where R raises He_n to He_{n+1}."""
    if not len(left) or not len(right):
        return right[:0]
    out = np.zeros((len(left) + len(right) - 1, *right.shape[1:]))
    for r in range(len(left)):
        for k in range(r, len(left)):
            out[k - r : k - r + len(right)] += float(comb(k, r)) * left[k] * right
        right = _derivative(right)
    return out
