"""Tiny two-layer networks in lockstep, one in each lane of a vector.

Alone, such a network's step is a chain of waits, which a vector of them shares. Each lane does the
arithmetic of ``narrow.py`` in the same order, so a replica gets the very bits that it would alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.first_layer.lane_feeds import MAX_LANES, Feed, supply
from hermfast_kernels.cpu.first_layer.narrow import (
    MAX_WIDTH,
    activate_units,
    output,
    step_sizes,
    step_unit,
)
from hermfast_kernels.cpu.intrinsics.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.intrinsics.pointers import address, on_stack, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    copy,
    half_lanes,
    lanes,
    load,
    panel_width,
    splat,
    store,
    wide_loop,
)
from hermfast_kernels.cpu.matmul import aligned_zeros, whole_panels
from hermfast_kernels.cpu.packed import PackedNetwork, unpack_network
from hermfast_kernels.cpu.rates import rates_at
from hermfast_kernels.jit import borrowing_kernel, inline
from hermfast_kernels.scalar.activations import Activation
from hermfast_kernels.scalar.dither import add_scaled, dither_at
from hermfast_kernels.scalar.losses import Loss, is_in_range, negative_gradient
from hermfast_kernels.scalar.training import OF_A, OF_B, OF_C, OF_W
from hermfast_kernels.types import Array, Pointer, Rates, Real, Vector

_CHAINS = 4  # of additions, which run side by side
_UNITS = MAX_WIDTH * MAX_LANES
_PARTS = MAX_LANES // _CHAINS * MAX_LANES
_SIZES = 3 * MAX_LANES


class Stack(NamedTuple):
    """Networks of one shape. A lane that holds none has no rates, and stays zero."""

    W: Array  # (width, padded dim, lanes)
    b: Array  # (MAX_WIDTH, lanes)
    a: Array  # (MAX_WIDTH, lanes)
    c: Array  # (lanes,)
    scale: Array  # (lanes,)
    rates: Array  # (4, lanes) float64
    samples: Array  # (2, padded dim, lanes): scratch
    activation: Activation


def padded_dim(dim: int, dtype: np.dtype) -> int:
    """A quarter or a half of a vector, or whole vectors."""
    count = panel_width(dtype)
    sizes = count // 4, count // 2, whole_panels(dim, dtype)
    return min(size for size in sizes if size >= max(dim, _CHAINS))


def stacked(nets: Sequence[PackedNetwork], rates: Sequence[Rates]) -> Stack:
    dtype = nets[0].W.dtype
    count = panel_width(dtype)
    size = padded_dim(nets[0].dim, dtype)
    stack = Stack(
        W=aligned_zeros((nets[0].width, size, count), dtype),
        b=aligned_zeros((MAX_WIDTH, count), dtype),
        a=aligned_zeros((MAX_WIDTH, count), dtype),
        c=aligned_zeros((count,), dtype),
        scale=aligned_zeros((count,), dtype),
        rates=np.zeros((4, count)),
        samples=aligned_zeros((2, size, count), dtype),
        activation=nets[0].head.activation,
    )
    for lane, net in enumerate(nets):
        for in_lane, own in _paired_weights(stack, lane, net):
            in_lane[...] = own
        stack.scale[lane] = net.head.scale
        stack.rates[:, lane] = rates[lane]
    return stack


def unstack(stack: Stack, lane: int, net: PackedNetwork) -> None:
    for in_lane, own in _paired_weights(stack, lane, net):
        own[...] = in_lane


def _paired_weights(stack: Stack, lane: int, net: PackedNetwork) -> list[tuple[Array, Array]]:
    width = net.width
    in_lane = stack.W[:, :, lane], stack.b[:width, lane], stack.a[:width, lane], stack.c[lane, ...]
    own = unpack_network(net, [values.shape for values in in_lane])
    return list(zip(in_lane, own, strict=True))


@inline
def _term(w: Pointer, k: int, d: Vector, old: Pointer, new: Pointer, dither: Real) -> Vector:
    weight = add_scaled(load(w, k), d, load(old, k), dither)
    store(w, k, weight)
    return weight * load(new, k)


@inline
def _pass(
    span: int, size: int, width: int, W: Pointer, d: Pointer, old: Pointer, new: Pointer,
    h: Pointer, dither: Real,
) -> None:  # fmt: skip
    """W += d oldᵀ and then h = W new, for a constant ``span`` that divides ``size``.

    The sums go as in a vector of ``span`` inputs: one such after another, and then by halves.
    """
    n = lanes(W)
    parts = on_stack(W, _PARTS)
    gap = span // _CHAINS * n
    for j in range(width):
        w = shifted(W, j * size * n)
        step = load(d, j * n)
        for first in range(0, gap, n):
            h0 = h1 = h2 = h3 = splat(type(W[0])(0))
            k = first
            while k < size * n:
                h0 = h0 + _term(w, k, step, old, new, dither)
                h1 = h1 + _term(w, k + gap, step, old, new, dither)
                h2 = h2 + _term(w, k + 2 * gap, step, old, new, dither)
                h3 = h3 + _term(w, k + 3 * gap, step, old, new, dither)
                k += span * n
            store(parts, first, (h0 + h2) + (h1 + h3))
        half = gap // 2
        while half >= n:
            for i in range(0, half, n):
                store(parts, i, load(parts, i) + load(parts, half + i))
            half //= 2
        store(h, j * n, load(parts, 0))


@inline
def _descend_output(
    i: int, sizes: Pointer, taken: Pointer, c: Pointer, a: Pointer, values: Pointer, scale: Pointer,
    loss: Loss, labels: Pointer, rates: Pointer, factors: Rates, row: int, dither: Real,
) -> None:  # fmt: skip
    """Step lane i's c, and leave the sizes of its other steps. ``taken`` stops if it diverges."""
    n = lanes(c)
    f = output(shifted(a, i), shifted(values, i), n, scale[i], c[i])
    taken[i] += (taken[i] == row) & is_in_range(f, labels[i])
    scheduled = (
        rates[OF_W * n + i] * factors[OF_W],
        rates[OF_B * n + i] * factors[OF_B],
        rates[OF_A * n + i] * factors[OF_A],
        rates[OF_C * n + i] * factors[OF_C],
    )
    force = negative_gradient(loss, f, labels[i])
    steps, c[i] = step_sizes(force, scale[i], c[i], scheduled, dither)
    sizes[OF_W * n + i], sizes[OF_B * n + i], sizes[OF_A * n + i] = steps


