"""What the training loop asks of a back end."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from hermfast.key import Key
from hermfast.learners.network import TwoLayerNet
from hermfast.learners.scores import Scores, TestPlan
from hermfast.models.base import Task
from hermfast_kernels.scalar.blocks import block_rows
from hermfast_kernels.types import Array, Rates

OnWork = Callable[[int], object]  # told how many rows were just trained on or tested


class Replica(NamedTuple):
    """One checked training run."""

    net: TwoLayerNet
    task: Task
    rates: Rates
    key: Key
    tests: TestPlan


class Engine(Protocol):
    """Trains replicas on its own copies of their weights."""

    diverged_at: Array  # (replica,): a step, or -1. The engine skips replicas that have one.

    def advance(self, step: int, on_work: OnWork) -> None:
        """Train up to ``step``, and copy the weights of that moment into the networks.

        Weights that are not finite then count as a divergence.
        Stopping at a step must not change the path that training takes after it.
        """

    def test(self, on_work: OnWork) -> Scores:
        """Score the networks as they stand, with a leading replica axis."""


def anchor(step: int, batch_size: int) -> int:
    """The row at which the block that holds ``step`` begins.

    Rounding depends on where blocks start, so a run itself stops only there, and a copy takes
    the last few steps.
    """
    rows = step * batch_size
    return rows - rows % block_rows(batch_size)
