"""Fused sampling: each thread turns one Philox counter into four finished values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hermfast_kernels.cuda.runtime import (
    THREADS,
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
from hermfast_kernels.scalar.philox import philox
from hermfast_kernels.scalar.streams import for_replica
from hermfast_kernels.types import Array, Real, Stream

_ROUNDS = 16  # counters per thread in one piece of work, to repay the divisions that locate it
_PIECE = THREADS * _ROUNDS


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
    b1, b2, order = table[entry], real(0), real(degree)
    while order > real(0):
        entry -= period
        b1, b2, order = clenshaw_step(x, table[entry], order, b1, b2), b1, order - real(1)
    return b1


@device
def _replica_stream(stream: Stream, ids: Ints, has_ids: int, r: int) -> Stream:
    return for_replica(stream, ids[r] if has_ids else stream[2])


@device
def _counters(first: int, count: int) -> int:
    """How many counters the values from ``first`` to ``first + count`` touch."""
    return ((first + count + 3) >> 2) - (first >> 2)


@Kernel
def sample(
    out: Reals, replicas: Int, rows: Int, units: Int, stream: Stream, ids: Ints, has_ids: Int,
    start: Int, table: Reals, period: Int, degree: Int, where: Flags, masked: Int,
) -> None:  # fmt: skip
    first, count, like = start * units, rows * units, table[0]
    counters = _counters(first, count)
    pieces, step = (counters + _PIECE - 1) // _PIECE, 4 * cuda.blockDim.x
    step_rows, step_columns = step // units, step % units
    for piece in range(cuda.blockIdx.x, replicas * pieces, cuda.gridDim.x):
        r, begin = piece // pieces, piece % pieces * _PIECE
        own_stream, own_table = _replica_stream(stream, ids, has_ids, r), r * (degree + 3) * period
        position = 4 * (begin + cuda.threadIdx.x) - (first & 3)  # negative before the first row
        row, column = position // units, position % units
        for counter in range(
            begin + cuda.threadIdx.x, min(begin + _PIECE, counters), cuda.blockDim.x
        ):
            within_row = column + 4 <= units and 0 <= row < rows
            if not (masked and within_row and not where[r * rows + row]):
                w0, w1, w2, w3 = philox(own_stream, (first >> 2) + counter)
                normals = normal_pair(w0, w1, like) + normal_pair(w2, w3, like)
                i, j = row, column
                for k in range(4):
                    if 0 <= i < rows and (not masked or where[r * rows + i]):
                        entry = own_table + (j if period > 1 else 0)
                        out[r * count + position + k] = _unit(
                            normals[k], table, entry, period, degree
                        )
                    i, j = (i + 1, 0) if j + 1 == units else (i, j + 1)
            position, row, column = position + step, row + step_rows, column + step_columns
            if column >= units:
                row, column = row + 1, column - units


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


def sample_replicas(
    out: Array, stream: Stream, ids: Array | None, start: int, tables: Array, where: Array | None
) -> None:
    """``sample_units`` for out (replicas, rows, units), with ``ids`` for the replica words."""
    (replicas, rows, units), (_, height, period) = out.shape, tables.shape
    blocks = replicas * -(-rows * units // (4 * _PIECE))
    source = stream, ids, ids is not None, start, tables, period, height - 3
    sample(blocks, THREADS, out, replicas, rows, units, *source, where, where is not None)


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
