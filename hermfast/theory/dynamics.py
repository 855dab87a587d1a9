"""How overlaps move under SGD on the sphere, and under one step of FastICA."""

from __future__ import annotations

from collections.abc import Callable
from math import factorial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast import hermite
from hermfast._core.checks import flag, number, parameter, real_array
from hermfast._core.quadrature import split_rule
from hermfast.contrast import ContrastLike, Objective
from hermfast.models.base import Model, Task
from hermfast.models.inputs.mixed import MixedCumulant
from hermfast.models.inputs.spiked import SpikedCumulant
from hermfast.models.reductions.source import Reduction, reduction
from hermfast.smoothing import smoothing_nodes
from hermfast.theory.likelihood import likelihood_coefficients
from hermfast.theory.losses import loss_coefficients, smoothed_points
from hermfast.theory.projections import coordinates, overlaps, projections
from hermfast_kernels.types import Array

_MAX_ORDER = 20

Field = Callable[[Array], Array]  # from planted coordinates to their mean change in one step


def drift(
    source: Model | Task,
    contrast: ContrastLike,
    overlap: ArrayLike,
    *,
    lr: float,
    smoothing: float = 0,
    expansion: bool = False,
) -> Array:
    """The mean change of the overlaps in one step of ``spherical_sgd``, shaped as ``overlap``.

    The full drift is −lr (I − mmᵀ) ∇ loss − ½ lr² E[Φ′² r²] m. The second term, from normalising
    a noisy step, is to leading order in 1/dim; it sets the plateau.

    With ``expansion``, it is instead the small-overlap form of Bardone and Goldt. For a
    ``SpikedCumulant`` that is −lr G_k L_k m^(k−1) / (k − 1)!, at the first k with G_k L_k ≠ 0.
    For the task of ``loss_coefficients`` it is lr (2 c₂₀ α_u + c₁₁ α_v) for α_u, and
    lr (c₁₁ α_u + 4 c₀₄ α_v³ − 2 c₂₀ α_u² α_v) for α_v. Arguments are as in ``population_loss``.

    >>> import hermfast as hf
    >>> round(float(drift(hf.SpikedCumulant(64, snr=1), "he4", 0.1, lr=1, expansion=True)), 9)
    0.002
    """
    reduced = reduction(source)
    field = _field(source, reduced, contrast, lr, smoothing, expansion)
    return overlaps(
        reduced, np.apply_along_axis(field, -1, coordinates(reduced, "overlap", overlap))
    )


def trajectory(
    source: Model | Task,
    contrast: ContrastLike,
    init_overlap: ArrayLike,
    at: ArrayLike,
    *,
    lr: float,
    smoothing: float = 0,
    expansion: bool = False,
) -> Array:
    """Integrate ``drift`` from ``init_overlap``: (time, direction) at the steps ``at``.

    It leaves out the noise, which matters while the overlap is of order 1/√dim. The expansion
    can leave the sphere, and is NaN from there on.

    >>> import hermfast as hf
    >>> trajectory(hf.SpikedCumulant(64, snr=15), "he4", 0.3, [0, 1e6], lr=5e-5).round(2)
    array([[0.3 ],
           [0.99]])
    """
    from scipy.integrate import solve_ivp

    reduced = reduction(source)
    times = parameter("at", at, (1,), "(time,)")
    field = _field(source, reduced, contrast, lr, smoothing, expansion)
    m = coordinates(reduced, "init_overlap", init_overlap)
    if m.size != reduced.rank or times.min() < 0:
        raise ValueError("init_overlap must be one point, and at must hold no negative step")

    def outside(_: float, m: Array) -> float:
        return 1 + 1e-6 - m @ m

    outside.terminal = True  # type: ignore[attr-defined]
    span = (0, max(times.max(), 1))
    options = {"rtol": 1e-7, "atol": 1e-11, "dense_output": True}
    path = solve_ivp(lambda _, m: field(m), span, m.reshape(-1), "LSODA", events=outside, **options)
    if not (path.success and np.isfinite(path.y).all()):
        raise RuntimeError(
            "the solver failed, though the overlaps have not left the sphere; simulate them with "
            'spherical_sgd(engine="overlap")'
        )
    points = np.where(times <= path.t[-1], path.sol(np.minimum(times, path.t[-1])), np.nan).T
    return overlaps(reduced, points).reshape(len(times), -1)


