"""The averages over a task that drive the ODE, with δ = −∂loss/∂h for the fields h = W x + b.

They see the inputs only through the law of the fields, and know of no dimension or rate.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hermfast_kernels.types import Array

NO_TOTAL = np.zeros(0)


class Overlaps(NamedTuple):
    """All that the averages depend on. W's Gram matrix is Q = R Rᵀ + P."""

    R: Array  # (width, rank): W's coordinates along the known directions
    P: Array  # (width, width): the Gram matrix of the rest
    b: Array  # (width,)
    a: Array  # (outputs, width)
    c: Array  # (outputs,)
    log_total: Array = NO_TOTAL  # (1,) under a rescaling: the logarithm of its total


class Averages(NamedTuple):
    inside: Array  # E[δ yᵀ], for x's coordinates y along the task's directions
    feedback: Array  # A, (width, width): along any other direction v, E[δ v·x] = A W v
    squares: Array  # E[s² δ δᵀ], for the standard deviation s of x along those
    b: Array  # the mean negative gradients
    a: Array
    c: Array
    squared_norm: float = 0  # of the gradient, before any rescaling; 0 without one


def total(shares: Iterable[Averages]) -> Averages:
    return Averages._make(map(sum, zip(*shares, strict=True)))
