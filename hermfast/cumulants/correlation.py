"""The latent correlations that give Hermite series a target correlation (Vale and Maurelli).

Two standardised series with orthonormal coefficients a and b, on latents with correlation r, have
correlation Σ_k a_k b_k r^k.
"""

import numpy as np
from numpy.polynomial import Polynomial

from hermfast.cumulants.errors import OutOfReachError
from hermfast.cumulants.solver import norms
from hermfast_kernels.cpu.statistics.correlation import latent_correlations
from hermfast_kernels.types import Array


def latent_correlation(coef: Array, target: Array) -> Array:
    """For coef (units, degree + 1) and target (units, units). A pair takes its root nearest 0."""
    points = coef[:, 1:] * norms(coef.shape[1] - 1)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    latent, solved = closest_latent_correlation(points, target)
    for i, j in np.argwhere(np.triu(~solved)):
        excess = Polynomial([-target[i, j], *points[i] * points[j]]).trim()
        latent[i, j] = latent[j, i] = _touching_root(excess, i, j)
    if (least := np.linalg.eigvalsh(latent)[0]) < -1e-10:
        raise OutOfReachError(
            "correlation is out of reach for these marginals: each pair is within reach, but "
            f"together they need a latent correlation matrix with eigenvalue {least:.6g}"
        )
    return latent


def closest_latent_correlation(points: Array, target: Array) -> tuple[Array, Array]:
    """The matrix for orthonormal coefficients (units, degree), and which pairs it solves."""
    latent = np.empty(target.shape)
    solved = np.empty(target.shape, bool)
    latent_correlations(latent, solved, np.array(points, order="C"), np.array(target, order="C"))
    return latent, solved


def _touching_root(excess: Polynomial, i: int, j: int) -> float:
    """A root at or near an extreme of the correlation, or else the error that gives the range."""
    candidates = np.clip(
        np.concatenate([excess.roots(), excess.deriv().roots(), [-1, 1]]).real, -1, 1
    )
    values = excess(candidates)
    target = -excess.coef[0]
    if not (hits := np.abs(values) < 1e-10).any():
        raise OutOfReachError(
            f"correlation[{i}, {j}] = {target:g} is out of reach for these marginals: "
            f"the lowest is {values.min() + target:.6f} and the highest {values.max() + target:.6f}"
        )
    return min(candidates[hits], key=abs)
