"""W += Dᵀ X: the first layer's share of a block of SGD steps.

About half of a ReLU network's D is zero, and skipping those terms pays. Each weight gets the
same sum in the same order either way, so the choice changes no result. With AVX-512's registers
two units go together, in an order of their own, and then always.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hermfast_kernels.cpu.intrinsics.pointers import address, prefetch, shifted
from hermfast_kernels.cpu.intrinsics.simd import PANEL_BYTES, bit_count, lanes, load, splat, store
from hermfast_kernels.cpu.matmul import empty_sum, panel_product
from hermfast_kernels.jit import inline, routine
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array, Pointer, Real, Span, Vector, Word

Four = tuple[Vector, Vector, Vector, Vector]

_MAX_DENSITY = 0.8  # of D; above it the dense product is faster
_DENSE_UNITS = 6
_IN_PAIRS = PANEL_BYTES == 128  # eight vectors of sums then fit in the registers
_AHEAD = 4  # rows of W; the processor does not foresee a walk down its columns


@inline
def _flag_nonzero(masks: Pointer, units: int, d: Pointer, stride: int, rows: int) -> int:
    """Set bit s of masks[j] where D[s, j] ≠ 0, and count those entries."""
    for j in range(units):
        masks[j] = 0
    for s in range(rows):
        row, bit = shifted(d, s * stride), np.uint32(1 << s)
        for j in range(units):
            masks[j] |= bit if row[j] != 0 else np.uint32(0)
    total = 0
    for j in range(units):
        total += bit_count(masks[j])
    return total


@inline
def _add_to(w: Pointer, offset: int, total: Vector) -> None:
    store(w, offset, load(w, offset) + total)


@inline
def _empty_sums(w: Pointer, dither: Real) -> Four:
    n = lanes(w)
    return (
        empty_sum(w, 0, dither),
        empty_sum(w, n, dither),
        empty_sum(w, 2 * n, dither),
        empty_sum(w, 3 * n, dither),
    )


@inline
def _add_sparse(
    vectors: int, W: Pointer, stride: int, masks: Pointer, units: int,
    d: Pointer, d_row: int, x: Pointer, dither: Real,
) -> None:  # fmt: skip
    """W[j] += Σ d[s, j] x[s] over the set bits s of masks[j], 4 or 7 vectors wide: a constant."""
    n = lanes(W)
    for j in range(units):
        rest = np.int64(masks[j])
        column = shifted(d, j)
        w = shifted(W, j * stride)
        for k in range(0, vectors * n, n):
            prefetch(shifted(w, _AHEAD * stride + k))
        if not rest:
            continue
        w0, w1, w2, w3 = _empty_sums(w, dither)
        w4 = w5 = w6 = w3
        if vectors > 4:
            _, w4, w5, w6 = _empty_sums(shifted(w, 3 * n), dither)
        while rest:
            s, rest = trailing_zeros(rest), rest & (rest - 1)
            weight, sample = splat(column[s * d_row]), shifted(x, s * stride)
            w0, w1 = w0 + weight * load(sample, 0), w1 + weight * load(sample, n)
            w2, w3 = w2 + weight * load(sample, 2 * n), w3 + weight * load(sample, 3 * n)
            if vectors > 4:
                w4, w5 = w4 + weight * load(sample, 4 * n), w5 + weight * load(sample, 5 * n)
                w6 = w6 + weight * load(sample, 6 * n)
        _add_to(w, 0, w0)
        _add_to(w, n, w1)
        _add_to(w, 2 * n, w2)
        _add_to(w, 3 * n, w3)
        if vectors > 4:
            _add_to(w, 4 * n, w4)
            _add_to(w, 5 * n, w5)
            _add_to(w, 6 * n, w6)


@inline
def _four_vectors(row: Pointer) -> Four:
    n = lanes(row)
    return load(row, 0), load(row, n), load(row, 2 * n), load(row, 3 * n)


@inline
def _plus(sums: Four, weight: Real, sample: Four) -> Four:
    return (
        sums[0] + weight * sample[0],
        sums[1] + weight * sample[1],
        sums[2] + weight * sample[2],
        sums[3] + weight * sample[3],
    )


@inline
def _finish_unit(
    w: Pointer, sums: Four, rest: Word, column: Pointer, d_row: int, x: Pointer, stride: int
) -> None:
    """Add to w the sums, and the terms of the set bits of ``rest``."""
    while rest:
        s, rest = trailing_zeros(rest), rest & (rest - 1)
        sums = _plus(sums, column[s * d_row], _four_vectors(shifted(x, s * stride)))
    n = lanes(w)
    _add_to(w, 0, sums[0])
    _add_to(w, n, sums[1])
    _add_to(w, 2 * n, sums[2])
    _add_to(w, 3 * n, sums[3])


@inline
def _add_pairs(
    W: Pointer, stride: int, masks: Pointer, units: int, d: Pointer, d_row: int, x: Pointer,
    dither: Real,
) -> None:  # fmt: skip
    """As ``_add_sparse``, four vectors wide, which waits for its loads. Two units share some."""
    for j in range(0, units, 2):
        left, right = np.int64(masks[j]), np.int64(masks[j + 1])
        column = shifted(d, j)
        w = shifted(W, j * stride)
        for k in range(0, 4 * lanes(W), lanes(W)):
            prefetch(shifted(w, _AHEAD * stride + k))
            prefetch(shifted(w, (_AHEAD + 1) * stride + k))
        of_left = _empty_sums(w, dither)
        of_right = _empty_sums(shifted(w, stride), dither)
        rest = left & right
        while rest:
            s, rest = trailing_zeros(rest), rest & (rest - 1)
            sample = _four_vectors(shifted(x, s * stride))
            of_left = _plus(of_left, column[s * d_row], sample)
            of_right = _plus(of_right, column[s * d_row + 1], sample)
        _finish_unit(w, of_left, left & ~right, column, d_row, x, stride)
        _finish_unit(
            shifted(w, stride), of_right, right & ~left, shifted(column, 1), d_row, x, stride
        )


@inline
def _in_pairs(
    W: Pointer, stride: int, masks: Pointer, units: int,
    d: Pointer, d_row: int, x: Pointer, rows: int, dim: int, dither: Real,
) -> int:  # fmt: skip
    """Update as many of W's first columns as suit it, and return their number."""
    n = lanes(W)
    _flag_nonzero(masks, units + units % 2, d, d_row, rows)  # a unit that pads W has only zeros
    k = 0
    while dim - k > 3 * n:
        _add_pairs(shifted(W, k), stride, masks, units, d, d_row, shifted(x, k), dither)
        k += 4 * n
    return k


