"""Batch-1 SGD for two-layer networks of a few units, whose W stays in L1.

Look-ahead blocks would cost more than they save, so each step is taken directly, in one pass over
W that applies the previous sample's update and projects the next sample.
"""

from typing import NamedTuple

from hermfast_kernels.cpu.intrinsics.pointers import address, on_stack, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    copy,
    lane_sum,
    lanes,
    load,
    splat,
    store,
    wide_loop,
)
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.cpu.packed import PackedNetwork, parameter
from hermfast_kernels.cpu.rates import rates_at
from hermfast_kernels.cpu.state import State, dither_of
from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.activations import Activation, activate
from hermfast_kernels.scalar.dither import add_scaled
from hermfast_kernels.scalar.losses import Loss, is_in_range, negative_gradient
from hermfast_kernels.scalar.training import OF_A, OF_B, OF_C, OF_W, Training
from hermfast_kernels.types import Array, Pointer, Rates, Real

MAX_WIDTH = 8

Steps = tuple[Real, Real, Real]  # of W, b and a


@inline
def _pass(w: Pointer, size: int, d: Real, old: Pointer, new: Pointer, dither: Real) -> Real:
    """w += d old, and then w · new. Several units at once would not fit in AVX2's registers."""
    total = splat(type(d)(0))
    k = 0
    while k < size:
        weights = add_scaled(load(w, k), d, load(old, k), dither)
        store(w, k, weights)
        total = total + weights * load(new, k)
        k += lanes(w)
    return lane_sum(total)


@inline
def _activate(
    j: int, activation: Activation, h: Pointer, b: Pointer, values: Pointer, slopes: Pointer
) -> None:
    values[j], slopes[j] = activate(activation, h[j] + b[j])


# ``lockstep.py`` shares the next four, and must get the same bits from them. So no sum in them
# has two products, of which the compiler might fuse either.


@inline
def activate_units(
    count: int, activation: Activation, h: Pointer, b: Pointer, values: Pointer, slopes: Pointer
) -> None:
    wide_loop(MAX_WIDTH, _activate, count + -count % MAX_WIDTH, (activation, h, b, values, slopes))


@inline
def output(a: Pointer, values: Pointer, stride: int, scale: Real, c: Real) -> Real:
    """f, from MAX_WIDTH units that lie ``stride`` apart."""
    left = _two_units(a, values, 0, stride) + _two_units(a, values, 2, stride)
    right = _two_units(a, values, 1, stride) + _two_units(a, values, 3, stride)
    return scale * (left + right) + c


@inline
def step_sizes(force: Real, scale: Real, c: Real, rates: Rates, dither: Real) -> tuple[Steps, Real]:
    """What multiplies the steps of W, b and a; and the next c."""
    real = type(force)
    signal = force * scale
    steps = real(rates[OF_W]) * signal, real(rates[OF_B]) * signal, real(rates[OF_A]) * signal
    return steps, add_scaled(c, real(rates[OF_C]), force, dither)


@inline
def step_unit(
    b: Real, a: Real, value: Real, slope: Real, steps: Steps, dither: Real
) -> tuple[Real, Real, Real]:
    """The d for which the step of a unit's w is d x; and its next b and a."""
    backward = a * slope
    next_b = add_scaled(b, steps[OF_B], backward, dither)
    next_a = add_scaled(a, steps[OF_A], value, dither)
    return steps[OF_W] * backward, next_b, next_a


@inline
def _two_units(a: Pointer, values: Pointer, j: int, stride: int) -> Real:
    first, second = j * stride, (j + 4) * stride
    return (type(a[0])(0) + a[first] * values[first]) + a[second] * values[second]


@inline
def _descend(
    j: int, width: int, d: Pointer, b: Pointer, a: Pointer, values: Pointer, slopes: Pointer,
    steps: Steps, dither: Real,
) -> None:  # fmt: skip
    d[j], b[j], stepped = step_unit(b[j], a[j], values[j], slopes[j], steps, dither)
    a[j] = stepped if j < width else type(stepped)(0)  # since σ(0) need not be 0


@inline
def _step(
    h: Pointer, d: Pointer, b: Pointer, a: Pointer, c: Pointer, activation: Activation,
    scale: Real, width: int, loss: Loss, label: Real, rates: Rates, dither: Real,
) -> bool:  # fmt: skip
    """Step b, a and c, and leave W's step in d. False if training has diverged."""
    values = on_stack(h, MAX_WIDTH)
    slopes = on_stack(h, MAX_WIDTH)
    count = width + -width % MAX_WIDTH  # a constant would be unrolled, and then not vectorised
    activate_units(count, activation, h, b, values, slopes)
    f = output(a, values, 1, scale, c[0])
    if not is_in_range(f, label):
        return False
    steps, c[0] = step_sizes(negative_gradient(loss, f, label), scale, c[0], rates, dither)
    wide_loop(MAX_WIDTH, _descend, count, (width, d, b, a, values, slopes, steps, dither))
    return True


class Narrow(NamedTuple):
    """For plain SGD with one output. The rounding does not depend on where a call starts."""

    samples: Array  # (2, padded dim)

    @classmethod
    def of(cls, net: PackedNetwork, training: Training) -> "Narrow":
        return cls(aligned_zeros((2, net.W.shape[1]), net.W.dtype))

    def take_steps(
        self,
        net: PackedNetwork,
        state: State,
        x: Array,
        y: Array,
        training: Training,
        factors: Array,
    ) -> int:
        rows, dim = x.shape
        stride = net.W.shape[1]
        width = net.width
        W = address(net.W)
        old = address(self.samples)
        new = shifted(old, stride)
        size = dim + -dim % lanes(W)
        real = type(W[0])
        # Local copies, which the compiler knows are apart from everything else.
        h, d = on_stack(W, MAX_WIDTH), on_stack(W, MAX_WIDTH)
        b, a, c = on_stack(W, MAX_WIDTH), on_stack(W, MAX_WIDTH), on_stack(W, 1)
        own_b, own_a, own_c = parameter(net, OF_B), parameter(net, OF_A), parameter(net, OF_C)
        for j in range(MAX_WIDTH):
            h[j] = d[j] = real(0)
            b[j], a[j] = (own_b[j], own_a[j]) if j < width else (real(0), real(0))
        for k in range(size):
            old[k] = real(0)
        c[0] = own_c[0]
        scale = real(net.head.scale)
        activation = net.head.activation
        loss = training.loss
        done = 0
        dither = dither_of(training, state.step[0], scale)  # any will do, for a step of zero
        copy(new, address(x), dim if rows else 0)
        while True:
            for j in range(width):
                h[j] = _pass(shifted(W, j * stride), size, d[j], old, new, dither)
            old, new = new, old
            if done == rows:
                break
            if done + 1 < rows:  # early, so that the copy overlaps the step's chain of waits
                copy(new, shifted(address(x), (done + 1) * dim), dim)
            rates = rates_at(training.rates, factors, done)
            dither = dither_of(training, state.step[0] + done, scale)
            if not _step(h, d, b, a, c, activation, scale, width, loss, y[done], rates, dither):
                break
            done += 1
        for j in range(width):
            own_b[j], own_a[j] = b[j], a[j]
        own_c[0] = c[0]
        state.step[0] += done
        return done
