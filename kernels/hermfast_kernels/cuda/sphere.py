"""Online SGD on the sphere, with a thread block per replica. ``scalar/sphere.py`` has the step."""

from __future__ import annotations

import math
from typing import Any

from hermfast_kernels.cuda.planted import threads_per_row
from hermfast_kernels.cuda.reduce import block_sum
from hermfast_kernels.cuda.runtime import Doubles, Int, Ints, Kernel, Reals, cuda, device, xp
from hermfast_kernels.scalar.contrasts import derivatives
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
from hermfast_kernels.types import Array


def rule_arguments(rule: SphereRule) -> tuple[Any, ...]:
    """kind, coef, terms, nodes, their count, target, and the level as an array of one."""
    (kind, coef, _), count = rule.contrast, len(rule.nodes)
    level = xp.full(1, rule.level, "float64")
    return kind, coef, coef.shape[1], rule.nodes if count else None, count, rule.target, level


@device
def slope(s: float, square: float, rule: tuple[Any, ...]) -> float:
    """Φ′. Plain SGD goes through the same loop, so that the contrasts are compiled once."""
    (kind, coef, terms, nodes, count), total, i = rule, 0.0, 0
    r = math.sqrt(square)
    while i < max(count, 1):
        node = 1.0, 0.0, 1.0, 0.0
        if count:
            node = node_at(nodes, i)
        value = derivatives(kind, node_point(node, s, r), coef, terms)[0]
        total, i = total + value * node_weight(node, s / r), i + 1
    return total


@Kernel
def descend_sphere(
    w: Doubles, status: Ints, ended: Ints, rates: Doubles, x: Reals, y: Reals,
    kind: Int, coef: Doubles, terms: Int, nodes: Doubles, count: Int, target: Doubles,
    level: Doubles, replicas: Int, rows: Int, dim: Int, start: Int,
) -> None:  # fmt: skip
    r = cuda.blockIdx.x
    turn = 0
    while r < replicas:
        t, state = 0, status[r]
        while t < rows and state == RUNNING:
            sample, wx, ww, xx, i = (r * rows + t) * dim, 0.0, 0.0, 0.0, cuda.threadIdx.x
            while i < dim:
                u, v = w[r * dim + i], type(wx)(x[sample + i])
                wx, ww, xx, i = wx + u * v, ww + u * u, xx + v * v, i + cuda.blockDim.x
            shrink = 1 / math.sqrt(block_sum(ww, turn))
            s = block_sum(wx, turn + 1) * shrink
            square = max(block_sum(xx, turn + 2) - s * s, LEAST_SQUARE)
            k = rates[r] * y[r * rows + t] * slope(s, square, (kind, coef, terms, nodes, count))
            growth, along, i, turn = 1 + k * k * square, 0.0, cuda.threadIdx.x, turn + 3
            if not growth < math.inf:
                state = DIVERGED
                break
            while i < dim:
                u = (1 - k * s) * shrink * w[r * dim + i] + k * type(wx)(x[sample + i])
                w[r * dim + i], along, i = u, along + u * target[i], i + cuda.blockDim.x
            t += 1
            if level[0] < math.inf:
                along, turn = block_sum(along, turn), turn + 1
                state = STOPPED if along * along >= level[0] * level[0] * growth else RUNNING
        if cuda.threadIdx.x == 0 and state != status[r]:
            status[r], ended[r] = state, start + t
        r += cuda.gridDim.x


def descend_replicas(
    w: Array,
    status: Array,
    ended: Array,
    rates: Array,
    x: Array,
    y: Array,
    rule: SphereRule,
    start: int,
) -> None:
    """Step w (replicas, dim) through x (replicas, rows, dim), whose first row is ``start``.

    A replica that stops or diverges gets that status, and its number of steps in ``ended``.
    """
    arguments = w, status, ended, rates, x, y, *rule_arguments(rule), *x.shape, start
    descend_sphere(len(w), threads_per_row(w.shape[1]), *arguments)
