"""Cumulants in rational arithmetic, through monomials and moments."""

from fractions import Fraction
from math import comb, prod

import numpy as np


def from_moments(moments):
    """Raw moments 1..n → cumulants 1..n."""
    m, k = [1, *moments], [0]
    for n in range(1, len(m)):
        k.append(m[n] - sum(comb(n - 1, j - 1) * k[j] * m[n - j] for j in range(1, n)))
    return k[1:]


def _times(p, q):
    out = [0] * (len(p) + len(q) - 1)
    for i, j in np.ndindex(len(p), len(q)):
        out[i + j] += p[i] * q[j]
    return out


def of_series(coef, order):
    polynomial, previous, current = [Fraction(0)] * len(coef), [], [1]
    for k, c in enumerate(coef):
        for i, weight in enumerate(current):
            polynomial[i] += Fraction(c) * weight
        following = [a - k * b for a, b in zip([0, *current], [*previous, 0, 0], strict=True)]
        previous, current = current, following
    power, moments = [1], []
    for _ in range(order):
        power = _times(power, polynomial)
        moments.append(sum(c * prod(range(1, i, 2)) for i, c in enumerate(power) if i % 2 == 0))
    return np.array(from_moments(moments), float)


def of_sample(values, order):
    """k-statistics from their textbook power sums to order 4, and plain cumulants beyond."""
    x = [Fraction(float(value)) for value in values]
    n, sums = len(x), [sum(value**p for value in x) for p in range(1, max(order, 4) + 1)]
    k = from_moments([total / n for total in sums])
    s1, s2, s3, s4 = sums[:4]
    k[1] = (n * s2 - s1**2) / (n * (n - 1))
    k[2] = (2 * s1**3 - 3 * n * s1 * s2 + n**2 * s3) / (n * (n - 1) * (n - 2))
    k[3] = -6 * s1**4 + 12 * n * s1**2 * s2 - 3 * n * (n - 1) * s2**2
    k[3] += n**2 * (n + 1) * s4 - 4 * n * (n + 1) * s1 * s3
    k[3] /= n * (n - 1) * (n - 2) * (n - 3)
    return np.array(k[:order], float)
