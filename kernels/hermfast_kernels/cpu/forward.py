"""The forward pass as SGD needs it: a row of pre-activations for each sample."""

from hermfast_kernels.cpu.network import Activity, Network, project_group, stage
from hermfast_kernels.cpu.pointers import address, shifted
from hermfast_kernels.cpu.simd import (
    at_least,
    lane_sum,
    lanes,
    load,
    splat,
    store,
)
from hermfast_kernels.cpu.transpose import transpose
from hermfast_kernels.jit import inline, reduction, routine
from hermfast_kernels.scalar.activations import ERF, RELU, erf, tanh
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Pointer, Real

_SUM_COST = 4  # of adding up a vector's lanes, in multiply-adds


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
def project(net: Network, work: Activity, x: Pointer, dim: int, rows: int) -> None:
    """Copy contiguous rows into ``work.samples``, and put x Wᵀ in ``work.hidden``."""
    (units, stride), width, most = net.W.shape, lanes(x), len(work.group)
    if units <= most:  # one group, whose spare rows then stay zero
        units = net.width
    hidden_stride, group = work.hidden.shape[1], address(work.group)
    for row in range(0, rows, CHUNK):
        size, samples = min(CHUNK, rows - row), shifted(address(work.samples), row * stride)
        hidden, spare = shifted(address(work.hidden), row * hidden_stride), size % width
        singly = spare * (2 * dim + _SUM_COST * width) < dim * width
        together = size - spare if singly else size
        stage(work, samples, shifted(x, row * dim), dim, size)
        for j in range(0, units if together else 0, most):
            count = min(most, units - j)
            project_group(net, work, j, count, dim, together)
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
