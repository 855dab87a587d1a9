"""Judging whether float32 rounds away a material part of a parameter's steps.

A weight cannot take a step below half the gap to its neighbour. Larger steps are rounded up as
often as down, which does no harm. The thresholds put the warning where a parameter's change comes
to differ from float64's by about 5%.
"""

import warnings
from collections.abc import Collection

import numpy as np

from hermfast_kernels.types import Array

MIN_STEPS = 64  # fewer move a weight by too little for any loss to show in a result
_HARMLESS = 0.01  # the errors' total length, next to that of the steps
_MATERIAL_SHARE = 0.01  # of the steps' total length, in those that vanish
_MATERIAL_DRIFT = 0.04  # the summed errors, next to the distance that the parameter has moved


class Tally:
    """What rounding makes of a sample of one parameter's steps."""

    def __init__(self) -> None:
        self._length = 0.0
        self._vanished_length = 0.0
        self._error_length = 0.0
        self._errors: Array | float = 0.0  # for each weight, with its sign

    def add(self, weights: Array, steps: Array) -> None:
        """Try each row of the exact ``steps``, (count, *weights.shape), on the float32 weights."""
        taken = (weights + steps).astype(np.float32).astype(float) - weights
        errors = steps - taken
        self._length += float(np.abs(steps).sum())
        self._vanished_length += float(np.abs(steps[taken == 0]).sum())
        self._error_length += float(np.abs(errors).sum())
        self._errors += errors.sum(axis=0)

    def is_harmless(self) -> bool:
        """Whether the steps are so far above rounding that more of them need not be tried."""
        return self._error_length <= _HARMLESS * self._length

    def is_material(self, moved: Array, repeats: float) -> bool:
        """For a run that is ``repeats`` times the sample, and changed the weights by ``moved``.

        Steps that shrank only after the parameter had come a long way are no loss.
        """
        drift = repeats * np.linalg.norm(self._errors)
        return bool(
            self._vanished_length > _MATERIAL_SHARE * self._length
            and drift > _MATERIAL_DRIFT * np.linalg.norm(moved)
        )


def warn_of_rounding(parameters: Collection[str], way_out: str, stacklevel: int) -> None:
    """One warning for all the parameters, if there are any. ``stacklevel`` is the caller's."""
    if parameters:
        message = (
            f"float32 rounds away part of the training of {', '.join(parameters)}: "
            f"the steps are too small for weights of this size; {way_out}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)
