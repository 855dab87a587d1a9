"""A layer within a head: F = σ(H + b) M, where M has a row for each of its inputs.

A sample alone touches only the rows of M whose unit is active, which is half of them for ReLU.
Several samples go through matrix products.
"""

from typing import NamedTuple

from numba.cpython.unsafe.numbers import trailing_zeros

from hermfast_kernels.cpu.heads.protocol import Update, target_of
from hermfast_kernels.cpu.intrinsics.pointers import shifted
from hermfast_kernels.cpu.intrinsics.simd import lane_sum, lanes, load, nonzero_lanes, splat, store
from hermfast_kernels.cpu.intrinsics.transpose import transpose
from hermfast_kernels.cpu.intrinsics.vectors import clear
from hermfast_kernels.cpu.matmul import panel_product
from hermfast_kernels.cpu.packed import PackedNetwork, parameter, row_stride
from hermfast_kernels.cpu.rows import Rows, row_of
from hermfast_kernels.jit import inline, routine
from hermfast_kernels.scalar.activations import Activation, activate
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.dither import add_scaled
from hermfast_kernels.types import Pointer, Real, Vector

_LEAST_ROWS = 4  # for which matrix products pay


class Dense(NamedTuple):
    b: Pointer
    M: Rows
    inputs: int
    scratch: Pointer  # two matrices of CHUNK times the longer side of M


class Targets(NamedTuple):
    """Where a layer's negative gradients are added, laid out as its weights are."""

    b: Pointer
    M: Pointer
    rate_b: Real
    rate_M: Real
    dither: Real


@inline
def dense_layer(net: PackedNetwork, bias: int, scratch: Pointer) -> Dense:
    """That whose b is this parameter, and whose M is the next."""
    stride = row_stride(net, net.columns[bias + 1])
    M = Rows(parameter(net, bias + 1), stride, stride)
    return Dense(parameter(net, bias), M, net.columns[bias], scratch)


@inline
def dense_targets(net: PackedNetwork, bias: int, update: Update) -> Targets:
    real = type(update.share)
    b = target_of(update, net, bias)
    M = target_of(update, net, bias + 1)
    return Targets(b, M, real(update.rates[bias]), real(update.rates[bias + 1]), update.dither)


@inline
def _activate(activation: Activation, b: Pointer, h: Pointer, values: Pointer, count: int) -> None:
    """Leave σ in ``values``, and σ′ in place of h."""
    real = type(h[0])
    whole = count + -count % min(8, lanes(h))  # so that a few units, too, are vectorised
    for j in range(whole):
        values[j], slope = activate(activation, h[j] + b[j])
        h[j] = slope if j < count else real(0)


@inline
def _active(layer: Dense, values: Pointer, first: int) -> int:
    """A bit for each of a vector's worth of units that is not zero. A branch would be a gamble."""
    exists = (1 << min(lanes(values), layer.inputs - first)) - 1
    return nonzero_lanes(load(values, first)) & exists


@inline
def _forward_part(vectors: int, layer: Dense, values: Pointer, f: Pointer, k: int) -> None:
    """One sample's outputs from k on, 1 or 4 vectors of them: a constant."""
    n = lanes(f)
    f0 = f1 = f2 = f3 = splat(type(f[0])(0))
    for first in range(0, layer.inputs, n):
        rest = _active(layer, values, first)
        while rest:
            j, rest = first + trailing_zeros(rest), rest & (rest - 1)
            value, row = splat(values[j]), shifted(row_of(layer.M, j), k)
            f0 = f0 + value * load(row, 0)
            if vectors > 1:
                f1 = f1 + value * load(row, n)
                f2 = f2 + value * load(row, 2 * n)
                f3 = f3 + value * load(row, 3 * n)
    store(f, k, f0)
    if vectors > 1:
        store(f, k + n, f1)
        store(f, k + 2 * n, f2)
        store(f, k + 3 * n, f3)


@inline
def _forward_one(layer: Dense, values: Pointer, f: Pointer) -> None:
    n = lanes(f)
    in_fours = layer.M.columns - layer.M.columns % (4 * n)
    for k in range(0, in_fours, 4 * n):
        _forward_part(4, layer, values, f, k)
    for k in range(in_fours, layer.M.columns, n):
        _forward_part(1, layer, values, f, k)


@routine
def forward(layer: Dense, activation: Activation, H: Rows, A: Rows, F: Rows, rows: int) -> None:
    """A = σ(H + b) and F = A M, for up to a chunk of rows. It leaves σ′ in place of H."""
    for s in range(rows):
        _activate(activation, layer.b, row_of(H, s), row_of(A, s), layer.inputs)
    if rows < _LEAST_ROWS:
        for s in range(rows):
            _forward_one(layer, row_of(A, s), row_of(F, s))
        return
    M = layer.M
    for k in range(0, M.columns, lanes(M.start)):
        f = shifted(F.start, k)
        panel = shifted(M.start, k)
        panel_product(rows, f, F.stride, A.start, A.stride, 1, panel, M.stride, layer.inputs, False)


