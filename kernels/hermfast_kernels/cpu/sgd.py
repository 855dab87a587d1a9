"""Exact online SGD for the two-layer network, at matrix-product speed.

One step at a time would stream all of W through the cache twice per sample. Instead take a
*block* X of samples and form H = X Wᵀ and G = X Xᵀ once. Step s adds D[s] xₛᵀ to W for some
vector D[s] over the units, so sample t really sees

    H[t] + Σ_s G[t, s] D[s],    s over the earlier batches of the block.

Walk through the block with that, updating b, a and c as usual, then apply W += Dᵀ X.
The result equals plain SGD up to rounding, and the rounding depends on where blocks start.
"""

import math
from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.matmul import (
    ROW_BLOCK,
    TILE_ROWS,
    aligned_zeros,
    padded_stride,
    panel_product,
    product,
)
from hermfast_kernels.cpu.network import Network, activate
from hermfast_kernels.cpu.simd import address, lanes, load, shifted, splat, store
from hermfast_kernels.jit import inline, kernel, routine
from hermfast_kernels.types import Array, Pointer, Rates, Real

# Longer blocks spend less on reloading W and more on corrections; the two balance near here.
_LOOK_AHEAD = 24


class Workspace(NamedTuple):
    """Scratch for ``sgd``, which therefore allocates nothing. Holds no state between calls."""

    hidden: Array  # (block, stride): H, turned into D row by row
    gram: Array  # (look-ahead rows, whole panels)
    transposed: Array  # (dim, panel width): some samples of the block, packed
    values: Array  # (units,): one sample's activations
    pending: Array  # (2, units): b and a with the unfinished batch's updates


