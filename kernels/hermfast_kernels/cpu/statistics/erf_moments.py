"""Gaussian averages of g(u) = erf(u/√2), after Saad and Solla (Phys. Rev. E 52, 1995).

The fields u are centred normals of covariance C, and e = Σ_n w[n] g(u_n) is a weighted sum.
"""

import math

import numpy as np

from hermfast_kernels.jit import inline, kernel
from hermfast_kernels.types import Array


@inline
def _asin(ratio: float) -> float:
    """Rounding can take a correlation past 1."""
    return math.asin(min(max(ratio, -1.0), 1.0))


@inline
def _determinant(C: Array, i: int, j: int) -> float:
    return (1 + C[i, i]) * (1 + C[j, j]) - C[i, j] ** 2


@kernel
def value_products(C: Array, w: Array) -> Array:
    """E[g(u_i) e], (fields,)."""
    out = np.zeros(len(w))
    for i in range(len(w)):
        for n in range(len(w)):
            out[i] += w[n] * _asin(C[i, n] / math.sqrt((1 + C[i, i]) * (1 + C[n, n])))
        out[i] *= 2 / math.pi
    return out


@kernel
def slope_gradients(C: Array, w: Array, count: int) -> Array:
    """A, (count, fields), for which E[g′(u_i) e v] = Σ_n A[i, n] E[u_n v] for any normal v."""
    out = np.zeros((count, len(w)))
    for i in range(count):
        for n in range(len(w)):
            term = 2 / math.pi * w[n] / math.sqrt(_determinant(C, i, n))
            out[i, n] += term
            out[i, i] -= term * C[i, n] / (1 + C[i, i])
    return out


@kernel
def slope_products(C: Array, w: Array, noise_variance: float, count: int) -> Array:
    """E[g′(u_i) g′(u_j) (e + noise)²], (count, count)."""
    out = np.empty((count, count))
    # The two slopes tilt the fields' law to another normal one, of covariance C − p uᵢᵀ − q uⱼᵀ.
    p = np.empty(len(w))
    q = np.empty(len(w))
    shrink = np.empty(len(w))
    for i in range(count):
        for j in range(i + 1):
            determinant = _determinant(C, i, j)
            for n in range(len(w)):
                p[n] = ((1 + C[j, j]) * C[i, n] - C[i, j] * C[j, n]) / determinant
                q[n] = ((1 + C[i, i]) * C[j, n] - C[i, j] * C[i, n]) / determinant
                shrink[n] = 1 / math.sqrt(1 + C[n, n] - p[n] * C[i, n] - q[n] * C[j, n])
            total = 0.0
            for n in range(len(w)):
                for m in range(n + 1):
                    tilted = C[n, m] - p[n] * C[i, m] - q[n] * C[j, m]
                    term = w[n] * w[m] * _asin(tilted * shrink[n] * shrink[m])
                    total += term if m == n else 2 * term
            square = 2 / math.pi * total + noise_variance
            out[i, j] = out[j, i] = 2 / math.pi * square / math.sqrt(determinant)
    return out
