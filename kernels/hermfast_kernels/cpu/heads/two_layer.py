"""The head of a two-layer network: f = scale · a σ(h + b) + c.

It takes b, a and c to be the last three parameters, and so also ends a deeper network.
"""

from typing import Any, NamedTuple

from hermfast_kernels.cpu.first_layer.forward import project_group, stage
from hermfast_kernels.cpu.heads.protocol import (
    PredictScratch,
    Update,
    add_to_parameter,
    target_of,
    to_forces,
)
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    at_least,
    lane_sum,
    lanes,
    load,
    splat,
    store,
    where_positive,
)
from hermfast_kernels.cpu.intrinsics.vectors import dot
from hermfast_kernels.cpu.packed import PackedNetwork, parameter
from hermfast_kernels.jit import inline, is_kind, reduction, routine
from hermfast_kernels.scalar.activations import Activation, Relu, activate, is_often_flat
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.dither import add_scaled
from hermfast_kernels.scalar.losses import is_in_range, negative_gradient
from hermfast_kernels.scalar.training import OF_A, OF_B, OF_C, OF_W
from hermfast_kernels.types import Label, Pointer, Real


@inline
def _numbers(net: PackedNetwork) -> tuple[int, int, int]:
    """Those of b, a and c."""
    count = len(net.ends)
    return count - 3, count - 2, count - 1


@inline
def _units(net: PackedNetwork) -> tuple[int, int]:
    """How many it reads: without the padding, and with it."""
    of_b = _numbers(net)[0]
    return net.columns[of_b], net.ends[of_b] - net.ends[of_b - 1]


@inline
def _clear_padding(values: Pointer, activation: Activation, width: int, units: int) -> None:
    """Or a unit that only pads the network would learn its a, where σ(0) ≠ 0."""
    zero = type(values[0])(0)
    if activate(activation, zero)[0] != zero:
        for j in range(width, units):
            values[j] = zero


@inline
def _relu_sum(h: Pointer, b: Pointer, a: Pointer, units: int) -> Real:
    """a·σ(h + b). It keeps nothing, since ReLU is cheaper to work out again than to store."""
    n = lanes(h)
    zero = even = odd = splat(type(h[0])(0))
    j = 0
    while j + n < units:
        even = even + load(a, j) * at_least(load(h, j) + load(b, j), zero)
        odd = odd + load(a, j + n) * at_least(load(h, j + n) + load(b, j + n), zero)
        j += 2 * n
    if j < units:
        even = even + load(a, j) * at_least(load(h, j) + load(b, j), zero)
    return lane_sum(even + odd)


@reduction
def _kept_sum(
    h: Pointer, b: Pointer, a: Pointer, units: int, activation: Activation, values: Pointer
) -> Real:
    """a·σ(h + b). It leaves σ in ``values``, and a σ′ in place of h."""
    total = type(h[0])(0)
    for j in range(units):
        value, slope = activate(activation, h[j] + b[j])
        weight = a[j]
        values[j] = value
        h[j] = weight * slope
        total += weight * value
    return total


@routine
def _add_units(
    totals: Pointer, group: Pointer, net: PackedNetwork, outputs: int, first: int, count: int
) -> None:
    """totals[k, s] += Σ_j a[k, j] σ(group[j, s] + b[j]), for ``count`` units from ``first``."""
    units = len(net.W)
    b = shifted(parameter(net, OF_B), first)
    zero = splat(type(group[0])(0))
    is_relu = is_kind(net.head.activation, Relu)  # cheap enough to apply on the way
    if not is_relu:
        for j in range(count):
            for i in range(j * CHUNK, (j + 1) * CHUNK, lanes(group)):
                store(group, i, load(group, i) + b[j])
        for i in range(count * CHUNK):
            group[i] = activate(net.head.activation, group[i])[0]
    for k in range(outputs):
        a = shifted(parameter(net, OF_A), k * units + first)
        total = shifted(totals, k * CHUNK)
        for s in range(0, CHUNK, lanes(group)):
            part = other = zero
            for j in range(count):
                value = load(group, j * CHUNK + s)
                value = at_least(value + b[j], zero) if is_relu else value
                part, other = other, part + a[j] * value  # two chains hide the latency
            store(total, s, load(total, s) + (part + other))


@inline
def _predict_chunk(
    net: PackedNetwork, x: Pointer, rows: int, f: Pointer, work: PredictScratch
) -> None:
    """f is a sum over units, so their fields need not be kept. No row's bits depend on another."""
    forward = work.forward
    outputs = work.outputs
    totals = address(work.hidden)
    real = type(totals[0])
    stage(forward, address(forward.samples), x, net.dim, rows)
    for i in range(outputs * CHUNK):
        totals[i] = real(0)
    for j in range(0, net.width, len(forward.group)):
        count = min(len(forward.group), net.width - j)
        project_group(net.W, forward, j, count, net.dim, rows)
        _add_units(totals, address(forward.group), net, outputs, j, count)
    c = parameter(net, OF_C)
    for k in range(outputs):
        for s in range(rows):
            f[s * outputs + k] = real(net.head.scale) * totals[k * CHUNK + s] + c[k]