def block_rows(batch_size: int) -> int:
    """Samples per block: a whole number of batches."""
    return batch_size * max(1, _LOOK_AHEAD // batch_size)


def workspace(net: Network, batch_size: int) -> Workspace:
    """Scratch for networks of this shape and batches of this size."""
    dtype, units, (_, dim, width) = net.W.dtype, len(net.a), net.W.shape
    return Workspace(
        aligned_zeros((block_rows(batch_size), padded_stride(net.W)), dtype),
        aligned_zeros((_LOOK_AHEAD, math.ceil(_LOOK_AHEAD / width) * width), dtype),
        aligned_zeros((dim, width), dtype),
        aligned_zeros((units,), dtype),
        aligned_zeros((2, units), dtype),
    )


@routine
def _gram(work: Workspace, x: Pointer, rows: int, dim: int) -> None:
    """G = X Xᵀ on and below the diagonal."""
    packed, width, stride = address(work.transposed), lanes(x), work.gram.shape[1]
    for first in range(0, rows - 1, width):
        for s in range(min(width, rows - first)):
            sample = shifted(x, (first + s) * dim)
            for k in range(dim):
                packed[k * width + s] = sample[k]
        top = first - first % TILE_ROWS
        target, left = shifted(address(work.gram), top * stride + first), shifted(x, top * dim)
        panel_product(rows - top, target, stride, left, dim, 1, packed, width, dim, False)


@routine
def _correct_tile(work: Workspace, units: int, row: int, rows: int, depth: int) -> None:
    """H[t] += Σ_{s < depth} G[t, s] D[s], for ``rows`` samples t from ``row`` on."""
    hidden, stride, gram_stride = address(work.hidden), work.hidden.shape[1], work.gram.shape[1]
    gram = shifted(address(work.gram), row * gram_stride)
    for j in range(0, units, lanes(hidden)):
        d = shifted(hidden, j)
        h = shifted(d, row * stride)
        panel_product(rows, h, stride, gram, gram_stride, 1, d, stride, depth, True)


@inline
def _correct_row(work: Workspace, units: int, row: int, first: int, last: int) -> None:
    """H[row] += Σ_{first ≤ s < last} G[row, s] D[s]."""
    hidden, stride = address(work.hidden), work.hidden.shape[1]
    one, two, three = lanes(hidden), 2 * lanes(hidden), 3 * lanes(hidden)
    gram = shifted(address(work.gram), row * work.gram.shape[1])
    for j in range(0, units if first < last else 0, 4 * one):
        h = shifted(hidden, row * stride + j)
        h0, h1, h2, h3 = load(h, 0), load(h, one), load(h, two), load(h, three)
        for s in range(first, last):
            weight, d = splat(gram[s]), shifted(hidden, s * stride + j)
            h0, h1 = h0 + weight * load(d, 0), h1 + weight * load(d, one)
            h2, h3 = h2 + weight * load(d, two), h3 + weight * load(d, three)
        store(h, 0, h0)
        store(h, one, h1)
        store(h, two, h2)
        store(h, three, h3)


@inline
def _descend(
    h: Pointer, values: Pointer, b: Pointer, a: Pointer, units: int, signal: Real, rates: Rates
) -> None:
    """Turn a σ′ into D, and step b and a. ``signal`` is −scale ∂loss/∂f."""
    real = type(signal)
    step_w, step_b = splat(real(rates[0]) * signal), splat(real(rates[1]) * signal)
    step_a = splat(real(rates[2]) * signal)
    for j in range(0, units, lanes(h)):
        slope = load(h, j)
        store(h, j, step_w * slope)
        store(b, j, load(b, j) + step_b * slope)
        store(a, j, load(a, j) + step_a * load(values, j))


@inline
def _copy_units(target: Pointer, source: Pointer, units: int) -> None:
    for j in range(0, units, lanes(source)):
        store(target, j, load(source, j))


@routine
def _walk(
    net: Network, work: Workspace, y: Pointer, rows: int, batch_size: int, rates: Rates
) -> int:
    """Take a block's steps in order. Returns how many rows had a finite loss."""
    units, stride, values = len(net.a), work.hidden.shape[1], address(work.values)
    real = type(y[0])
    b, a = address(net.b), address(net.a)
    if batch_size > 1:
        b, a = address(work.pending), shifted(address(work.pending), units)
        _copy_units(b, address(net.b), units)
        _copy_units(a, address(net.a), units)
    corrected = 0  # how many of the block's rows the current tile has been corrected for
    for first in range(0, rows, batch_size):
        size = min(batch_size, rows - first)
        total = real(0)
        for t in range(first, first + size):
            if first > 0 and rates[0] != 0:
                if t % TILE_ROWS == 0:
                    _correct_tile(work, units, t, min(TILE_ROWS, rows - t), first)
                    corrected = first
                _correct_row(work, units, t, corrected, first)
            h = shifted(address(work.hidden), t * stride)
            residual = y[t] - activate(h, values, net)
            if not residual * residual < real(np.inf):
                return t
            descent = residual * real(2 / size)
            _descend(h, values, b, a, units, descent * real(net.scale), rates)
            total += descent
        net.c[0] += real(rates[3]) * total
        if batch_size > 1:
            _copy_units(address(net.b), b, units)
            _copy_units(address(net.a), a, units)
    return rows


@routine
def _update(net: Network, work: Workspace, x: Pointer, rows: int) -> None:
    """W += Dᵀ X."""
    panels, dim, width, stride = net.W.shape[0], net.W.shape[1], lanes(x), work.hidden.shape[1]
    for row in range(0, rows, ROW_BLOCK):
        size, block = min(ROW_BLOCK, rows - row), shifted(x, row * dim)
        for p in range(panels):
            panel = shifted(address(net.W), p * dim * width)
            d = shifted(address(work.hidden), row * stride + p * width)
            panel_product(dim, panel, width, block, 1, dim, d, stride, size, True)


@kernel
def sgd(net: Network, x: Array, y: Array, batch_size: int, rates: Rates, work: Workspace) -> int:
    """One pass of SGD on the batch mean of (f − y)², over x (rows, dim) and y (rows,).

    Returns the index of the first row whose loss is not finite, or ``rows`` if there is none.
    Calls that split the rows at multiples of ``block_rows`` agree bit for bit with one call.
    """
    rows, dim = x.shape
    block, stride = work.hidden.shape
    mode = flush_denormals()
    done = 0
    while done < rows:
        size, samples = min(block, rows - done), shifted(address(x), done * dim)
        product(address(work.hidden), stride, samples, size, net.W)
        if size > batch_size and rates[0] != 0:
            _gram(work, samples, size, dim)
        finite = _walk(net, work, shifted(address(y), done), size, batch_size, rates)
        done += finite
        if finite < size:
            break
        if rates[0] != 0:
            _update(net, work, samples, size)
    restore_denormals(mode)
    return done
