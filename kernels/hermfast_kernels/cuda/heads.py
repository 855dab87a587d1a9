"""One sample's path from h = Wx through the second layer and the loss, and back, by a thread block.

A thread owns the units threadIdx + n · blockDim, with their b and a, and thread 0 owns c. So the
sums over units need the only barriers. All threads get the same sums, and take the same branches.
"""

from typing import Any, NamedTuple

import numpy as np

from hermfast_kernels.cuda.intrinsics import load_like, shifted
from hermfast_kernels.cuda.reduce import block_sum
from hermfast_kernels.cuda.runtime import cuda, device
from hermfast_kernels.scalar.activations import Activation, activate
from hermfast_kernels.scalar.dither import rescaled, rescaling
from hermfast_kernels.scalar.losses import is_in_range, to_negative_gradients
from hermfast_kernels.scalar.optimisers import Constants, Moments, StepRule, take_step
from hermfast_kernels.scalar.training import OF_A, OF_B, OF_C
from hermfast_kernels.types import Pointer, Real


class Form(NamedTuple):
    """What a training kernel is compiled for. Of the last two, only the types are used."""

    activation: Activation
    loss: Any
    rule: StepRule
    constants: Constants


class Weights(NamedTuple):
    """Some of one replica's weights, and what the optimiser keeps for them."""

    values: Pointer
    moments: Pointer  # (moments, size)
    sums: Pointer  # the unfinished batch's negative gradients; zero between batches
    size: int


class HeadWeights(NamedTuple):
    """One replica's b, a and c. The flags are constants once compiled."""

    weights: Weights
    width: int
    outputs: int
    scale: Real
    one_output: bool
    in_place: bool  # a batch is one sample, whose step is taken at once
    forces: Pointer  # (outputs,) of scratch: each thread's own if there is one output


class SampleUnits(NamedTuple):
    """A thread's units in one sample: unit n is at n · ``stride``."""

    fields: Pointer  # Wx, then σ′, then the delta, −∂loss/∂(Wx)
    values: Pointer  # scratch for σ
    stride: int
    units: int  # the most that a thread owns
    threads: int


@device
def constants_for(form: Form, step: Pointer, parameter: int) -> Constants:
    """``step`` is one step's part of the table that ``constants.py`` fills."""
    return load_like(shifted(step, parameter * len(form.constants)), form.constants)


@device
def step_weight(form: Form, constants: Constants, weights: Weights, i: int, force: Real) -> None:
    moments = Moments(shifted(weights.moments, i), weights.size)
    weights.values[i] = take_step(form.rule, constants, weights.values[i], force, moments)


@device
def restore_length(column: Pointer, dim: int, width: int, length: float, dither: Real) -> None:
    """Rescale one unit's weights. If their square overflows, they become NaN."""
    square = 0.0
    for k in range(dim):
        weight = np.float64(column[k * width])
        square += weight * weight
    factor = rescaling(square, length, dither)
    for k in range(dim):
        column[k * width] = rescaled(column[k * width], factor, dither)


@device
def _learn(form: Form, constants: Constants, head: HeadWeights, i: int, force: Real) -> None:
    if head.in_place:
        step_weight(form, constants, head.weights, i, force)
    else:
        head.weights.sums[i] += force


@device
def _unit(row: SampleUnits, n: int) -> int:
    return cuda.threadIdx.x + n * row.threads


@device
def _respond(form: Form, head: HeadWeights, row: SampleUnits, y: Real, turn: int) -> bool:
    """Leave σ and σ′ in the row, and f in the forces. Returns False if training has diverged."""
    real = type(y)
    b = head.weights.values
    a = shifted(b, head.width)
    c = shifted(a, head.outputs * head.width)
    for n in range(row.units):
        if _unit(row, n) < head.width:
            field = row.fields[n * row.stride] + b[_unit(row, n)]
            value, slope = activate(form.activation, field)
            row.values[n * row.stride] = value
            row.fields[n * row.stride] = slope
    for k in range(head.outputs):
        total = real(0)
        for n in range(row.units):
            if _unit(row, n) < head.width:
                total += a[k * head.width + _unit(row, n)] * row.values[n * row.stride]
        bias = c[k] if cuda.threadIdx.x == 0 else real(0)
        f = block_sum(head.scale * total + bias, turn * head.outputs + k)
        if not is_in_range(f, y):
            return False
        if head.one_output or cuda.threadIdx.x == 0:
            head.forces[k] = f
    return True


@device
def backpropagate(
    form: Form,
    head: HeadWeights,
    row: SampleUnits,
    y: Real,
    share: Real,
    step: Pointer,
    gain: Real,
    turn: int,
) -> bool:
    """Turn the row's fields into ``gain`` times their deltas, and learn b, a and c from it.

    ``share`` is the row's weight in its batch. ``turn`` must count up from call to call, unless
    there is a barrier between. Returns False if training has diverged.
    """
    # Asked for before the barrier, so that they have arrived when they are needed.
    of_b = constants_for(form, step, OF_B)
    of_a = constants_for(form, step, OF_A)
    of_c = constants_for(form, step, OF_C)
    if not _respond(form, head, row, y, turn):
        return False
    if head.one_output or cuda.threadIdx.x == 0:
        to_negative_gradients(form.loss, head.forces, head.outputs, y)
    if not head.one_output:
        cuda.syncthreads()
    for n in range(row.units):
        j = _unit(row, n)
        if j < head.width:
            backward = type(y)(0)
            for k in range(head.outputs):
                signal = head.forces[k] * (share * head.scale)
                place = (1 + k) * head.width + j
                backward += signal * head.weights.values[place]
                _learn(form, of_a, head, place, signal * row.values[n * row.stride])
            backward *= row.fields[n * row.stride]
            _learn(form, of_b, head, j, backward)
            row.fields[n * row.stride] = gain * backward
    if cuda.threadIdx.x == 0:
        for k in range(head.outputs):
            _learn(form, of_c, head, (1 + head.outputs) * head.width + k, share * head.forces[k])
    return True


@device
def _step_summed(form: Form, constants: Constants, weights: Weights, i: int) -> None:
    step_weight(form, constants, weights, i, weights.sums[i])
    weights.sums[i] = 0


@device
def end_batch(form: Form, head: HeadWeights, step: Pointer) -> None:
    """Step b, a and c along their summed negative gradients."""
    if head.in_place:
        return
    j = cuda.threadIdx.x
    while j < head.width:
        _step_summed(form, constants_for(form, step, OF_B), head.weights, j)
        for k in range(head.outputs):
            place = (1 + k) * head.width + j
            _step_summed(form, constants_for(form, step, OF_A), head.weights, place)
        j += cuda.blockDim.x
    if cuda.threadIdx.x == 0:
        for k in range(head.outputs):
            place = (1 + head.outputs) * head.width + k
            _step_summed(form, constants_for(form, step, OF_C), head.weights, place)
