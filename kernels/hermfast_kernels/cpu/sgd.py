"""Exact online SGD for the two-layer network, at matrix-product speed.

One step at a time would stream all of W through the cache twice per sample. Instead take a
*block* X of samples and form H = X Wᵀ and G = X Xᵀ once. Step s adds D[s] xₛᵀ to W for some
vector D[s] over the units, so sample t really sees

    H[t] + Σ_s G[t, s] D[s],    s over the earlier batches of the block.

Walk through the block with that, updating b, a and c as usual, then apply W += Dᵀ X.
The result equals plain SGD up to rounding, and the rounding depends on where blocks start.

A batch's step is summed from zero and then applied. Added to a weight row by row, each row's
share could be too small to change it.
"""

from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.forward import activate, project
from hermfast_kernels.cpu.matmul import aligned_zeros, panel_product
from hermfast_kernels.cpu.narrow import MAX_WIDTH, narrow_sgd
from hermfast_kernels.cpu.network import Activity, Network, activity
from hermfast_kernels.cpu.pointers import address, shifted
from hermfast_kernels.cpu.simd import lanes, load, splat, store, where_positive
from hermfast_kernels.cpu.update import apply_step, step_scratch, update
from hermfast_kernels.jit import inline, kernel, routine
from hermfast_kernels.scalar.activations import RELU
from hermfast_kernels.scalar.blocks import CHUNK, block_rows
from hermfast_kernels.types import Array, Pointer, Rates, Real

_TILE = 4  # samples corrected together for the steps before them, as one matrix product


class Workspace(NamedTuple):
    """Scratch for ``sgd``, which therefore allocates nothing. Holds no state between calls."""

    forward: Activity  # its hidden array is H, turned into D row by row
    gram: Array  # (CHUNK, CHUNK)
    vector_steps: Array  # (2, units): the unfinished batch's steps of b and a
    matrix_step: Array  # the same for a slab of W, if a batch is longer than a chunk
    masks: Array  # (units,)


def workspace(net: Network, batch_size: int) -> Workspace:
    """Scratch for networks of this shape and batches of this size."""
    dtype, units = net.W.dtype, len(net.a)
    return Workspace(
        activity(net, block_rows(batch_size)),
        aligned_zeros((CHUNK, CHUNK), dtype),
        aligned_zeros((2, units), dtype),
        step_scratch(net.W) if batch_size > CHUNK else aligned_zeros((0, 0), dtype),
        aligned_zeros((units,), np.dtype(np.uint32)),
    )


@routine
def _gram(gram: Pointer, work: Activity, rows: int, dim: int) -> None:
    """G = X Xᵀ on and below the diagonal, for the chunk that ``project`` has just seen."""
    width, stride = lanes(gram), work.samples.shape[1]
    for s in range(0, rows - 1, width):
        left = shifted(address(work.samples), s * stride)
        target, panel = shifted(gram, s * CHUNK + s), shifted(address(work.transposed), s * stride)
        panel_product(rows - s, target, CHUNK, left, stride, 1, panel, width, dim, False)


@routine
def _correct_tile(
    hidden: Pointer, stride: int, units: int, gram: Pointer, row: int, rows: int, depth: int
) -> None:
    """H[t] += Σ_{s < depth} G[t, s] D[s], for ``rows`` samples t from ``row`` on."""
    for j in range(0, units, lanes(hidden)):
        d, h = shifted(hidden, j), shifted(hidden, row * stride + j)
        panel_product(rows, h, stride, shifted(gram, row * CHUNK), CHUNK, 1, d, stride, depth, True)


@inline
def _correct_row(
    hidden: Pointer, stride: int, units: int, gram: Pointer, row: int, first: int, last: int
) -> None:
    """H[row] += Σ_{first ≤ s < last} G[row, s] D[s]."""
    one, two, three = lanes(hidden), 2 * lanes(hidden), 3 * lanes(hidden)
    for j in range(0, units if first < last else 0, 4 * one):
        h = shifted(hidden, row * stride + j)
        h0, h1, h2, h3 = load(h, 0), load(h, one), load(h, two), load(h, three)
        for s in range(first, last):
            weight, d = splat(gram[row * CHUNK + s]), shifted(hidden, s * stride + j)
            h0, h1 = h0 + weight * load(d, 0), h1 + weight * load(d, one)
            h2, h3 = h2 + weight * load(d, two), h3 + weight * load(d, three)
        store(h, 0, h0)
        store(h, one, h1)
        store(h, two, h2)
        store(h, three, h3)


