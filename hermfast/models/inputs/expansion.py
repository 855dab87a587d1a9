"""Replacing an activation by a truncated Hermite series, and measuring what that costs."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hermfast import hermite
from hermfast._core.checks import flag, integer, number
from hermfast._core.limits import MAX_DEGREE
from hermfast._core.quadrature import trapezoid_rule
from hermfast._core.tiles import spans
from hermfast_kernels.types import Array

_TAIL = 4.5  # standard deviations: about one value in 150,000 lies beyond
_UNITS_AT_ONCE = 256


class TruncationWarning(RuntimeWarning):
    """A truncated series is used far from where it approximates its activation."""


@dataclass(frozen=True, kw_only=True)
class Truncation:
    """How a series differs from its activation, over all units and before any override.

    Attributes:
        error: the RMS difference, relative to the activation's RMS.
        best_error: the same for the best series of this degree, which ``standardize`` gives.
        largest, largest_exact: the largest |series| and |activation| within 4.5 standard
            deviations of a unit's mean pre-activation.
    """

    error: float
    best_error: float
    largest: float
    largest_exact: float


def expansion(
    activation: str | Callable[[Any], Any],
    degree: int,
    standardize: bool,
    means: Array,
    spreads: Array,
    overrides: Mapping[int, float] | None,
) -> tuple[Array, Truncation]:
    """Coefficients for units whose pre-activations have these means and standard deviations."""
    degree = integer("degree", degree, 0, MAX_DEGREE)
    if not isinstance(overrides, Mapping | None):
        raise TypeError(f"overrides must map degrees to coefficients, got {overrides!r}")
    changes = {
        integer("a degree in overrides", k, 0, degree): number(f"overrides[{k}]", value)
        for k, value in (overrides or {}).items()
    }
    if flag("standardize", standardize):
        distinct, which = np.unique(np.column_stack([means, spreads]), axis=0, return_inverse=True)
        series = np.array([_own_series(activation, degree, *unit) for unit in distinct])
        coef = series[which.reshape(-1)]
    else:
        coef = hermite.expand(activation, degree)
    report = _measure(activation, coef, means, spreads)
    if report.error > max(0.2, 2 * report.best_error):
        message = (
            f"the degree-{degree} series blows up on these pre-activations: its relative error is "
            f"{report.error:.2g}, and it reaches {report.largest:.3g} where the activation reaches "
            f"{report.largest_exact:.3g}; standardize=True gives {report.best_error:.2g}"
        )
        warnings.warn(message, TruncationWarning, stacklevel=3)
    for k, value in changes.items():
        coef[..., k] = value
    return coef, report


def _own_series(activation: Any, degree: int, mean: float, spread: float) -> Array:
    if spread > 0:
        return hermite.expand(activation, degree, mean=mean, std=spread)
    return np.append(hermite.activation_values(activation, np.array([mean])), np.zeros(degree))


def _measure(activation: Any, coef: Array, means: Array, spreads: Array) -> Truncation:
    z, weights = trapezoid_rule(12, 2401)
    degree = coef.shape[-1] - 1
    basis = hermite.vander(z, degree, normalized=True)
    common = np.abs(z) <= _TAIL
    sums = np.zeros(3)
    largest = np.zeros(2)
    for span in spans(0, len(means), _UNITS_AT_ONCE):
        s = means[span, None] + spreads[span, None] * z
        exact = hermite.activation_values(activation, s.reshape(-1)).reshape(s.shape).astype(float)
        series = hermite.evaluate(s, coef) if coef.ndim == 1 else hermite.evaluate(z, coef[span].T)
        best = (exact * weights) @ basis @ basis.T
        sums += [(part**2 @ weights).sum() for part in (series - exact, best - exact, exact)]
        largest = np.maximum(largest, [np.abs(part[:, common]).max() for part in (series, exact)])
    error, best = np.sqrt(sums[:2] / (sums[2] or 1)).tolist()
    peak, true_peak = largest.tolist()
    return Truncation(error=error, best_error=best, largest=peak, largest_exact=true_peak)
