"""Branch-free elementary functions on short ranges, in the precision of their argument.

Calls to the C maths library would stop loops from vectorising. Each table pair holds the
float32 and float64 truncations of one series, highest power first. Literals go through
``type(x)(...)`` because a bare one would promote float32 to float64.
"""

from collections.abc import Callable
from math import factorial, log

import numpy as np

from hermfast_kernels.jit import inline
from hermfast_kernels.types import Real, Word

Table = tuple[float, ...]


def _tables(term: Callable[[int], float], single: int, double: int) -> tuple[Table, Table]:
    terms = tuple(term(k) for k in reversed(range(double)))
    return terms[-single:], terms


_SINE = _tables(lambda k: (-1) ** k / factorial(2 * k + 1), 5, 8)
_COSINE = _tables(lambda k: (-1) ** k / factorial(2 * k), 5, 9)
_ATANH = _tables(lambda k: 2 / (2 * k + 1), 5, 10)
_EXPM1 = _tables(lambda k: 1 / factorial(k + 1), 7, 13)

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
def _horner(x: Real, table: Table) -> Real:
    real = type(x)
    total = real(table[0])
    for k in range(1, len(table)):
        total = total * x + real(table[k])
    return total


@inline
def polynomial(x: Real, tables: tuple[Table, Table]) -> Real:
    """Evaluate the table that suits the precision of x."""
    return _horner(x, tables[0]) if is_single(x) else _horner(x, tables[1])


@inline
def power_of_two(exponent: Word) -> Real:
    """2**exponent as a float32, for exponents in [-126, 127]."""
    return np.int32((exponent + 127) << 23).view(np.float32)


@inline
def nearest_exponent(x: Real) -> Word:
    """The integer e for which x / 2**e lies in [1/√2, √2], for positive x."""
    return np.int32(np.int32(np.float32(x).view(np.int32) - _SQRT_HALF_BITS) >> 23)


@inline
def log1p_reduced(f: Real) -> Real:
    """log(1 + f) for 1 + f in [1/√2, √2]."""
    s = f / (type(f)(2) + f)
    return s * polynomial(s * s, _ATANH)


@inline
def sincos_reduced(x: Real) -> tuple[Real, Real]:
    """sin x and cos x for |x| ≤ π/4."""
    square = x * x
    return x * polynomial(square, _SINE), polynomial(square, _COSINE)


@inline
def exp_parts(x: Real) -> tuple[Real, Real]:
    """(p, q) with exp x = p (1 + q) and p a power of two, for x in [EXP_FLOOR, 0]."""
    real = type(x)
    exponent = np.int32(x * real(1 / LN2) - real(0.5))
    rest = x - real(exponent) * real(_LN2_HEAD) - real(exponent) * real(_LN2_TAIL)
    return real(power_of_two(exponent)), rest * polynomial(rest, _EXPM1)
