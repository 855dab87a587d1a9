"""Forward pass of f(x) = scale · a·σ(Wx + b) + c."""

from typing import NamedTuple

from hermfast_kernels.cpu.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.matmul import aligned_zeros, padded_stride, panel_product, whole_panels
from hermfast_kernels.cpu.pointers import address, on_stack, shifted
from hermfast_kernels.cpu.simd import (
    at_least,
    copy,
    lanes,
    load,
    panel_width,
    splat,
    store,
)
from hermfast_kernels.cpu.transpose import transpose
from hermfast_kernels.jit import kernel, routine
from hermfast_kernels.scalar.activations import ERF, RELU, TANH, erf, tanh
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array, Pointer

_GROUP_PANELS = 3  # units are handled this many vectors at a time, a whole number of tiles too


class Network(NamedTuple):
    """A network as the kernels hold it. Units that pad it to whole vectors are zero for ever."""

    W: Array  # (units, padded dim)
    b: Array  # (units,)
    a: Array  # (units,)
    c: Array  # (1,)
    scale: float
    activation: int
    width: int  # without the padding


class Activity(NamedTuple):
    """Scratch for the forward pass over a block of samples."""

    samples: Array  # (block, padded dim)
    hidden: Array  # (block, padded units): x Wᵀ
    transposed: Array  # (CHUNK / panel width, padded dim, panel width): a chunk of samples
    group: Array  # (3 panel widths, CHUNK): a piece of W xᵀ
    values: Array  # (units,): one sample's activations


def pack_network(W: Array, b: Array, a: Array, c: Array, scale: float, activation: int) -> Network:
    """Copy weights, with W as (width, dim) and c as (1,), into the kernels' layout."""
    (width, dim), dtype = W.shape, W.dtype
    units = whole_panels(width, dtype)
    matrix = aligned_zeros((units, padded_stride(dim, dtype)), dtype)
    vectors = aligned_zeros((2, units), dtype)
    matrix[:width, :dim], vectors[:, :width] = W, (b, a)
    return Network(matrix, vectors[0], vectors[1], c.copy(), scale, activation, width)


def copy_network(net: Network) -> Network:
    """A copy with the same alignment."""
    copies = [aligned_zeros(array.shape, array.dtype) for array in net[:4]]
    for target, array in zip(copies, net[:4], strict=True):
        target[...] = array
    return Network._make([*copies, *net[4:]])


def unpack_network(net: Network, width: int, dim: int) -> tuple[Array, ...]:
    """Views of W, b, a and c in their public shapes."""
    return net.W[:width, :dim], net.b[:width], net.a[:width], net.c


def activity(net: Network, rows: int = CHUNK) -> Activity:
    """Scratch for networks of this shape, and blocks of up to ``rows`` samples."""
    (units, dim), dtype = net.W.shape, net.W.dtype
    rows, width = whole_panels(rows, dtype), panel_width(dtype)
    # Three spare vectors let loops over the units take four at a time.
    hidden = rows, padded_stride(units + 3 * width, dtype)
    shapes = (
        (rows, dim),
        hidden,
        (CHUNK // width, dim, width),
        (_GROUP_PANELS * width, CHUNK),
        (units,),
    )
    return Activity._make(aligned_zeros(shape, dtype) for shape in shapes)


@routine
def stage(work: Activity, samples: Pointer, x: Pointer, dim: int, rows: int) -> None:
    """Copy up to a chunk of contiguous rows to ``samples``, and into ``work.transposed``."""
    stride, width = work.samples.shape[1], lanes(x)
    for s in range(rows):
        copy(shifted(samples, s * stride), shifted(x, s * dim), dim)
    for s in range(0, rows, width):
        panel = shifted(address(work.transposed), s * stride)
        transpose(panel, width, shifted(samples, s * stride), stride, width, dim)


@routine
def project_group(
    net: Network, work: Activity, first: int, count: int, dim: int, rows: int
) -> None:
    """``work.group`` = W xᵀ, for ``count`` units from ``first`` on and the staged rows.

    The vectors run over samples, so that W needs no packing and the update can skip rows of it.
    """
    stride, group = net.W.shape[1], address(work.group)
    weights, width = shifted(address(net.W), first * stride), lanes(group)
    for s in range(0, rows, width):
        panel, target = shifted(address(work.transposed), s * stride), shifted(group, s)
        panel_product(count, target, CHUNK, weights, stride, 1, panel, width, dim, False)


@routine
def _add_units(total: Pointer, group: Pointer, net: Network, first: int, count: int) -> None:
    """total[s] += Σ_j a[j] σ(group[j, s] + b[j]), for the same units."""
    a, b, n = shifted(address(net.a), first), shifted(address(net.b), first), lanes(group)
    zero, is_relu = splat(type(group[0])(0)), net.activation == RELU
    if not is_relu:
        for j in range(count):
            for i in range(j * CHUNK, (j + 1) * CHUNK, n):
                store(group, i, load(group, i) + splat(b[j]))
        for i in range(count * CHUNK if net.activation == ERF else 0):
            group[i] = erf(group[i])[0]
        for i in range(count * CHUNK if net.activation == TANH else 0):
            group[i] = tanh(group[i])[0]
    for s in range(0, CHUNK, n):
        part = other = zero
        for j in range(count):
            value = load(group, j * CHUNK + s)
            value = at_least(value + splat(b[j]), zero) if is_relu else value
            part, other = other, part + splat(a[j]) * value  # two chains hide the latency
        store(total, s, load(total, s) + (part + other))


@kernel
def predict(out: Array, x: Array, net: Network, work: Activity) -> None:
    """out[i] = f(x[i]), for x of shape (rows, dim). No row's bits depend on the others."""
    (rows, dim), total = x.shape, on_stack(address(out), CHUNK)
    real, mode = type(total[0]), flush_denormals()
    for row in range(0, rows, CHUNK):
        size = min(CHUNK, rows - row)
        stage(work, address(work.samples), shifted(address(x), row * dim), dim, size)
        for s in range(CHUNK):
            total[s] = real(0)
        for j in range(0, net.width, len(work.group)):
            count = min(len(work.group), net.width - j)
            project_group(net, work, j, count, dim, size)
            _add_units(total, address(work.group), net, j, count)
        for s in range(size):
            out[row + s] = real(net.scale) * total[s] + net.c[0]
    restore_denormals(mode)
