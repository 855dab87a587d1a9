"""Fused sampling: Philox words, Box–Muller and a Hermite series, a chunk at a time in L1."""

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, on_stack, pointer_to, shifted
from hermfast_kernels.cpu.intrinsics.simd import copy, lanes, load, splat, store, wide_loop
from hermfast_kernels.cpu.sampling.philox import RUN, philox_blocks
from hermfast_kernels.jit import borrowing_kernel, inline, routine
from hermfast_kernels.scalar.activations import erf
from hermfast_kernels.scalar.elementary import is_single
from hermfast_kernels.scalar.hermite import clenshaw_step
from hermfast_kernels.scalar.normal import normal_pair, sign_pair
from hermfast_kernels.types import Array, Pointer, Real, Stream

CHUNK = 2048
# Loops run in whole grains of values, so that no value ever falls to a scalar remainder loop.
_GRAIN = 4 * RUN
_GRAIN_PAIRS = _GRAIN // 2
_CHUNK_GRAINS = CHUNK // _GRAIN
_IN_ORDER = RUN * np.arange(_CHUNK_GRAINS)  # the counters of a chunk's grains, from its first
_PADDED_CHUNK = CHUNK + 2 * _GRAIN
ANGLES = CHUNK // 2  # where the angle words start, after the radius words
SHORT_ROW = _GRAIN // 2  # a shorter one would waste most of a grain
_LONG_ROW = 4 * _GRAIN  # a longer one repays a call of its own

Cubic = tuple[Real, Real, Real, Real]  # coefficients of 1, z, z², z³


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


@routine
def _draw_words(words: Pointer, grains: int, stream: Stream, block: int, offsets: Pointer) -> None:
    """The radius words and the angle words of grains that start at counters block + offsets[i].

    None may pass a carry into the counter's high word.
    """
    angles = shifted(words, ANGLES)
    done = 0
    while done + 2 <= grains:  # two at once hide the rounds' latency
        i = done * _GRAIN_PAIRS
        philox_blocks(
            2, shifted(words, i), shifted(angles, i), stream, block, shifted(offsets, done)
        )
        done += 2
    if done < grains:
        i = done * _GRAIN_PAIRS
        philox_blocks(
            1, shifted(words, i), shifted(angles, i), stream, block, shifted(offsets, done)
        )


@inline
def _grains(count: int) -> int:
    return (count + _GRAIN - 1) // _GRAIN


@inline
def cubic_at(cubic: Cubic, z: Real) -> Real:
    m0, m1, m2, m3 = cubic
    return ((m3 * z + m2) * z + m1) * z + m0


@inline
def _transform_pair(i: int, out: Pointer, words: Pointer, cubic: Cubic) -> None:
    u, v = normal_pair(words[i], words[ANGLES + i], cubic[0])
    out[2 * i] = cubic_at(cubic, u)
    out[2 * i + 1] = cubic_at(cubic, v)


@inline
def transform_words(out: Pointer, words: Pointer, count: int, cubic: Cubic) -> None:
    """At least ``count`` values, from the radius words and the angle words."""
    pairs = _grains(count) * _GRAIN_PAIRS
    if is_single(cubic[0]):  # the same number of registers either way
        wide_loop(32, _transform_pair, pairs, (out, words, cubic))
    else:
        wide_loop(16, _transform_pair, pairs, (out, words, cubic))


@routine
def _cubic_of_normals(
    out: Pointer, count: int, stream: Stream, block: int, offsets: Pointer, cubic: Cubic
) -> None:
    """At least ``count`` values, from the words of ``_draw_words``."""
    words = on_stack(pointer_to(out, np.uint32), CHUNK)
    _draw_words(words, _grains(count), stream, block, offsets)
    transform_words(out, words, count, cubic)


@inline
def identity_cubic(like: Real) -> Cubic:
    real = type(like)
    return real(0), real(1), real(0), real(0)


@inline
def as_cubic(table: Array) -> tuple[bool, Cubic]:
    """The table in powers of z, if it is one cubic for all units; else the identity."""
    real, rows = type(table[0, 0]), len(table)
    if rows > 6 or table.shape[1] > 1 + CHUNK + _GRAIN or table[0, 0] != 1 or table[1, 0] != 0:
        return False, identity_cubic(table[0, 0])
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


@inline
def _before_carry(first: int) -> int:
    """How many values, from this one on, have counters with the same high word."""
    return 2**34 - first % 2**34


@inline
def _next_piece(first: int, count: int) -> tuple[int, int, int]:
    """The counter that holds value ``first``, its place there, and how many to take at once."""
    skipped = first & 3
    return first >> 2, skipped, min(count, min(CHUNK - skipped, _before_carry(first)))


@routine
def _fill_cubic(out: Pointer, first: int, count: int, stream: Stream, cubic: Cubic) -> None:
    values, done = on_stack(out, _PADDED_CHUNK), 0
    while done < count:
        block, skipped, size = _next_piece(first + done, count - done)
        target, direct = shifted(out, done), skipped == 0 and size % _GRAIN == 0
        made = target if direct else values
        _cubic_of_normals(made, skipped + size, stream, block, address(_IN_ORDER), cubic)
        if not direct:
            copy(target, shifted(values, skipped), size)
        done += size


@inline
def fill_normals(out: Pointer, first: int, count: int, stream: Stream) -> None:
    """Normals ``first`` to ``first + count`` of the stream."""
    _fill_cubic(out, first, count, stream, identity_cubic(type(out[0])(0)))


