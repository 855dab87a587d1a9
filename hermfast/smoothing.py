"""The quadrature that averages a contrast over a small circle of the sphere."""

import numpy as np

from hermfast.contrast import Objective
from hermfast_kernels.types import Array


def sphere_rule(dim: int, degree: int | None) -> tuple[Array, Array]:
    """Gauss nodes and weights for one coordinate of a uniform unit vector in dim − 1 dimensions.

    Exact for polynomials of that ``degree``; without one, 32 nodes give log cosh to 3e-8.
    """
    # From the Gegenbauer recurrence, since SciPy's weights overflow in high dimension.
    k = np.arange(2.0, 32 if degree is None else degree // 2 + 1)
    later = k * np.maximum(k + dim - 4, 0) / ((2 * k + dim - 3) * (2 * k + dim - 5))
    nodes, vectors = np.linalg.eigh(np.diag(np.sqrt(np.append(1 / (dim - 1), later)), -1))
    return np.clip(nodes, -1, 1), vectors[0] ** 2


def smoothing_nodes(objective: Objective, dim: int, smoothing: float) -> Array:
    """The table of ``hermfast_kernels.scalar.sphere``."""
    if smoothing == 0:
        return np.zeros((0, 4))
    zeta, weights = sphere_rule(dim, objective.degree)
    c = 1 / np.hypot(1, smoothing)
    shift = c * smoothing * zeta
    return np.column_stack([np.full(len(zeta), c), shift, c * weights, shift * weights])
