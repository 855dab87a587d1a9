"""The overlap chain: SGD on the sphere, exact in law, at a cost that is free of the dimension.

Let m be w's coordinates along the planted directions, and ρ² = 1 − |m|². A fresh sample meets w
only through its own coordinates y, a normal ξ along the rest of w, and a χ² length Q elsewhere:

    s = m·y + ρ ξ,   r² = |y|² + ξ² + Q − s²,   m ← (m + k (y − s m)) / √(1 + k² r²)

The draws are vectorised along time, for each replica, and the steps across replicas.
"""

import math

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, keep_alive, on_stack, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    all_below,
    at_least,
    lanes,
    load,
    root,
    splat,
    store,
)
from hermfast_kernels.cpu.intrinsics.transpose import transpose
from hermfast_kernels.cpu.sampling.planted import apply_latent
from hermfast_kernels.cpu.sampling.ranges import fill_normals, fill_signs, fill_words
from hermfast_kernels.cpu.statistics.contrasts import GRAIN, differentiate, unpacked, vector_series
from hermfast_kernels.jit import inline, kernel, routine
from hermfast_kernels.scalar import chi_square
from hermfast_kernels.scalar.contrasts import SERIES
from hermfast_kernels.scalar.latents import SIGN
from hermfast_kernels.scalar.planted import (
    CHI_NORMAL,
    FIRST_NORMAL,
    MAX_STEPS,
    MEAN,
    NOISE,
    STRENGTH,
    TILE_LABEL,
    TILE_LENGTH,
    TILE_XI,
    TILE_Y,
    WORDS,
    XI,
    Chain,
    PackedLaw,
    label_and_uniform,
)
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
from hermfast_kernels.scalar.streams import for_replica
from hermfast_kernels.types import Array, Pointer, Stream, Vector

LANES = 16  # replicas that step together: whole vectors on any target
_TILE = 256  # steps drawn at a time
_STRIDE = _TILE + 8  # between a tile's rows, so that they fall in different cache sets
_FIELD = LANES * _STRIDE


@routine
def _coordinates(y: Pointer, normals: Pointer, label: Pointer, law: PackedLaw, side: float) -> None:
    """Write y at the steps whose label is ``side``. The last row of ``normals`` is scratch."""
    rank, columns = law.table.shape
    h, total = shifted(normals, (columns - NOISE) * _STRIDE), on_stack(y, _TILE)
    apply_latent(h, shifted(normals, rank * _STRIDE), _TILE, law)
    for i in range(rank):
        entry, out = shifted(address(law.table), i * columns), shifted(y, i * _FIELD)
        mean, strength = entry[MEAN], entry[STRENGTH]
        for t in range(_TILE):
            total[t] = mean + strength * h[t]
        for j in range(columns - NOISE):
            weight, normal = entry[NOISE + j], shifted(normals, j * _STRIDE)
            for t in range(_TILE if weight != 0 else 0):
                total[t] += weight * normal[t]
        for t in range(_TILE):
            out[t] = total[t] if label[t] == side else out[t]


@inline
def _needs_only_sign(law: PackedLaw) -> bool:
    """Whether the law reads nothing of ν₀ but its sign."""
    rank, enough = len(law.table), True
    for i in range(rank):
        enough &= law.table[i, NOISE + rank] == 0
        enough &= law.kind == SIGN or law.table[i, STRENGTH] == 0
    return enough


@routine
def _draw(tile: Pointer, normals: Pointer, chain: Chain, stream: Stream, first: int) -> None:
    """One replica's fields for a tile of steps."""
    label, xi = shifted(tile, TILE_LABEL * _FIELD), shifted(tile, TILE_XI * _FIELD)
    length, y = shifted(tile, TILE_LENGTH * _FIELD), shifted(tile, TILE_Y * _FIELD)
    u, z = on_stack(tile, _TILE), on_stack(tile, _TILE)
    (rank, columns), freedom = chain.negative.table.shape, chain.freedom
    fill_words(u, WORDS * MAX_STEPS + first, _TILE, stream)
    fill_normals(z, CHI_NORMAL * MAX_STEPS + first, _TILE, stream)
    fill_normals(xi, XI * MAX_STEPS + first, _TILE, stream)
    for j in range(columns - NOISE):
        position = (FIRST_NORMAL + j) * MAX_STEPS + first
        if j == rank and _needs_only_sign(chain.negative) and _needs_only_sign(chain.positive):
            fill_signs(shifted(normals, j * _STRIDE), position, _TILE, stream)
        else:
            fill_normals(shifted(normals, j * _STRIDE), position, _TILE, stream)
    (d, c), undecided, labelled = chi_square.constants(freedom), 0, chain.labelled
    for t in range(_TILE):
        side, u[t] = label_and_uniform(u[t])
        label[t], length[t] = side if labelled else -1.0, chi_square.proposal(z[t], d, c)
        undecided += 0 if chi_square.surely_accepted(z[t], u[t], d, c) else 1
    for t in range(_TILE if undecided or freedom < 2 else 0):
        if freedom < 2 or not chi_square.surely_accepted(z[t], u[t], d, c):
            length[t] = chi_square.chi_square(freedom, z[t], u[t], stream, first + t)
    _coordinates(y, normals, label, chain.negative, -1.0)
    if labelled:
        _coordinates(y, normals, label, chain.positive, 1.0)
    for i in range(rank + 1):
        coordinate = shifted(y, i * _FIELD) if i < rank else xi
        for t in range(_TILE):
            length[t] += coordinate[t] * coordinate[t]


@inline
def _node(nodes: Pointer, i: int) -> tuple[Vector, Vector, Vector, Vector]:
    c, p, u, v = node_at(nodes, i)
    return splat(c), splat(p), splat(u), splat(v)


