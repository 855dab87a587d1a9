"""Rules on Hermite coefficients that evaluation and sampling share."""

import numpy as np

from hermfast_kernels.types import Array

# Coefficients shrink like 1/√k! or faster, and soon after this they underflow float32.
MAX_SINGLE_DEGREE = 20


def trimmed(coef: Array) -> Array:
    """Drop the highest degrees, along the last axis, while every series is zero there."""
    used = np.flatnonzero(coef.reshape(-1, coef.shape[-1]).any(axis=0))
    return coef[..., : used[-1] + 1 if len(used) else 1]


def working_dtype(dtype: np.dtype, degree: int) -> np.dtype:
    """The precision in which to sum a series whose values are wanted in ``dtype``."""
    return dtype if degree <= MAX_SINGLE_DEGREE else np.dtype(np.float64)