@routine
def fill_signs(out: Pointer, first: int, count: int, stream: Stream) -> None:
    """The signs of ``fill_normals``, for whole grains within one aligned chunk."""
    words = on_stack(pointer_to(out, np.uint32), CHUNK)
    _draw_words(words, count // _GRAIN, stream, first >> 2, address(_IN_ORDER))
    for i in range(count >> 1):
        out[2 * i], out[2 * i + 1] = sign_pair(words[ANGLES + i], type(out[0])(0))


@routine
def fill_words(out: Pointer, first: int, count: int, stream: Stream) -> None:
    """Words ``first`` to ``first + count`` of the stream, converted to the type of ``out``."""
    words, done = on_stack(pointer_to(out, np.uint32), CHUNK), 0
    while done < count:
        block, skipped, size = _next_piece(first + done, count - done)
        _draw_words(words, _grains(skipped + size), stream, block, address(_IN_ORDER))
        odd, target = skipped & 1, shifted(out, done)
        left = shifted(words, (skipped >> 1) + odd * ANGLES)
        right = shifted(words, (skipped >> 1) + (1 if odd else ANGLES))
        for i in range(size >> 1):
            target[2 * i], target[2 * i + 1] = left[i], right[i]
        if size & 1:
            target[size - 1] = left[size >> 1]
        done += size


@routine
def _fill_range(out: Pointer, first: int, count: int, stream: Stream, table: Array) -> None:
    """Values ``first`` to ``first + count`` of the stream, through the table."""
    is_cubic, cubic = as_cubic(table)
    if is_cubic:
        _fill_cubic(out, first, count, stream, cubic)
        return
    values, done = on_stack(out, _PADDED_CHUNK), 0
    while done < count:
        block, skipped, size = _next_piece(first + done, count - done)
        _cubic_of_normals(values, skipped + size, stream, block, address(_IN_ORDER), cubic)
        _series(shifted(out, done), shifted(values, skipped), size, table, first + done)
        done += size


@inline
def _fill_together(
    out: Pointer, first: int, units: int, rows: Pointer, count: int, stream: Stream, table: Array
) -> None:
    """These rows, in whole grains of one chunk, since a call for each would cost a third more."""
    is_cubic, cubic = as_cubic(table)
    grains = _grains_of_row(units)
    offsets = on_stack(rows, _CHUNK_GRAINS)
    for k in range(count):
        for grain in range(grains):
            offsets[k * grains + grain] = (first % 4 + rows[k] * units) // 4 + grain * RUN
    values = on_stack(out, _PADDED_CHUNK)
    _cubic_of_normals(values, count * grains * _GRAIN, stream, first >> 2, offsets, cubic)
    for k in range(count - 1, -1, -1):  # backward, since a series may write past its values
        place = rows[k] * units
        made = shifted(values, k * grains * _GRAIN + ((first + place) & 3))
        if is_cubic:
            copy(shifted(out, place), made, units)
        else:
            _series(shifted(out, place), made, units, table, first + place)


@inline
def _grains_of_row(units: int) -> int:
    """Enough wherever in a counter it starts."""
    return _grains(units + 3 if units % 4 else units)


@routine
def _fill_some(
    out: Pointer, first: int, units: int, rows: Pointer, count: int, stream: Stream, table: Array
) -> None:
    """The rows of these rising numbers, where row 0 starts at value ``first``."""
    end = (rows[count - 1] + 1) * units
    if units < SHORT_ROW:  # make them all, and keep some
        made = on_stack(out, CHUNK)
        _fill_range(made, first, end, stream, table)
        for k in range(count):
            copy(shifted(out, rows[k] * units), shifted(made, rows[k] * units), units)
    elif units <= _LONG_ROW and end <= _before_carry(first):
        together = _CHUNK_GRAINS // _grains_of_row(units)
        for k in range(0, count, together):
            size = min(together, count - k)
            _fill_together(out, first, units, shifted(rows, k), size, stream, table)
    else:
        run = 0  # where the current run of neighbours began
        for k in range(1, count + 1):
            if k == count or rows[k] > rows[k - 1] + 1:
                place = rows[run] * units
                _fill_range(shifted(out, place), first + place, (k - run) * units, stream, table)
                run = k


@routine
def fill_rows(out: Array, stream: Stream, start: int, table: Array, where: Array) -> None:
    """``sample_units``, for other kernels."""
    rows, units = out.shape
    if len(where) == 0:
        _fill_range(address(out), start * units, rows * units, stream, table)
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
    values = on_stack(address(x), _PADDED_CHUNK)
    for first in range(0, x.size, CHUNK):
        size = min(CHUNK, x.size - first)
        copy(values, shifted(address(x), first), size)
        _series(shifted(address(x), first), values, size, table, first)


@inline
def _scaled_erf(i: int, values: Pointer, scale: Real) -> None:
    values[i] = scale * erf(values[i])[0]


@borrowing_kernel
def apply_erf(x: Array, scale: Array) -> None:
    """x ← scale[0] · erf x, in place."""
    whole, rest = x.size - x.size % _GRAIN, on_stack(address(x), _GRAIN)
    wide_loop(_GRAIN_PAIRS, _scaled_erf, whole, (address(x), scale[0]))
    copy(rest, shifted(address(x), whole), x.size - whole)
    wide_loop(_GRAIN_PAIRS, _scaled_erf, _GRAIN, (rest, scale[0]))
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