@inline
def _slopes(
    contrast: tuple[int, Pointer, int, int], values: Pointer, unused: Pointer, count: int
) -> None:
    kind, coef, terms, function = contrast
    if kind == SERIES:  # without G″, and without a call
        for j in range(0, count, lanes(values)):
            store(values, j, vector_series(load(values, j), coef, terms))
    else:
        differentiate(kind, coef, terms, function, values, unused, count)


@routine
def _walk(
    m: Pointer, rates: Pointer, tile: Pointer, first: int, last: int, used: int, rule: SphereRule,
    overlap: Pointer,
) -> int:  # fmt: skip
    """Step the first ``used`` lanes, until one needs attention. Returns the next step."""
    rank, target, contrast = len(rule.target), address(rule.target), unpacked(rule.contrast)
    nodes, count, limit = address(rule.nodes), len(rule.nodes), splat(rule.level**2)
    s, square, slope = on_stack(m, GRAIN), on_stack(m, GRAIN), on_stack(m, GRAIN)
    r, ratio = on_stack(m, GRAIN), on_stack(m, GRAIN)
    values, unused = on_stack(m, GRAIN), on_stack(m, GRAIN)
    zero, one, width = splat(0.0), splat(1.0), lanes(m)
    for j in range(0, GRAIN, width):
        store(values, j, zero)
        store(slope, j, zero)
    for t in range(first, last):
        now, calm = shifted(tile, t * LANES), True
        for j in range(0, used, width):
            inner, rest, i = zero, one, rank
            while i > 0:
                i -= 1
                own = load(m, i * LANES + j)
                inner, rest = inner + own * load(now, (TILE_Y + i) * _FIELD + j), rest - own * own
            inner = inner + root(at_least(rest, zero)) * load(now, TILE_XI * _FIELD + j)
            across = at_least(
                load(now, TILE_LENGTH * _FIELD + j) - inner * inner, splat(LEAST_SQUARE)
            )
            store(s, j, inner)
            store(square, j, across)
            store(slope, j, zero if count else inner)
            if count:
                store(r, j, root(across))
                store(ratio, j, inner / load(r, j))
        if count == 0:
            _slopes(contrast, slope, unused, used)
        for i in range(count):
            for j in range(0, used, width):
                store(values, j, node_point(_node(nodes, i), load(s, j), load(r, j)))
            _slopes(contrast, values, unused, used)
            for j in range(0, used, width):
                weight = node_weight(_node(nodes, i), load(ratio, j))
                store(slope, j, load(slope, j) + load(values, j) * weight)
        for j in range(0, used, width):
            k = load(rates, j) * load(now, TILE_LABEL * _FIELD + j) * load(slope, j)
            growth = one + k * k * load(square, j)
            shrink, keep = one / root(growth), one - k * load(s, j)
            along, i = zero * growth, rank  # NaN if the growth overflowed
            while i > 0:
                i -= 1
                y = load(now, (TILE_Y + i) * _FIELD + j)
                own = (keep * load(m, i * LANES + j) + k * y) * shrink
                store(m, i * LANES + j, own)
                along = along + splat(target[i]) * own
            store(overlap, j, along)
            calm &= all_below(along * along, limit)
        if not calm:
            return t + 1
    return last


@kernel
def advance(
    overlaps: Array, status: Array, ended: Array, rates: Array, ids: Array, stream: Stream,
    chain: Chain, rule: SphereRule, first: int, last: int,
) -> None:  # fmt: skip
    """Take at most LANES replicas from step ``first`` to ``last``. overlaps is (replicas, rank).

    One that stops or diverges gets that status, and its number of steps in ``ended``.
    """
    rank, columns = overlaps.shape[1], chain.negative.table.shape[1]
    fields = TILE_Y + rank
    scratch = np.zeros(2 * fields * _FIELD + columns * _STRIDE + (rank + 2) * LANES + 16)
    by_replica = shifted(address(scratch), -scratch.ctypes.data // 8 % 16)
    by_step = shifted(by_replica, fields * _FIELD)
    normals = shifted(by_step, fields * _FIELD)
    m = shifted(normals, columns * _STRIDE)
    rate, overlap = shifted(m, rank * LANES), shifted(m, (rank + 1) * LANES)
    for start in range(first - first % _TILE, last, _TILE):
        running = np.flatnonzero(status == RUNNING)
        used = len(running) + -len(running) % lanes(m)
        for lane in range(LANES):
            r = running[lane] if lane < len(running) else -1
            rate[lane] = rates[r] if r >= 0 else 0.0
            for i in range(rank):
                m[i * LANES + lane] = overlaps[r, i] if r >= 0 else 0.0
            if r >= 0:
                own = for_replica(stream, ids[r])
                _draw(shifted(by_replica, lane * _STRIDE), normals, chain, own, start)
        for field in range(0, fields * _FIELD, _FIELD):
            source = shifted(by_replica, field)
            transpose(shifted(by_step, field), LANES, source, _STRIDE, used, _TILE)
        t, end = max(first - start, 0), min(last - start, _TILE)
        while t < end:
            t = _walk(m, rate, by_step, t, end, used, rule, overlap)
            for lane, r in enumerate(running):
                if status[r] == RUNNING:
                    for i in range(rank):
                        overlaps[r, i] = m[i * LANES + lane]
                    if math.isnan(overlap[lane]):
                        status[r], ended[r] = DIVERGED, start + t - 1
                    elif overlap[lane] ** 2 >= rule.level**2:
                        status[r], ended[r] = STOPPED, start + t
                if status[r] != RUNNING:
                    rate[lane] = 0.0
                    for i in range(rank):
                        m[i * LANES + lane] = 0.0
        if len(running) == 0:
            break
    keep_alive(scratch)
