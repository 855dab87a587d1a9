"""Forward pass of f(x) = scale · a σ(Wx + b) + c."""

from typing import NamedTuple

from hermfast_kernels.cpu.intrinsics.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    at_least,
    copy,
    lanes,
    load,
    panel_width,
    splat,
    store,
)
from hermfast_kernels.cpu.intrinsics.transpose import transpose
from hermfast_kernels.cpu.matmul import aligned_zeros, padded_stride, panel_product, whole_panels
from hermfast_kernels.jit import borrowing_kernel, inline, is_kind, routine
from hermfast_kernels.scalar.activations import Activation, Relu, activate
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array, Pointer

_GROUP_PANELS = 3  # units are handled this many vectors at a time, a whole number of tiles too


class Network(NamedTuple):
    """A network as the kernels hold it. All that pads it to whole vectors is zero for ever."""

    W: Array  # (units, padded dim)
    b: Array  # (units,)
    a: Array  # (outputs, units)
    c: Array  # (padded outputs,)
    scale: float
    activation: Activation
    width: int  # without the padding
    dim: int  # likewise


class Activity(NamedTuple):
    """Scratch for the forward pass over a block of samples."""

    samples: Array  # (block, padded dim)
    transposed: Array  # (CHUNK / panel width, padded dim, panel width): a chunk of samples
    group: Array  # (3 panel widths, CHUNK): a piece of W xᵀ
    totals: Array  # (outputs, CHUNK): a σ for a chunk of samples


def pack_network(
    W: Array, b: Array, a: Array, c: Array, scale: float, activation: Activation
) -> Network:
    """Copy weights, with W as (width, dim) and c as (outputs,), into the kernels' layout."""
    (width, dim), dtype = W.shape, W.dtype
    units = whole_panels(width, dtype)
    shapes = (
        (units, padded_stride(dim, dtype)),
        (units,),
        (len(c), units),
        (whole_panels(len(c), dtype),),
    )
    arrays = [aligned_zeros(shape, dtype) for shape in shapes]
    net = Network._make([*arrays, scale, activation, width, dim])
    for target, values in zip(unpack_network(net, width, dim), (W, b, a, c), strict=True):
        target[...] = values
    return net


def aligned_copy(array: Array) -> Array:
    target = aligned_zeros(array.shape, array.dtype)
    target[...] = array
    return target


def copy_network(net: Network) -> Network:
    """A copy with the same alignment."""
    return Network._make([*map(aligned_copy, net[:4]), *net[4:]])


def unpack_network(net: Network, width: int, dim: int) -> tuple[Array, ...]:
    """Views of W, b, a and c in their public shapes: a is (width,) if there is one output."""
    outputs = len(net.a)
    a = net.a[0, :width] if outputs == 1 else net.a[:, :width]
    return net.W[:width, :dim], net.b[:width], a, net.c[:outputs]


def activities(net: Network, rows: int, count: int) -> Activity:
    """Scratch for blocks of up to ``rows`` samples, so many times along a first axis."""
    dim = net.W.shape[1]
    dtype = net.W.dtype
    width = panel_width(dtype)
    shapes = (
        (whole_panels(rows, dtype), dim),
        (CHUNK // width, dim, width),
        (_GROUP_PANELS * width, CHUNK),
        (len(net.a), CHUNK),
    )
    return Activity._make(aligned_zeros((count, *shape), dtype) for shape in shapes)


@inline
def one_activity(stack: Activity, i: int) -> Activity:
    return Activity(stack.samples[i], stack.transposed[i], stack.group[i], stack.totals[i])


def activity(net: Network) -> Activity:
    """Scratch for ``predict``, on networks of this shape."""
    return one_activity(activities(net, CHUNK, 1), 0)


@routine
def stage(work: Activity, samples: Pointer, x: Pointer, dim: int, rows: int) -> None:
    """Copy up to a chunk of contiguous rows to ``samples``, and into ``work.transposed``."""
    stride = work.samples.shape[1]
    width = lanes(x)
    for s in range(rows):
        copy(shifted(samples, s * stride), shifted(x, s * dim), dim)
    for s in range(0, rows, width):
        panel = shifted(address(work.transposed), s * stride)
        transpose(panel, width, shifted(samples, s * stride), stride, width, dim)


@routine
def project_group(W: Array, work: Activity, first: int, count: int, dim: int, rows: int) -> None:
    """``work.group`` = W xᵀ, for ``count`` units from ``first`` on and the staged rows.

    The vectors run over samples, so that W needs no packing and the update can skip rows of it.
    """
    stride = W.shape[1]
    group = address(work.group)
    weights = shifted(address(W), first * stride)
    width = lanes(group)
    for s in range(0, rows, width):
        panel = shifted(address(work.transposed), s * stride)
        panel_product(count, shifted(group, s), CHUNK, weights, stride, 1, panel, width, dim, False)


@routine
def _add_units(totals: Pointer, group: Pointer, net: Network, first: int, count: int) -> None:
    """totals[k, s] += Σ_j a[k, j] σ(group[j, s] + b[j]), for the same units."""
    outputs, units = net.a.shape
    b = shifted(address(net.b), first)
    zero = splat(type(group[0])(0))
    is_relu = is_kind(net.activation, Relu)  # cheap enough to apply on the way
    if not is_relu:
        for j in range(count):
            for i in range(j * CHUNK, (j + 1) * CHUNK, lanes(group)):
                store(group, i, load(group, i) + b[j])
        for i in range(count * CHUNK):
            group[i] = activate(net.activation, group[i])[0]
    for k in range(outputs):
        a = shifted(address(net.a), k * units + first)
        total = shifted(totals, k * CHUNK)
        for s in range(0, CHUNK, lanes(group)):
            part = other = zero
            for j in range(count):
                value = load(group, j * CHUNK + s)
                value = at_least(value + b[j], zero) if is_relu else value
                part, other = other, part + a[j] * value  # two chains hide the latency
            store(total, s, load(total, s) + (part + other))


@borrowing_kernel
def predict(out: Array, x: Array, net: Network, work: Activity) -> None:
    """out[i] = f(x[i]), for x (rows, dim) and a contiguous out, (rows,) or (rows, outputs).

    No row's bits depend on the others.
    """
    rows, dim = x.shape
    outputs = len(net.a)
    totals = address(work.totals)
    real = type(totals[0])
    mode = flush_denormals()
    for row in range(0, rows, CHUNK):
        size = min(CHUNK, rows - row)
        stage(work, address(work.samples), shifted(address(x), row * dim), dim, size)
        for i in range(outputs * CHUNK):
            totals[i] = real(0)
        for j in range(0, net.width, len(work.group)):
            count = min(len(work.group), net.width - j)
            project_group(net.W, work, j, count, dim, size)
            _add_units(totals, address(work.group), net, j, count)
        f = shifted(address(out), row * outputs)
        for k in range(outputs):
            for s in range(size):
                f[s * outputs + k] = real(net.scale) * totals[k * CHUNK + s] + net.c[k]
    restore_denormals(mode)
