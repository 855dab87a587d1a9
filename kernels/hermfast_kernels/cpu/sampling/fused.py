"""Rows of normals, each passed through its unit, with no array in between."""

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, on_stack, pointer_to, shifted
from hermfast_kernels.cpu.intrinsics.simd import copy, wide_loop
from hermfast_kernels.cpu.sampling.philox import RUN
from hermfast_kernels.cpu.sampling.ranges import (
    CHUNK,
    CHUNK_GRAINS,
    GRAIN,
    GRAIN_PAIRS,
    PADDED_CHUNK,
    SHORT_ROW,
    apply_table,
    as_cubic,
    before_carry,
    cubic_of_normals,
    fill_range,
    fill_words,
    grain_count,
)
from hermfast_kernels.jit import borrowing_kernel, inline, routine
from hermfast_kernels.scalar.activations import erf
from hermfast_kernels.scalar.normal import normal_pair
from hermfast_kernels.types import Array, Pointer, Real, Stream

_LONG_ROW = 4 * GRAIN  # a longer one repays a call of its own


def unit_table(scale: Array, shift: Array, coef: Array, dtype: np.dtype) -> Array:
    """Lay out u ↦ Σ_k coef[j, k] He_k(scale[j] u + shift[j]) for the kernels below.

    Rows are scale, shift, coef[:, 0], coef[:, 1], …; columns cycle through the units for a chunk
    past the last one, so a chunk that starts at any unit reads its parameters contiguously.
    """
    rows = np.vstack([scale, shift, coef.T])
    if (rows == rows[:, :1]).all():
        rows = rows[:, :1]
    units = rows.shape[1]
    return np.ascontiguousarray(rows[:, np.arange(units + CHUNK + GRAIN) % units], dtype)


@inline
def _fill_together(
    out: Pointer, first: int, units: int, rows: Pointer, count: int, stream: Stream, table: Array
) -> None:
    """These rows, in whole grains of one chunk, since a call for each would cost a third more."""
    is_cubic, cubic = as_cubic(table)
    grains = _grains_of_row(units)
    offsets = on_stack(rows, CHUNK_GRAINS)
    for k in range(count):
        for grain in range(grains):
            offsets[k * grains + grain] = (first % 4 + rows[k] * units) // 4 + grain * RUN
    values = on_stack(out, PADDED_CHUNK)
    cubic_of_normals(values, count * grains * GRAIN, stream, first >> 2, offsets, cubic)
    for k in range(count - 1, -1, -1):  # backward, since a series may write past its values
        place = rows[k] * units
        made = shifted(values, k * grains * GRAIN + ((first + place) & 3))
        if is_cubic:
            copy(shifted(out, place), made, units)
        else:
            apply_table(shifted(out, place), made, units, table, first + place)


@inline
def _grains_of_row(units: int) -> int:
    """Enough wherever in a counter it starts."""
    return grain_count(units + 3 if units % 4 else units)


@routine
def _fill_some(
    out: Pointer, first: int, units: int, rows: Pointer, count: int, stream: Stream, table: Array
) -> None:
    """The rows of these rising numbers, where row 0 starts at value ``first``."""
    end = (rows[count - 1] + 1) * units
    if units < SHORT_ROW:  # make them all, and keep some
        made = on_stack(out, CHUNK)
        fill_range(made, first, end, stream, table)
        for k in range(count):
            copy(shifted(out, rows[k] * units), shifted(made, rows[k] * units), units)
    elif units <= _LONG_ROW and end <= before_carry(first):
        together = CHUNK_GRAINS // _grains_of_row(units)
        for k in range(0, count, together):
            size = min(together, count - k)
            _fill_together(out, first, units, shifted(rows, k), size, stream, table)
    else:
        run = 0  # where the current run of neighbours began
        for k in range(1, count + 1):
            if k == count or rows[k] > rows[k - 1] + 1:
                place = rows[run] * units
                fill_range(shifted(out, place), first + place, (k - run) * units, stream, table)
                run = k


@routine
def fill_rows(out: Array, stream: Stream, start: int, table: Array, where: Array) -> None:
    """``sample_units``, for other kernels."""
    rows, units = out.shape
    if len(where) == 0:
        fill_range(address(out), start * units, rows * units, stream, table)
        return
    step = CHUNK // units if units < SHORT_ROW else CHUNK
    flagged = on_stack(pointer_to(address(out), np.int64), CHUNK)
    for row in range(0, rows, step):
        count = 0
        for i in range(min(step, rows - row)):  # a branch on random flags would be mispredicted
            flagged[count] = i
            count += 1 if where[row + i] else 0
        if count:
            target = shifted(address(out), row * units)
            _fill_some(target, (start + row) * units, units, flagged, count, stream, table)


@borrowing_kernel
def sample_units(out: Array, stream: Stream, start: int, table: Array, where: Array) -> None:
    """Rows ``start``, ``start + 1``, … of a stream of normals, each passed through its unit.

    out: (rows, units). ``where`` is empty, or has one flag per row; unflagged rows are kept.
    """
    fill_rows(out, stream, start, table, where)


@borrowing_kernel
def apply_units(x: Array, table: Array) -> None:
    """Pass each column of x, (rows, units), through its unit, in place."""
    values = on_stack(address(x), PADDED_CHUNK)
    for first in range(0, x.size, CHUNK):
        size = min(CHUNK, x.size - first)
        copy(values, shifted(address(x), first), size)
        apply_table(shifted(address(x), first), values, size, table, first)


@inline
def _scaled_erf(i: int, values: Pointer, scale: Real) -> None:
    values[i] = scale * erf(values[i])[0]


@borrowing_kernel
def apply_erf(x: Array, scale: Array) -> None:
    """x ← scale[0] · erf x, in place."""
    whole, rest = x.size - x.size % GRAIN, on_stack(address(x), GRAIN)
    wide_loop(GRAIN_PAIRS, _scaled_erf, whole, (address(x), scale[0]))
    copy(rest, shifted(address(x), whole), x.size - whole)
    wide_loop(GRAIN_PAIRS, _scaled_erf, GRAIN, (rest, scale[0]))
    copy(shifted(address(x), whole), rest, x.size - whole)


@borrowing_kernel
def random_words(out: Array, stream: Stream, start: int) -> None:
    """Words ``start``, ``start + 1``, … of a stream, into a uint32 vector."""
    fill_words(address(out), start, len(out), stream)


@borrowing_kernel
def normals_of_words(out: Array, words: Array) -> None:
    """The float64 normals of an even number of words. It compiles sooner than the sampler."""
    normals = address(out)
    pairs = address(words)
    for i in range(len(out) // 2):
        normals[2 * i], normals[2 * i + 1] = normal_pair(pairs[2 * i], pairs[2 * i + 1], 0.0)
