"""Online SGD on the sphere, in all dim coordinates. ``scalar/sphere.py`` has the step.

w is float64 whatever the data are, since a step of order 1/dim² is lost in float32.
"""

import math

from hermfast_kernels.cpu.intrinsics.pointers import address, on_stack, shifted
from hermfast_kernels.cpu.intrinsics.simd import lane_sum, lanes, load, load_doubles, splat, store
from hermfast_kernels.cpu.intrinsics.vectors import dot
from hermfast_kernels.cpu.statistics.contrasts import differentiate, unpacked
from hermfast_kernels.jit import inline, kernel
from hermfast_kernels.scalar.contrasts import COMPILED, derivatives
from hermfast_kernels.scalar.sphere import (
    DIVERGED,
    LEAST_SQUARE,
    RUNNING,
    STOPPED,
    SphereRule,
    node_at,
    node_point,
    node_weight,
)
from hermfast_kernels.types import Array, Pointer

MAX_NODES = 128


@inline
def _sums(w: Pointer, x: Pointer, dim: int) -> tuple[float, float, float]:
    """w·x, w·w and x·x."""
    wx = ww = xx = splat(0.0)
    i = 0
    while i + lanes(w) <= dim:
        u, v = load(w, i), load_doubles(x, i)
        wx, ww, xx, i = wx + u * v, ww + u * u, xx + v * v, i + lanes(w)
    a, b, c = lane_sum(wx), lane_sum(ww), lane_sum(xx)
    while i < dim:
        a, b, c, i = a + w[i] * x[i], b + w[i] * w[i], c + float(x[i]) * float(x[i]), i + 1
    return a, b, c


@inline
def _mix(w: Pointer, keep: float, x: Pointer, step: float, dim: int) -> None:
    i = 0
    while i + lanes(w) <= dim:
        store(w, i, splat(keep) * load(w, i) + splat(step) * load_doubles(x, i))
        i += lanes(w)
    while i < dim:
        w[i], i = keep * w[i] + step * x[i], i + 1


@kernel
def descend(w: Array, x: Array, y: Array, rate: float, rule: SphereRule) -> tuple[int, int]:
    """Step w, (dim,), through x (rows, dim) and y (rows,). Returns the steps made, and a status.

    w is left unnormalised, and each step divides by its measured length, so no error builds up.
    """
    (rows, dim), weights, target = x.shape, address(w), address(rule.target)
    kind, coef, terms, function = unpacked(rule.contrast)
    nodes, count = address(rule.nodes), len(rule.nodes)
    values, unused = on_stack(weights, MAX_NODES), on_stack(weights, MAX_NODES)
    for i in range(MAX_NODES):
        values[i] = 0.0
    for t in range(rows):
        sample = shifted(address(x), t * dim)
        wx, ww, xx = _sums(weights, sample, dim)
        shrink = 1 / math.sqrt(ww)
        s = wx * shrink
        square = max(xx - s * s, LEAST_SQUARE)
        if count:
            r, slope = math.sqrt(square), 0.0
            for i in range(count):
                values[i] = node_point(node_at(nodes, i), s, r)
            differentiate(kind, coef, terms, function, values, unused, count)
            for i in range(count):
                slope += values[i] * node_weight(node_at(nodes, i), s / r)
        elif kind == COMPILED:
            values[0] = s
            differentiate(kind, coef, terms, function, values, unused, 1)
            slope = values[0]
        else:
            slope = derivatives(kind, s, coef, terms)[0]
        k = rate * y[t] * slope
        growth = 1 + k * k * square
        if not growth < math.inf:
            return t, DIVERGED
        _mix(weights, (1 - k * s) * shrink, sample, k, dim)
        if rule.level < math.inf and dot(weights, target, dim) ** 2 >= rule.level**2 * growth:
            return t + 1, STOPPED
    return rows, RUNNING
