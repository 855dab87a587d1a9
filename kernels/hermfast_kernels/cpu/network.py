"""Forward pass of f(x) = scale · a·σ(Wx + b) + c, on packed weights."""

from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.matmul import ROW_BLOCK, aligned_zeros, pack, padded_stride, product
from hermfast_kernels.cpu.simd import address, keep_alive, shifted
from hermfast_kernels.jit import kernel, reduction, routine
from hermfast_kernels.scalar.activations import ERF, RELU, erf, relu, tanh
from hermfast_kernels.types import Array, Pointer, Real


class Network(NamedTuple):
    """A network as the kernels hold it. Padding units have a = 0 and never move."""

    W: Array  # packed: (panels, dim, panel width)
    b: Array  # (panels × panel width,)
    a: Array  # the same
    c: Array  # (1,)
    scale: float
    activation: int


def pack_network(W: Array, b: Array, a: Array, c: float, scale: float, activation: int) -> Network:
    """Copy weights, with W as (width, dim), into the kernels' layout."""
    packed = pack(W, W.dtype)
    vectors = aligned_zeros((2, packed.shape[0] * packed.shape[2]), W.dtype)
    vectors[:, : len(a)] = b, a
    return Network(packed, vectors[0], vectors[1], np.array([c], W.dtype), scale, activation)


def copy_network(net: Network) -> Network:
    """A copy with the same alignment."""
    copies = [aligned_zeros(array.shape, array.dtype) for array in net[:4]]
    for target, array in zip(copies, net[:4], strict=True):
        target[...] = array
    return Network._make([*copies, net.scale, net.activation])


@reduction
def _dot(left: Pointer, right: Pointer, count: int) -> Real:
    total = type(left[0])(0)
    for j in range(count):
        total += left[j] * right[j]
    return total


@routine
def activate(h: Pointer, values: Pointer, net: Network) -> Real:
    """The output for one sample, from h = Wx.

    Leaves σ(h + b) in ``values``, and a σ′(h + b) in place of h.
    """
    units, a, b = len(net.a), address(net.a), address(net.b)
    if net.activation == RELU:
        for j in range(units):
            value, slope = relu(h[j] + b[j])
            values[j], h[j] = value, a[j] * slope
    elif net.activation == ERF:
        for j in range(units):
            value, slope = erf(h[j] + b[j])
            values[j], h[j] = value, a[j] * slope
    else:
        for j in range(units):
            value, slope = tanh(h[j] + b[j])
            values[j], h[j] = value, a[j] * slope
    return type(h[0])(net.scale) * _dot(a, values, units) + net.c[0]


@kernel
def predict(out: Array, x: Array, net: Network) -> None:
    """out[i] = f(x[i]), for x of shape (rows, dim)."""
    rows, dim = x.shape
    stride = padded_stride(net.W)
    scratch = np.empty((ROW_BLOCK + 1, stride), x.dtype)
    values = address(scratch)
    h = shifted(values, stride)
    mode = flush_denormals()
    for row in range(0, rows, ROW_BLOCK):
        size = min(ROW_BLOCK, rows - row)
        product(h, stride, shifted(address(x), row * dim), size, net.W)
        for i in range(size):
            out[row + i] = activate(shifted(h, i * stride), values, net)
    restore_denormals(mode)
    keep_alive(scratch)
