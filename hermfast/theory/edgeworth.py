"""What each of the first four cumulants of a pre-activation adds to the mean of its unit."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.polynomial.hermite_e import hermevander

from hermfast._core.quadrature import normal_density, trapezoid_rule
from hermfast._core.tiles import spans, tile_rows
from hermfast.formulas.activations import ActivationName
from hermfast.formulas.pieces import Pieces, pieces_of
from hermfast_kernels.types import Array

# From m and sd, each (unit,), to E σ(m + sd z) He_k(z) for k = 0, 3 and 4, (3, unit).
Averages: TypeAlias = Callable[[Array, Array], Array]

CUMULANTS = ("mean", "variance", "skewness", "kurtosis")

_ORDERS = [0, 3, 4]
_REACH = 12
_STEP = 0.4  # in the pre-activation, at which the trapezoid rule has ten digits for tanh
_MAX_NODES = 8192  # more would only resolve a unit that has become a step


def terms(averages: Averages, bias: Array, lengths: Array, cumulants: Array) -> Array:
    """(4, unit), for the cumulants (4, unit) of w·x, which on white noise has sd |w|."""
    mean = bias + cumulants[0]
    sd = np.sqrt(np.maximum(cumulants[1], 0))
    white = averages(bias, lengths)[0]
    shifted = averages(mean, lengths)[0]
    gaussian, third, fourth = averages(mean, sd)
    divisor = np.where(sd > 0, sd, 1)
    skewness = cumulants[2] / divisor**3
    kurtosis = cumulants[3] / divisor**4
    return np.array(
        [shifted - white, gaussian - shifted, skewness * third / 6, kurtosis * fourth / 24]
    )


def averages_of(activation: ActivationName) -> Averages:
    """For any that a network takes."""
    return partial(_averages, pieces_of(activation))


def _averages(pieces: Pieces, mean: Array, sd: Array) -> Array:
    """Kinks and jumps are in closed form, since they slow any rule."""
    from scipy.special import ndtr

    averages = np.zeros((len(_ORDERS), len(mean)))
    if pieces.has_smooth_part:
        averages += _smooth_averages(pieces, mean, sd)
    for place, size in pieces.kinks:
        t, density = _standardised(mean - place, sd)
        bump = sd * density
        averages += size * np.array(
            [bump + (mean - place) * ndtr(t), -t * bump, (t * t - 1) * bump]
        )
    for place, size in pieces.jumps:
        t, density = _standardised(mean - place, sd)
        averages += size * np.array([ndtr(t), (t * t - 1) * density, t * (3 - t * t) * density])
    return averages


def _standardised(mean: Array, sd: Array) -> tuple[Array, Array]:
    """The mean in standard deviations, and the normal density there."""
    t = np.divide(mean, sd, out=np.where(mean > 0, 2.0, -2.0) * _REACH, where=sd > 0)
    return t, normal_density(t)


def _smooth_averages(pieces: Pieces, mean: Array, sd: Array) -> Array:
    """By the trapezoid rule, which unlike Gauss's stays accurate for a wide unit."""
    nodes = np.fmin(2 * _REACH * max(sd.max(), 1) / _STEP, _MAX_NODES)
    if pieces.is_formula and pieces.degree is None:  # which may bend on any scale
        nodes = _MAX_NODES
    z, weights = trapezoid_rule(_REACH, math.ceil(nodes) + 1)
    table = hermevander(z, 4)[:, _ORDERS] * weights[:, None]
    averages = np.empty((len(mean), len(_ORDERS)))
    for span in spans(0, len(mean), tile_rows(len(z))):
        values, _ = pieces.smooth_part(mean[span, None] + sd[span, None] * z)
        averages[span] = values @ table
    return averages.T
