"""Fused sampling: Philox words, Box–Muller and a Hermite series, a chunk at a time in L1."""

import numpy as np

from hermfast_kernels.cpu.simd import (
    address,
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
from hermfast_kernels.scalar.philox import philox
from hermfast_kernels.types import Array, Pointer, Real, Stream

CHUNK = 512
# Loops run in whole grains of values, so that no value ever falls to a scalar remainder loop.
_GRAIN = 64
_GRAIN_PAIRS, _GRAIN_BLOCKS = _GRAIN // 2, _GRAIN // 4
_SLACK = 2 * _GRAIN
_ANGLES = CHUNK // 2  # where the angle words start, after the radius words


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
def _draw_words(i: int, words: Pointer, stream: Stream, block: int) -> None:
    angles = shifted(words, _ANGLES)
    words[2 * i], angles[2 * i], words[2 * i + 1], angles[2 * i + 1] = philox(stream, block + i)


@inline
def _transform_pair(i: int, out: Pointer, words: Pointer, like: Real) -> None:
    out[2 * i], out[2 * i + 1] = normal_pair(words[i], words[_ANGLES + i], like)


@routine
def _normals(out: Pointer, words: Pointer, stream: Stream, block: int, count: int) -> None:
    """At least ``count`` normals, from the first value of counter ``block`` on."""
    grains = (count + _GRAIN - 1) // _GRAIN
    wide_loop(_GRAIN_BLOCKS, _draw_words, grains * _GRAIN_BLOCKS, (words, stream, block))
    wide_loop(_GRAIN_PAIRS, _transform_pair, grains * _GRAIN_PAIRS, (out, words, out[0]))


@inline
def _copy(target: Pointer, source: Pointer, count: int) -> None:
    whole = count - count % lanes(source)
    for i in range(0, whole, lanes(source)):
        store(target, i, load(source, i))
    for i in range(whole, count):
        target[i] = source[i]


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
    _copy(shifted(out, whole), shifted(values, whole), count - whole)


@routine
def _fill_range(
    out: Pointer,
    first: int,
    count: int,
    stream: Stream,
    table: Array,
    scratch: tuple[Pointer, Pointer],
) -> None:
    """Values ``first`` to ``first + count`` of the stream, through the table."""
    values, words = scratch
    done = 0
    while done < count:
        skipped = (first + done) & 3
        size = min(count - done, CHUNK - skipped)
        _normals(values, words, stream, (first + done) >> 2, skipped + size)
        _series(shifted(out, done), shifted(values, skipped), size, table, first + done)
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
    scratch = address(values), address(words)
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
                    _copy(shifted(target, (row + i) * units), source, units)
    else:
        for row in range(rows):
            if where[row]:
                first = (start + row) * units
                _fill_range(shifted(target, row * units), first, units, stream, table, scratch)
    keep_alive((values, words, narrow))


@kernel
def apply_units(x: Array, table: Array) -> None:
    """Pass each column of x, (rows, units), through its unit, in place."""
    values = np.zeros(CHUNK + _SLACK, x.dtype)
    for first in range(0, x.size, CHUNK):
        size = min(CHUNK, x.size - first)
        _copy(address(values), shifted(address(x), first), size)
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
