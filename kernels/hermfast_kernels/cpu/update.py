"""W += Dᵀ X: the first layer's share of a block of SGD steps.

About half of a ReLU network's D is zero, and skipping those terms pays. Each weight gets the
same sum in the same order either way, so the choice changes no result.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hermfast_kernels.cpu.matmul import panel_product
from hermfast_kernels.cpu.network import CHUNK, Activity, Network
from hermfast_kernels.cpu.simd import address, bit_count, lanes, load, shifted, splat, store
from hermfast_kernels.jit import inline, routine
from hermfast_kernels.scalar.activations import RELU
from hermfast_kernels.types import Array, Pointer, Word

_MAX_DENSITY = 0.8  # of D; above it the dense product is faster
_DENSE_UNITS = 6


@inline
def _flag_nonzero(masks: Array, d: Pointer, stride: int, rows: int) -> int:
    """Set bit s of masks[j] where D[s, j] ≠ 0, and count those entries."""
    bits, units = address(masks), len(masks)
    for j in range(units):
        bits[j] = 0
    for s in range(rows):
        row, bit = shifted(d, s * stride), np.uint32(1 << s)
        for j in range(units):
            bits[j] |= bit if row[j] != 0 else np.uint32(0)
    total = 0
    for j in range(units):
        total += bit_count(bits[j])
    return total


@inline
def _add_flagged(w: Pointer, mask: Word, d: Pointer, d_row: int, x: Pointer, x_row: int) -> None:
    """w += Σ d[s] x[s] over the set bits s of the mask, four vectors wide."""
    one, two, three = lanes(w), 2 * lanes(w), 3 * lanes(w)
    w0 = w1 = w2 = w3 = splat(type(w[0])(0))
    rest = np.int64(mask)
    while rest:
        s, rest = trailing_zeros(rest), rest & (rest - 1)
        weight, sample = splat(d[s * d_row]), shifted(x, s * x_row)
        w0, w1 = w0 + weight * load(sample, 0), w1 + weight * load(sample, one)
        w2, w3 = w2 + weight * load(sample, two), w3 + weight * load(sample, three)
    store(w, 0, load(w, 0) + w0)
    store(w, one, load(w, one) + w1)
    store(w, two, load(w, two) + w2)
    store(w, three, load(w, three) + w3)


@routine
def _add_sparse(
    W: Pointer, stride: int, masks: Array, d: Pointer, d_row: int, x: Pointer, both: bool
) -> None:
    """Update four vectors of every row of W, or with ``both`` eight."""
    bits, half = address(masks), 4 * lanes(W)
    for j in range(len(masks)):
        w, column = shifted(W, j * stride), shifted(d, j)
        _add_flagged(w, bits[j], column, d_row, x, stride)
        if both:
            _add_flagged(shifted(w, half), bits[j], column, d_row, shifted(x, half), stride)


@routine
def _add_dense(
    W: Pointer, stride: int, units: int, d: Pointer, d_row: int, x: Pointer, rows: int, columns: int
) -> None:
    """Update the first ``columns`` of every row of W."""
    for j in range(0, units, _DENSE_UNITS):
        count, column = min(_DENSE_UNITS, units - j), shifted(d, j)
        for k in range(0, columns, lanes(W)):
            w = shifted(W, j * stride + k)
            panel_product(count, w, stride, column, 1, d_row, shifted(x, k), stride, rows, True)


@routine
def update(net: Network, work: Activity, masks: Array, dim: int, rows: int) -> None:
    """D is in ``work.hidden`` and X in ``work.samples``; ``masks`` is (units,) uint32 scratch."""
    (units, stride), d_row, W = net.W.shape, work.hidden.shape[1], address(net.W)
    half = 4 * lanes(W)
    wide = (dim + lanes(W) - 1) // half * half if net.activation == RELU else 0
    for row in range(0, rows, CHUNK):
        size = min(CHUNK, rows - row)
        d, x = (
            shifted(address(work.hidden), row * d_row),
            shifted(address(work.samples), row * stride),
        )
        few = wide > 0 and _flag_nonzero(masks, d, d_row, size) < _MAX_DENSITY * size * units
        sparse = wide if few else 0  # the columns before this one skip the zeros
        # Eight vectors of each sample at a time, so that they stay in L1 while W goes by.
        for k in range(0, sparse, 2 * half):
            _add_sparse(shifted(W, k), stride, masks, d, d_row, shifted(x, k), k + half < sparse)
        for k in range(sparse, dim, 2 * half):
            columns = min(2 * half, dim - k)
            _add_dense(shifted(W, k), stride, units, d, d_row, shifted(x, k), size, columns)