@inline
def _read_and_step(
    row: Pointer, target: Pointer, k: int, step: Real, force: Vector, dither: Real
) -> Vector:
    weights = load(row, k)
    store(target, k, add_scaled(load(target, k), step, force, dither))
    return weights


@inline
def _backward_part(
    vectors: int, layer: Dense, to: Targets, h: Pointer, values: Pointer, force: Pointer, k: int
) -> None:
    """As ``_forward_part``. It adds M · force to ``layer.scratch``, in the pass that steps M."""
    n = lanes(h)
    e0 = e1 = e2 = e3 = load(force, k)
    if vectors > 1:
        e1, e2, e3 = load(force, k + n), load(force, k + 2 * n), load(force, k + 3 * n)
    for first in range((layer.inputs - 1) // n * n, -1, -n):  # the last rows are still in cache
        rest = _active(layer, values, first) | _active(layer, h, first)
        while rest:
            j, rest = first + trailing_zeros(rest), rest & (rest - 1)
            row, target = row_of(layer.M, j), shifted(to.M, j * layer.M.stride)
            step = to.rate_M * values[j]
            total = e0 * _read_and_step(row, target, k, step, e0, to.dither)
            if vectors > 1:
                total = total + e1 * _read_and_step(row, target, k + n, step, e1, to.dither)
                total = total + e2 * _read_and_step(row, target, k + 2 * n, step, e2, to.dither)
                total = total + e3 * _read_and_step(row, target, k + 3 * n, step, e3, to.dither)
            layer.scratch[j] += lane_sum(total)


@inline
def _backward_one(layer: Dense, to: Targets, h: Pointer, values: Pointer, force: Pointer) -> None:
    n = lanes(h)
    clear(layer.scratch, layer.inputs)
    in_fours = layer.M.columns - layer.M.columns % (4 * n)
    for k in range(0, in_fours, 4 * n):
        _backward_part(4, layer, to, h, values, force, k)
    for k in range(in_fours, layer.M.columns, n):
        _backward_part(1, layer, to, h, values, force, k)
    for j in range(0, layer.inputs, n):
        store(h, j, load(h, j) * load(layer.scratch, j))


@inline
def _backward_many(layer: Dense, to: Targets, H: Rows, A: Rows, E: Rows, rows: int) -> None:
    """For sums, whose rate is 1. In E Mᵀ the vectors run over samples, so M stays as it is."""
    M = layer.M
    inputs = layer.inputs
    n = lanes(M.start)
    for k in range(0, M.columns, n):
        target = shifted(to.M, k)
        panel = shifted(E.start, k)
        panel_product(inputs, target, M.stride, A.start, 1, A.stride, panel, E.stride, rows, True)
    panel = layer.scratch
    product = shifted(panel, CHUNK * max(M.columns, inputs + -inputs % n))
    for first in range(0, rows, n):
        count = min(n, rows - first)
        transpose(panel, n, row_of(E, first), E.stride, count, M.columns)
        panel_product(inputs, product, n, M.start, M.stride, 1, panel, n, M.columns, False)
        transpose(row_of(A, first), A.stride, product, n, inputs, count)
    for s in range(rows):
        h = row_of(H, s)
        backward = row_of(A, s)
        for j in range(inputs):
            h[j] *= backward[j]


@routine
def backward(layer: Dense, to: Targets, H: Rows, A: Rows, E: Rows, rows: int) -> None:
    """After ``forward``, and from E = −∂loss/∂F: put −∂loss/∂H in place of H. A is used up."""
    if rows < _LEAST_ROWS:
        for s in range(rows):
            _backward_one(layer, to, row_of(H, s), row_of(A, s), row_of(E, s))
    else:
        _backward_many(layer, to, H, A, E, rows)
    for s in range(rows):
        h = row_of(H, s)
        for j in range(0, layer.inputs, lanes(h)):
            store(to.b, j, add_scaled(load(to.b, j), to.rate_b, load(h, j), to.dither))


class Workspace(NamedTuple):
    """A head's scratch, cut into a layer's own and some matrices of CHUNK rows.

    Their rows alternate, so that a single sample's lie together.
    """

    columns: int
    stride: int
    start: int  # of the matrices
    size: int


@inline
def workspace(net: PackedNetwork, matrices: int) -> Workspace:
    """Each can hold a row of any of the head's parameters."""
    longest = 0
    for number in range(1, len(net.columns)):
        longest = max(longest, net.columns[number])
    columns = longest + -longest % CHUNK
    stride = matrices * columns | CHUNK  # an odd multiple spreads over the cache's sets
    start = 2 * CHUNK * columns
    return Workspace(columns, stride, start, start + CHUNK * stride)


@inline
def matrix_in(work: Workspace, scratch: Pointer, number: int) -> Rows:
    return Rows(shifted(scratch, work.start + number * work.columns), work.stride, work.columns)
