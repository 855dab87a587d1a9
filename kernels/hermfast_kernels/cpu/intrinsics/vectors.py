"""Dot products and sums of rows, whose rounding depends only on their length."""

from hermfast_kernels.cpu.intrinsics.simd import lane_sum, lanes, load, splat, store
from hermfast_kernels.jit import inline
from hermfast_kernels.types import Pointer, Real


@inline
def dot(left: Pointer, right: Pointer, count: int) -> Real:
    width = lanes(left)
    even = odd = splat(type(left[0])(0))
    i = 0
    while i + 2 * width <= count:
        even = even + load(left, i) * load(right, i)
        odd = odd + load(left, i + width) * load(right, i + width)
        i += 2 * width
    if i + width <= count:
        even, i = even + load(left, i) * load(right, i), i + width
    total = lane_sum(even + odd)
    while i < count:
        total, i = total + left[i] * right[i], i + 1
    return total


@inline
def add_multiple(target: Pointer, factor: Real, source: Pointer, count: int) -> None:
    """target += factor · source."""
    width, i = lanes(target), 0
    while i + width <= count:
        store(target, i, load(target, i) + splat(factor) * load(source, i))
        i += width
    while i < count:
        target[i] += factor * source[i]
        i += 1


@inline
def multiply(target: Pointer, factor: Real, count: int) -> None:
    """target *= factor, for a whole number of vectors."""
    for i in range(0, count, lanes(target)):
        store(target, i, factor * load(target, i))


@inline
def clear(target: Pointer, count: int) -> None:
    """A whole number of vectors."""
    for i in range(0, count, lanes(target)):
        store(target, i, splat(type(target[0])(0)))
