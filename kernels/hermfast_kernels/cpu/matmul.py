"""The register-tiled matrix product under every dense CPU kernel.

The right-hand matrix is read in *panels*: columns one vector wide.
Every output is one chain of multiply-adds in index order, so a row's result does not depend on
which rows are computed with it. BLAS promises no such thing, and brings a thread pool too.
"""

import math

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, keep_alive, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    PANEL_BYTES,
    copy,
    lanes,
    load,
    panel_width,
    splat,
    store,
)
from hermfast_kernels.jit import inline, kernel
from hermfast_kernels.scalar.dither import dithered
from hermfast_kernels.types import Array, Pointer, Real, Vector

_ROW_BLOCK = 48  # rows that meet one panel before the next is fetched


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Zeros that start on a panel boundary, so that no vector straddles cache lines."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + PANEL_BYTES, np.uint8)
    offset = -raw.ctypes.data % PANEL_BYTES
    return raw[offset : offset + size].view(dtype).reshape(shape)


def aligned_copy(array: Array) -> Array:
    target = aligned_zeros(array.shape, array.dtype)
    target[...] = array
    return target


def whole_panels(count: int, dtype: np.dtype) -> int:
    """``count`` rounded up to a multiple of the panel width."""
    return count + -count % panel_width(dtype)


def padded_stride(count: int, dtype: np.dtype) -> int:
    """A row stride of an odd number of panels, so that rows spread over all the cache's sets."""
    return whole_panels(count, dtype) | panel_width(dtype)


def pack(matrix: Array, dtype: np.dtype) -> Array:
    """(outputs, inputs) → (panels, inputs, panel width), padded with zero outputs."""
    outputs, inputs = matrix.shape
    width = panel_width(dtype)
    whole, rest = divmod(outputs, width)
    packed = aligned_zeros((whole + (rest > 0), inputs, width), dtype)
    packed[:whole] = matrix[: whole * width].reshape(whole, width, inputs).transpose(0, 2, 1)
    packed[whole:, :, :rest] = matrix[whole * width :].T
    return packed


@inline
def empty_sum(c: Pointer, offset: int, dither: Real | None) -> Vector:
    """Zero, or the dither of these weights, which costs less before their step than after."""
    zero = splat(type(c[0])(0))
    if dither is None:
        return zero
    return dithered(zero, load(c, offset), dither)


@inline
def _finish(c: Pointer, offset: int, total: Vector, accumulate: bool) -> None:
    # Adding C last keeps its load off the critical path, and rounds small updates only once.
    store(c, offset, load(c, offset) + total if accumulate else total)


@inline
def _tile(
    rows: int, c: Pointer, c_row: int, a: Pointer, a_row: int, a_step: int,
    b: Pointer, b_step: int, depth: int, accumulate: bool, dither: Real | None,
) -> None:  # fmt: skip
    """``panel_product`` in registers, for 1, 4 or 6 rows: a constant, so the tests fold away."""
    c0 = c1 = c2 = c3 = c4 = c5 = empty_sum(c, 0, dither)
    if rows > 1:
        c1 = empty_sum(c, c_row, dither)
        c2 = empty_sum(c, 2 * c_row, dither)
        c3 = empty_sum(c, 3 * c_row, dither)
    if rows > 4:
        c4 = empty_sum(c, 4 * c_row, dither)
        c5 = empty_sum(c, 5 * c_row, dither)
    for k in range(depth):
        column, row = shifted(a, k * a_step), load(b, k * b_step)
        c0 = c0 + splat(column[0]) * row
        if rows > 1:
            c1 = c1 + splat(column[a_row]) * row
            c2 = c2 + splat(column[2 * a_row]) * row
            c3 = c3 + splat(column[3 * a_row]) * row
        if rows > 4:
            c4 = c4 + splat(column[4 * a_row]) * row
            c5 = c5 + splat(column[5 * a_row]) * row
    _finish(c, 0, c0, accumulate)
    if rows > 1:
        _finish(c, c_row, c1, accumulate)
        _finish(c, 2 * c_row, c2, accumulate)
        _finish(c, 3 * c_row, c3, accumulate)
    if rows > 4:
        _finish(c, 4 * c_row, c4, accumulate)
        _finish(c, 5 * c_row, c5, accumulate)


@inline
def panel_product(
    rows: int, c: Pointer, c_row: int, a: Pointer, a_row: int, a_step: int,
    b: Pointer, b_step: int, depth: int, accumulate: bool, dither: Real | None = None,
) -> None:  # fmt: skip
    """C[i, :] (+)= Σ_{k < depth} A[i, k] B[k, :] for i < rows, one vector wide.

    C[i] is at c + i c_row, A[i, k] at a + i a_row + k a_step, and B[k] at b + k b_step.
    With a ``dither``, C holds weights, and the product is their step.
    """
    # Tiles of four still run at full speed and single rows do not, so end on 4 + 4, not 6 + 2.
    while rows > 0:
        if rows >= 6 and rows != 8 and rows != 9:
            size = 6
            _tile(6, c, c_row, a, a_row, a_step, b, b_step, depth, accumulate, dither)
        elif rows >= 4:
            size = 4
            _tile(4, c, c_row, a, a_row, a_step, b, b_step, depth, accumulate, dither)
        else:
            size = 1
            _tile(1, c, c_row, a, a_row, a_step, b, b_step, depth, accumulate, dither)
        rows, c, a = rows - size, shifted(c, size * c_row), shifted(a, size * a_row)


@kernel
def linear_map(out: Array, x: Array, packed: Array) -> None:
    """out = x Mᵀ, with x (rows, inputs), out (rows, outputs) and M from ``pack``."""
    (rows, outputs), inputs, width = out.shape, x.shape[1], lanes(address(x))
    scratch = np.empty((_ROW_BLOCK, width), x.dtype)
    result = address(scratch)
    for row in range(0, rows, _ROW_BLOCK):
        size, block = min(_ROW_BLOCK, rows - row), shifted(address(x), row * inputs)
        for j in range(0, outputs, width):
            panel = shifted(address(packed), j * inputs)
            panel_product(size, result, width, block, inputs, 1, panel, width, inputs, False)
            for i in range(size):
                target = shifted(address(out), (row + i) * outputs + j)
                copy(target, shifted(result, i * width), min(width, outputs - j))
    keep_alive(scratch)
