"""Rotating a few long vectors into as many coordinates, which keeps all their dot products.

The vectors lie side by side: row c of a matrix holds coordinate c of each. All of them get the
same arithmetic, the pivot too, so equal vectors stay equal to the last bit.
"""

import math
from typing import NamedTuple

from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes, load, splat, store
from hermfast_kernels.jit import inline, kernel, routine
from hermfast_kernels.scalar.bartlett import LEAST_SQUARE
from hermfast_kernels.types import Array, Pointer


class Vectors(NamedTuple):
    """Where they lie. They are taken a panel at a time, which is fastest if that is contiguous."""

    start: Pointer
    row_stride: int
    panel_stride: int
    size: int  # how many there are: a whole number of panels


@inline
def _place(vectors: Vectors, row: int, j: int) -> Pointer:
    width = lanes(vectors.start)
    offset = j // width * vectors.panel_stride + row * vectors.row_stride + j % width
    return shifted(vectors.start, offset)


@inline
def _reflect(vectors: Vectors, first: int, rows: int, pivot: int, normal: Pointer) -> None:
    """Within ``rows`` rows from ``first`` on, turn vector ``pivot`` onto the first of them."""
    stride = vectors.row_stride
    own = _place(vectors, first, pivot)
    square = 0.0
    for c in range(rows):
        normal[c] = own[c * stride]
        square += normal[c] * normal[c]
    if square < LEAST_SQUARE:
        return
    length = math.copysign(math.sqrt(square), normal[0])
    normal[0] += length
    gain = 1 / (length * normal[0])
    width = lanes(own)
    # Two panels at a time, since one's sum would wait for itself. An odd one is its own partner.
    for j in range(0, vectors.size, 2 * width):
        left = _place(vectors, first, j)
        right = _place(vectors, first, min(j + width, vectors.size - width))
        along_left = splat(0.0)
        along_right = splat(0.0)
        for c in range(rows):
            along_left = along_left + normal[c] * load(left, c * stride)
            along_right = along_right + normal[c] * load(right, c * stride)
        along_left = along_left * gain
        along_right = along_right * gain
        for c in range(rows):
            new_left = load(left, c * stride) - normal[c] * along_left
            new_right = load(right, c * stride) - normal[c] * along_right
            store(left, c * stride, new_left)
            store(right, c * stride, new_right)


@routine
def compress(vectors: Vectors, rows: int, pivots: Pointer, count: int, scratch: Pointer) -> None:
    """Bring the ``count`` vectors listed in ``pivots`` into as many rows, and clear the others.

    ``scratch`` has room for ``rows`` numbers.
    """
    for i in range(min(count, rows)):
        _reflect(vectors, i, rows - i, pivots[i], scratch)
    for j in range(0, vectors.size, lanes(scratch)):
        for c in range(count, rows):
            store(_place(vectors, c, j), 0, splat(0.0))


@kernel
def triangularise(matrix: Array, pivots: Array, scratch: Array) -> None:
    """``compress``, for the columns of a matrix."""
    rows, size = matrix.shape
    vectors = Vectors(address(matrix), size, lanes(address(matrix)), size)
    compress(vectors, rows, address(pivots), len(pivots), address(scratch))
