"""Between central moments and cumulants. Entry n of the first axis has order n, from 0."""

from math import comb

import numpy as np

from hermfast_kernels.types import Array


def cumulants_of(moments: Array) -> Array:
    """κ_n = m_n − Σ_{0<j<n} C(n − 1, j − 1) κ_j m_{n−j}."""
    cumulants = np.zeros_like(moments)
    for n in range(1, len(moments)):
        cumulants[n] = moments[n] - _cross_terms(cumulants, moments, n)
    return cumulants


def moments_of(cumulants: Array) -> Array:
    """The inverse of ``cumulants_of``."""
    moments = np.ones_like(cumulants)
    for n in range(1, len(cumulants)):
        moments[n] = cumulants[n] + _cross_terms(cumulants, moments, n)
    return moments


def _cross_terms(cumulants: Array, moments: Array, n: int) -> Array | int:
    return sum(comb(n - 1, j - 1) * cumulants[j] * moments[n - j] for j in range(1, n))


def symmetric_cumulants(values: Array, weights: Array, order: int) -> Array:
    """Cumulants 1..order of ±values with these weights. The odd ones are exactly 0."""
    moments = np.average(values[:, None] ** np.arange(order + 1), axis=0, weights=weights)
    moments[1::2] = 0
    return cumulants_of(moments)[1:]
