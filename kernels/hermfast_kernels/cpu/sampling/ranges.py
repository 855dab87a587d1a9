"""A range of a stream: Philox words, Box–Muller and a Hermite series, a chunk at a time in L1."""

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, on_stack, pointer_to, shifted
from hermfast_kernels.cpu.intrinsics.simd import copy, lanes, load, splat, store, wide_loop
from hermfast_kernels.cpu.sampling.philox import RUN, philox_blocks
from hermfast_kernels.jit import inline, routine
from hermfast_kernels.scalar.elementary import is_single
from hermfast_kernels.scalar.hermite import clenshaw_step
from hermfast_kernels.scalar.normal import normal_pair, sign_pair
from hermfast_kernels.types import Array, Pointer, Real, Stream

CHUNK = 2048
# Loops run in whole grains of values, so that no value ever falls to a scalar remainder loop.
GRAIN = 4 * RUN
GRAIN_PAIRS = GRAIN // 2
CHUNK_GRAINS = CHUNK // GRAIN
_IN_ORDER = RUN * np.arange(CHUNK_GRAINS)  # the counters of a chunk's grains, from its first
PADDED_CHUNK = CHUNK + 2 * GRAIN
ANGLES = CHUNK // 2  # where the angle words start, after the radius words
SHORT_ROW = GRAIN // 2  # a shorter one would waste most of a grain

Cubic = tuple[Real, Real, Real, Real]  # coefficients of 1, z, z², z³


@routine
def _draw_words(words: Pointer, grains: int, stream: Stream, block: int, offsets: Pointer) -> None:
    """The radius words and the angle words of grains that start at counters block + offsets[i].

    None may pass a carry into the counter's high word.
    """
    angles = shifted(words, ANGLES)
    done = 0
    while done + 2 <= grains:  # two at once hide the rounds' latency
        i = done * GRAIN_PAIRS
        philox_blocks(
            2, shifted(words, i), shifted(angles, i), stream, block, shifted(offsets, done)
        )
        done += 2
    if done < grains:
        i = done * GRAIN_PAIRS
        philox_blocks(
            1, shifted(words, i), shifted(angles, i), stream, block, shifted(offsets, done)
        )


@inline
def grain_count(count: int) -> int:
    return (count + GRAIN - 1) // GRAIN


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
    pairs = grain_count(count) * GRAIN_PAIRS
    if is_single(cubic[0]):  # the same number of registers either way
        wide_loop(32, _transform_pair, pairs, (out, words, cubic))
    else:
        wide_loop(16, _transform_pair, pairs, (out, words, cubic))


@routine
def cubic_of_normals(
    out: Pointer, count: int, stream: Stream, block: int, offsets: Pointer, cubic: Cubic
) -> None:
    """At least ``count`` values, from the words of ``_draw_words``."""
    words = on_stack(pointer_to(out, np.uint32), CHUNK)
    _draw_words(words, grain_count(count), stream, block, offsets)
    transform_words(out, words, count, cubic)


@inline
def identity_cubic(like: Real) -> Cubic:
    real = type(like)
    return real(0), real(1), real(0), real(0)


@inline
def as_cubic(table: Array) -> tuple[bool, Cubic]:
    """The table in powers of z, if it is one cubic for all units; else the identity."""
    real, rows = type(table[0, 0]), len(table)
    if rows > 6 or table.shape[1] > 1 + CHUNK + GRAIN or table[0, 0] != 1 or table[1, 0] != 0:
        return False, identity_cubic(table[0, 0])
    c1 = table[3, 0] if rows > 3 else real(0)
    c2 = table[4, 0] if rows > 4 else real(0)
    c3 = table[5, 0] if rows > 5 else real(0)
    return True, (table[2, 0] - c2, c1 - real(3) * c3, c2, c3)


@routine
def apply_table(out: Pointer, values: Pointer, count: int, table: Array, first: int) -> None:
    """Apply the table to a chunk of scratch values, the first at flat position ``first``."""
    degree, stride = table.shape[0] - 3, table.shape[1]
    column = shifted(address(table), first % (stride - CHUNK - GRAIN))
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
def before_carry(first: int) -> int:
    """How many values, from this one on, have counters with the same high word."""
    return 2**34 - first % 2**34


@inline
def _next_piece(first: int, count: int) -> tuple[int, int, int]:
    """The counter that holds value ``first``, its place there, and how many to take at once."""
    skipped = first & 3
    return first >> 2, skipped, min(count, min(CHUNK - skipped, before_carry(first)))


@routine
def _fill_cubic(out: Pointer, first: int, count: int, stream: Stream, cubic: Cubic) -> None:
    values, done = on_stack(out, PADDED_CHUNK), 0
    while done < count:
        block, skipped, size = _next_piece(first + done, count - done)
        target, direct = shifted(out, done), skipped == 0 and size % GRAIN == 0
        made = target if direct else values
        cubic_of_normals(made, skipped + size, stream, block, address(_IN_ORDER), cubic)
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
    _draw_words(words, count // GRAIN, stream, first >> 2, address(_IN_ORDER))
    for i in range(count >> 1):
        out[2 * i], out[2 * i + 1] = sign_pair(words[ANGLES + i], type(out[0])(0))


@routine
def fill_words(out: Pointer, first: int, count: int, stream: Stream) -> None:
    """Words ``first`` to ``first + count`` of the stream, converted to the type of ``out``."""
    words, done = on_stack(pointer_to(out, np.uint32), CHUNK), 0
    while done < count:
        block, skipped, size = _next_piece(first + done, count - done)
        _draw_words(words, grain_count(skipped + size), stream, block, address(_IN_ORDER))
        odd, target = skipped & 1, shifted(out, done)
        left = shifted(words, (skipped >> 1) + odd * ANGLES)
        right = shifted(words, (skipped >> 1) + (1 if odd else ANGLES))
        for i in range(size >> 1):
            target[2 * i], target[2 * i + 1] = left[i], right[i]
        if size & 1:
            target[size - 1] = left[size >> 1]
        done += size


@routine
def fill_range(out: Pointer, first: int, count: int, stream: Stream, table: Array) -> None:
    """Values ``first`` to ``first + count`` of the stream, through the table."""
    is_cubic, cubic = as_cubic(table)
    if is_cubic:
        _fill_cubic(out, first, count, stream, cubic)
        return
    values, done = on_stack(out, PADDED_CHUNK), 0
    while done < count:
        block, skipped, size = _next_piece(first + done, count - done)
        cubic_of_normals(values, skipped + size, stream, block, address(_IN_ORDER), cubic)
        apply_table(shifted(out, done), shifted(values, skipped), size, table, first + done)
        done += size
