"""Steps that reach W one at a time: for Adam, spherical rows, and batches too long to look past."""

from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.first_layer.forward import one_share, project
from hermfast_kernels.cpu.first_layer.rounds import Round, SgdCall, add_outer_products, coming_rows
from hermfast_kernels.cpu.first_layer.walk import Block, block_for, span_of
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    copy,
    lane_sum,
    lanes,
    load,
    load_doubles,
    panel_width,
    splat,
    store,
)
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.cpu.packed import PackedNetwork, row_stride
from hermfast_kernels.cpu.rates import rates_at
from hermfast_kernels.cpu.state import State, apply_steps, constants_of, moments_at, step_vector
from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.dither import rescaled, rescaling
from hermfast_kernels.scalar.elementary import is_single
from hermfast_kernels.scalar.optimisers import Constants, dither_in
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array, Pointer, Real, Span

_DOUBLE_LANES = panel_width(np.float64)
_SLAB_UNITS = 64
_SLAB_BYTES = 1 << 18


@inline
def _restore_length(row: Pointer, size: int, length: float, constants: Constants) -> None:
    low = high = splat(0.0)
    for k in range(0, size, lanes(row)):
        weights = load_doubles(row, k)
        low = low + weights * weights
        if is_single(row[0]):  # whose vectors hold twice as many
            weights = load_doubles(row, k + _DOUBLE_LANES)
            high = high + weights * weights
    factor = rescaling(lane_sum(low + high), length, row[0])
    for k in range(0, size, lanes(row)):
        store(row, k, rescaled(load(row, k), factor, dither_in(constants)))


@inline
def _projection(row: Pointer, x: Pointer, size: int) -> Real:
    """Summed just as ``EachSample`` does, so that it does not matter where a call starts."""
    total = splat(type(row[0])(0))
    for k in range(0, size, lanes(row)):
        total = total + load(row, k) * load(x, k)
    return lane_sum(total)


@inline
def _walked_constants(call: SgdCall, round: Round) -> Constants:
    """Those of W, for the step that the last walk took."""
    rates = rates_at(call.training.rates, call.factors, (round.row - 1) // call.training.batch_size)
    return constants_of(call.training, OF_W, rates, call.state.step[0] - 1, call.net.W[0, 0])


class EachSample(NamedTuple):
    """For batches of one. Each row of W takes its step and projects the next sample at once."""

    block: Block

    @classmethod
    def of(cls, net: PackedNetwork, training: Training, shares: int) -> "EachSample":
        return cls(block_for(net, 1, shares))

    def pass_over(self, call: SgdCall, round: Round, share: int) -> None:
        training = call.training
        W = address(call.net.W)
        stride = call.net.W.shape[1]
        dim = call.x.shape[1]
        size = dim + -dim % lanes(W)
        h = address(self.block.hidden)
        samples = address(self.block.forward.samples[share])
        walked = shifted(samples, (1 - round.row % 2) * stride)
        coming = shifted(samples, round.row % 2 * stride)
        copy(coming, coming_rows(call, round), dim * round.coming)
        first, last = span_of(self.block, share)
        if not round.walked:
            for j in range(first, last):
                h[j] = _projection(shifted(W, j * stride), coming, size)
            return
        constants = _walked_constants(call, round)
        for j in range(first, last):
            row = shifted(W, j * stride)
            moments = moments_at(call.state.matrix_moments, j * stride)
            d = h[j]
            total = splat(type(d)(0))
            for k in range(0, size, lanes(W)):
                force = d * load(walked, k)
                weights = step_vector(training.rule, constants, row, moments, k, dim, force)
                total = total + weights * load(coming, k)
            h[j] = lane_sum(total)
            if training.spherical:
                _restore_length(row, size, call.state.lengths[j], constants)
                h[j] = _projection(row, coming, size)

    def before_walk(self, call: SgdCall, round: Round) -> bool:
        return False


class EachBatch(NamedTuple):
    """A batch's negative gradient is summed for a slab of W's rows, which then take their step."""

    block: Block
    slabs: Array  # for each share, few enough rows to stay in cache and enough to repay reading X

    @classmethod
    def of(cls, net: PackedNetwork, training: Training, shares: int) -> "EachBatch":
        units, stride = net.W.shape
        fitting = _SLAB_BYTES // net.W.strides[0] // (1 + 2 * training.rule.moment_count())
        rows = min(units, max(_SLAB_UNITS, fitting // _SLAB_UNITS * _SLAB_UNITS))
        slabs = aligned_zeros((shares, rows, stride), net.W.dtype)
        return cls(block_for(net, training.batch_size, shares), slabs)

    def pass_over(self, call: SgdCall, round: Round, share: int) -> None:
        if round.walked:
            _step_slabs(self, call, round, share)
        span = span_of(self.block, share)
        work = one_share(self.block.forward, share)
        x = coming_rows(call, round)
        project(self.block.hidden, call.net.W, span, work, x, call.x.shape[1], round.coming)

    def before_walk(self, call: SgdCall, round: Round) -> bool:
        return False


@inline
def _step_slabs(strategy: EachBatch, call: SgdCall, round: Round, share: int) -> None:
    slab_rows = strategy.slabs.shape[1]
    slab = address(strategy.slabs[share])
    samples = strategy.block.forward.samples[share]
    constants = _walked_constants(call, round)
    start, end = span_of(strategy.block, share)
    for first in range(start, end, slab_rows):
        last = min(first + slab_rows, end)
        add_outer_products(slab, (first, last), samples, strategy.block, call, round, share)
        step_rows(call.net, call.state, call.training, constants, (first, last), slab)


@inline
def step_rows(
    net: PackedNetwork, state: State, training: Training, constants: Constants, span: Span,
    sums: Pointer,
) -> None:  # fmt: skip
    """Step these rows of W along ``sums``, which start with the first of them, and clear those."""
    stride = net.W.shape[1]
    first, last = span
    for j in range(first, last):
        weights = shifted(address(net.W), j * stride)
        moments = moments_at(state.matrix_moments, j * stride)
        summed = shifted(sums, (j - first) * stride)
        apply_steps(training.rule, constants, weights, moments, summed, net.dim)
        if training.spherical:
            _restore_length(weights, row_stride(net, net.dim), state.lengths[j], constants)
