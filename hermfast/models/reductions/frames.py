"""Orthonormal frames of a few directions.

A row may be shorter than the dimension, and is then zero from there on. Products are not BLAS's,
whose bits depend on its threads.
"""

import numpy as np

from hermfast_kernels.types import Array

_DEPENDENT = 1e-10  # the share of a row outside the others that counts as rounding


def stacked(*matrices: Array) -> Array:
    """All their rows, at the length of the longest."""
    length = max(matrix.shape[1] for matrix in matrices)
    return np.vstack([np.pad(rows, ((0, 0), (0, length - rows.shape[1]))) for rows in matrices])


def dots(left: Array, right: Array) -> Array:
    """left rightᵀ."""
    length = min(left.shape[1], right.shape[1])
    return np.einsum("ik,jk->ij", left[:, :length], right[:, :length])


def combined(weights: Array, rows: Array) -> Array:
    """weights rows."""
    return np.einsum("ij,jk->ik", weights, rows)


def orthonormal(rows: Array) -> Array:
    """A basis of their span, by Gram–Schmidt in order, without the rows that add nothing."""
    basis = np.empty((min(rows.shape), rows.shape[1]))
    count = 0
    for row in rows[:, None]:
        rest = row
        for _ in range(2):  # the second pass removes the first one's rounding
            rest = rest - combined(dots(rest, basis[:count]), basis[:count])
        length = np.sqrt((rest * rest).sum())
        if length > _DEPENDENT * np.sqrt((row * row).sum()):
            basis[count] = rest[0] / length
            count += 1
    return basis[:count]
