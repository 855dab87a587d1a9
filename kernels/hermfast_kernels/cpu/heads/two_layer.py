"""The head of a two-layer network: f = scale · a σ(h + b) + c."""

from typing import NamedTuple

from hermfast_kernels.cpu.first_layer.forward import project_group, stage
from hermfast_kernels.cpu.heads.protocol import PredictScratch, Update, add_to_parameter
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
from hermfast_kernels.scalar.losses import is_in_range, negative_gradient, to_negative_gradients
from hermfast_kernels.scalar.training import OF_A, OF_B, OF_C, OF_W
from hermfast_kernels.types import Pointer, Real


@inline
def _activated_units(net: PackedNetwork) -> int:
    """Whole registers, but not whole panels, which would take a few units four times as long."""
    return min(net.width + -net.width % (32 // net.W.itemsize), len(net.W))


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
        units = len(net.W)
        b = parameter(net, OF_B)
        a = parameter(net, OF_A)
        values = update.scratch
        is_relu = is_kind(self.activation, Relu)
        if is_relu:
            total = _relu_sum(h, b, a, units)
        else:
            count = _activated_units(net)
            total = _kept_sum(h, b, a, count, self.activation, values)
            _clear_padding(values, self.activation, net.width, count)
        f = real(self.scale) * total + parameter(net, OF_C)[0]
        if not is_in_range(f, y):
            return False
        force = update.share * negative_gradient(update.loss, f, y)
        signal = force * real(self.scale)
        step_w = real(update.rates[OF_W]) * signal
        step_b = real(update.rates[OF_B]) * signal
        step_a = real(update.rates[OF_A]) * signal
        to_b = update.targets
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
        add_to_parameter(update, net, OF_C, 0, force)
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

    def backpropagate(self, net: PackedNetwork, h: Pointer, y: Real, update: Update) -> bool:
        real = type(y)
        dither = update.dither
        rates = update.rates
        units = len(net.W)
        b = parameter(net, OF_B)
        a = parameter(net, OF_A)
        c = parameter(net, OF_C)
        values = update.scratch
        forces = shifted(values, units)  # f, and then its negative gradients
        for j in range(units):
            values[j], h[j] = activate(self.activation, h[j] + b[j])
        _clear_padding(values, self.activation, net.width, units)
        for k in range(self.outputs):
            forces[k] = real(self.scale) * dot(shifted(a, k * units), values, units) + c[k]
            if not is_in_range(forces[k], y):
                return False
        to_negative_gradients(update.loss, forces, self.outputs, y)
        for k in range(self.outputs):
            add_to_parameter(update, net, OF_C, k, update.share * forces[k])
            forces[k] *= update.share * real(self.scale)
        to_b = update.targets
        to_a = shifted(to_b, units)
        for j in range(0, units, lanes(h)):
            step_a = real(rates[OF_A]) * load(values, j)
            backward = splat(real(0))
            for k in range(self.outputs):
                place = k * units + j
                backward = backward + forces[k] * load(a, place)
                store(to_a, place, add_scaled(load(to_a, place), forces[k], step_a, dither))
            slope = backward * load(h, j)
            store(h, j, real(rates[OF_W]) * slope)
            store(to_b, j, add_scaled(load(to_b, j), real(rates[OF_B]), slope, dither))
        return True
