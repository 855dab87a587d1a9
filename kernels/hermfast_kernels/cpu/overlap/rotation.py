"""The overlap engine for any network that rotations of its inputs leave alone.

Each white vector of a sample is one row of Bartlett's factor (``scalar/bartlett.py``), and so adds
one coordinate. The ordinary step runs on that small problem. Every ``period`` samples, a rotation
brings all the network's rows along the inputs back into as few coordinates as they need.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes
from hermfast_kernels.cpu.matmul import aligned_zeros, padded_stride
from hermfast_kernels.cpu.overlap.householder import Vectors, compress
from hermfast_kernels.jit import borrowing_kernel
from hermfast_kernels.scalar.bartlett import Layout, diagonal, live_coordinates
from hermfast_kernels.types import Array, Stream


class Rotation(NamedTuple):
    """The ``change`` of an ``InPieces``."""

    period: int
    layout: Layout
    matrices: tuple[Array, ...]  # contiguous views, whose rows are all rotated
    pivots: Array  # of those rows, the ones that must be kept whole; the others ride along
    columns: Array  # scratch: (coordinates that are not fixed, rows)
    reflector: Array

    @classmethod
    def of(cls, layout: Layout, matrices: Sequence[Array], riders: Array) -> "Rotation":
        count = sum(map(len, matrices))
        free = layout.most - layout.fixed
        dtype = riders.dtype
        columns = aligned_zeros((free, padded_stride(count + len(riders), dtype)), dtype)
        rotated = *matrices, riders
        return cls(layout.period, layout, rotated, np.arange(count), columns, np.zeros(free))

    def change_coordinates(self) -> None:
        free, stride = self.columns.shape
        columns = address(self.columns)
        count = 0
        for matrix in self.matrices:
            for j in range(len(matrix)):
                row = shifted(address(matrix[j]), self.layout.fixed)
                for c in range(free):
                    columns[c * stride + count] = row[c]
                count += 1
        vectors = Vectors(columns, stride, lanes(columns), count + -count % lanes(columns))
        compress(vectors, free, address(self.pivots), len(self.pivots), address(self.reflector))
        count = 0
        for matrix in self.matrices:
            for j in range(len(matrix)):
                row = shifted(address(matrix[j]), self.layout.fixed)
                for c in range(free):
                    row[c] = columns[c * stride + count]
                count += 1


@borrowing_kernel
def to_bartlett(
    z: Array, words: Array, layout: Layout, age: int, stream: Stream, first_row: int
) -> None:
    """Turn normals, (rows, layout.growth, layout.most), into white vectors of ``layout.dim``.

    The first row comes ``age`` samples after some rotation. ``words``, (rows, layout.growth), are
    those of the stream from ``first_row`` on.
    """
    for s in range(len(z)):
        live = live_coordinates(layout, (age + s) % layout.period)
        for v in range(min(layout.growth, layout.most - live)):
            vector = z[s, v]
            fresh = live + v
            place = (first_row + s) * layout.growth + v
            vector[fresh] = diagonal(layout.dim - fresh, vector[fresh], words[s, v], stream, place)
            for c in range(fresh + 1, layout.most):
                vector[c] = 0.0
