"""The elementwise parts of a GAN step. The caller does the large products with BLAS."""

import math

from hermfast_kernels.cpu.intrinsics.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.jit import kernel
from hermfast_kernels.scalar.activations import tanh
from hermfast_kernels.scalar.optimisers import Adaptive, Moments, step_constants, take_step
from hermfast_kernels.types import Array

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


@kernel
def biased_tanh(x: Array, bias: Array) -> None:
    """x ← tanh(x + bias), for x (rows, dim)."""
    for i in range(len(x)):
        row = x[i]
        for j in range(len(bias)):
            row[j] = tanh(row[j] + bias[j])[0]


@kernel
def through_tanh(gradient: Array, x: Array, bias_gradient: Array) -> None:
    """Carry a gradient in x = tanh(s) back to s, in place, and sum it over the rows."""
    bias_gradient[:] = 0
    for i in range(len(x)):
        row, values = gradient[i], x[i]
        for j in range(len(row)):
            row[j] -= row[j] * values[j] * values[j]
            bias_gradient[j] += row[j]


@kernel
def judge(hidden: Array, real_rows: int, batch: int, head: Array, head_gradient: Array) -> None:
    """Turn hidden = x Wᵀ, (rows, width), into its gradient, and write the head's.

    The head is b, a and c in one vector, and the logit is a·relu(hidden + b) + c. The loss is the
    cross-entropy summed over rows and divided by ``batch``, with the first ``real_rows`` as real.
    """
    width, real = hidden.shape[1], type(head[0])
    b, a = head[:width], head[width:-1]
    b_gradient, a_gradient = head_gradient[:width], head_gradient[width:-1]
    head_gradient[:] = 0
    for i in range(len(hidden)):
        row, logit = hidden[i], head[-1]
        for j in range(width):
            row[j] = real(0) if row[j] + b[j] <= 0 else row[j] + b[j]
            logit += a[j] * row[j]
        sign = -1.0 if i < real_rows else 1.0
        signal = real(sign / (1 + math.exp(-sign * logit)) / batch)
        head_gradient[-1] += signal
        for j in range(width):
            a_gradient[j] += signal * row[j]
            row[j] = signal * a[j] if row[j] > 0 else real(0)
            b_gradient[j] += row[j]


@kernel
def adam(weights: Array, gradient: Array, moments: Array, lr: float, step: int) -> None:
    """Step number ``step``, from 1, of Kingma and Ba's Adam. ``moments`` is (2, weights)."""
    mode = flush_denormals()  # a dead unit's averages decay through them
    rule = Adaptive(_BETA_1, _BETA_2, _EPSILON, False)
    # The rule expects minus the gradient, so the rate changes its sign instead.
    constants = step_constants(rule, weights[0], -lr, 0.0, step - 1, 0)
    for i in range(len(weights)):
        own = Moments(shifted(address(moments), i), len(weights))
        weights[i] = take_step(rule, constants, weights[i], gradient[i], own)
    restore_denormals(mode)
