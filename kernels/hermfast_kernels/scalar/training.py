"""All that decides a network's steps besides its data, for the kernels of both devices."""

from typing import NamedTuple

from hermfast_kernels.scalar.losses import Loss
from hermfast_kernels.scalar.optimisers import StepRule
from hermfast_kernels.types import Rates

OF_W = 0  # its place in all that has an entry for each parameter
OF_B, OF_A, OF_C = 1, 2, 3  # and those of the two-layer head


class Training(NamedTuple):
    loss: Loss
    rule: StepRule
    rates: Rates
    decays: Rates
    spherical: bool  # each row of W goes back to its first length after each step
    batch_size: int
    steps_before: int  # that the network took in earlier calls, so that no dither comes twice