@inline
def read_out(
    head: Any, net: PackedNetwork, h: Pointer, values: Pointer, f: Pointer, outputs: int
) -> None:
    """f for one sample. It leaves σ in ``values``, and σ′ in place of h."""
    width, units = _units(net)
    of_b, of_a, of_c = _numbers(net)
    b = parameter(net, of_b)
    for j in range(units):
        values[j], h[j] = activate(head.activation, h[j] + b[j])
    _clear_padding(values, head.activation, width, units)
    for k in range(outputs):
        total = dot(shifted(parameter(net, of_a), k * units), values, units)
        f[k] = type(total)(head.scale) * total + parameter(net, of_c)[k]


class OneOutput(NamedTuple):
    activation: Activation
    scale: float

    def is_sparse(self) -> bool | None:
        return is_often_flat(self.activation)

    def predict_chunk(
        self, net: PackedNetwork, x: Pointer, rows: int, f: Pointer, work: PredictScratch
    ) -> None:
        _predict_chunk(net, x, rows, f, work)

    def backpropagate(self, net: PackedNetwork, h: Pointer, y: Real, update: Update) -> bool:
        real = type(y)
        dither = update.dither
        width, units = _units(net)
        of_b, of_a, of_c = _numbers(net)
        b = parameter(net, of_b)
        a = parameter(net, of_a)
        values = update.scratch
        is_relu = is_kind(self.activation, Relu)
        if is_relu:
            total = _relu_sum(h, b, a, units)
        else:
            # Whole registers: a whole panel would take a few units four times as long.
            count = min(width + -width % (32 // net.W.itemsize), units)
            total = _kept_sum(h, b, a, count, self.activation, values)
            _clear_padding(values, self.activation, width, count)
        f = real(self.scale) * total + parameter(net, of_c)[0]
        if not is_in_range(f, y):
            return False
        force = update.share * negative_gradient(update.loss, f, y)
        signal = force * real(self.scale)
        step_w = real(update.rates[OF_W]) * signal
        step_b = real(update.rates[of_b]) * signal
        step_a = real(update.rates[of_a]) * signal
        to_b = target_of(update, net, of_b)
        to_a = shifted(to_b, units)
        for j in range(0, units, lanes(h)):
            if is_relu:
                field = load(h, j) + load(b, j)
                slope = where_positive(field, load(a, j))
                value = where_positive(field, field)
            else:
                slope = load(h, j)
                value = load(values, j)
            store(h, j, step_w * slope)
            store(to_b, j, add_scaled(load(to_b, j), step_b, slope, dither))
            store(to_a, j, add_scaled(load(to_a, j), step_a, value, dither))
        add_to_parameter(update, net, of_c, 0, force)
        return True


class SeveralOutputs(NamedTuple):
    activation: Activation
    scale: float
    outputs: int

    def is_sparse(self) -> bool | None:
        return is_often_flat(self.activation)

    def predict_chunk(
        self, net: PackedNetwork, x: Pointer, rows: int, f: Pointer, work: PredictScratch
    ) -> None:
        _predict_chunk(net, x, rows, f, work)

    def backpropagate(self, net: PackedNetwork, h: Pointer, y: Label, update: Update) -> bool:
        real = type(update.share)
        dither = update.dither
        rates = update.rates
        units = _units(net)[1]
        of_b, of_a, of_c = _numbers(net)
        a = parameter(net, of_a)
        values = update.scratch
        forces = shifted(values, units)  # f, and then its negative gradients
        read_out(self, net, h, values, forces, self.outputs)
        if not to_forces(update, forces, self.outputs, y):
            return False
        for k in range(self.outputs):
            add_to_parameter(update, net, of_c, k, forces[k])
            forces[k] *= real(self.scale)
        to_b = target_of(update, net, of_b)
        to_a = shifted(to_b, units)
        for j in range(0, units, lanes(h)):
            step_a = real(rates[of_a]) * load(values, j)
            backward = splat(real(0))
            for k in range(self.outputs):
                place = k * units + j
                backward = backward + forces[k] * load(a, place)
                store(to_a, place, add_scaled(load(to_a, place), forces[k], step_a, dither))
            slope = backward * load(h, j)
            store(h, j, real(rates[OF_W]) * slope)
            store(to_b, j, add_scaled(load(to_b, j), real(rates[of_b]), slope, dither))
        return True
