"""Third and fourth cumulants of a sum of polynomials in correlated Gaussians.

For y = Σ_i σ_i(s_i) with Cov s = K, the diagram formula sums over connected multigraphs without
loops on n vertices. With m_e lines along each pair e, and d_v lines at vertex v,

    κ_n = Σ_graphs Σ_{i_1 … i_n} Π_v E σ_{i_v}^(d_v) · Π_e K_e^(m_e) / m_e!
"""

from functools import cache
from itertools import combinations, permutations
from math import factorial, prod

import numpy as np

from hermfast_kernels.types import Array

_MAX_DEGREE = 9
MAX_PRODUCTS = 10**11  # multiply-adds: a few seconds


def check_size(order: int, degree: int, units: int) -> None:
    """Refuse, before any work, what the formula cannot do or would take long over."""
    if order > 4:
        raise ValueError(f"order must be at most 4 when the units are dependent, got {order}")
    if degree > _MAX_DEGREE:
        raise ValueError(
            f"order {order} with dependent units needs a degree up to {_MAX_DEGREE}, got {degree}"
        )
    limit = most_units(order, degree)
    if units > limit:
        raise ValueError(
            f"order {order} at degree {degree} takes at most {limit} dependent units, and this "
            f"direction involves {units}; use hermfast.cumulants.estimate on samples instead"
        )


def most_units(order: int, degree: int) -> int:
    """The most units for which the diagrams of this order stay within ``MAX_PRODUCTS``."""
    lines, _ = _diagrams(order, degree)
    complete = int((lines[:, 0] > 0).sum()) if order == 4 else 0
    sizes = np.arange(1.0, MAX_PRODUCTS ** (1 / 3))
    cost = complete * sizes**4 + (order - 2) * (len(lines) - complete) * sizes**3
    return int((cost <= MAX_PRODUCTS).sum())


def cumulant(order: int, derivatives: Array, kernel: Array) -> float:
    """κ_3 or κ_4, with derivatives[k, i] = E σ_i^(k) and kernel = K."""
    degree = len(derivatives) - 1
    pairs = list(combinations(range(order), 2))
    powers = [np.ones_like(kernel)]
    for _ in range(degree):
        powers.append(powers[-1] * kernel)
    total = 0.0
    for lines, copies in zip(*_diagrams(order, degree), strict=True):
        vertices = [derivatives[lines[[v in pair for pair in pairs]].sum()] for v in range(order)]
        edges = [powers[m] for m in lines]
        value = (
            _triangle(vertices, edges) if order == 3 else _tetrahedron(vertices, edges, lines[0])
        )
        total += copies * value / prod(map(factorial, lines))
    return total


def _triangle(vertices: list[Array], edges: list[Array]) -> float:
    u, v, w = vertices
    uv, uw, vw = edges
    return u @ (((uv * v) @ vw) * uw) @ w


def _tetrahedron(vertices: list[Array], edges: list[Array], first_lines: int) -> float:
    t, u, v, w = vertices
    tu, tv, tw, uv, uw, vw = edges
    if first_lines == 0:  # t and u meet only through v and w, so each is one matrix product
        return v @ (((tv * t) @ tw) * ((uv * u) @ uw) * vw) @ w
    return sum(
        t[i] * _triangle([u * tu[i], v * tv[i], w * tw[i]], edges[3:]) for i in range(len(t))
    )


@cache
def _diagrams(order: int, degree: int) -> tuple[Array, Array]:
    """One multigraph of each shape, as lines per pair, and the number of its labellings.

    The one chosen has its fewest lines on the first pair.
    """
    pairs = list(combinations(range(order), 2))
    lines = np.indices((degree + 1,) * len(pairs), np.int8).reshape(len(pairs), -1).T
    for size in range(1, order // 2 + 1):
        for side in combinations(range(order), size):
            crossing = lines[:, [(i in side) != (j in side) for i, j in pairs]].sum(axis=1)
            lines = lines[(crossing > 0) & ((crossing <= degree) | (size > 1))]
    digits = (degree + 1) ** np.arange(len(pairs))[::-1]
    codes = [
        lines[:, [pairs.index((min(p[i], p[j]), max(p[i], p[j]))) for i, j in pairs]] @ digits
        for p in permutations(range(order))
    ]
    shapes, copies = np.unique(np.min(codes, axis=0), return_counts=True)
    return shapes[:, None] // digits % (degree + 1), copies
