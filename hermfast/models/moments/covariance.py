"""Covariances and their square roots. A vector stands for a diagonal matrix throughout."""

import warnings
from typing import Any

import numpy as np

from hermfast._core.checks import parameter, real_array
from hermfast._core.limits import check_memory
from hermfast_kernels.types import Array

_EPSILON = float(np.finfo(float).eps)
_ACCURATE = 1e-6  # the error of a correlation that needs no second attempt
_TOLERATED = 1e-4  # above what a covariance computed in float32 leaves


def compact(matrix: Array) -> Array:
    """The diagonal of a square diagonal matrix; anything else unchanged."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        return matrix
    diagonal = np.diagonal(matrix)
    return diagonal.copy() if np.count_nonzero(matrix) == np.count_nonzero(diagonal) else matrix


def dense(matrix: Array) -> Array:
    """The inverse of ``compact``."""
    if matrix.ndim == 2:
        return matrix
    check_square(len(matrix))
    return np.diag(matrix)


def check_square(dim: int) -> None:
    check_memory(f"a covariance matrix at dim {dim:,}", 8 * dim**2)


def times(left: Array, right: Array) -> Array:
    """The matrix product, which stays a vector if both factors are diagonal."""
    if right.ndim == 1:
        return left * right
    return left[:, None] * right if left.ndim == 1 else left @ right


def applied(matrix: Array, vector: Array) -> Array:
    """The product of a matrix and an ordinary vector."""
    return matrix * vector if matrix.ndim == 1 else matrix @ vector


def row_lengths(matrix: Array) -> Array:
    return np.abs(matrix) if matrix.ndim == 1 else np.linalg.norm(matrix, axis=1)


def normalised_rows(matrix: Array) -> Array:
    """Each row scaled to length 1. A row of zeros stays as it is."""
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(lengths > 0, lengths, 1)


def mapped_covariance(matrix: Array, cov: Array) -> Array:
    """matrix · cov · matrixᵀ, dense and exactly symmetric."""
    mapped = dense(times(times(matrix, cov), matrix.T))
    return (mapped + mapped.T) / 2


def is_one_to_one(matrix: Array) -> bool:
    if matrix.ndim == 1:
        return bool(matrix.all())
    return bool(np.linalg.matrix_rank(matrix) == matrix.shape[1])


def are_uncorrelated(mix: Array) -> bool:
    """Whether the entries of mix · ξ are, to rounding."""
    if mix.ndim == 1:
        return True
    spread = row_lengths(mix)
    if np.count_nonzero(spread) > mix.shape[1]:
        return False
    kernel = mix @ mix.T
    np.fill_diagonal(kernel, 0)
    return bool((np.abs(kernel) <= 1e-13 * np.outer(spread, spread)).all())


def checked_covariance(name: str, value: Any) -> Array:
    """A symmetric positive semidefinite matrix, or the variances of a diagonal one."""
    raw = real_array(name, value)
    cov = parameter(name, raw, (0, 1, 2), "(dim, dim), (dim,) or ()")
    if cov.ndim == 2 and cov.shape[0] != cov.shape[1]:
        raise ValueError(f"{name} must be square, got shape {cov.shape}")
    if compact(cov).ndim < 2:
        least = compact(cov).min()
    else:
        # Allow for the rounding in a covariance that was itself computed, perhaps in float32,
        # on each column's own scale so that a large column cannot hide a fault in a small one.
        with np.errstate(over="ignore"):
            in_single = raw.dtype.kind == "f" and bool((cov.astype(np.float32) == cov).all())
        rounding = 1e-5 if in_single else 1e-10
        scale = _column_scales(np.diagonal(cov), floor=len(cov) * _EPSILON / rounding)
        scaled = cov / np.outer(scale, scale)
        asymmetry = np.abs(scaled - scaled.T)
        if asymmetry.max() > rounding:
            i, j = np.unravel_index(asymmetry.argmax(), cov.shape)
            raise ValueError(
                f"{name} must be symmetric, got {cov[i, j]:g} at [{i}, {j}] "
                f"and {cov[j, i]:g} at [{j}, {i}]"
            )
        eigenvalues = np.linalg.eigvalsh(scaled)
        if eigenvalues[0] >= -rounding * abs(eigenvalues[-1]):
            return cov
        least = min(np.linalg.eigvalsh(cov)[0], eigenvalues[0] * scale.min() ** 2)
    if least < 0:
        raise ValueError(f"{name} must be positive semidefinite, but has eigenvalue {least:.6g}")
    return cov


def symmetric_root(cov: Array, variances: Array | None = None) -> Array:
    """The unique positive semidefinite S with S Sᵀ = cov, accurate on each column's own scale.

    Directions within rounding of zero, next to ``variances`` or else the diagonal, get nothing:
    their square roots would be noise of 1e-8.
    """
    cov = compact(cov)
    if cov.ndim == 1:
        return np.sqrt(np.maximum(cov, 0))
    variances = np.diagonal(cov) if variances is None else variances
    floored = _column_scales(variances, _EPSILON)
    unfloored = np.where(variances > 0, np.sqrt(np.abs(variances)), floored)
    root = _scaled_root(cov, floored)
    if (unfloored == floored).all() or _error(root, cov, unfloored) < _ACCURATE:
        return root
    # A variance within rounding of the largest is real if its correlations are possible.
    finer = _scaled_root(cov, unfloored)
    if _error(finer, cov, unfloored) < _TOLERATED:
        return finer
    warnings.warn(
        f"the covariance is not positive semidefinite on the scale of its smallest column, "
        f"{unfloored.argmin()}, which is sampled as rounding noise; check its entries, or set "
        "them to 0",
        stacklevel=3,
    )
    return root


def above_rounding(eigenvalues: Array) -> Array:
    """Which of a correlation matrix's eigenvalues its root keeps."""
    return eigenvalues > eigenvalues.size * _EPSILON * max(eigenvalues.max(), 1)


def _error(root: Array, cov: Array, scale: Array) -> float:
    """The largest entry of root rootᵀ − cov, with each column in units of its ``scale``."""
    return float(np.abs((root @ root.T - cov) / np.outer(scale, scale)).max())


def _scaled_root(cov: Array, scale: Array) -> Array:
    """The symmetric root, with rounding judged in units of each column's ``scale``."""
    eigenvalues, vectors = np.linalg.eigh((cov + cov.T) / (2 * np.outer(scale, scale)))
    significant = above_rounding(eigenvalues)
    factor = scale[:, None] * vectors[:, significant] * np.sqrt(eigenvalues[significant])
    factor[np.diagonal(cov) == 0] = 0
    # Any factor is the symmetric root times a rotation, which its SVD reveals.
    left, _, right = np.linalg.svd(factor, full_matrices=False)
    return factor @ (left @ right).T


def _column_scales(variances: Array, floor: float) -> Array:
    """Standard deviations, with no variance counted below ``floor`` times the largest."""
    return np.sqrt(np.maximum(variances, floor * np.abs(variances).max() or 1.0))
