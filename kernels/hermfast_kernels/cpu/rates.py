"""Arithmetic on the tuples that hold a rate for each parameter, however many there are."""

from numba.cpython.unsafe.tuple import tuple_setitem

from hermfast_kernels.jit import inline
from hermfast_kernels.types import Array, Rates


@inline
def with_rate(rates: Rates, number: int, rate: float) -> Rates:
    return tuple_setitem(rates, number, rate)


@inline
def ones_like(rates: Rates) -> Rates:
    for number in range(len(rates)):
        rates = with_rate(rates, number, 1.0)
    return rates


@inline
def rates_at(rates: Rates, factors: Array, index: int) -> Rates:
    """``factors`` is a schedule, (steps, parameters), whose last row holds for all later steps."""
    row = min(index, len(factors) - 1)
    for number in range(len(rates)):
        rates = with_rate(rates, number, rates[number] * factors[row, number])
    return rates
