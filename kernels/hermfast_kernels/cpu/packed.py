"""A network as the kernels hold it: a first layer W, and a head with parameters of its own."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes
from hermfast_kernels.cpu.matmul import aligned_copy, aligned_zeros, padded_stride, whole_panels
from hermfast_kernels.jit import inline, method
from hermfast_kernels.types import Array, Pointer, Shape


class PackedNetwork(NamedTuple):
    """Parameters are numbered, and W is 0. Their rows are padded to whole vectors with zeros."""

    W: Array  # (units, padded dim)
    weights: Array  # the head's parameters, one after another
    ends: tuple[int, ...]  # of each parameter in ``weights``; W's is 0
    columns: tuple[int, ...]  # the length of each one's rows, without the padding
    head: Any  # see heads/protocol.py
    width: int  # without the padding
    dim: int  # likewise


@inline
def parameter(net: PackedNetwork, number: int) -> Pointer:
    """One of the head's."""
    return shifted(address(net.weights), net.ends[number - 1])


@inline
def row_stride(net: PackedNetwork, columns: int) -> int:
    """Entry (i, j) of a head's matrix with so many columns is at i · row_stride + j."""
    return columns + -columns % lanes(address(net.weights))


@method
def is_transposed(head: Any, number: int, count: int) -> bool:
    """Whether the head wants this one of ``count`` parameters with its axes swapped."""
    return False


def pack_network(parameters: Sequence[Array], head: Any) -> PackedNetwork:
    """Copy the parameters, of which the first is W, (width, dim)."""
    shapes = [values.shape for values in parameters]
    width, dim = shapes[0]
    dtype = parameters[0].dtype
    held = [_held_shape(head, shapes, number) for number in range(1, len(shapes))]
    ends = tuple(accumulate((math.prod(_padded(shape, dtype)) for shape in held), initial=0))
    W = aligned_zeros((whole_panels(width, dtype), padded_stride(dim, dtype)), dtype)
    columns = dim, *(shape[-1] for shape in held)
    net = PackedNetwork(W, aligned_zeros((ends[-1],), dtype), ends, columns, head, width, dim)
    for target, values in zip(unpack_network(net, shapes), parameters, strict=True):
        target[...] = values
    return net


def unpack_network(net: PackedNetwork, shapes: Sequence[Shape]) -> list[Array]:
    """Views of the parameters without their padding."""
    width, dim = shapes[0]
    views = [net.W[:width, :dim]]
    for number, shape in enumerate(shapes[1:], 1):
        held = padded_rows(net, number)[:, : net.columns[number]]
        views.append(
            held.T if is_transposed(net.head, number, len(shapes)) else held.reshape(shape)
        )
    return views


def padded_rows(net: PackedNetwork, number: int) -> Array:
    """A view of any parameter, as a contiguous matrix."""
    if number == 0:
        return net.W[: net.width]
    stride = whole_panels(net.columns[number], net.W.dtype)
    return net.weights[net.ends[number - 1] : net.ends[number]].reshape(-1, stride)


def copy_network(net: PackedNetwork) -> PackedNetwork:
    return net._replace(W=aligned_copy(net.W), weights=aligned_copy(net.weights))


def _held_shape(head: Any, shapes: Sequence[Shape], number: int) -> Shape:
    shape = shapes[number] or (1,)
    return shape[::-1] if is_transposed(head, number, len(shapes)) else shape


def _padded(shape: Shape, dtype: np.dtype) -> Shape:
    *rows, columns = shape
    return *rows, whole_panels(columns, dtype)
