"""A straight line through learning curves on logarithmic axes, with an error bar.

The usual error of a regression takes the points for independent, and is far too small for a curve.
Only replicas are independent, and only the curve's own slopes can say that it is not straight.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hermfast_kernels.types import Array

LEAST_POINTS = 4
_PARTS = 4  # of the stretch, each with a slope of its own
_SIGMAS = 2


class PowerLawFit(NamedTuple):
    """loss − floor ≈ prefactor · samples^−exponent. See ``Result.fit_power_law``.

    ``se`` is the exponent's error, √(scatter² + bend²). ``scatter`` is the part that more replicas
    would remove, and is 0 for a single curve. ``bend`` is the root mean square by which the
    exponents of the stretch's quarters differ from ``exponent``, beyond their own scatter.
    """

    exponent: float
    se: float
    prefactor: float
    scatter: float
    bend: float


def fitted_power_law(samples: Array, curves: Array) -> PowerLawFit:
    """To the mean of ``curves``, (replica, time), which is positive."""
    x = np.log(samples.astype(float))
    mean = curves.mean(axis=0)
    y = np.log(mean)
    shares = curves / mean  # to first order, what each replica adds to y
    whole = _slope_weights(x, 0, len(x) - 1)
    edges = np.unique(np.linspace(0, len(x) - 1, _PARTS + 1).round().astype(int))
    departures = np.array([_slope_weights(x, *ends) - whole for ends in pairwise(edges)]).T
    beyond_chance = (y @ departures) ** 2 - (_SIGMAS * _scatter(shares @ departures)) ** 2
    bend = float(np.sqrt(np.maximum(beyond_chance, 0).mean()))
    scatter = float(_scatter(shares @ whole))
    exponent = -float(y @ whole)
    prefactor = float(np.exp(y.mean() + exponent * x.mean()))
    return PowerLawFit(exponent, float(np.hypot(scatter, bend)), prefactor, scatter, bend)


def _slope_weights(x: Array, first: int, last: int) -> Array:
    """Their product with y is its least-squares slope on these points, both included."""
    weights = np.zeros(len(x))
    centred = x[first : last + 1] - x[first : last + 1].mean()
    weights[first : last + 1] = centred / (centred @ centred)
    return weights


def _scatter(values: Array) -> Array:
    """The error of their mean along axis 0, widened so that two of it cover 95% even for few."""
    from scipy.special import ndtr, stdtrit

    count = len(values)
    if count == 1:
        return np.zeros(values.shape[1:])
    widening = stdtrit(count - 1, ndtr(_SIGMAS)) / _SIGMAS
    return widening * values.std(axis=0, ddof=1) / np.sqrt(count)
