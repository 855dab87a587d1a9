"""Which rows of the stream each step reads."""

from typing import NamedTuple, TypeVar

from hermfast_kernels.scalar.blocks import block_rows
from hermfast_kernels.types import Array

Count = TypeVar("Count", int, Array)


class Clock(NamedTuple):
    """One phase of training. Steps and rows are counted from the start of the first phase."""

    batch_size: int
    first_step: int = 0
    first_row: int = 0

    def row(self, step: Count) -> Count:
        """The first that this step reads."""
        return self.first_row + (step - self.first_step) * self.batch_size

    def step(self, row: Count) -> Count:
        """The one that reads this row."""
        return self.first_step + (row - self.first_row) // self.batch_size

    def anchor(self, step: int) -> int:
        """The row at which the block that holds ``step`` begins.

        Rounding depends on where blocks start, so a run itself stops only there, and a copy takes
        the last few steps.
        """
        row = self.row(step)
        return row - (row - self.first_row) % block_rows(self.batch_size)
