"""Running sums of powers about a centre that follows the mean, in float64.

A column's state is (centre, S) with S[k] = Σ (x − centre)^k, so S[0] is the count. The centre is
an exact float and S[1] is kept, so nothing is lost when the data sit far from zero.
"""

import numpy as np

from hermfast_kernels.jit import inline, kernel, reduction
from hermfast_kernels.types import Array

_BLOCK = 512


@inline
def _recentre(sums: Array, offset: float) -> None:
    """Σ d^k → Σ (d + offset)^k, by Pascal's rule."""
    for low in range(1, len(sums)):
        for k in range(len(sums) - 1, low - 1, -1):
            sums[k] += offset * sums[k - 1]


@inline
def _absorb(centre: float, sums: Array, other_centre: float, other: Array) -> float:
    """Add the other state, which is used up, to this one. Returns the new centre."""
    if sums[0] == 0:
        centre = other_centre
    joint = centre + (other_centre - centre) * (other[0] / (sums[0] + other[0]))
    _recentre(sums, centre - joint)
    _recentre(other, other_centre - joint)
    for k in range(len(sums)):
        sums[k] += other[k]
    return joint


@reduction
def _total(values: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total


@reduction
def _next_power(powers: Array, values: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        powers[i] *= values[i]
        total += powers[i]
    return total


@kernel
def accumulate(centres: Array, sums: Array, x: Array) -> None:
    """Add the rows of x, (rows, columns), to centres (columns,) and sums (columns, order + 1)."""
    values, powers, block = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(sums.shape[1])
    for row in range(0, len(x), _BLOCK):
        tile = x[row : row + _BLOCK]
        count = len(tile)
        for j in range(x.shape[1]):
            first = np.float64(tile[0, j])  # so that a constant column has no spread at all
            for i in range(count):
                values[i] = tile[i, j] - first
            centre = first + _total(values, count) / count
            for i in range(count):
                powers[i] = values[i] = values[i] - (centre - first)
            block[0], block[1] = count, _total(values, count)
            for k in range(2, len(block)):
                block[k] = _next_power(powers, values, count)
            centres[j] = _absorb(centres[j], sums[j], centre, block)


@kernel
def merge(centres: Array, sums: Array, other_centres: Array, other_sums: Array) -> None:
    """Add another non-empty state of the same shape."""
    for j in range(len(centres)):
        centres[j] = _absorb(centres[j], sums[j], other_centres[j], other_sums[j].copy())
