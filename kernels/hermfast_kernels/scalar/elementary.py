"""Branch-free elementary functions on short ranges, in the precision of their argument.

Calls to the C maths library would stop loops from vectorising. Each table pair holds the
float32 and float64 versions of one polynomial, highest power first. Literals go through
``type(x)(...)`` because a bare one would promote float32 to float64.
"""

from collections.abc import Callable
from math import factorial, log, pi

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from hermfast_kernels.jit import inline
from hermfast_kernels.types import Real, Word

Table = tuple[float, ...]


def _tables(
    term: Callable[[int], float], single: int, double: int, domain: tuple[float, float]
) -> tuple[Table, Table]:
    """Σ term(k) x^k in few terms: Chebyshev economisation, which spreads the error evenly."""
    full = Polynomial([term(k) for k in range(double + 4)])
    chebyshev = full.convert(kind=Chebyshev, domain=domain)

    def table(terms: int) -> Table:
        dropped = Chebyshev(np.r_[np.zeros(terms), chebyshev.coef[terms:]], domain=domain)
        kept = (full - dropped.convert(kind=Polynomial)).coef[:terms]
        return tuple(float(c) for c in kept[::-1])

    return table(single), table(double)


_SINE = _tables(lambda k: (-1) ** k / factorial(2 * k + 1), 5, 9, (0, pi**2 / 4))
_COSINE = _tables(lambda k: (-1) ** k / factorial(2 * k), 5, 9, (0, pi**2 / 4))
_ATANH = _tables(lambda k: -4 / (2 * k + 1), 3, 8, (0, 0.03))
_EXPM1 = _tables(lambda k: 1 / factorial(k + 1), 6, 12, (-0.35, 0.35))

LN2 = log(2)
_LN2_HEAD = 0.693359375  # nine bits, so its product with an exponent is exact in float32
_LN2_TAIL = -2.1219444005469058e-4
_SQRT_HALF_BITS = 0x3F3504F3
EXP_FLOOR = -87.0  # exp of anything lower is not a normal float32


@inline
def is_single(x: Real) -> bool:
    """Whether x is a float32; a constant once compiled."""
    real = type(x)
    return real(1) + real(2.0**-30) == real(1)


@inline
def horner(x: Real, table: Table) -> Real:
    real = type(x)
    total = real(table[0])
    for k in range(1, len(table)):
        total = total * x + real(table[k])
    return total


@inline
def horner_from(total: Real, x: Real, table: Table) -> Real:
    """Continue through lower powers, from the ``total`` of the higher ones."""
    for k in range(len(table)):
        total = total * x + type(x)(table[k])
    return total


@inline
def polynomial(x: Real, tables: tuple[Table, Table]) -> Real:
    """Evaluate the table that suits the precision of x."""
    return horner(x, tables[0]) if is_single(x) else horner(x, tables[1])


@inline
def power_of_two(exponent: Word) -> Real:
    """2**exponent as a float32, for exponents in [-126, 127]."""
    return np.int32((exponent + 127) << 23).view(np.float32)


@inline
def nearest_exponent(x: Real) -> Word:
    """The integer e for which x / 2**e lies in [1/√2, √2], for positive x."""
    return np.int32(np.int32(np.float32(x).view(np.int32) - _SQRT_HALF_BITS) >> 23)


@inline
def minus_two_log1p(f: Real) -> Real:
    """−2 log(1 + f) for 1 + f in [1/√2, √2]."""
    s = f / (type(f)(2) + f)
    return s * polynomial(s * s, _ATANH)


@inline
def sincos_reduced(x: Real) -> tuple[Real, Real]:
    """sin x and cos x for |x| ≤ π/2."""
    square = x * x
    return x * polynomial(square, _SINE), polynomial(square, _COSINE)


@inline
def expm1_reduced(x: Real, exponent: Word) -> Real:
    """exp(x) / 2**exponent − 1, for the exponent that is nearest to x / log 2."""
    real = type(x)
    rest = x - real(exponent) * real(_LN2_HEAD) - real(exponent) * real(_LN2_TAIL)
    return rest * polynomial(rest, _EXPM1)


@inline
def exp_parts(x: Real) -> tuple[Real, Real]:
    """(p, q) with exp x = p (1 + q) and p a power of two, for x in [EXP_FLOOR, 0]."""
    real = type(x)
    exponent = np.int32(x * real(1 / LN2) - real(0.5))
    return real(power_of_two(exponent)), expm1_reduced(x, exponent)


@inline
def exp_nonpositive(x: Real) -> Real:
    """exp x for x ≤ 0. It is 0 below ``EXP_FLOOR``, and for NaN."""
    real = type(x)
    vanishes = not x > real(EXP_FLOOR)
    power, rest = exp_parts(real(0) if vanishes else x)
    return real(0) if vanishes else power * (real(1) + rest)


@inline
def log1p_unit(x: Real) -> Real:
    """log(1 + x) for x in [0, 1]."""
    real = type(x)
    is_halved = x > real(2**0.5 - 1)
    reduced = real(0.5) * (x - real(1)) if is_halved else x
    return real(-0.5) * minus_two_log1p(reduced) + (real(LN2) if is_halved else real(0))
