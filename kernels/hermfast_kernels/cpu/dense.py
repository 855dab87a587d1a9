"""Sampling x = σ(M ξ) for a dense M, a block of rows at a time so that nothing leaves the cache."""

import numpy as np

from hermfast_kernels.cpu.matmul import panel_product
from hermfast_kernels.cpu.pointers import address, shifted
from hermfast_kernels.cpu.sampling import apply_erf, apply_units, fill_rows
from hermfast_kernels.cpu.simd import copy, lanes
from hermfast_kernels.jit import kernel
from hermfast_kernels.types import Array, Stream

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


def room(packed: Array) -> Array:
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
