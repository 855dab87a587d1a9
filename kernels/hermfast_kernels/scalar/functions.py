"""The operations of formulas, over their whole range and in the precision of their argument.

None calls a library or needs a branch, so that loops over them vectorise. A condition is 0 or 1.
"""

import builtins
import math

import numpy as np

from hermfast_kernels.jit import compiled_as, inline
from hermfast_kernels.scalar import activations
from hermfast_kernels.scalar.elementary import (
    LN2,
    exp_nonpositive,
    expm1_reduced,
    is_single,
    minus_two_log1p,
    nearest_exponent,
    power_of_two,
    sincos_reduced,
)
from hermfast_kernels.types import Real, Word

_SQRT_HALF_BITS_64 = 0x3FE6A09E667F3BCD
_LIFT = 54  # a power of two that makes a denormal normal
# π in parts whose products with a number of half turns are exact.
_PI_HEAD, _PI_MIDDLE, _PI_TAIL = 3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7


@inline
def constant(like: Real, value: float) -> Real:
    return type(like)(value)


@inline
def less(x: Real, y: Real) -> Real:
    return type(x)(1) if x < y else type(x)(0)


@inline
def less_equal(x: Real, y: Real) -> Real:
    return type(x)(1) if x <= y else type(x)(0)


@inline
def equal(x: Real, y: Real) -> Real:
    return type(x)(1) if x == y else type(x)(0)


@inline
def where(condition: Real, x: Real, y: Real) -> Real:
    return x if condition != type(condition)(0) else y


@inline
def abs(x: Real) -> Real:
    return builtins.abs(x)


@compiled_as(lambda x: math.sqrt(x))
def sqrt(x: Real) -> Real:
    """Plain Python's would raise an error below 0."""
    return np.sqrt(x)


@inline
def _clipped(x: Real, limit: float) -> Real:
    """NaN becomes the lower limit."""
    real = type(x)
    above = x if x > real(-limit) else real(-limit)
    return above if above < real(limit) else real(limit)


@inline
def _two_to(exponent: Word, like: Real) -> Real:
    if is_single(like):
        return type(like)(power_of_two(exponent))
    return type(like)(np.int64((np.int64(exponent) + 1023) << 52).view(np.float64))


@inline
def exp(x: Real) -> Real:
    real = type(x)
    clipped = _clipped(x, 105.0 if is_single(x) else 750.0)  # beyond which it is 0 or infinite
    half = real(0.5) if clipped > real(0) else real(-0.5)
    exponent = np.int32(clipped * real(1 / LN2) + half)
    part = np.int32(exponent >> 1)  # in two parts, each of which is a normal number
    value = (real(1) + expm1_reduced(clipped, exponent)) * _two_to(part, x)
    return value * _two_to(np.int32(exponent - part), x) if x == x else x


@inline
def expm1(x: Real) -> Real:
    real = type(x)
    return expm1_reduced(x, np.int32(0)) if abs(x) < real(LN2 / 2) else exp(x) - real(1)


@inline
def _mantissa_and_exponent(x: Real) -> tuple[Real, Real]:
    """Of a normal number above 0, with the mantissa in [1/√2, √2]."""
    real = type(x)
    if is_single(x):
        small = nearest_exponent(x)
        word = np.int32(np.float32(x).view(np.int32) - (small << 23))
        return real(word.view(np.float32)), real(small)
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS_64) >> 52
    return real(np.int64(bits - (exponent << 52)).view(np.float64)), real(np.int32(exponent))


@inline
def log(x: Real) -> Real:
    real = type(x)
    is_tiny = x < real(2.0**-100)
    mantissa, exponent = _mantissa_and_exponent(abs(x * real(2.0**_LIFT) if is_tiny else x))
    exponent -= real(_LIFT) if is_tiny else real(0)
    value = exponent * real(LN2) - real(0.5) * minus_two_log1p(mantissa - real(1))
    value = value if x < real(np.inf) else x
    return value if x > real(0) else (real(-np.inf) if x == real(0) else real(np.nan))


@inline
def log1p(x: Real) -> Real:
    real = type(x)
    total = real(1) + x
    lost = (x - (total - real(1))) / total
    return log(total) + (lost if lost == lost else real(0))


@inline
def _nearest(x: Real) -> Real:
    """The nearest whole number, by adding one so large that its last place is 1."""
    large = type(x)(1.5 * 2.0**23 if is_single(x) else 1.5 * 2.0**52)
    return (x + large) - large


@inline
def _alternating(whole: Real) -> Real:
    real = type(whole)
    return real(1) if whole == real(2) * _nearest(real(0.5) * whole) else real(-1)


@inline
def minus_one_to(x: Real) -> Real:
    return _alternating(x) if x == _nearest(x) else type(x)(np.nan)


@inline
def _sincos(x: Real) -> tuple[Real, Real]:
    """For a large x the error grows, but stays near what the rounding of x itself causes."""
    real = type(x)
    turns = _nearest(x * real(1 / math.pi))
    rest = x - turns * real(_PI_HEAD) - turns * real(_PI_MIDDLE) - turns * real(_PI_TAIL)
    sine, cosine = sincos_reduced(_clipped(rest, 1.6) if rest == rest else rest)
    return _alternating(turns) * sine, _alternating(turns) * cosine


@inline
def sin(x: Real) -> Real:
    return _sincos(x)[0]


@inline
def cos(x: Real) -> Real:
    return _sincos(x)[1]


@inline
def tanh(x: Real) -> Real:
    return activations.tanh(x)[0]


@inline
def erf(x: Real) -> Real:
    return activations.erf(x)[0]


@inline
def bell(x: Real) -> Real:
    """exp(−x²)."""
    return exp_nonpositive(-x * x)


@inline
def sigmoid(x: Real) -> Real:
    return activations.sigmoid(x)[0]


@inline
def softplus(x: Real) -> Real:
    return activations.softplus(x)[0]
