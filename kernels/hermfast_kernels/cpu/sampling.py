"""Fused sampling: Philox words, Box–Muller and a Hermite series, a chunk at a time in L1."""

import numpy as np

from hermfast_kernels.cpu.simd import (
    address,
    copy,
    keep_alive,
    lanes,
    load,
    shifted,
    splat,
    store,
    wide_loop,
)
from hermfast_kernels.jit import inline, kernel, routine
from hermfast_kernels.scalar.hermite import clenshaw_step
from hermfast_kernels.scalar.normal import normal_pair
from hermfast_kernels.scalar.philox import LOW_WORD, WORD_BITS, philox
from hermfast_kernels.types import Array, Pointer, Real, Stream

CHUNK = 2048
# Loops run in whole grains of values, so that no value ever falls to a scalar remainder loop.
_GRAIN = 64
_GRAIN_PAIRS, _GRAIN_BLOCKS = _GRAIN // 2, _GRAIN // 4
_SLACK = 2 * _GRAIN
_ANGLES = CHUNK // 2  # where the angle words start, after the radius words

Cubic = tuple[Real, Real, Real, Real]  # coefficients of 1, z, z², z³
Scratch = tuple[Pointer, Pointer, Pointer]  # a chunk's values, its words, and those as pairs


def unit_table(scale: Array, shift: Array, coef: Array, dtype: np.dtype) -> Array:
    """Lay out u ↦ Σ_k coef[j, k] He_k(scale[j] u + shift[j]) for the kernels below.

    Rows are scale, shift, coef[:, 0], coef[:, 1], …; columns cycle through the units for a chunk
    past the last one, so a chunk that starts at any unit reads its parameters contiguously.
    """
    rows = np.vstack([scale, shift, coef.T])
    if (rows == rows[:, :1]).all():
        rows = rows[:, :1]
    units = rows.shape[1]
    return np.ascontiguousarray(rows[:, np.arange(units + CHUNK + _GRAIN) % units], dtype)