@inline
def _descend(
    net: Network, h: Pointer, values: Pointer, b: Pointer, a: Pointer, signal: Real, rates: Rates
) -> None:
    """Turn what ``activate`` left into D, and add the row's steps to b and a.

    ``signal`` is −scale ∂loss/∂f.
    """
    real, old_b, old_a = type(signal), address(net.b), address(net.a)
    step_w, step_b = splat(real(rates[0]) * signal), splat(real(rates[1]) * signal)
    step_a, units, is_relu = splat(real(rates[2]) * signal), len(net.a), net.activation == RELU
    for j in range(0, units, lanes(h)):
        if is_relu:
            field = load(h, j) + load(old_b, j)
            slope, value = where_positive(field, load(old_a, j)), where_positive(field, field)
        else:
            slope, value = load(h, j), load(values, j)
        store(h, j, step_w * slope)
        store(b, j, load(b, j) + step_b * slope)
        store(a, j, load(a, j) + step_a * value)


@routine
def _walk(
    net: Network, work: Workspace, y: Pointer, rows: int, batch_size: int, rates: Rates
) -> int:
    """Take a block's steps in order. Returns how many rows had a finite loss."""
    hidden, stride = address(work.forward.hidden), work.forward.hidden.shape[1]
    units, values, gram = len(net.a), address(work.forward.values), address(work.gram)
    real = type(y[0])
    b, a = address(net.b), address(net.a)
    if batch_size > 1:
        b, a = address(work.vector_steps), shifted(address(work.vector_steps), units)
        for j in range(0, work.vector_steps.size, lanes(b)):  # a divergence leaves some behind
            store(b, j, splat(real(0)))
    corrected = 0  # how many of the block's rows the current tile has been corrected for
    for first in range(0, rows, batch_size):
        size = min(batch_size, rows - first)
        total = real(0)
        for t in range(first, first + size):
            if first > 0 and rates[0] != 0:
                if t % _TILE == 0:
                    _correct_tile(hidden, stride, units, gram, t, min(_TILE, rows - t), first)
                    corrected = first
                _correct_row(hidden, stride, units, gram, t, corrected, first)
            h = shifted(hidden, t * stride)
            residual = y[t] - activate(h, values, net)
            if not residual * residual < real(np.inf):
                return t
            descent = residual * real(2 / size)
            _descend(net, h, values, b, a, descent * real(net.scale), rates)
            total += descent
        net.c[0] += real(rates[3]) * total
        if batch_size > 1:
            apply_step(address(net.b), b, units)
            apply_step(address(net.a), a, units)
    return rows


@routine
def _blocked_sgd(
    net: Network, x: Array, y: Array, batch_size: int, rates: Rates, work: Workspace
) -> int:
    (rows, dim), done = x.shape, 0
    while done < rows:
        size = min(block_rows(batch_size), rows - done)
        project(net, work.forward, shifted(address(x), done * dim), dim, size)
        if size > batch_size and rates[0] != 0:
            _gram(address(work.gram), work.forward, size, dim)
        finite = _walk(net, work, shifted(address(y), done), size, batch_size, rates)
        done += finite
        if finite < size:
            break
        if rates[0] != 0:
            update(net, work.forward, work.masks, work.matrix_step, dim, size)
    return done


@kernel
def sgd(net: Network, x: Array, y: Array, batch_size: int, rates: Rates, work: Workspace) -> int:
    """One pass of SGD on the batch mean of (f − y)², over x (rows, dim) and y (rows,).

    Returns the index of the first row whose loss is not finite, or ``rows`` if there is none.
    Calls that split the rows at multiples of ``block_rows`` agree bit for bit with one call.
    """
    mode = flush_denormals()
    if batch_size == 1 and net.width <= MAX_WIDTH:
        done = narrow_sgd(net, x, y, rates, work.forward)
    else:
        done = _blocked_sgd(net, x, y, batch_size, rates, work)
    restore_denormals(mode)
    return done
