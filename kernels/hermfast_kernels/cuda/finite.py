"""A check for NaN and infinity."""

from __future__ import annotations

import math

import numpy as np

from hermfast_kernels.cuda.runtime import MAX_BLOCKS, THREADS, Int, Ints, Kernel, Reals, cuda, xp
from hermfast_kernels.types import Array


@Kernel
def find_nonfinite(found: Ints, values: Reals, count: Int) -> None:
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        if not math.isfinite(values[i]):
            found[cuda.grid(1)] = i
            return


def first_nonfinite(values: Array) -> int:
    """The index of the first NaN or infinity in a vector, or -1. Waits for the stream."""
    count = len(values)
    if count == 0:
        return -1
    found = xp.full(min(count, MAX_BLOCKS * THREADS), count, np.int64)  # one for each thread
    find_nonfinite.over(count, found, values, count)
    first = int(found.min())
    return first if first < count else -1
