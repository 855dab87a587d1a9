"""The averages over a task that drive the ODE, with δ = −∂loss/∂h for the fields h = W x + b.

They see the inputs only through the law of the fields, and know of no dimension or rate.
"""

from typing import NamedTuple, Protocol

from hermfast_kernels.types import Array


class Overlaps(NamedTuple):
    """All that the averages depend on. W's Gram matrix is Q = R Rᵀ + P."""

    R: Array  # (width, rank): W's coordinates along the known directions
    P: Array  # (width, width): the Gram matrix of the rest
    b: Array  # (width,)
    a: Array  # (outputs, width)
    c: Array  # (outputs,)


class Averages(NamedTuple):
    inside: Array  # E[δ yᵀ], for x's coordinates y along the task's directions
    feedback: Array  # A, (width, width): along any other direction v, E[δ v·x] = A W v
    squares: Array  # E[s² δ δᵀ], for the standard deviation s of x along those
    b: Array  # the mean negative gradients
    a: Array
    c: Array


class Rule(Protocol):
    """A way to take the averages, for one task and one form of network."""

    def averages(self, overlaps: Overlaps) -> Averages: ...

    def is_accurate(self, overlaps: Overlaps) -> bool:
        """False if it can tell that it is not."""
