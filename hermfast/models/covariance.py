"""Covariances and their square roots. A vector stands for a diagonal matrix throughout."""

from typing import Any

import numpy as np

from hermfast._checks import parameter, real_array
from hermfast_kernels.types import Array


def compact(matrix: Array) -> Array:
    """The diagonal of a square diagonal matrix; anything else unchanged."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        return matrix
    diagonal = np.diagonal(matrix)
    return diagonal.copy() if np.count_nonzero(matrix) == np.count_nonzero(diagonal) else matrix


def dense(matrix: Array) -> Array:
    """The inverse of ``compact``."""
    return np.diag(matrix) if matrix.ndim == 1 else matrix


def times(left: Array, right: Array) -> Array:
    """The matrix product, which stays a vector if both factors are diagonal."""
    if right.ndim == 1:
        return left * right
    return left[:, None] * right if left.ndim == 1 else left @ right


def applied(matrix: Array, vector: Array) -> Array:
    """The product of a matrix and an ordinary vector."""
    return matrix * vector if matrix.ndim == 1 else matrix @ vector


def checked_covariance(name: str, value: Any) -> Array:
    """A symmetric positive semidefinite matrix, or the variances of a diagonal one."""
    raw = real_array(name, value)
    cov = parameter(name, raw, (0, 1, 2), "(dim, dim), (dim,) or ()")
    if cov.ndim == 2 and cov.shape[0] != cov.shape[1]:
        raise ValueError(f"{name} must be square, got shape {cov.shape}")
    if compact(cov).ndim < 2:
        least, slack = compact(cov).min(), 0.0
    else:
        # Allow for the rounding in a covariance that was itself computed, perhaps in float32.
        in_single = raw.dtype.kind == "f" and bool((cov.astype(np.float32) == cov).all())
        rounding = 1e-5 if in_single else 1e-10
        asymmetry = np.abs(cov - cov.T)
        if asymmetry.max() > rounding * np.abs(cov).max():
            i, j = np.unravel_index(asymmetry.argmax(), cov.shape)
            raise ValueError(
                f"{name} must be symmetric, got {cov[i, j]:g} at [{i}, {j}] "
                f"and {cov[j, i]:g} at [{j}, {i}]"
            )
        eigenvalues = np.linalg.eigvalsh(cov)
        least, slack = eigenvalues[0], rounding * abs(eigenvalues[-1])
    if least < -slack:
        raise ValueError(f"{name} must be positive semidefinite, but has eigenvalue {least:.6g}")
    return cov


def symmetric_root(cov: Array, scale: float = 0.0) -> Array:
    """The unique positive semidefinite S with S S = cov.

    Eigenvalues within rounding of zero, next to the largest or to ``scale``, count as zero:
    their square roots would put noise of 1e-8 into directions that have none.
    """
    cov = compact(cov)
    if cov.ndim == 1:
        return np.sqrt(np.maximum(cov, 0))
    eigenvalues, vectors = np.linalg.eigh((cov + cov.T) / 2)
    floor = len(cov) * np.finfo(float).eps * max(eigenvalues[-1], scale)
    root = (vectors * np.sqrt(np.where(eigenvalues > floor, eigenvalues, 0))) @ vectors.T
    constant = np.diagonal(cov) == 0
    root[constant], root[:, constant] = 0, 0
    return root
