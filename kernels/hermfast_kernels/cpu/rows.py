"""Matrices and samples, as the parts of a training kernel hand them to each other."""

from typing import NamedTuple

from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.jit import inline
from hermfast_kernels.types import Array, Label, Pointer


class Rows(NamedTuple):
    """Where a matrix lies."""

    start: Pointer
    stride: int
    columns: int


@inline
def row_of(matrix: Rows, number: int) -> Pointer:
    return shifted(matrix.start, number * matrix.stride)


@inline
def rows_from(matrix: Rows, number: int) -> Rows:
    return Rows(row_of(matrix, number), matrix.stride, matrix.columns)


class Samples(NamedTuple):
    """``size`` rows of a tile, from row ``first`` on."""

    x: Array
    y: Array
    first: int
    size: int


@inline
def inputs_of(samples: Samples, number: int) -> Pointer:
    return shifted(address(samples.x), (samples.first + number) * samples.x.shape[1])


@inline
def label_of(samples: Samples, number: int) -> Label:
    return _label(samples.y, samples.first + number)


@inline
def _label(y: Array, row: int) -> Label:
    if y.ndim == 1:  # Numba drops the other branch only if y is an argument
        return y[row]
    return shifted(address(y), row * y.shape[1])


@inline
def some_of(samples: Samples, first: int, size: int) -> Samples:
    return Samples(samples.x, samples.y, samples.first + first, size)
