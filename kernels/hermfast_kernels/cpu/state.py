"""What an optimiser remembers, and its step on whole vectors of weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.intrinsics.lanewise import first_lanes
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes, load, splat, store
from hermfast_kernels.cpu.intrinsics.vectors import clear
from hermfast_kernels.cpu.matmul import aligned_copy, aligned_zeros
from hermfast_kernels.cpu.packed import PackedNetwork, row_stride, unpack_network
from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.dither import dither_at
from hermfast_kernels.scalar.optimisers import (
    Constants,
    StepRule,
    keeps_zeros,
    step_constants,
    take_step,
)
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array, Pointer, Rates, Real, Shape, Vector


class State(NamedTuple):
    """All but the weights that one step hands to the next."""

    step: Array  # (1,) int64: how many have been taken
    matrix_moments: Array  # (moments, *W.shape)
    head_moments: Array  # (moments, len(weights))
    lengths: Array  # (width,) float64: of W's rows if they are spherical, and else (0,)
    total: Array  # (1,) float64: the sum of the gradients' norm² if they are rescaled, else (0,)


def fresh_state(net: PackedNetwork, training: Training) -> State:
    moments = training.rule.moment_count()
    rows = net.W[: net.width if training.spherical else 0]
    return State(
        np.zeros(1, np.int64),
        aligned_zeros((moments, *net.W.shape), net.W.dtype),
        aligned_zeros((moments, len(net.weights)), net.W.dtype),
        np.linalg.norm(rows.astype(float), axis=1),
        np.zeros(0 if training.rescaling is None else 1),
    )


def copy_state(state: State) -> State:
    return State._make(map(aligned_copy, state))


def unpack_moments(state: State, net: PackedNetwork, shapes: Sequence[Shape]) -> list[list[Array]]:
    """For each moment, views as from ``unpack_network``."""
    pairs = zip(state.matrix_moments, state.head_moments, strict=True)
    return [unpack_network(net._replace(W=W, weights=weights), shapes) for W, weights in pairs]


@inline
def constants_of(
    training: Training, parameter: int, rates: Rates, step: int, like: Real
) -> Constants:
    rate = rates[parameter]
    return step_constants(
        training.rule, like, rate, training.decays[parameter], step, training.steps_before
    )


@inline
def dither_of(training: Training, step: int, like: Real) -> Real:
    return dither_at(training.steps_before + step, like)


class VectorMoments(NamedTuple):
    """Where the moments of a vector of weights are."""

    first: Pointer
    stride: int

    def moment(self, number: int) -> Vector:
        return load(self.first, number * self.stride)

    def set_moment(self, number: int, value: Vector) -> None:
        store(self.first, number * self.stride, value)


@inline
def moments_at(moments: Array, offset: int) -> VectorMoments:
    return VectorMoments(shifted(address(moments), offset), moments.strides[0] // moments.itemsize)


@inline
def step_vector(
    rule: StepRule, constants: Constants, weights: Pointer, moments: VectorMoments,
    offset: int, end: int, negative_gradient: Vector,
) -> Vector:  # fmt: skip
    """Step the vector of weights at ``offset``, and return it. Padding starts at ``end``."""
    own_moments = VectorMoments(shifted(moments.first, offset), moments.stride)
    weight = take_step(rule, constants, load(weights, offset), negative_gradient, own_moments)
    if not keeps_zeros(rule) and end - offset < lanes(weights):
        weight = first_lanes(weight, end - offset)
    store(weights, offset, weight)
    return weight


@inline
def apply_steps(
    rule: StepRule, constants: Constants, weights: Pointer, moments: VectorMoments,
    summed: Pointer, count: int,
) -> None:  # fmt: skip
    """Step a padded row of ``count`` weights along their sums, and clear those."""
    zero = splat(type(summed[0])(0))
    for i in range(0, count, lanes(summed)):
        step_vector(rule, constants, weights, moments, i, count, load(summed, i))
        store(summed, i, zero)


@inline
def step_head(
    net: PackedNetwork, state: State, training: Training, rates: Rates, sums: Pointer
) -> None:
    """End a batch: step each parameter of the head, and clear the sums."""
    for number in range(OF_W + 1, len(rates)):
        if training.rates[number] == 0:
            clear(shifted(sums, net.ends[number - 1]), net.ends[number] - net.ends[number - 1])
        else:
            constants = constants_of(training, number, rates, state.step[0], sums[0])
            count = net.columns[number]
            for start in range(net.ends[number - 1], net.ends[number], row_stride(net, count)):
                weights = shifted(address(net.weights), start)
                moments = moments_at(state.head_moments, start)
                apply_steps(training.rule, constants, weights, moments, shifted(sums, start), count)
