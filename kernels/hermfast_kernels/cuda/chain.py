"""The CPU's overlap chain: every thread draws, and then one per replica steps."""

from __future__ import annotations

import math

import numpy as np

from hermfast_kernels.cuda.runtime import Doubles, Int, Ints, Kernel, Words, cuda, xp
from hermfast_kernels.cuda.sampling import normals_replicas, words_replicas
from hermfast_kernels.cuda.sphere import rule_arguments, slope
from hermfast_kernels.scalar.chi_square import chi_square
from hermfast_kernels.scalar.latents import latent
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
    label_and_uniform,
)
from hermfast_kernels.scalar.sphere import DIVERGED, LEAST_SQUARE, RUNNING, STOPPED, SphereRule
from hermfast_kernels.scalar.streams import for_replica
from hermfast_kernels.types import Array, Stream

_TILE_VALUES = 1 << 26


@Kernel
def draw_chain(
    tile: Doubles, words: Words, normals: Doubles, ids: Ints, stream: Stream,
    table_0: Doubles, kind_0: Int, coef_0: Doubles, terms_0: Int,
    table_1: Doubles, kind_1: Int, coef_1: Doubles, terms_1: Int,
    labelled: Int, freedom: Int, replicas: Int, steps: Int, rank: Int, columns: Int, first: Int,
) -> None:  # fmt: skip
    size, item = replicas * steps, cuda.grid(1)
    while item < size:
        r, t = item // steps, item % steps
        label, u = label_and_uniform(type(table_0[0])(words[item]))
        table, kind, coef, terms = table_1, kind_1, coef_1, terms_1
        if label < 0 or not labelled:
            label, table, kind, coef, terms = -1.0, table_0, kind_0, coef_0, terms_0
        own, place = for_replica(stream, ids[r]), t * replicas + r
        xi = normals[XI * size + item]
        length = xi * xi + chi_square(freedom, normals[CHI_NORMAL * size + item], u, own, first + t)
        h = latent(kind, normals[(FIRST_NORMAL + rank) * size + item], coef, terms)
        for i in range(rank):
            y = table[i * columns + MEAN] + table[i * columns + STRENGTH] * h
            for j in range(columns - NOISE):
                y += table[i * columns + NOISE + j] * normals[(FIRST_NORMAL + j) * size + item]
            tile[(TILE_Y + i) * size + place], length = y, length + y * y
        tile[TILE_LABEL * size + place], tile[TILE_XI * size + place] = label, xi
        tile[TILE_LENGTH * size + place] = length
        item += cuda.gridsize(1)


@Kernel
def walk_chain(
    m: Doubles, status: Ints, ended: Ints, rates: Doubles, tile: Doubles,
    kind: Int, coef: Doubles, terms: Int, nodes: Doubles, count: Int, target: Doubles,
    level: Doubles, replicas: Int, steps: Int, rank: Int, first: Int,
) -> None:  # fmt: skip
    size, r = replicas * steps, cuda.grid(1)
    while r < replicas:
        t = 0 if status[r] == RUNNING else steps
        while t < steps:
            place, s, rest, along = t * replicas + r, 0.0, 1.0, 0.0
            for i in range(rank):
                own = m[r * rank + i]
                s, rest = s + own * tile[(TILE_Y + i) * size + place], rest - own * own
            s += math.sqrt(max(rest, 0.0)) * tile[TILE_XI * size + place]
            square = max(tile[TILE_LENGTH * size + place] - s * s, LEAST_SQUARE)
            k = rates[r] * tile[TILE_LABEL * size + place]
            k *= slope(s, square, (kind, coef, terms, nodes, count))
            growth = 1 + k * k * square
            if not growth < math.inf:
                status[r], ended[r] = DIVERGED, first + t
                break
            shrink, t = 1 / math.sqrt(growth), t + 1
            for i in range(rank):
                own = (
                    (1 - k * s) * m[r * rank + i] + k * tile[(TILE_Y + i) * size + place]
                ) * shrink
                m[r * rank + i], along = own, along + target[i] * own
            if along * along >= level[0] * level[0]:
                status[r], ended[r] = STOPPED, first + t
                break
        r += cuda.gridsize(1)


def advance(
    overlaps: Array, status: Array, ended: Array, rates: Array, ids: Array, stream: Stream,
    chain: Chain, rule: SphereRule, first: int, last: int,
) -> None:  # fmt: skip
    """Take replicas from step ``first`` to ``last``. overlaps is (replicas, rank).

    One that stops or diverges gets that status, and its number of steps in ``ended``.
    """
    (replicas, rank), columns = overlaps.shape, chain.negative.table.shape[1]
    fields = FIRST_NORMAL + columns - NOISE
    laws = [item for law in chain[:2] for item in (*law, len(law.coef))]
    stepping, most = rule_arguments(rule), max(1, _TILE_VALUES // (replicas * fields))
    for start in range(first, last, most):
        steps = min(most, last - start)
        words = xp.empty((replicas, steps), np.uint32)
        normals = xp.empty((fields, replicas, steps, 1), float)
        tile = xp.empty((TILE_Y + rank, steps, replicas), float)
        words_replicas(words, stream, ids, WORDS * MAX_STEPS + start)
        for field in range(CHI_NORMAL, fields):
            normals_replicas(normals[field], stream, ids, field * MAX_STEPS + start)
        source = ids, stream, *laws, chain.labelled, chain.freedom
        draw_chain.over(
            words.size, tile, words, normals, *source, *words.shape, rank, columns, start
        )
        state = overlaps, status, ended, rates, tile
        # One warp to a block, which spreads few replicas over many multiprocessors.
        walk_chain(-(-replicas // 32), 32, *state, *stepping, replicas, steps, rank, start)