@inline
def _one_by_one(
    W: Pointer, stride: int, masks: Pointer, units: int,
    d: Pointer, d_row: int, x: Pointer, rows: int, dim: int, dither: Real,
) -> int:  # fmt: skip
    """As ``_in_pairs``."""
    n = lanes(W)
    if _flag_nonzero(masks, units, d, d_row, rows) >= _MAX_DENSITY * rows * units:
        return 0
    k = 0
    while dim - k > 6 * n:
        _add_sparse(7, shifted(W, k), stride, masks, units, d, d_row, shifted(x, k), dither)
        k += 7 * n
    if dim - k > 3 * n:
        _add_sparse(4, shifted(W, k), stride, masks, units, d, d_row, shifted(x, k), dither)
        k += 4 * n
    return k


_skip_zeros = _in_pairs if _IN_PAIRS else _one_by_one


@routine
def _add_dense(
    W: Pointer, stride: int, units: int, d: Pointer, d_row: int, x: Pointer, rows: int,
    columns: int, dither: Real,
) -> None:  # fmt: skip
    """Update the first ``columns`` of every row of W."""
    for j in range(0, units, _DENSE_UNITS):
        count, column = min(_DENSE_UNITS, units - j), shifted(d, j)
        for k in range(0, columns, lanes(W)):
            w = shifted(W, j * stride + k)
            panel = shifted(x, k)
            panel_product(count, w, stride, column, 1, d_row, panel, stride, rows, True, dither)


@routine
def add_product(
    W: Pointer, span: Span, D: Array, X: Array, scratch: Array, dim: int, rows: int,
    has_zeros: bool | None, dither: Real,
) -> None:  # fmt: skip
    """Add Dᵀ X, for these units, to the rows that start at W. ``scratch`` has a uint32 each."""
    first, last = span
    units = last - first
    stride = X.shape[1]
    d_row = D.shape[1]
    n = lanes(W)
    masks = address(scratch)
    for row in range(0, rows, CHUNK):
        size = min(CHUNK, rows - row)
        d = shifted(address(D), row * d_row + first)
        x = shifted(address(X), row * stride)
        # A few vectors of each sample at a time, so that they stay in L1 while W goes by.
        done = 0
        if has_zeros is not None and dim > 3 * n:
            done = _skip_zeros(W, stride, masks, units, d, d_row, x, size, dim, dither)
        for k in range(done, dim, 8 * n):
            columns = min(8 * n, dim - k)
            _add_dense(shifted(W, k), stride, units, d, d_row, shifted(x, k), size, columns, dither)
