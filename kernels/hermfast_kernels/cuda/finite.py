"""A check for NaN and infinity."""

from hermfast_kernels.cuda.runtime import xp
from hermfast_kernels.types import Array


def first_nonfinite(values: Array) -> int:
    """The index of the first NaN or infinity in a vector, or -1. Waits for the stream."""
    is_finite = xp.isfinite(values)
    return -1 if is_finite.all() else int(is_finite.argmin())
