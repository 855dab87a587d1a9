"""What Bayes-optimal message passing reaches on the spiked matrix-tensor model."""

from __future__ import annotations

import numpy as np

from hermfast._core.checks import integer, number
from hermfast._core.limits import MAX_POINTS
from hermfast.models.inputs.matrix_tensor import checked_noises
from hermfast_kernels.types import Array


def state_evolution(
    *,
    order: int = 3,
    matrix_noise: float | None,
    tensor_noise: float | None,
    steps: int = 1000,
    init_squared_overlap: float = 1e-6,
) -> Array:
    """m ← h / (1 + h), with h = m / matrix_noise + m^(order−1) / tensor_noise, as (steps + 1,).

    m is the *squared* overlap of approximate message passing with the spike, as dim grows. It
    leaves 0 only if matrix_noise < 1. Gradient descent does no better, and usually worse.

    >>> round(float(state_evolution(matrix_noise=0.25, tensor_noise=None)[-1]), 9)
    0.75
    """
    noises = checked_noises(order, matrix_noise, tensor_noise)
    path = [number("init_squared_overlap", init_squared_overlap, 0, 1)]
    for _ in range(integer("steps", steps, 0, MAX_POINTS)):
        h = sum(path[-1] ** (p - 1) / noise for p, noise in noises.items())
        path.append(h / (1 + h))
    return np.array(path)
