"""The latent correlations that give Hermite series a target correlation (Vale and Maurelli).

Two standardised series with orthonormal coefficients a and b, on latents with correlation r, have
correlation Σ_k a_k b_k r^k.
"""

import numpy as np
from numpy.polynomial import Polynomial, polynomial

from hermfast.cumulants.errors import OutOfReachError
from hermfast.cumulants.solver import norms
from hermfast_kernels.types import Array

_GRID = 32
_BISECTIONS = 50


def latent_correlation(coef: Array, target: Array) -> Array:
    """For coef (units, degree + 1) and target (units, units). A pair takes its root nearest 0."""
    points = coef[:, 1:] * norms(coef.shape[1] - 1)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    i, j = np.nonzero(np.triu(target, 1))
    excess = np.vstack([-target[i, j], (points[i] * points[j]).T])  # polynomials in r, one a pair
    r = _bracketed_roots(excess)
    for pair in np.flatnonzero(np.isnan(r)):
        r[pair] = _touching_root(Polynomial(excess[:, pair]).trim(), i[pair], j[pair])
    latent = np.eye(len(coef))
    latent[i, j] = latent[j, i] = r
    if (least := np.linalg.eigvalsh(latent)[0]) < -1e-10:
        raise OutOfReachError(
            "correlation is out of reach for these marginals: each pair is within reach, but "
            f"together they need a latent correlation matrix with eigenvalue {least:.6g}"
        )
    return latent


def _bracketed_roots(excess: Array) -> Array:
    """Walk out from 0 to the first change of sign, and bisect it. NaN where there is none."""

    def crossed(r: Array | float) -> Array:
        return polynomial.polyval(r, excess, tensor=False) * np.sign(excess[0]) <= 0

    outer = np.full(excess.shape[1], np.nan)
    for size in np.arange(_GRID, 0, -1) / _GRID:
        for r in (-size, size):
            outer[crossed(r)] = r
    inner = outer - np.sign(outer) / _GRID
    for _ in range(_BISECTIONS):
        middle = (inner + outer) / 2
        beyond = crossed(middle)
        inner, outer = np.where(beyond, inner, middle), np.where(beyond, middle, outer)
    return outer


def _touching_root(excess: Polynomial, i: int, j: int) -> float:
    """A root at or near an extreme of the correlation, or else the error that gives the range."""
    candidates = np.clip(
        np.concatenate([excess.roots(), excess.deriv().roots(), [-1, 1]]).real, -1, 1
    )
    values, target = excess(candidates), -excess.coef[0]
    if not (hits := np.abs(values) < 1e-10).any():
        raise OutOfReachError(
            f"correlation[{i}, {j}] = {target:g} is out of reach for these marginals: "
            f"the lowest is {values.min() + target:.6f} and the highest {values.max() + target:.6f}"
        )
    return min(candidates[hits], key=abs)
