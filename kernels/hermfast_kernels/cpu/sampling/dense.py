"""Sampling x = σ(M ξ), a few rows at a time so that nothing leaves the cache.

M is a dense matrix, or acts on a grid of ξ one axis at a time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import copy, lanes
from hermfast_kernels.cpu.matmul import aligned_zeros, panel_product, whole_panels
from hermfast_kernels.cpu.sampling.fused import apply_erf, apply_units, fill_rows
from hermfast_kernels.cpu.sampling.ranges import fill_normals
from hermfast_kernels.jit import kernel, routine
from hermfast_kernels.types import Array, Pointer, Stream

_BLOCK = 48


def windows(packed: Array) -> Array:
    """For each panel, the first input and the length of a stretch that holds all its weights.

    The stretch may wrap around, as it does for a banded matrix on a ring.
    """
    spans, inputs = np.zeros((len(packed), 2), np.int64), packed.shape[1]
    for span, panel in zip(spans, packed, strict=True):
        if len(used := np.flatnonzero(panel.any(axis=1))):
            gaps = np.diff(used, prepend=used[-1] - inputs)
            span[:] = used[gaps.argmax()], inputs + 1 - gaps.max()
    return spans


def workspace(packed: Array) -> Array:
    """Scratch for ``sample_dense``."""
    panels, inputs, width = packed.shape
    return np.empty(2 * _BLOCK * inputs + (_BLOCK * panels + 1) * width, packed.dtype)


@kernel
def sample_dense(
    out: Array, stream: Stream, start: int, identity: Array, packed: Array, spans: Array,
    table: Array, erf_scale: Array, where: Array, scratch: Array,
) -> None:  # fmt: skip
    """As ``sample_units``, with M from ``pack``. σ is the table's, or erf if it has a scale."""
    (rows, units), (panels, inputs, _) = out.shape, packed.shape
    drawn = scratch[: 2 * _BLOCK * inputs].reshape(-1, inputs)
    mixed = scratch[2 * _BLOCK * inputs :]
    normals, hidden, width = address(drawn), address(mixed), lanes(address(mixed))
    row = 0
    while row < rows:
        last, count = row, 0
        while last < min(rows, row + 2 * _BLOCK) and count < _BLOCK:
            last, count = last + 1, count + (len(where) == 0 or where[last])
        flags = where[row:last]
        fill_rows(drawn[: last - row], stream, start + row, identity, flags)
        kept = 0
        for i in range(len(flags)):
            if flags[i]:
                copy(shifted(normals, kept * inputs), shifted(normals, i * inputs), inputs)
                kept += 1
        # The last panel runs over into the next row, so it goes first and is then written over.
        for p in range(panels - 1, -1, -1):
            first, depth = spans[p, 0], min(spans[p, 1], inputs - spans[p, 0])
            target = shifted(hidden, p * width)
            weights = shifted(address(packed), p * inputs * width)
            left, right = shifted(normals, first), shifted(weights, first * width)
            panel_product(count, target, units, left, inputs, 1, right, width, depth, False)
            rest = spans[p, 1] - depth
            if rest > 0:
                panel_product(count, target, units, normals, inputs, 1, weights, width, rest, True)
        values = mixed[: count * units].reshape(count, units)
        if erf_scale[0]:
            apply_erf(values, erf_scale)
        else:
            apply_units(values, table)
        kept = 0
        for i in range(row, last):
            if len(where) == 0 or where[i]:
                copy(shifted(address(out), i * units), shifted(hidden, kept * units), units)
                kept += 1
        row = last


class GridFactors(NamedTuple):
    """The map Z → L Z R of a grid; or two such stages, with ``gains`` on each site between them."""

    lefts: Array  # (stages, height, height)
    rights: Array  # (stages, width, padded width)
    gains: Array  # (height, padded width)


def grid_products(height: int, width: int, dtype: np.dtype) -> float:
    """A stage's multiply-adds for each site."""
    return (height + width) * whole_panels(width, dtype) / width


def grid_factors(
    lefts: Sequence[Array], rights: Sequence[Array], gains: Array, dtype: np.dtype
) -> GridFactors:
    def padded(values: Array) -> Array:
        *shape, width = values.shape
        target = aligned_zeros((*shape, whole_panels(width, dtype)), dtype)
        target[..., :width] = values
        return target

    return GridFactors(np.array(lefts, dtype, order="C"), padded(np.array(rights)), padded(gains))


def grid_workspace(factors: GridFactors) -> Array:
    """Scratch for ``sample_grid``."""
    return aligned_zeros((2, *factors.gains.shape), factors.gains.dtype)


@routine
def _product(
    rows: int, c: Pointer, a: Pointer, a_row: int, b: Pointer, depth: int, columns: int
) -> None:
    """C = A B, where the rows of B and C are ``columns`` long: a whole number of vectors."""
    for j in range(0, columns, lanes(c)):
        target = shifted(c, j)
        panel_product(rows, target, columns, a, a_row, 1, shifted(b, j), columns, depth, False)


@kernel
def sample_grid(
    out: Array, stream: Stream, start: int, factors: GridFactors, erf_scale: Array, where: Array,
    scratch: Array,
) -> None:  # fmt: skip
    """As ``sample_dense`` with erf, where each row of ``out`` is a grid."""
    stages, width, stride = factors.rights.shape
    height = len(factors.gains)
    sites = height * width
    gains = address(factors.gains)
    grid = address(scratch)
    half_done = shifted(grid, height * stride)
    for row in range(len(out)):
        if len(where) and not where[row]:
            continue
        fill_normals(grid, (start + row) * sites, sites, stream)
        for stage in range(stages):
            if stage:
                for i in range(height * stride):
                    grid[i] *= gains[i]
            left = shifted(address(factors.lefts), stage * height * height)
            right = shifted(address(factors.rights), stage * width * stride)
            _product(height, half_done, grid, stride if stage else width, right, width, stride)
            _product(height, grid, left, height, half_done, height, stride)
        target = shifted(address(out), row * sites)
        for i in range(height):
            copy(shifted(target, i * width), shifted(grid, i * stride), width)
        apply_erf(out[row : row + 1], erf_scale)
