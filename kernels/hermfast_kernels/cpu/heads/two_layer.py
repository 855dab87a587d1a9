"""One sample's way from h = Wx through the second layer and the loss, and back."""

from typing import Any, NamedTuple

from hermfast_kernels.cpu.heads.predict import Network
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
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.jit import inline, is_kind, method, reduction
from hermfast_kernels.scalar.activations import Activation, Relu, activate
from hermfast_kernels.scalar.dither import add_scaled, dither_at
from hermfast_kernels.scalar.losses import Loss, descent, is_in_range, to_descents
from hermfast_kernels.scalar.training import OF_A, OF_B, OF_C, OF_W
from hermfast_kernels.types import Array, Pointer, Rates, Real


class Targets(NamedTuple):
    """Where the steps of b, a and c are added: to themselves, or to a batch's sums."""

    b: Pointer
    a: Pointer
    c: Pointer
    dither: Real  # a sum needs none, but to tell it from a weight would cost more


@inline
def targets_in(sums: Pointer, net: Network) -> Targets:
    """In a vector that holds a batch's sums for b, a and c, one after another."""
    a = shifted(sums, net.b.size)
    return Targets(sums, a, shifted(a, net.a.size), dither_at(0, sums[0]))


@method
def backpropagate(
    head: Any, net: Network, h: Pointer, y: Real, share: Real, rates: Rates, targets: Targets
) -> bool:
    """Turn h into the row D for which W's step is D xᵀ, and add the other steps to ``targets``.

    ``share`` is the row's weight in its batch. Returns False if training has diverged.
    """
    return head.backpropagate(net, h, y, share, rates, targets)


@inline
def _activated_units(net: Network) -> int:
    """Whole registers, but not whole panels, which would take a few units four times as long."""
    return min(net.width + -net.width % (32 // net.b.itemsize), len(net.b))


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


class OneOutput(NamedTuple):
    loss: Loss
    values: Array  # (units,): the sample's activations

    def backpropagate(
        self, net: Network, h: Pointer, y: Real, share: Real, rates: Rates, targets: Targets
    ) -> bool:
        real = type(y)
        dither = targets.dither
        units = len(net.b)
        b, a = address(net.b), address(net.a)
        values = address(self.values)
        is_relu = is_kind(net.activation, Relu)
        if is_relu:
            total = _relu_sum(h, b, a, units)
        else:
            count = _activated_units(net)
            total = _kept_sum(h, b, a, count, net.activation, values)
            _clear_padding(values, net.activation, net.width, count)
        f = real(net.scale) * total + net.c[0]
        if not is_in_range(f, y):
            return False
        force = share * descent(self.loss, f, y)
        signal = force * real(net.scale)
        step_w = real(rates[OF_W]) * signal
        step_b = real(rates[OF_B]) * signal
        step_a = real(rates[OF_A]) * signal
        for j in range(0, units, lanes(h)):
            if is_relu:
                field = load(h, j) + load(b, j)
                slope = where_positive(field, load(a, j))
                value = where_positive(field, field)
            else:
                slope = load(h, j)
                value = load(values, j)
            store(h, j, step_w * slope)
            store(targets.b, j, add_scaled(load(targets.b, j), step_b, slope, dither))
            store(targets.a, j, add_scaled(load(targets.a, j), step_a, value, dither))
        targets.c[0] = add_scaled(targets.c[0], real(rates[OF_C]), force, dither)
        return True


class SeveralOutputs(NamedTuple):
    loss: Loss
    values: Array  # (units,): the sample's activations
    forces: Array  # (outputs,): f, and then its descents

    def backpropagate(
        self, net: Network, h: Pointer, y: Real, share: Real, rates: Rates, targets: Targets
    ) -> bool:
        real = type(y)
        dither = targets.dither
        outputs, units = net.a.shape
        b, a = address(net.b), address(net.a)
        values = address(self.values)
        forces = address(self.forces)
        for j in range(units):
            values[j], h[j] = activate(net.activation, h[j] + b[j])
        _clear_padding(values, net.activation, net.width, units)
        for k in range(outputs):
            forces[k] = real(net.scale) * dot(shifted(a, k * units), values, units) + net.c[k]
            if not is_in_range(forces[k], y):
                return False
        to_descents(self.loss, forces, outputs, y)
        for k in range(outputs):
            targets.c[k] = add_scaled(targets.c[k], real(rates[OF_C]), share * forces[k], dither)
            forces[k] *= share * real(net.scale)
        for j in range(0, units, lanes(h)):
            step_a = real(rates[OF_A]) * load(values, j)
            backward = splat(real(0))
            for k in range(outputs):
                place = k * units + j
                backward = backward + forces[k] * load(a, place)
                store(
                    targets.a, place, add_scaled(load(targets.a, place), forces[k], step_a, dither)
                )
            slope = backward * load(h, j)
            store(h, j, real(rates[OF_W]) * slope)
            store(targets.b, j, add_scaled(load(targets.b, j), real(rates[OF_B]), slope, dither))
        return True


def head_for(net: Network, loss: Loss) -> OneOutput | SeveralOutputs:
    outputs, units = net.a.shape
    values = aligned_zeros((units,), net.a.dtype)
    if outputs == 1:
        return OneOutput(loss, values)
    return SeveralOutputs(loss, values, aligned_zeros((outputs,), net.a.dtype))
