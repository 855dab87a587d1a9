"""Batch-1 SGD for networks of a few units, whose W stays in L1.

Look-ahead blocks would cost more than they save, so each step is taken directly, in one pass over
W that applies the previous sample's update and projects the next sample.
"""

import numpy as np

from hermfast_kernels.cpu.network import Activity, Network
from hermfast_kernels.cpu.pointers import address, on_stack, shifted
from hermfast_kernels.cpu.simd import copy, lane_sum, lanes, load, splat, store, wide_loop
from hermfast_kernels.jit import inline, routine
from hermfast_kernels.scalar.activations import ERF, RELU, erf, relu, tanh
from hermfast_kernels.types import Array, Pointer, Rates, Real

MAX_WIDTH = 8
_PADDED = MAX_WIDTH + 4


@inline
def _pass(
    units: int, W: Pointer, stride: int, size: int,
    d: Pointer, old: Pointer, new: Pointer, h: Pointer,
) -> None:  # fmt: skip
    """W += d oldᵀ and then h = W new, for 1 or 4 units: a constant."""
    h0 = h1 = h2 = h3 = splat(type(W[0])(0))
    d0, d1, d2, d3, k = splat(d[0]), splat(d[1]), splat(d[2]), splat(d[3]), 0
    while k < size:
        before, after, w = load(old, k), load(new, k), shifted(W, k)
        w0 = load(w, 0) + d0 * before
        store(w, 0, w0)
        h0 = h0 + w0 * after
        if units > 1:
            w1, w2 = load(w, stride) + d1 * before, load(w, 2 * stride) + d2 * before
            w3 = load(w, 3 * stride) + d3 * before
            store(w, stride, w1)
            store(w, 2 * stride, w2)
            store(w, 3 * stride, w3)
            h1, h2, h3 = h1 + w1 * after, h2 + w2 * after, h3 + w3 * after
        k += lanes(W)
    h[0] = lane_sum(h0)
    if units > 1:
        h[1], h[2], h[3] = lane_sum(h1), lane_sum(h2), lane_sum(h3)


@inline
def _relu(j: int, h: Pointer, b: Pointer, values: Pointer, slopes: Pointer) -> None:
    values[j], slopes[j] = relu(h[j] + b[j])


@inline
def _erf(j: int, h: Pointer, b: Pointer, values: Pointer, slopes: Pointer) -> None:
    values[j], slopes[j] = erf(h[j] + b[j])


@inline
def _tanh(j: int, h: Pointer, b: Pointer, values: Pointer, slopes: Pointer) -> None:
    values[j], slopes[j] = tanh(h[j] + b[j])


@inline
def _descend(
    j: int, d: Pointer, b: Pointer, a: Pointer, values: Pointer, slopes: Pointer,
    steps: tuple[Real, Real, Real],
) -> None:  # fmt: skip
    slope = a[j] * slopes[j]
    d[j], b[j], a[j] = steps[0] * slope, b[j] + steps[1] * slope, a[j] + steps[2] * values[j]


@inline
def _step(
    h: Pointer, d: Pointer, b: Pointer, a: Pointer, c: Pointer, activation: int, scale: Real,
    label: Real, rates: Rates, count: int,
) -> bool:  # fmt: skip
    """Step b, a and c, and leave W's step in d. False if the loss is not finite."""
    real, values, slopes = type(label), on_stack(h, MAX_WIDTH), on_stack(h, MAX_WIDTH)
    if activation == RELU:
        wide_loop(MAX_WIDTH, _relu, count, (h, b, values, slopes))
    elif activation == ERF:
        wide_loop(MAX_WIDTH, _erf, count, (h, b, values, slopes))
    else:
        wide_loop(MAX_WIDTH, _tanh, count, (h, b, values, slopes))
    left = (a[0] * values[0] + a[4] * values[4]) + (a[2] * values[2] + a[6] * values[6])
    right = (a[1] * values[1] + a[5] * values[5]) + (a[3] * values[3] + a[7] * values[7])
    descent = real(2) * (label - (scale * (left + right) + c[0]))
    if not descent * descent < real(np.inf):
        return False
    signal = descent * scale
    steps = real(rates[0]) * signal, real(rates[1]) * signal, real(rates[2]) * signal
    wide_loop(MAX_WIDTH, _descend, count, (d, b, a, values, slopes, steps))
    c[0] += real(rates[3]) * descent
    return True


@routine
def narrow_sgd(net: Network, x: Array, y: Array, rates: Rates, work: Activity) -> int:
    """As ``sgd``. The rounding does not depend on how the rows are split between calls."""
    (rows, dim), stride, width = x.shape, net.W.shape[1], net.width
    W, labels, samples, activation = address(net.W), address(y), address(x), net.activation
    old = address(work.samples)
    new = shifted(address(work.samples), stride)
    size = dim + -dim % lanes(W)
    real = type(W[0])
    # Local copies, which the compiler knows are apart from everything else.
    h, d = on_stack(W, MAX_WIDTH), on_stack(W, _PADDED)
    b, a, c = on_stack(W, MAX_WIDTH), on_stack(W, MAX_WIDTH), on_stack(W, 1)
    for j in range(MAX_WIDTH):
        h[j] = d[j] = d[j + 4] = real(0)
        b[j], a[j] = (net.b[j], net.a[j]) if j < width else (real(0), real(0))
    for k in range(size):
        old[k] = real(0)
    c[0], scale, done = net.c[0], real(net.scale), 0
    count = width + -width % MAX_WIDTH  # a constant would be unrolled, and then not vectorised
    copy(new, samples, dim if rows else 0)
    while True:
        j = 0
        while j < width:
            weights = shifted(W, j * stride)
            if width - j > 2:
                _pass(4, weights, stride, size, shifted(d, j), old, new, shifted(h, j))
                j += 4
            else:
                _pass(1, weights, stride, size, shifted(d, j), old, new, shifted(h, j))
                j += 1
        old, new = new, old
        if done + 1 < rows:  # early, so that the copy overlaps the step's chain of waits
            copy(new, shifted(samples, (done + 1) * dim), dim)
        if done == rows or not _step(h, d, b, a, c, activation, scale, labels[done], rates, count):
            break
        done += 1
    for j in range(width):
        net.b[j], net.a[j] = b[j], a[j]
    net.c[0] = c[0]
    return done