def fastica_overlap(
    model: SpikedCumulant,
    contrast: ContrastLike,
    n: ArrayLike,
    *,
    init_overlap: float | None = None,
) -> Any:
    """The squared overlap after one FastICA step on n unwhitened samples, in the shape of n.

    It is (q + 1) / (q + dim), where q = n (G_k L_k m^(k−1) / (k − 1)!)² / E[G′²] at the first k
    with G_k L_k ≠ 0, or 0 if there is none, and m is ``init_overlap``, 1/√dim by default. It holds
    for small m.

    >>> import hermfast as hf
    >>> round(float(fastica_overlap(hf.SpikedCumulant(10**4, snr=15), "he4", 1e16)), 2)
    0.34
    """
    objective = Objective(contrast)
    z, weights = split_rule()
    signal, order = _leading_term(model, objective)
    m = model.dim**-0.5 if init_overlap is None else number("init_overlap", init_overlap, -1, 1)
    samples = real_array("n", n).astype(float)
    if not (samples > 0).all():
        raise ValueError(f"n must be positive, got {samples.min():g}")
    q = samples * (signal * m ** (order - 1)) ** 2 / (weights @ objective.slope(z) ** 2)
    return (q + 1) / (q + model.dim)


def _leading_term(model: Any, objective: Objective) -> tuple[float, int]:
    """(A, k) with d loss / dm ≈ A m^(k−1). A is 0 if the two share no Hermite order."""
    data = likelihood_coefficients(model, _MAX_ORDER)
    terms = objective.moments(_MAX_ORDER) * data
    if not terms[1:].any():
        return 0.0, 1
    k = int(np.flatnonzero(terms[1:])[0]) + 1
    return terms[k] / factorial(k - 1), k


def _field(
    source: Any, reduced: Reduction, contrast: Any, lr: float, smoothing: float, expansion: bool
) -> Field:
    objective = Objective(contrast)
    lr = number("lr", lr, 0)
    if not flag("expansion", expansion):
        return lambda m: (
            -lr * _gradient(reduced, objective, m, smoothing)
            - lr**2 / 2 * _noise(reduced, objective, m, smoothing) * m
        )
    if smoothing:
        raise ValueError("the expansion is for plain SGD; use the full drift with smoothing")
    if isinstance(source, SpikedCumulant):
        signal, order = _leading_term(source, objective)
        return lambda m: -lr * signal * m ** (order - 1)
    model = getattr(source, "positive", None)
    if not isinstance(model, MixedCumulant) or source.negative.directions or reduced.rank != 3:
        raise TypeError(
            "the expansion is for a SpikedCumulant, or for white noise against a MixedCumulant"
        )
    c = loss_coefficients(model, contrast)

    def field(m: Array) -> Array:
        _, u, v = m
        along_v = c[1, 1] * u + 4 * c[0, 4] * v**3 - 2 * c[2, 0] * u * u * v
        return lr * np.array([0, 2 * c[2, 0] * u + c[1, 1] * v, along_v])

    return field


def _gradient(reduced: Reduction, objective: Objective, m: Array, smoothing: float) -> Array:
    """The planted coordinates of the loss's spherical gradient, E[Φ′ (y − s m)]."""
    if smoothing:  # by the chain rule, through the plain loss at each smoothed point
        rest = max(1 - m @ m, 0)
        total = np.zeros(1)
        for point, weight, zeta in zip(
            *smoothed_points(reduced, objective, m, smoothing), strict=True
        ):
            slope = _gradient(reduced, objective, point, 0) / max(1 - point @ point, 1e-12)
            total += weight * slope * (rest - smoothing * zeta * m * np.sqrt(rest))
        return total / np.hypot(1, smoothing)
    total = np.zeros(len(m))
    for part in projections(reduced, m):
        slopes = part.weights * objective.slope(part.s)
        total += slopes.sum(axis=1) @ part.centres + (slopes * part.gaussian).sum() * part.gain
        total -= (slopes * part.s).sum() * m
    return total


def _noise(reduced: Reduction, objective: Objective, m: Array, smoothing: float) -> float:
    """E[Φ′² r²], with r² taken as χ² of dim − 1 degrees of freedom, independent of s."""
    parts = list(projections(reduced, m))
    freedom = reduced.dim - 1
    if not smoothing:
        return freedom * sum((np.abs(p.weights) * objective.slope(p.s) ** 2).sum() for p in parts)
    # Smoothing makes Φ′ sensitive to r. Wilson and Hilferty's cube of a normal stands in for χ².
    z, weights = hermite.quadrature(7)
    total = 0.0
    cubes = np.maximum(1 - 2 / (9 * freedom) + z * np.sqrt(2 / (9 * freedom)), 0.01) ** 3
    nodes = smoothing_nodes(objective, reduced.dim, smoothing)
    for r, weight in zip(np.sqrt(freedom * cubes), weights, strict=True):
        for part in parts:
            slope = sum(
                objective.slope(c * part.s + p * r) * (u - v * part.s / r) for c, p, u, v in nodes
            )
            total += weight * r * r * (np.abs(part.weights) * slope**2).sum()
    return total
