"""Activations with their slopes. A NaN argument gives a NaN value, so divergence shows."""

import math

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly, chebfit, chebpts1, chebval

from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.elementary import EXP_FLOOR, Table, exp_parts, is_single, polynomial
from hermfast_kernels.types import Real

RELU, ERF, TANH = 0, 1, 2
ACTIVATIONS = {"relu": RELU, "erf": ERF, "tanh": TANH}

# erf rounds to 1 beyond these limits. Below them, erf(x)/x is a short polynomial in
# t = (gain x² − pole) / (x² + pole), with the gain chosen to map [0, limit] onto [−1, 1].
_ERF_LIMIT_32, _ERF_LIMIT_64 = 4.0, 6.0
_ERF_POLE = 24.0


def _erf_table(limit: float, terms: int) -> Table:
    """Fit erf(x)/x at Chebyshev nodes of t."""
    t = chebpts1(3 * terms)
    x = np.sqrt(_ERF_POLE * (1 + t) / (1 + 2 * _ERF_POLE / limit**2 - t))
    values = np.array([math.erf(point) / point for point in x])
    fit = chebfit(t, values, terms - 1)
    fit += chebfit(t, values - chebval(t, fit), terms - 1)  # removes the first fit's rounding
    return tuple(float(c) for c in cheb2poly(fit)[::-1])


_ERF = _erf_table(_ERF_LIMIT_32, 10), _erf_table(_ERF_LIMIT_64, 24)


@inline
def relu(h: Real) -> tuple[Real, Real]:
    """max(h, 0) and its slope, which is 0 at the kink."""
    real = type(h)
    inactive = h <= real(0)
    return (real(0) if inactive else h), (real(0) if inactive else real(1))


@inline
def erf(h: Real) -> tuple[Real, Real]:
    """erf h and its slope."""
    real = type(h)
    limit = real(_ERF_LIMIT_32 if is_single(h) else _ERF_LIMIT_64)
    pole = real(_ERF_POLE)
    square = h * h
    gain = real(1) + real(2) * pole / (limit * limit)
    value = h * polynomial((gain * square - pole) / (square + pole), _ERF)
    value = real(1) if h >= limit else value
    value = real(-1) if h <= -limit else value
    vanishes = not -square > real(EXP_FLOOR)
    power, rest = exp_parts(real(0) if vanishes else -square)
    slope = real(2 / math.sqrt(math.pi)) * power * (real(1) + rest)
    return value, (real(0) if vanishes else slope)


@inline
def tanh(h: Real) -> tuple[Real, Real]:
    """tanh h and its slope."""
    real = type(h)
    exponent = real(-2) * abs(h)
    power, rest = exp_parts(exponent if exponent > real(EXP_FLOOR) else real(EXP_FLOOR))
    expm1 = power * rest + (power - real(1))
    size = -expm1 / (real(2) + expm1)
    value = size if h > real(0) else (-size if h < real(0) else h)
    return value, real(1) - value * value
