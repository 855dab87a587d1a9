"""Forward pass of f(x) = scale · a·σ(Wx + b) + c."""

from typing import NamedTuple

from hermfast_kernels.cpu.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.matmul import aligned_zeros, padded_stride, panel_product, whole_panels
from hermfast_kernels.cpu.pointers import address, shifted
from hermfast_kernels.cpu.simd import (
    at_least,
    copy,
    lane_sum,
    lanes,
    load,
    panel_width,
    splat,
    store,
)
from hermfast_kernels.cpu.transpose import transpose
from hermfast_kernels.jit import inline, kernel, reduction, routine
from hermfast_kernels.scalar.activations import ERF, RELU, erf, tanh
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array, Pointer, Real

_GROUP_PANELS = 3  # units are handled this many vectors at a time, a whole number of tiles too
_SUM_COST = 4  # of adding up a vector's lanes, in multiply-adds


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
def _project_few(h: Pointer, h_row: int, net: Network, x: Pointer, dim: int, rows: int) -> None:
    """h = x Wᵀ with the vectors along the dimension, for rows too few to fill one."""
    units, stride = net.W.shape
    for s in range(rows):  # the units that pad the network
        store(h, s * h_row + units - lanes(h), splat(type(x[0])(0)))
    for j in range(0, net.width, 4):
        w = shifted(address(net.W), j * stride)
        for s in range(rows):
            h0 = h1 = h2 = h3 = splat(type(x[0])(0))
            k = 0
            while k < dim:
                sample, column = load(x, s * stride + k), shifted(w, k)
                h0, h1 = h0 + sample * load(column, 0), h1 + sample * load(column, stride)
                h2 = h2 + sample * load(column, 2 * stride)
                h3 = h3 + sample * load(column, 3 * stride)
                k += lanes(x)
            out = shifted(h, s * h_row + j)
            out[0], out[1], out[2], out[3] = lane_sum(h0), lane_sum(h1), lane_sum(h2), lane_sum(h3)


@routine
def project(net: Network, work: Activity, x: Pointer, dim: int, rows: int, uniform: bool) -> None:
    """Copy contiguous rows into ``work.samples``, and put x Wᵀ in ``work.hidden``.

    The vectors run over samples, so that W needs no packing and the update can skip rows of it.
    Unless the rounding must be ``uniform`` over the rows, a few left over are taken singly.
    """
    (units, stride), width = net.W.shape, lanes(x)
    if units <= _GROUP_PANELS * width:  # one group, whose spare rows then stay zero
        units = net.width
    hidden_stride, group = work.hidden.shape[1], address(work.group)
    for row in range(0, rows, CHUNK):
        size, samples = min(CHUNK, rows - row), shifted(address(work.samples), row * stride)
        hidden, spare = shifted(address(work.hidden), row * hidden_stride), size % width
        singly = not uniform and spare * (2 * dim + _SUM_COST * width) < dim * width
        together = size - spare if singly else size
        for s in range(size):
            copy(shifted(samples, s * stride), shifted(x, (row + s) * dim), dim)
        for s in range(0, size, width):
            panel = shifted(address(work.transposed), s * stride)
            transpose(panel, width, shifted(samples, s * stride), stride, width, dim)
        for j in range(0, units if together else 0, _GROUP_PANELS * width):
            count = min(_GROUP_PANELS * width, units - j)
            weights = shifted(address(net.W), j * stride)
            for s in range(0, together, width):
                panel, target = shifted(address(work.transposed), s * stride), shifted(group, s)
                panel_product(count, target, CHUNK, weights, stride, 1, panel, width, dim, False)
            transpose(shifted(hidden, j), hidden_stride, group, CHUNK, count, together)
        if together < size:
            rest = shifted(hidden, together * hidden_stride)
            _project_few(rest, hidden_stride, net, shifted(samples, together * stride), dim, spare)


@inline
def _keep(activated: tuple[Real, Real], j: int, a: Pointer, values: Pointer, h: Pointer) -> Real:
    (value, slope), weight = activated, a[j]
    values[j], h[j] = value, weight * slope
    return weight * value


@reduction
def _smooth_sum(h: Pointer, values: Pointer, net: Network) -> Real:
    units, a, b = len(net.a), address(net.a), address(net.b)
    total = type(h[0])(0)
    if net.activation == ERF:
        for j in range(units):
            total += _keep(erf(h[j] + b[j]), j, a, values, h)
    else:
        for j in range(units):
            total += _keep(tanh(h[j] + b[j]), j, a, values, h)
    return total


@inline
def _relu_sum(h: Pointer, net: Network) -> Real:
    units, a, b, n = len(net.a), address(net.a), address(net.b), lanes(h)
    zero = even = odd = splat(type(h[0])(0))
    j = 0
    while j + n < units:
        even = even + load(a, j) * at_least(load(h, j) + load(b, j), zero)
        odd = odd + load(a, j + n) * at_least(load(h, j + n) + load(b, j + n), zero)
        j += 2 * n
    if j < units:
        even = even + load(a, j) * at_least(load(h, j) + load(b, j), zero)
    return lane_sum(even + odd)


@inline
def activate(h: Pointer, values: Pointer, net: Network) -> Real:
    """The output for one sample, from h = Wx.

    For erf and tanh it leaves σ(h + b) in ``values``, and a σ′(h + b) in place of h. ReLU is
    cheaper to work out again than to store.
    """
    total = _relu_sum(h, net) if net.activation == RELU else _smooth_sum(h, values, net)
    return type(h[0])(net.scale) * total + net.c[0]


@kernel
def predict(out: Array, x: Array, net: Network, work: Activity) -> None:
    """out[i] = f(x[i]), for x of shape (rows, dim)."""
    rows, dim = x.shape
    mode = flush_denormals()
    for row in range(0, rows, CHUNK):
        size = min(CHUNK, rows - row)
        project(net, work, shifted(address(x), row * dim), dim, size, True)
        for i in range(size):
            h = shifted(address(work.hidden), i * work.hidden.shape[1])
            out[row + i] = activate(h, address(work.values), net)
    restore_denormals(mode)
