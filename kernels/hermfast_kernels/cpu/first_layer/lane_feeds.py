"""Samples for networks in lockstep: a row at a time, with each replica's in its own lane."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, on_stack, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    half_lanes,
    lanes,
    load,
    panel_width,
    splat,
    store,
    where_positive,
    wide_loop,
)
from hermfast_kernels.cpu.intrinsics.transpose import GROUP_BITS, transpose
from hermfast_kernels.cpu.matmul import aligned_zeros, padded_stride
from hermfast_kernels.cpu.sampling.ranges import (
    ANGLES,
    CHUNK,
    SHORT_ROW,
    as_cubic,
    cubic_at,
    identity_cubic,
    transform_words,
)
from hermfast_kernels.jit import inline, kernel, method
from hermfast_kernels.scalar.philox import philox
from hermfast_kernels.scalar.streams import LABELS, NEGATIVE, POSITIVE, for_replica, with_part
from hermfast_kernels.types import Array, Pointer, Stream, Vector

MAX_LANES = panel_width(np.float32)
_HEADROOM = 1e3  # above the sum of the powers of any normal that we draw


class Tiles(NamedTuple):
    """Rows that the caller has drawn from any task."""

    dim: int
    x: Array  # (lanes, at least rows · dim)
    y: Array  # (lanes, at least rows)

    @classmethod
    def empty(cls, rows: int, dim: int, dtype: np.dtype) -> "Tiles":
        count = panel_width(dtype)
        x = aligned_zeros((count, padded_stride(rows * dim + count, dtype)), dtype)
        return cls(dim, x, aligned_zeros((count, padded_stride(rows, dtype)), dtype))

    def of_lane(self, lane: int, rows: int) -> tuple[Array, Array]:
        return self.x[lane, : rows * self.dim].reshape(rows, self.dim), self.y[lane, :rows]

    def supply(self, row: int, x: Pointer, y: Pointer) -> None:
        n = lanes(x)
        dim = self.dim
        transpose(x, n, shifted(address(self.x), row * dim), self.x.shape[1], n, dim)
        overrun = -dim % (GROUP_BITS // 8 // self.x.itemsize)  # into the next row
        for k in range(dim, dim + overrun):
            store(x, k * n, splat(type(x[0])(0)))
        for i in range(n):
            y[i] = self.y[i, row]


class TwoCubics(NamedTuple):
    """The rows of ``Classification``, where all columns of a class are one cubic of their normals.

    Each lane draws only the class that its label names, and no row passes through memory.
    """

    dim: int  # below SHORT_ROW
    stream: Stream
    start: int
    replicas: Array  # (lanes,) int64
    cubics: Array  # (4, 2, lanes): each coefficient, for the labels −1 and +1
    label_words: Array  # (CHUNK,) uint32: scratch, which holds those of four rows

    def supply(self, row: int, x: Pointer, y: Pointer) -> None:
        n = lanes(x)
        count = len(self.replicas)  # a constant would be unrolled, and then not vectorised
        parts = on_stack(address(self.replicas), MAX_LANES)
        words = on_stack(address(self.label_words), CHUNK)
        pairs = on_stack(x, CHUNK)
        normals = on_stack(x, CHUNK)
        index = self.start + row
        if row == 0 or index & 3 == 0:
            for i in range(n):
                parts[i] = LABELS
            _draw_block(address(self.label_words), self, parts, index >> 2)
        label_words = shifted(address(self.label_words), _place(index & 3, n))
        wide_loop(half_lanes(x), _choose_class, count, (y, parts, label_words))
        first = index * self.dim
        skipped = first & 3
        blocks = (skipped + self.dim + 3) >> 2
        for block in range(blocks):
            _draw_block(shifted(words, 2 * block * n), self, parts, (first >> 2) + block)
        transform_words(pairs, words, 4 * blocks * n, identity_cubic(x[0]))
        for k in range(2 * blocks):
            wide_loop(
                half_lanes(x),
                _unzip,
                count,
                (shifted(normals, 2 * k * n), shifted(pairs, 2 * k * n)),
            )
        cubics = address(self.cubics)
        label = load(y, 0)
        cubic = (
            _chosen(cubics, 0, label),
            _chosen(cubics, 1, label),
            _chosen(cubics, 2, label),
            _chosen(cubics, 3, label),
        )
        for k in range(self.dim):
            store(x, k * n, cubic_at(cubic, load(normals, (skipped + k) * n)))


@inline
def _place(word: int, n: int) -> int:
    """Where the lanes of one of a counter's four words start, as ``transform_words`` reads them."""
    return (word & 1) * ANGLES + (word >> 1) * n


@inline
def _draw_lane(
    i: int, words: Pointer, n: int, stream: Stream, replicas: Pointer, parts: Pointer, counter: int
) -> None:
    drawn = philox(with_part(for_replica(stream, replicas[i]), parts[i]), counter)
    for word in range(4):
        words[_place(word, n) + i] = drawn[word]


@inline
def _draw_block(words: Pointer, feed: TwoCubics, parts: Pointer, counter: int) -> None:
    """The words of one counter in every lane's stream, of which ``parts`` names the part."""
    like = address(feed.cubics)
    arguments = words, lanes(like), feed.stream, address(feed.replicas), parts, counter
    wide_loop(half_lanes(like), _draw_lane, len(feed.replicas), arguments)


@inline
def _choose_class(i: int, y: Pointer, parts: Pointer, words: Pointer) -> None:
    is_positive = words[i] >> 31 != 0
    y[i] = 1 if is_positive else -1
    parts[i] = POSITIVE if is_positive else NEGATIVE


@inline
def _unzip(i: int, vectors: Pointer, pairs: Pointer) -> None:
    vectors[i], vectors[lanes(vectors) + i] = pairs[2 * i], pairs[2 * i + 1]


@inline
def _chosen(cubics: Pointer, power: int, label: Vector) -> Vector:
    """In each lane, that coefficient of the class that its label names."""
    n = lanes(cubics)
    negative = where_positive(type(cubics[0])(0) - label, load(cubics, 2 * power * n))
    return negative + where_positive(label, load(cubics, (2 * power + 1) * n))


@kernel
def _cubic_of(table: Array) -> Any:
    """Compiled, to round as the sampler does."""
    return as_cubic(table)


def two_cubics(
    dim: int, stream: Stream, replicas: Sequence[int], tables: Sequence[Sequence[Array]]
) -> TwoCubics | None:
    """From each replica's two unit tables. None unless rows are short, and cannot overflow."""
    if dim >= SHORT_ROW:
        return None
    dtype = tables[0][0].dtype
    numbers = np.zeros(panel_width(dtype), np.int64)
    numbers[: len(replicas)] = replicas
    cubics = aligned_zeros((4, 2, len(numbers)), dtype)
    for lane, pair in enumerate(tables):
        for side, table in enumerate(pair):
            is_cubic, cubics[:, side, lane] = _cubic_of(table)
            if not is_cubic:
                return None
    if not np.abs(cubics).max() < np.finfo(dtype).max / _HEADROOM:
        return None
    return TwoCubics(dim, stream, 0, numbers, cubics, aligned_zeros((CHUNK,), np.dtype(np.uint32)))


Feed = Tiles | TwoCubics


@method
def supply(feed: Feed, row: int, x: Pointer, y: Pointer) -> None:
    """Write a row of every lane into x, (dim, lanes), and y, (lanes,)."""
    feed.supply(row, x, y)
