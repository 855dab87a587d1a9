"""Sums over pairs and quadruples of units, for the ODE's averages."""

import numpy as np

from hermfast_kernels.jit import kernel, reduction, routine
from hermfast_kernels.types import Array

_NEGLIGIBLE = 1e-30  # far above the denormals, which are slow


@reduction
def _triple_sum(first: Array, second: Array, third: Array, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += first[k] * second[k] * third[k]
    return total


@reduction
def _sum_with_least(first: Array, second: Array, third: Array, fourth: Array) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k] * (third[k] if third[k] < fourth[k] else fourth[k])
    return total


@kernel
def mehler_sums(left: Array, right: Array, correlations: Array) -> Array:
    """Σ_k left[i, n, k] right[j, n, k] correlations[i, j]^k, as (i, j, n), over the shorter k."""
    out = np.empty((len(left), len(right), left.shape[1]))
    powers = np.empty(min(left.shape[2], right.shape[2]))
    for i in range(len(left)):
        for j in range(len(right)):
            count = 0
            power = 1.0
            while count < len(powers) and not abs(power) < _NEGLIGIBLE:
                powers[count] = power
                power *= correlations[i, j]
                count += 1
            for n in range(left.shape[1]):
                out[i, j, n] = _triple_sum(left[i, n], right[j, n], powers, count)
    return out


@kernel
def gated_products(values: Array, gates: Array) -> Array:
    """Σ_n values[i, n] values[j, n] min(gates[i, n], gates[j, n]), as (i, j)."""
    out = np.empty((len(values), len(values)))
    for i in range(len(values)):
        for j in range(i + 1):
            out[i, j] = out[j, i] = _sum_with_least(values[i], values[j], gates[i], gates[j])
    return out


@routine
def _diagram_sum(p: Array, q: Array, r: Array, s: Array, lines: tuple[Array, ...]) -> float:
    """Over the numbers of lines between each two of four polynomials."""
    pq, pr, ps, qr, qs, rs = lines
    total = 0.0
    for i in range(len(p)):
        for j in range(len(p) - i):
            for k in range(len(p) - i - j):
                first = p[i + j + k] * pq[i] * pr[j] * ps[k]
                for m in range(min(len(q) - i, len(r) - j)):
                    for n in range(min(len(q) - i - m, len(s) - k)):
                        last = 0.0
                        for o in range(min(len(r) - j - m, len(s) - k - n)):
                            last += r[j + m + o] * s[k + n + o] * rs[o]
                        total += first * q[i + m + n] * qr[m] * qs[n] * last
    return total


@kernel
def quartic_sums(slopes: Array, values: Array, lines: Array, coupling: Array) -> Array:
    """E[δ_i δ_j], for δ_i = slope_i(u_i) Σ_n coupling[i, n] value_n(u_n), by Wick's theorem.

    The u are standard normals, and lines[i, n, k] is their correlation to the power k, over k!.
    A row of ``slopes`` or ``values`` holds a polynomial's mean derivatives, of each order.
    """
    out = np.empty((len(slopes), len(slopes)))
    for i in range(len(slopes)):
        for j in range(i + 1):
            total = 0.0
            for n in range(len(values)):
                for m in range(n + 1):
                    weight = coupling[i, n] * coupling[j, m]
                    if m < n:
                        weight += coupling[i, m] * coupling[j, n]
                    if weight != 0:
                        of_i = lines[i, j], lines[i, n], lines[i, m]
                        six = (*of_i, lines[j, n], lines[j, m], lines[n, m])
                        mean = _diagram_sum(slopes[i], slopes[j], values[n], values[m], six)
                        total += weight * mean
            out[i, j] = out[j, i] = total
    return out
