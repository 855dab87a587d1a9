"""The walk through a block of samples, in order, which trains the head and leaves D.

One step at a time would stream all of W through the cache twice per sample. Instead take a
*block* X of samples and form H = X Wᵀ and G = X Xᵀ once. Step s adds D[s] xₛᵀ to W for some
vector D[s] over the units, so sample t really sees

    H[t] + Σ_s G[t, s] D[s],    s over the earlier batches of the block.

A batch's step is summed from zero and then applied, so that a weight is rounded once a step.
"""

from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.first_layer.forward import ForwardScratch, forward_scratch
from hermfast_kernels.cpu.heads.protocol import HeadScratch, Update, backpropagate, into_sums
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes, load, panel_width, splat, store
from hermfast_kernels.cpu.matmul import aligned_zeros, padded_stride, panel_product, whole_panels
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rates import rates_at, with_rate
from hermfast_kernels.cpu.rescaling import Rows, rescale_batch
from hermfast_kernels.cpu.state import State, dither_of, step_head
from hermfast_kernels.jit import inline, is_kind, routine
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.optimisers import Plain
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array, Pointer, Span

_TILE = 4  # samples corrected together for the steps before them, as one matrix product


class Block(NamedTuple):
    """Scratch for one block."""

    rows: int
    hidden: Array  # (rows, padded units): H, turned into D row by row
    head: HeadScratch
    gram: Array  # (CHUNK, CHUNK)
    spans: Array  # (shares, 2): the units of each share of a pass over W
    forward: ForwardScratch  # one for each share
    masks: Array  # (shares, units) uint32


def block_for(net: PackedNetwork, rows: int, shares: int) -> Block:
    dtype = net.W.dtype
    units = len(net.W)
    width = panel_width(dtype)
    bounds = np.minimum(np.arange(shares + 1) * (units // width) // shares * width, net.width)
    return Block(
        rows=rows,
        # Three spare vectors let loops over the units take four at a time.
        hidden=aligned_zeros(
            (whole_panels(rows, dtype), padded_stride(units + 3 * width, dtype)), dtype
        ),
        head=HeadScratch.of(net),
        gram=aligned_zeros((CHUNK, CHUNK), dtype),
        spans=np.column_stack([bounds[:-1], bounds[1:]]),
        forward=forward_scratch(net.W, rows, shares),
        masks=aligned_zeros((shares, units), np.dtype(np.uint32)),
    )


@inline
def span_of(block: Block, share: int) -> Span:
    return block.spans[share, 0], block.spans[share, 1]


@routine
def fill_gram(gram: Pointer, work: ForwardScratch, rows: int, dim: int) -> None:
    """G = X Xᵀ on and below the diagonal, for the chunk that ``project`` has just seen."""
    width = lanes(gram)
    stride = work.samples.shape[1]
    for s in range(0, rows - 1, width):
        left = shifted(address(work.samples), s * stride)
        panel = shifted(address(work.transposed), s * stride)
        target = shifted(gram, s * CHUNK + s)
        panel_product(rows - s, target, CHUNK, left, stride, 1, panel, width, dim, False)


@routine
def _correct_tile(
    hidden: Pointer, stride: int, units: int, gram: Pointer, row: int, rows: int, depth: int
) -> None:
    """H[t] += Σ_{s < depth} G[t, s] D[s], for ``rows`` samples t from ``row`` on."""
    for j in range(0, units, lanes(hidden)):
        d = shifted(hidden, j)
        h = shifted(hidden, row * stride + j)
        panel_product(rows, h, stride, shifted(gram, row * CHUNK), CHUNK, 1, d, stride, depth, True)


@inline
def _correct_row(
    hidden: Pointer, stride: int, units: int, gram: Pointer, row: int, first: int, last: int
) -> None:
    """H[row] += Σ_{first ≤ s < last} G[row, s] D[s]."""
    n = lanes(hidden)
    for j in range(0, units, 4 * n):
        h = shifted(hidden, row * stride + j)
        h0, h1, h2, h3 = load(h, 0), load(h, n), load(h, 2 * n), load(h, 3 * n)
        for s in range(first, last):
            weight = gram[row * CHUNK + s]
            d = shifted(hidden, s * stride + j)
            h0 = h0 + weight * load(d, 0)
            h1 = h1 + weight * load(d, n)
            h2 = h2 + weight * load(d, 2 * n)
            h3 = h3 + weight * load(d, 3 * n)
        store(h, 0, h0)
        store(h, n, h1)
        store(h, 2 * n, h2)
        store(h, 3 * n, h3)


@routine
def walk(
    net: PackedNetwork, state: State, training: Training, block: Block, x: Pointer, y: Pointer,
    rows: int, factors: Array, index: int, includes_rate: bool,
) -> int:  # fmt: skip
    """Take a block's steps, the first of which is row ``index`` of the schedule's ``factors``.

    D includes W's rate if ``includes_rate``. Returns how many rows came before any divergence.
    """
    real = type(y[0])
    hidden = address(block.hidden)
    stride = block.hidden.shape[1]
    units = len(net.W)
    gram = address(block.gram)
    sums = address(block.head.sums)
    rescaling = training.rescaling
    in_place = is_kind(training.rule, Plain) and training.batch_size == 1 and rescaling is None
    for number in range(OF_W + 1, len(training.decays)):
        in_place &= training.decays[number] == 0
    if not in_place:
        for j in range(0, len(net.weights), lanes(sums)):  # a divergence leaves some behind
            store(sums, j, splat(real(0)))
    corrected = 0  # how many of the block's rows the current tile has been corrected for
    for first in range(0, rows, training.batch_size):
        size = min(training.batch_size, rows - first)
        share = real(1 / size)
        rates = rates_at(training.rates, factors, index)
        loss, _, row_rates, targets, dither, scratch = into_sums(block.head, training, share)
        if in_place:
            row_rates = rates
            targets = address(net.weights)
            dither = dither_of(training, state.step[0], share)
        rate = rates[OF_W] if includes_rate else 1.0
        row_rates = with_rate(row_rates, OF_W, rate if rescaling is None else 1.0)
        update = Update(loss, share, row_rates, targets, dither, scratch)
        for t in range(first, first + size):
            if first > 0 and training.rates[OF_W] != 0:
                if t % _TILE == 0:
                    _correct_tile(hidden, stride, units, gram, t, min(_TILE, rows - t), first)
                    corrected = first
                if corrected < first:
                    _correct_row(hidden, stride, units, gram, t, corrected, first)
            h = shifted(hidden, t * stride)
            if not backpropagate(net.head, net, h, y[t], update):
                return t
        D = Rows(shifted(hidden, first * stride), stride, units)
        X = Rows(shifted(x, first * net.dim), net.dim, net.dim)
        if not rescale_batch(rescaling, net, state, training, sums, D, X, size, rate):
            return first
        if not in_place:
            step_head(net, state, training, rates, sums)
        state.step[0] += 1
        index += 1
    return rows
