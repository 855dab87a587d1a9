"""The latent correlation r that gives each pair of Hermite series a target correlation.

Series with orthonormal coefficients a and b, each of length 1, have correlation Σ_k a_k b_k r^k.
"""

import numpy as np

from hermfast_kernels.jit import inline, kernel
from hermfast_kernels.types import Array

_GRID = 16
_BISECTIONS = 44


@inline
def _reached(products: Array, r: float) -> float:
    total = 0.0
    for k in range(len(products) - 1, -1, -1):
        total = (total + products[k]) * r
    return total


@kernel
def latent_correlations(out: Array, solved: Array, points: Array, target: Array) -> None:
    """Fill out and solved, (units, units), from points (units, degree).

    Walks out from 0 to the first crossing and bisects it. A pair with none is left unsolved, at
    the point of the walk that came closest.
    """
    products = np.empty(points.shape[1])
    for i in range(len(points)):
        out[i, i], solved[i, i] = 1.0, True
        for j in range(i):
            sign, wanted = np.sign(target[i, j]), abs(target[i, j])
            for k in range(len(products)):
                products[k] = sign * points[i, k] * points[j, k]
            outer, best, step = 0.0, 0.0, 0
            while best < wanted and step < 2 * _GRID:
                r = (step // 2 + 1) / _GRID * (-sign if step % 2 else sign)
                value, step = _reached(products, r), step + 1
                if value > best:
                    outer, best = r, value
            half = np.sign(outer) / (2 * _GRID)
            for _ in range(_BISECTIONS if best >= wanted > 0 else 0):
                outer -= half if _reached(products, outer - half) >= wanted else 0.0
                half /= 2
            out[i, j] = out[j, i] = outer
            solved[i, j] = solved[j, i] = best >= wanted
