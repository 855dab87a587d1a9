"""Activations with their slopes. A NaN argument gives a NaN value, so divergence shows."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly, chebfit, chebpts1, chebval

from hermfast_kernels.jit import inline, method
from hermfast_kernels.scalar.elementary import (
    EXP_FLOOR,
    Table,
    exp_nonpositive,
    exp_parts,
    horner,
    horner_from,
    is_single,
    log1p_unit,
)
from hermfast_kernels.scalar.hermite import series
from hermfast_kernels.types import Real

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


_ERF_32 = _erf_table(_ERF_LIMIT_32, 10)
# In thirds: the compiler neither unrolls nor vectorises a loop over all 24.
_ERF_64 = _erf_table(_ERF_LIMIT_64, 24)
_ERF_HIGH, _ERF_MIDDLE, _ERF_LOW = _ERF_64[:8], _ERF_64[8:16], _ERF_64[16:]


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
    t = (gain * square - pole) / (square + pole)
    if is_single(h):
        value = h * horner(t, _ERF_32)
    else:
        upper = horner_from(horner(t, _ERF_HIGH), t, _ERF_MIDDLE)
        value = h * horner_from(upper, t, _ERF_LOW)
    value = real(1) if h >= limit else value
    value = real(-1) if h <= -limit else value
    return value, real(2 / math.sqrt(math.pi)) * exp_nonpositive(-square)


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


@inline
def sigmoid(h: Real) -> tuple[Real, Real]:
    """1 / (1 + exp(−h)) and its slope."""
    real = type(h)
    tail = exp_nonpositive(-abs(h))
    larger = real(1) / (real(1) + tail)
    smaller = tail * larger
    value = larger if h >= real(0) else (smaller if h < real(0) else h)
    return value, larger * smaller


@inline
def softplus(h: Real) -> tuple[Real, Real]:
    """log(1 + exp h) and its slope."""
    return relu(h)[0] + log1p_unit(exp_nonpositive(-abs(h))), sigmoid(h)[0]


@inline
def scaled_erf(h: Real) -> tuple[Real, Real]:
    """erf(h/√2) and its slope."""
    gain = type(h)(math.sqrt(0.5))
    value, slope = erf(gain * h)
    return value, gain * slope


class Activation(Protocol):
    """A hidden unit's σ, as a NamedTuple."""

    def activate(self, h: Real) -> tuple[Real, Real]: ...


@method
def activate(activation: Activation, h: Real) -> tuple[Real, Real]:
    """σ(h) and σ′(h), with no branch or library call, so that loops over units vectorise."""
    return activation.activate(h)


@method
def is_often_flat(activation: Activation) -> bool | None:
    """True if its slope is exactly 0 for many fields, and else None, as ``is_sparse`` is."""
    return None


class Relu(NamedTuple):
    def is_often_flat(self) -> bool:
        return True

    def activate(self, h: Real) -> tuple[Real, Real]:
        return relu(h)


class Erf(NamedTuple):
    def activate(self, h: Real) -> tuple[Real, Real]:
        return erf(h)


class ScaledErf(NamedTuple):
    def activate(self, h: Real) -> tuple[Real, Real]:
        return scaled_erf(h)


class Tanh(NamedTuple):
    def activate(self, h: Real) -> tuple[Real, Real]:
        return tanh(h)


class Sigmoid(NamedTuple):
    def activate(self, h: Real) -> tuple[Real, Real]:
        return sigmoid(h)


class Linear(NamedTuple):
    def activate(self, h: Real) -> tuple[Real, Real]:
        return h, type(h)(1)


class Square(NamedTuple):
    def activate(self, h: Real) -> tuple[Real, Real]:
        return h * h, h + h


class Softplus(NamedTuple):
    def activate(self, h: Real) -> tuple[Real, Real]:
        return softplus(h)


class Gelu(NamedTuple):
    """h Φ(h), with the normal distribution function Φ."""

    def activate(self, h: Real) -> tuple[Real, Real]:
        half = type(h)(0.5)
        value, slope = scaled_erf(h)
        below = half + half * value
        return h * below, below + h * (half * slope)


class Series(NamedTuple):
    """Σ coef[k] He_k(h). The number of terms is part of its type, and their values are not."""

    coef: tuple[float, ...]
    slope_coef: tuple[float, ...]

    @classmethod
    def of(cls, coef: tuple[float, ...]) -> "Series":
        return cls(coef, tuple(k * coef[k] for k in range(1, len(coef))))

    def activate(self, h: Real) -> tuple[Real, Real]:
        terms = len(self.coef)
        return series(h, self.coef, terms), series(h, self.slope_coef, terms - 1)


ACTIVATIONS: dict[str, Activation] = {
    "relu": Relu(),
    "erf": Erf(),
    "tanh": Tanh(),
    "linear": Linear(),
    "square": Square(),
    "sigmoid": Sigmoid(),
    "softplus": Softplus(),
    "gelu": Gelu(),
    "scaled-erf": ScaledErf(),
}
