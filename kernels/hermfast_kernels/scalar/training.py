"""All that decides a network's steps besides its data, for the kernels of both devices."""

from typing import NamedTuple

from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.losses import Loss
from hermfast_kernels.scalar.optimisers import StepRule
from hermfast_kernels.types import Array, Rates

OF_W, OF_B, OF_A, OF_C = range(4)  # places in all that has an entry for each parameter


class Training(NamedTuple):
    loss: Loss
    rule: StepRule
    rates: Rates
    decay: float
    spherical: bool  # each row of W goes back to its first length after each step
    batch_size: int
    steps_before: int  # that the network took in earlier calls, so that no dither comes twice


@inline
def factors_at(factors: Array, index: int) -> Rates:
    """``factors`` is a schedule, (steps, 4), whose last row holds for all later steps."""
    row = min(index, len(factors) - 1)
    return factors[row, OF_W], factors[row, OF_B], factors[row, OF_A], factors[row, OF_C]


@inline
def scheduled(rates: Rates, factors: Rates) -> Rates:
    return (
        rates[OF_W] * factors[OF_W],
        rates[OF_B] * factors[OF_B],
        rates[OF_A] * factors[OF_A],
        rates[OF_C] * factors[OF_C],
    )


@inline
def rates_at(rates: Rates, factors: Array, index: int) -> Rates:
    return scheduled(rates, factors_at(factors, index))
