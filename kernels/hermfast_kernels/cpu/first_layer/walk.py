"""The walk through a block of samples, in order, which trains the head and leaves D.

One step at a time would stream all of W through the cache twice per sample. Instead take a
*block* X of samples and form H = X Wᵀ and G = X Xᵀ once. Step s adds D[s] xₛᵀ to W for some
vector D[s] over the units, so sample t really sees

    H[t] + Σ_s G[t, s] D[s],    s over the earlier batches of the block.

A batch's step of the head is summed from zero and then applied, so that it is rounded once.
"""

from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.first_layer.forward import ForwardScratch, forward_scratch
from hermfast_kernels.cpu.heads.protocol import (
    HeadScratch,
    backpropagate_rows,
    into_sums,
    with_rates,
)
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes, load, panel_width, store
from hermfast_kernels.cpu.intrinsics.vectors import clear
from hermfast_kernels.cpu.matmul import aligned_zeros, padded_stride, panel_product, whole_panels
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rates import rates_at, with_rate
from hermfast_kernels.cpu.rescaling import rescale_batch
from hermfast_kernels.cpu.rows import Rows, Samples, inputs_of, some_of
from hermfast_kernels.cpu.state import State, dither_of, step_head
from hermfast_kernels.jit import inline, is_kind, routine
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.optimisers import Plain, StepRule, is_odd_power, odd_power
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
def correct_row(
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


@inline
def steps_by_factors(training: Training) -> bool:
    """Whether W's step is φ(D[s]) φ(xₛ)ᵀ, for the rule's φ, and so can be looked past too."""
    return is_odd_power(training.rule) and training.batch_size == 1


@inline
def to_powers(rule: StepRule, values: Pointer, count: int, factor: float) -> None:
    """Replace each by factor · φ of it, for a whole number of vectors."""
    for i in range(0, count, lanes(values)):
        store(values, i, type(values[0])(factor) * odd_power(rule, load(values, i)))


@routine
def walk(
    net: PackedNetwork, state: State, training: Training, block: Block, samples: Samples,
    factors: Array, index: int, includes_rate: bool,
) -> int:  # fmt: skip
    """Take a block's steps, the first of which is row ``index`` of the schedule's ``factors``.

    D includes W's rate if ``includes_rate``. Returns how many rows came before any divergence.
    """
    rows = samples.size
    hidden = address(block.hidden)
    real = type(hidden[0])
    stride = block.hidden.shape[1]
    units = len(net.W)
    gram = address(block.gram)
    sums = address(block.head.sums)
    rescaling = training.rescaling
    in_place = is_kind(training.rule, Plain) and training.batch_size == 1 and rescaling is None
    for number in range(OF_W + 1, len(training.decays)):
        in_place &= training.decays[number] == 0
    if not in_place:
        clear(sums, len(net.weights))  # a divergence leaves some behind
    corrected = 0  # how many of the block's rows the current tile has been corrected for
    for first in range(0, rows, training.batch_size):
        size = min(training.batch_size, rows - first)
        share = real(1 / size)
        rates = rates_at(training.rates, factors, index)
        update = into_sums(block.head, training, share, sums)
        if in_place:
            dither = dither_of(training, state.step[0], share)
            update = with_rates(update, rates, address(net.weights), dither)
        rate = rates[OF_W] if includes_rate else 1.0
        takes_rate_later = rescaling is not None or steps_by_factors(training)
        row_rates = with_rate(update.rates, OF_W, 1.0 if takes_rate_later else rate)
        update = with_rates(update, row_rates, update.targets, update.dither)
        if first > 0 and training.rates[OF_W] != 0:
            for t in range(first, first + size):
                if t % _TILE == 0:
                    _correct_tile(hidden, stride, units, gram, t, min(_TILE, rows - t), first)
                    corrected = first
                if corrected < first:
                    correct_row(hidden, stride, units, gram, t, corrected, first)
        D = Rows(shifted(hidden, first * stride), stride, units)
        done = backpropagate_rows(net.head, net, D, some_of(samples, first, size), update)
        if done < size:
            return first + done
        X = Rows(inputs_of(samples, first), net.dim, net.dim)
        if not rescale_batch(rescaling, net, state, training, sums, D, X, size, rate):
            return first
        if steps_by_factors(training):
            to_powers(training.rule, D.start, units, rate)
        if not in_place:
            step_head(net, state, training, rates, sums)
        state.step[0] += 1
        index += 1
    return rows