@borrowing_kernel
def sgd(
    stack: Stack, feed: Feed, rows: int, loss: Loss, factors: Array, first_step: int, done: Array
) -> None:
    """A step on each of the feed's first ``rows``, with ``factors`` as in ``sgd.sgd``.

    ``first_step`` counts all the steps that each of the networks has taken so far.
    ``done``, (lanes,), gets for each lane the row at which it diverged, or else ``rows``.
    """
    mode = flush_denormals()
    width, size, count = stack.W.shape
    W = address(stack.W)
    n = lanes(W)
    quarter = max(n // 4, _CHAINS)
    old = address(stack.samples)
    new = shifted(old, size * n)
    # Local copies, which the compiler knows are apart from everything else.
    h, d = on_stack(W, _UNITS), on_stack(W, _UNITS)
    values, slopes = on_stack(W, _UNITS), on_stack(W, _UNITS)
    b, a, c = on_stack(W, _UNITS), on_stack(W, _UNITS), on_stack(W, MAX_LANES)
    labels, sizes = on_stack(W, MAX_LANES), on_stack(W, _SIZES)
    taken = on_stack(address(done), MAX_LANES)
    scale = address(stack.scale)
    rates = address(stack.rates)
    for i in range(MAX_WIDTH * n):
        h[i] = d[i] = values[i] = type(W[0])(0)
    copy(b, address(stack.b), MAX_WIDTH * n)
    copy(a, address(stack.a), MAX_WIDTH * n)
    copy(c, address(stack.c), n)
    for i in range(n):
        taken[i] = 0
    dither = dither_at(first_step, W[0])  # any will do, for a step of zero
    for row in range(rows + 1):
        if row < rows:
            supply(feed, row, new, labels)
        if size == quarter:
            _pass(quarter, quarter, width, W, d, old, new, h, dither)
        elif size < n:
            _pass(n // 2, n // 2, width, W, d, old, new, h, dither)
        else:
            _pass(n, size, width, W, d, old, new, h, dither)
        if row == rows:
            break
        old, new = new, old
        activate_units(width * n, stack.activation, h, b, values, slopes)
        now = rates_at((1.0, 1.0, 1.0, 1.0), factors, row)
        dither = dither_at(first_step + row, dither)
        arguments = sizes, taken, c, a, values, scale, loss, labels, rates, now, row, dither
        wide_loop(half_lanes(W), _descend_output, count, arguments)
        steps = load(sizes, OF_W * n), load(sizes, OF_B * n), load(sizes, OF_A * n)
        for j in range(0, width * n, n):
            step, bias, weight = step_unit(
                load(b, j), load(a, j), load(values, j), load(slopes, j), steps, dither
            )
            store(d, j, step)
            store(b, j, bias)
            store(a, j, weight)
    copy(address(stack.b), b, MAX_WIDTH * n)
    copy(address(stack.a), a, MAX_WIDTH * n)
    copy(address(stack.c), c, n)
    for i in range(n):
        done[i] = taken[i]
    restore_denormals(mode)
