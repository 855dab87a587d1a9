"""The population loss of one unit vector, as a function of its overlaps."""

from __future__ import annotations

from math import comb, factorial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast import hermite
from hermfast._core.checks import integer, number
from hermfast._core.quadrature import split_rule
from hermfast.contrast import ContrastLike, Objective
from hermfast.models.base import Model, Task
from hermfast.models.inputs.mixed import MixedCumulant
from hermfast.models.reductions.source import Reduction, reduction
from hermfast.smoothing import sphere_rule
from hermfast.theory.projections import coordinates, projections
from hermfast_kernels.types import Array


def population_loss(
    source: Model | Task, contrast: ContrastLike, overlap: ArrayLike, *, smoothing: float = 0
) -> Any:
    """The mean of what ``spherical_sgd`` descends: E G(w·x), or 1 − E[y G(w·x)] on a task.

    ``source`` is one that the overlap engine takes. ``overlap`` is (..., direction), or has any
    shape if there is one direction, and the result is (...). Smoothing needs one direction.

    >>> import hermfast as hf
    >>> population_loss(hf.SpikedCumulant(64, snr=1), "he4", [0.5, 1]).round(9)  # κ₄ m⁴
    array([-0.03125, -0.5    ])
    """
    reduced = reduction(source)
    objective = Objective(contrast)
    points = coordinates(reduced, "overlap", overlap)

    def loss(m: Array) -> float:
        shifted, weights, _ = smoothed_points(reduced, objective, m, smoothing)
        mean = sum(
            weight * (part.weights * objective.value(part.s)).sum()
            for point, weight in zip(shifted, weights, strict=True)
            for part in projections(reduced, point)
        )
        return len(reduced.laws) - 1 + mean

    return np.reshape(list(map(loss, points.reshape(-1, reduced.rank))), points.shape[:-1])[()]


def smoothed_points(
    reduced: Reduction, objective: Objective, m: Array, smoothing: float
) -> tuple[Array, Array, Array]:
    """The coordinates of (w + λz) / |w + λz| at each node, the weights, and the nodes u·z / ρ."""
    if number("smoothing", smoothing, 0) == 0:
        return m[None], np.ones(1), np.zeros(1)
    if reduced.rank > 1:
        raise ValueError("theory for smoothing needs a source with one direction")
    zeta, weights = sphere_rule(reduced.dim, objective.degree)
    shifted = (m + smoothing * np.sqrt(max(1 - m @ m, 0)) * zeta) / np.hypot(1, smoothing)
    return shifted[:, None], weights, zeta


def loss_coefficients(model: MixedCumulant, contrast: ContrastLike, degree: int = 4) -> Array:
    """c, (degree + 1, degree + 1), in loss = 1 − Σ c[i, j] α_uⁱ α_vʲ over 0 < i + j ≤ degree.

    That is the correlation loss on ``Classification(Gaussian(dim=dim), model)``, for a model of
    rank 1 with no mean and no alignment. With G_k = E[G He_k] and a² = β_v / (1 + β_v),

        c[i, j] = G_{i+j} β_u^(i/2) aʲ E[gⁱ He_j(h)] / (2 i! j!).

    >>> import hermfast as hf
    >>> model = hf.MixedCumulant(8, mean_norm=0, cov_snr=5, cumulant_snr=10, correlated=True)
    >>> loss_coefficients(model, "relu")[[2, 1, 0], [0, 1, 4]].round(6)
    array([0.498678, 0.339319, 0.013738])
    """
    if not isinstance(model, MixedCumulant):
        raise TypeError(f"model must be a MixedCumulant, got {type(model).__name__}")
    if model.rank != 1 or model.mean_norm or model.alignment:
        raise ValueError("model must have rank 1, mean_norm 0 and alignment 0")
    degree = integer("degree", degree, 1, 20)
    z, weights = split_rule()
    orders = np.arange(degree + 1)
    moments = Objective(contrast).moments(degree)
    g = (np.sqrt(model.cov_snr) * z[:, None]) ** orders
    h = hermite.vander(model._law.latent(z), degree) * model._law.strength[-1] ** orders
    joint = (g.T * weights) @ h if model.correlated else np.outer(weights @ g, weights @ h)
    c = np.zeros_like(joint)
    for i, j in np.ndindex(c.shape):
        if 0 < i + j <= degree:
            c[i, j] = moments[i + j] * joint[i, j] * comb(i + j, i) / (2 * factorial(i + j))
    return np.where(np.abs(c) > 1e-13 * np.abs(c).max(), c, 0)
