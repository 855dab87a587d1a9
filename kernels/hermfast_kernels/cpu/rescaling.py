"""Multiplying a step's gradient by a function of its norm, as clipping does.

The head's gradient is in its sums, and W's is Dᵀ X. Scaling the sums and D is therefore all that it
takes, and the steps that follow need not know of it. Norms are float64, so float32 cannot overflow.
"""

import math

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import on_stack, shifted
from hermfast_kernels.cpu.intrinsics.simd import PANEL_BYTES, lanes
from hermfast_kernels.cpu.intrinsics.vectors import dot, multiply
from hermfast_kernels.cpu.matmul import panel_product
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rows import Rows, row_of
from hermfast_kernels.cpu.state import State
from hermfast_kernels.jit import inline, reduction, routine
from hermfast_kernels.scalar.training import OF_W, Rescaling, Training, factor
from hermfast_kernels.types import Pointer

_SAFE = 1e25  # float32 holds it and its reciprocal, with room for the terms of a sum
_PAIR_COST = 4  # of a product in the Gram matrices, in those of a matrix product
_PIECE = 24  # rows of Xᵀ D at a time
_PIECE_VALUES = _PIECE * PANEL_BYTES // 4


@reduction
def _double_dot(left: Pointer, right: Pointer, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += np.float64(left[i]) * np.float64(right[i])
    return total


@routine
def sum_of_squares(values: Pointer, count: int) -> float:
    """In the values' own type where that holds it, which is faster."""
    total = np.float64(dot(values, values, count))
    return total if 1 / _SAFE < total < _SAFE else _double_dot(values, values, count)


@inline
def _square_by_pairs(D: Rows, X: Rows, rows: int) -> float:
    """Σ (D[s]·D[t]) (X[s]·X[t]), in float64 since the terms may cancel."""
    total = 0.0
    for t in range(rows):
        for s in range(t + 1):
            of_units = _double_dot(row_of(D, s), row_of(D, t), D.columns)
            of_inputs = _double_dot(row_of(X, s), row_of(X, t), X.columns)
            total += (1 if s == t else 2) * of_units * of_inputs
    return abs(total)  # rounding can take it below 0


@inline
def _square_by_pieces(D: Rows, X: Rows, rows: int) -> float:
    piece = on_stack(D.start, _PIECE_VALUES)
    width = lanes(piece)
    total = 0.0
    for j in range(0, D.columns, width):
        panel = shifted(D.start, j)
        for k in range(0, X.columns, _PIECE):
            count = min(_PIECE, X.columns - k)
            left = shifted(X.start, k)
            panel_product(count, piece, width, left, 1, X.stride, panel, D.stride, rows, False)
            total += sum_of_squares(piece, count * width)
    return total


@routine
def squared_norm(D: Rows, X: Rows, rows: int) -> float:
    """That of Dᵀ X, in the quickest way. D's columns are a whole number of vectors."""
    if rows == 1:
        return sum_of_squares(D.start, D.columns) * sum_of_squares(X.start, X.columns)
    if _PAIR_COST * rows * (D.columns + X.columns) < D.columns * X.columns:
        return _square_by_pairs(D, X, rows)
    return _square_by_pieces(D, X, rows)


@routine
def scale(matrix: Rows, rows: int, by: float) -> None:
    """Its columns are a whole number of vectors."""
    if by == 1:
        return
    for t in range(rows):
        row = row_of(matrix, t)
        if 1 / _SAFE < abs(by) < _SAFE:
            multiply(row, type(row[0])(by), matrix.columns)
        else:
            for j in range(matrix.columns):
                row[j] *= by


@inline
def _sums_of(net: PackedNetwork, sums: Pointer, number: int) -> Rows:
    start = net.ends[number - 1]
    return Rows(shifted(sums, start), 0, net.ends[number] - start)


@inline
def rescale_head(
    net: PackedNetwork, state: State, training: Training, sums: Pointer, square_of_W: float
) -> float:
    """Scale the head's sums by this step's factor, and return it. Not finite means divergence."""
    square = square_of_W
    for number in range(OF_W + 1, len(training.rates)):
        if training.rates[number] != 0:
            own = _sums_of(net, sums, number)
            square += sum_of_squares(own.start, own.columns)
    if square == 0:  # a gradient of zero stays zero, also under 1 / norm
        return 1.0
    state.total[0] += square
    if not math.isfinite(state.total[0]):  # a factor of 0 would hide that
        return math.nan
    by = factor(training.rescaling, math.sqrt(square), state.total[0])
    for number in range(OF_W + 1, len(training.rates)):
        if training.rates[number] != 0:
            scale(_sums_of(net, sums, number), 1, by)
    return by


@inline
def rescale_batch(
    rescaling: Rescaling | None, net: PackedNetwork, state: State, training: Training,
    sums: Pointer, D: Rows, X: Rows, rows: int, rate: float,
) -> bool:  # fmt: skip
    """Scale the sums, and D by ``rate`` too. False if training has diverged.

    ``rescaling`` is the training's. Numba drops the code for None only if that is an argument.
    """
    if rescaling is None:
        return True
    trains_W = training.rates[OF_W] != 0
    square = squared_norm(D, X, rows) if trains_W else 0.0
    by = rescale_head(net, state, training, sums, square)
    if trains_W:
        scale(D, rows, rate * by)
    return math.isfinite(by)


@inline
def rescale_sums(
    rescaling: Rescaling | None, net: PackedNetwork, state: State, training: Training,
    sums: Pointer, of_W: Rows,
) -> bool:  # fmt: skip
    """As ``rescale_batch``, for a gradient of W that is already summed, in one long row."""
    if rescaling is None:
        return True
    square = sum_of_squares(of_W.start, of_W.columns) if training.rates[OF_W] != 0 else 0.0
    by = rescale_head(net, state, training, sums, square)
    scale(of_W, 1, by)
    return math.isfinite(by)
