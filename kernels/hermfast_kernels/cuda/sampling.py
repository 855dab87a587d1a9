"""Fused sampling: each thread turns one Philox counter into four finished values.

``sample_quads`` is the fast kernel, for rows of whole counters and one short series. ``sample``
takes the rest. The choice does not depend on the rows asked for, so a row has the same bits in any
tile.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hermfast_kernels.cuda.intrinsics import is_aligned, low_product, shifted, store4
from hermfast_kernels.cuda.runtime import (
    Fixed,
    Flags,
    Int,
    Ints,
    Kernel,
    Reals,
    Words,
    cuda,
    device,
    upload,
    xp,
)
from hermfast_kernels.scalar.activations import erf
from hermfast_kernels.scalar.hermite import clenshaw_step
from hermfast_kernels.scalar.normal import normal_pair
from hermfast_kernels.scalar.philox import philox, philox_by
from hermfast_kernels.scalar.streams import for_replica
from hermfast_kernels.types import Array, Real, Stream

_QUAD_ROUNDS = 64  # counters per thread in ``sample_quads``, to repay loading its coefficients
_BUSY_THREADS = 1 << 17  # a smaller job takes fewer rounds, so that it still fills the GPU
_MAX_HELD_DEGREE = 7
_MAX_HELD = _MAX_HELD_DEGREE + 3


def unit_table(scale: Array, shift: Array, coef: Array, dtype: np.dtype) -> Array:
    """Lay out u ↦ Σ_k coef[j, k] He_k(scale[j] u + shift[j]) as (degree + 3, units or 1)."""
    rows = np.vstack([scale, shift, coef.T])
    return upload(rows[:, :1] if (rows == rows[:, :1]).all() else rows, dtype)


def stack_tables(tables: Sequence[Array]) -> Array:
    """One table per replica. Padding the degree with zeros changes no value."""
    height, period = (max(table.shape[axis] for table in tables) for axis in (0, 1))
    stacked = xp.zeros((len(tables), height, period), tables[0].dtype)
    for r, table in enumerate(tables):
        stacked[r, : len(table)] = table
    return stacked


@device
def _unit(z: Real, table: Reals, entry: int, period: int, degree: int) -> Real:
    """Apply the unit whose column of the table starts at ``entry``."""
    real = type(z)
    x = z * table[entry] + table[entry + period]
    entry += (degree + 2) * period
    b1, b2 = table[entry], real(0)
    for k in range(degree):
        entry -= period
        b1, b2 = clenshaw_step(x, table[entry], real(np.int32(degree - k)), b1, b2), b1
    return b1


@device
def _replica_stream(stream: Stream, ids: Ints, has_ids: int, r: int) -> Stream:
    return for_replica(stream, ids[r] if has_ids else stream[2])


@device
def _counters(first: int, count: int) -> int:
    """How many counters the values from ``first`` to ``first + count`` touch."""
    return ((first + count + 3) >> 2) - (first >> 2)


@Kernel.tuned(fast_roots=True)
def sample(
    out: Reals, replicas: Int, rows: Int, units: Int, stream: Stream, ids: Ints, has_ids: Int,
    start: Int, table: Reals, period: Int, degree: Int, where: Flags, masked: Int,
) -> None:  # fmt: skip
    first, count, like = start * units, rows * units, table[0]
    counters = _counters(first, count)
    for item in range(cuda.grid(1), replicas * counters, cuda.gridsize(1)):
        r, counter = divmod(item, counters)
        w0, w1, w2, w3 = philox(_replica_stream(stream, ids, has_ids, r), (first >> 2) + counter)
        normals = normal_pair(w0, w1, like) + normal_pair(w2, w3, like)
        position = 4 * counter - (first & 3)  # negative before the first row
        i, j = divmod(position, units)
        for k in range(4):
            if 0 <= i < rows and (not masked or where[r * rows + i]):
                entry = r * (degree + 3) * period + (j if period > 1 else 0)
                out[r * count + position + k] = _unit(normals[k], table, entry, period, degree)
            i, j = (i + 1, 0) if j + 1 == units else (i, j + 1)


@Kernel.tuned(fast_roots=True)
def sample_quads(
    out: Reals, replicas: Int, rows: Int, quads: Int, sweep: Int, ids: Ints, has_ids: Int,
    start: Int, stream: Stream, table: Reals, other_purpose: Int, other_table: Reals, where: Flags,
    masked: Fixed, two_classes: Fixed, degree: Fixed,
) -> None:  # fmt: skip
    """A thread keeps its four columns, and takes every ``sweep``-th row.

    Rows that ``where`` does not flag are skipped, or with two classes are the other class's.
    """
    like = table[0]
    real = type(like)
    held = cuda.local.array(_MAX_HELD, real)
    other_held = cuda.local.array(_MAX_HELD, real)
    chosen = cuda.local.array(_MAX_HELD, real)
    height = degree + 3
    lanes = sweep * quads
    item = cuda.grid(1)
    while item < replicas * lanes:
        r, lane = divmod(item, lanes)
        first_row = lane // quads
        for k in range(height):
            held[k] = table[r * height + k]
            other_held[k] = other_table[r * height + k]
        key_low, key_high, replica, purpose = _replica_stream(stream, ids, has_ids, r)
        counter = start * quads + lane
        target = shifted(out, 4 * (r * rows * quads + lane))
        flag = r * rows + first_row
        left = np.int32((rows - first_row + sweep - 1) // sweep)
        while left > 0:
            flagged = not masked or where[flag] != 0
            if flagged or two_classes:
                is_other = two_classes != 0 and not flagged
                for k in range(height):
                    chosen[k] = other_held[k] if is_other else held[k]
                own_stream = key_low, key_high, replica, other_purpose if is_other else purpose
                w0, w1, w2, w3 = philox_by(low_product, own_stream, counter)
                z0, z1 = normal_pair(w0, w1, like)
                z2, z3 = normal_pair(w2, w3, like)
                values = (
                    _unit(z0, chosen, 0, 1, degree),
                    _unit(z1, chosen, 0, 1, degree),
                    _unit(z2, chosen, 0, 1, degree),
                    _unit(z3, chosen, 0, 1, degree),
                )
                store4(target, 0, values)
            counter += lanes
            target = shifted(target, 4 * lanes)
            flag += sweep
            left = np.int32(left - 1)
        item += cuda.gridsize(1)


@Kernel
def apply(x: Reals, count: Int, table: Reals, period: Int, degree: Int) -> None:
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        x[i] = _unit(x[i], table, i % period, period, degree)


@Kernel
def squash(x: Reals, count: Int, scale: Reals) -> None:
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        x[i] = scale[0] * erf(x[i])[0]


@Kernel
def words(
    out: Words, replicas: Int, count: Int, stream: Stream, ids: Ints, has_ids: Int, first: Int
) -> None:
    counters = _counters(first, count)
    for item in range(cuda.grid(1), replicas * counters, cuda.gridsize(1)):
        r, counter = item // counters, (first >> 2) + item % counters
        block = philox(_replica_stream(stream, ids, has_ids, r), counter)
        for k in range(4):
            if first <= 4 * counter + k < first + count:
                out[r * count + 4 * counter + k - first] = block[k]


def _takes_quads(out: Array, tables: Array) -> bool:
    _, height, period = tables.shape
    return out.shape[2] % 4 == 0 and height <= _MAX_HELD and period == 1


def _sample_quads(
    out: Array, ids: Array | None, start: int, where: Array | None,
    classes: Sequence[tuple[Stream, Array]],
) -> None:  # fmt: skip
    """The flagged rows are the last class's. The classes' tables have one shape."""
    if not is_aligned(out):
        aligned = out.copy()
        _sample_quads(aligned, ids, start, where, classes)
        out[...] = aligned
        return
    replicas, rows, units = out.shape
    other_stream, other_tables = classes[0]
    stream, tables = classes[-1]
    rounds = min(_QUAD_ROUNDS, -(-out.size // (4 * _BUSY_THREADS)))
    sweep = -(-rows // max(1, rounds))
    sample_quads.over(
        replicas * sweep * units // 4, out, replicas, rows, units // 4, sweep, ids, ids is not None,
        start, stream, tables, other_stream[3], other_tables,
        where, where is not None, len(classes) > 1, tables.shape[1] - 3,
    )  # fmt: skip


def sample_replicas(
    out: Array, stream: Stream, ids: Array | None, start: int, tables: Array, where: Array | None
) -> None:
    """``sample_units`` for out (replicas, rows, units), with ``ids`` for the replica words."""
    if _takes_quads(out, tables):
        _sample_quads(out, ids, start, where, [(stream, tables)])
        return
    (replicas, rows, units), (_, height, period) = out.shape, tables.shape
    source = stream, ids, ids is not None, start, tables, period, height - 3
    sample.over(-(-out.size // 4), out, replicas, rows, units, *source, where, where is not None)


def normals_replicas(out: Array, stream: Stream, ids: Array, start: int) -> None:
    """``sample_replicas`` of plain normals."""
    identities = xp.zeros((len(out), 4, 1), out.dtype)
    identities[:, ::3] = 1  # the scale, and the coefficient of He₁
    sample_replicas(out, stream, ids, start, identities, None)


def sample_classes(
    out: Array, streams: Sequence[Stream], ids: Array, start: int, tables: Array, labels: Array
) -> None:
    """Rows of the first class where ``labels``, (replicas, rows), is negative; else of the second.

    The two streams differ only in their purpose. ``tables`` is (2, replicas, height, period).
    """
    if _takes_quads(out, tables[0]):
        _sample_quads(out, ids, start, labels > 0, list(zip(streams, tables, strict=True)))
        return
    sample_replicas(out, streams[0], ids, start, tables[0], labels < 0)
    sample_replicas(out, streams[1], ids, start, tables[1], labels > 0)


def sample_units(out: Array, stream: Stream, start: int, table: Array, where: Array) -> None:
    """Rows ``start``, ``start + 1``, … of a stream of normals, each passed through its unit."""
    sample_replicas(out[None], stream, None, start, table[None], where if len(where) else None)


def apply_units(x: Array, table: Array) -> None:
    """Pass each column of x, (rows, units), through its unit, in place."""
    apply.over(x.size, x, x.size, table, table.shape[1], len(table) - 3)


def apply_erf(x: Array, scale: Array) -> None:
    """x ← scale[0] · erf x, in place."""
    squash.over(x.size, x, x.size, scale)


def words_replicas(out: Array, stream: Stream, ids: Array | None, start: int) -> None:
    """``random_words`` for out (replicas, count)."""
    words.over(-(-out.size // 4), out, *out.shape, stream, ids, ids is not None, start)


def random_words(out: Array, stream: Stream, start: int) -> None:
    """Words ``start``, ``start + 1``, … of a stream, into a uint32 vector."""
    words_replicas(out[None], stream, None, start)
