"""One step of SGD on the sphere: w ← normalise(w + k (x − s w)), with s = w·x.

k = rate · label · Φ′(s, r), where r² = |x|² − s². Without smoothing Φ′ is G′(s). With it,

    Φ′ = Σ_i G′(c s + p_i r) (u_i − v_i s / r),

a Gauss rule whose nodes are the rows (c, p_i, u_i, v_i) of a table.
"""

from typing import Any, NamedTuple

from hermfast_kernels.jit import inline
from hermfast_kernels.types import Array, Pointer, Real

LEAST_SQUARE = 1e-200  # a floor for r², which rounding can make negative
RUNNING, STOPPED, DIVERGED = 0, 1, 2


class PackedContrast(NamedTuple):
    """G as kernels take it; see ``scalar/contrasts.py``."""

    kind: int
    coef: Array  # (2, terms)
    function: int  # for COMPILED, the address of void f(values, curvatures, count)


class SphereRule(NamedTuple):
    """What a step does, and when to stop."""

    contrast: PackedContrast
    nodes: Array  # (count, 4), with no rows for plain SGD
    target: Array  # a direction, in the coordinates of the state
    level: float  # stop once |target · state| reaches this


@inline
def node_at(nodes: Pointer, i: int) -> tuple[float, float, float, float]:
    return nodes[4 * i], nodes[4 * i + 1], nodes[4 * i + 2], nodes[4 * i + 3]


@inline
def node_point(node: tuple[Any, ...], s: Real, r: Real) -> Real:
    return node[0] * s + node[1] * r


@inline
def node_weight(node: tuple[Any, ...], s_over_r: Real) -> Real:
    return node[2] - node[3] * s_over_r
