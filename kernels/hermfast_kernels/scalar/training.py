"""All that decides a network's steps besides its data, for the kernels of both devices."""

from typing import Any, NamedTuple, Protocol

from hermfast_kernels.jit import method
from hermfast_kernels.scalar.losses import Loss
from hermfast_kernels.scalar.optimisers import StepRule
from hermfast_kernels.types import Rates

OF_W = 0  # its place in all that has an entry for each parameter
OF_B, OF_A, OF_C = 1, 2, 3  # and those of the two-layer head


class Rescaling(Protocol):
    def factor(self, norm: float, total: float) -> float: ...


@method
def factor(rescaling: Any, norm: float, total: float) -> float:
    """What multiplies a gradient of this norm. ``total`` sums norm² up to and including it."""
    return rescaling.factor(norm, total)


class Training(NamedTuple):
    loss: Loss
    rule: StepRule
    rates: Rates
    decays: Rates
    spherical: bool  # each row of W goes back to its first length after each step
    batch_size: int
    steps_before: int  # that the network took in earlier calls, so that no dither comes twice
    rescaling: Rescaling | None = None  # of each step's gradient, before the rule sees it