@inline
def _draw_words(i: int, pairs: Pointer, stream: Stream, block: int) -> None:
    # With no carry into the counter's high word, part of the first rounds leaves the loop.
    counter = np.uint64(block) & ~LOW_WORD | np.uint64(block + i) & LOW_WORD
    w0, w1, w2, w3 = philox(stream, counter)
    # Two words to a 64-bit store, little-endian, since Philox already works in 64-bit lanes.
    pairs[i] = np.uint64(w0) | np.uint64(w2) << WORD_BITS
    pairs[_ANGLES // 2 + i] = np.uint64(w1) | np.uint64(w3) << WORD_BITS


@inline
def _transform_pair(i: int, out: Pointer, words: Pointer, cubic: Cubic) -> None:
    m0, m1, m2, m3 = cubic
    u, v = normal_pair(words[i], words[_ANGLES + i], m0)
    out[2 * i] = ((m3 * u + m2) * u + m1) * u + m0
    out[2 * i + 1] = ((m3 * v + m2) * v + m1) * v + m0


@routine
def _cubic_of_normals(
    out: Pointer, count: int, stream: Stream, block: int, cubic: Cubic, scratch: Scratch
) -> None:
    """At least ``count`` values, from the first of counter ``block`` on, short of a carry."""
    _, words, pairs = scratch
    grains = (count + _GRAIN - 1) // _GRAIN
    wide_loop(_GRAIN_BLOCKS, _draw_words, grains * _GRAIN_BLOCKS, (pairs, stream, block))
    wide_loop(_GRAIN_PAIRS, _transform_pair, grains * _GRAIN_PAIRS, (out, words, cubic))


@inline
def _as_cubic(table: Array) -> tuple[bool, Cubic]:
    """The table in powers of z, if it is one cubic for all units; else the identity."""
    real, rows = type(table[0, 0]), len(table)
    if rows > 6 or table.shape[1] > 1 + CHUNK + _GRAIN or table[0, 0] != 1 or table[1, 0] != 0:
        return False, (real(0), real(1), real(0), real(0))
    c1 = table[3, 0] if rows > 3 else real(0)
    c2 = table[4, 0] if rows > 4 else real(0)
    c3 = table[5, 0] if rows > 5 else real(0)
    return True, (table[2, 0] - c2, c1 - real(3) * c3, c2, c3)


@routine
def _series(out: Pointer, values: Pointer, count: int, table: Array, first: int) -> None:
    """Apply the table to a chunk of scratch values, the first at flat position ``first``."""
    degree, stride = table.shape[0] - 3, table.shape[1]
    column = shifted(address(table), first % (stride - CHUNK - _GRAIN))
    real, width = type(column[0]), lanes(values)
    for i in range(0, count, 2 * width):
        j = i + width
        x = load(values, i) * load(column, i) + load(column, stride + i)
        y = load(values, j) * load(column, j) + load(column, stride + j)
        coef = shifted(column, (degree + 2) * stride)
        x1, x2, y1, y2 = load(coef, i), splat(real(0)), load(coef, j), splat(real(0))
        order = real(degree)
        while order > 0:  # a counted loop would be unrolled, at a loss for low degrees
            coef = shifted(coef, -stride)
            x1, x2 = clenshaw_step(x, load(coef, i), splat(order), x1, x2), x1
            y1, y2 = clenshaw_step(y, load(coef, j), splat(order), y1, y2), y1
            order -= real(1)
        target = out if j + width <= count else values
        store(target, i, x1)
        store(target, j, y1)
    whole = count - count % (2 * width)
    copy(shifted(out, whole), shifted(values, whole), count - whole)


@routine
def _fill_range(
    out: Pointer, first: int, count: int, stream: Stream, table: Array, scratch: Scratch
) -> None:
    """Values ``first`` to ``first + count`` of the stream, through the table."""
    is_cubic, cubic = _as_cubic(table)
    done = 0
    while done < count:
        skipped, block = (first + done) & 3, (first + done) >> 2
        before_carry = 4 * (2**32 - block % 2**32)
        size, target = min(count - done, min(CHUNK, before_carry) - skipped), shifted(out, done)
        direct = is_cubic and skipped == 0 and size % _GRAIN == 0
        _cubic_of_normals(
            target if direct else scratch[0], skipped + size, stream, block, cubic, scratch
        )
        if not is_cubic:
            _series(target, shifted(scratch[0], skipped), size, table, first + done)
        elif not direct:
            copy(target, shifted(scratch[0], skipped), size)
        done += size


@kernel
def sample_units(out: Array, stream: Stream, start: int, table: Array, where: Array) -> None:
    """Rows ``start``, ``start + 1``, … of a stream of normals, each passed through its unit.

    out: (rows, units). ``where`` is empty, or has one flag per row; unflagged rows are kept.
    """
    rows, units = out.shape
    values = np.zeros(CHUNK + _SLACK, out.dtype)
    words = np.empty(CHUNK, np.uint32)
    narrow = np.empty(CHUNK, out.dtype)
    scratch = address(values), address(words), address(words.view(np.uint64))
    target = address(out)
    if len(where) == 0:
        _fill_range(target, start * units, rows * units, stream, table, scratch)
    elif units < _GRAIN // 2:
        # Short rows would waste most of a grain each, so make them all and keep some.
        step = CHUNK // units
        for row in range(0, rows, step):
            size = min(step, rows - row)
            first = (start + row) * units
            _fill_range(address(narrow), first, size * units, stream, table, scratch)
            for i in range(size):
                if where[row + i]:
                    source = shifted(address(narrow), i * units)
                    copy(shifted(target, (row + i) * units), source, units)
    else:
        run = 0  # where the current run of flagged rows began
        for row in range(rows + 1):
            if row == rows or not where[row]:
                first, count = (start + run) * units, (row - run) * units
                _fill_range(shifted(target, run * units), first, count, stream, table, scratch)
                run = row + 1
    keep_alive((values, words, narrow))


@kernel
def apply_units(x: Array, table: Array) -> None:
    """Pass each column of x, (rows, units), through its unit, in place."""
    values = np.zeros(CHUNK + _SLACK, x.dtype)
    for first in range(0, x.size, CHUNK):
        size = min(CHUNK, x.size - first)
        copy(address(values), shifted(address(x), first), size)
        _series(shifted(address(x), first), address(values), size, table, first)
    keep_alive(values)


@kernel
def random_words(out: Array, stream: Stream, start: int) -> None:
    """Words ``start``, ``start + 1``, … of a stream, into a uint32 vector."""
    end = start + len(out)
    for block in range(start >> 2, (end + 3) >> 2):
        words = philox(stream, block)
        for j in range(4):
            if start <= 4 * block + j < end:
                out[4 * block + j - start] = words[j]
