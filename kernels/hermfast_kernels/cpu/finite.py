"""A check for NaN and infinity that is cheap enough to run on every tile."""

import math

from hermfast_kernels.cpu.intrinsics.pointers import address
from hermfast_kernels.cpu.intrinsics.simd import any_nan, lanes, load, splat
from hermfast_kernels.jit import kernel
from hermfast_kernels.types import Array


@kernel
def first_nonfinite(values: Array) -> int:
    """The index of the first NaN or infinity in a vector, or -1."""
    source = address(values)
    width = lanes(source)
    whole = len(values) - len(values) % (2 * width)
    zero = even = odd = splat(type(source[0])(0))
    for i in range(0, whole, 2 * width):
        even, odd = even + zero * load(source, i), odd + zero * load(source, i + width)
    for i in range(0 if any_nan(even + odd) else whole, len(values)):
        if not math.isfinite(values[i]):
            return i
    return -1
