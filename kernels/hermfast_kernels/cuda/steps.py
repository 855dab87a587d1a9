"""Stepping all weights of a stack along their summed gradients, for ``wide.py``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hermfast_kernels.cuda.constants import PARAMETERS, step_of
from hermfast_kernels.cuda.heads import Form, Weights, constants_for, restore_length, step_weight
from hermfast_kernels.cuda.intrinsics import shifted
from hermfast_kernels.cuda.network import NetworkStack
from hermfast_kernels.cuda.reduce import block_sum
from hermfast_kernels.cuda.runtime import (
    MAX_BLOCKS,
    THREADS,
    Doubles,
    Fixed,
    Int,
    Ints,
    Kernel,
    Kind,
    Reals,
    cuda,
    device,
    xp,
)
from hermfast_kernels.cuda.state import State, Strategy
from hermfast_kernels.scalar.dither import add_step
from hermfast_kernels.scalar.optimisers import dither_in, moment_count
from hermfast_kernels.scalar.training import OF_B, OF_W, factor
from hermfast_kernels.types import Array, Pointer, Real


@device
def _summed(sums: Pointer, shape: tuple[int, ...], r: int, i: int) -> tuple[Real, int]:
    """Entry i of ``sums``, (replicas, parts, size), over its parts; and whose it is.

    That is ``first``, and from the places ``second`` and ``third`` on, the next.
    """
    _, _, parts, size, first, second, third = shape
    total = sums[r * parts * size + i]
    for part in range(1, parts):
        total += sums[(r * parts + part) * size + i]
    return total, first + (1 if i >= second else 0) + (1 if i >= third else 0)


@Kernel
def sum_squares(squares: Doubles, sums: Reals, rates: Doubles, shape: Kind) -> None:
    """Of the trained parameters' gradients, into ``squares``, (replicas, pieces)."""
    replicas, pieces, _, size, _, _, _ = shape
    item = cuda.blockIdx.x
    while item < replicas * pieces:
        r, piece = divmod(item, pieces)
        square = 0.0
        i = piece * cuda.blockDim.x + cuda.threadIdx.x
        while i < size:
            value, parameter = _summed(sums, shape, r, i)
            if rates[r * PARAMETERS + parameter] != 0:
                square += np.float64(value) * np.float64(value)
            i += pieces * cuda.blockDim.x
        square = block_sum(square, item // cuda.gridDim.x)
        if cuda.threadIdx.x == 0:
            squares[item] = square
        item += cuda.gridDim.x


@Kernel
def find_factors(
    factors: Doubles, totals: Doubles, squares: Doubles, stops: Ints, origin: Ints, replicas: Int,
    pieces: Int, parts: Int, row: Int, rescaling: Kind,
) -> None:  # fmt: skip
    """As on the CPU. ``squares`` is (2, replicas, pieces): those of W, and of the head."""
    r = cuda.blockIdx.x
    while r < replicas:
        square = 0.0
        i = cuda.threadIdx.x
        while i < pieces:
            square += squares[r * pieces + i] + squares[(replicas + r) * pieces + i]
            i += cuda.blockDim.x
        square = block_sum(square, r // cuda.gridDim.x)
        if cuda.threadIdx.x == 0:
            totals[r] += square
            factors[r] = factor(rescaling, math.sqrt(square), totals[r]) if square != 0 else 1.0
            if not (math.isfinite(totals[r]) and math.isfinite(factors[r])):
                stops[r * parts] = min(stops[r * parts], origin[0] + row)
        r += cuda.gridDim.x


@Kernel
def step_weights(
    values: Reals, moments: Reals, sums: Reals, table: Reals, factors: Doubles, steps: Int,
    step: Int, shape: Kind, form: Kind, has_rate: Fixed, rescales: Fixed,
) -> None:  # fmt: skip
    """Step ``values``, (replicas, size), by ``sums``, which may have the rate in them already."""
    replicas, pieces, parts, size, first, _, _ = shape
    item = cuda.blockIdx.x
    while item < replicas * pieces:
        r, piece = divmod(item, pieces)
        own_moments = shifted(moments, r * moment_count(form.rule) * size)
        weights = Weights(shifted(values, r * size), own_moments, sums, size)
        own_step = step_of(table, steps, r, step, len(form.constants))
        i = piece * cuda.blockDim.x + cuda.threadIdx.x
        while i < size:
            force, parameter = _summed(sums, shape, r, i)
            constants = constants_for(form, own_step, parameter)
            if has_rate:
                weights.values[i] = add_step(weights.values[i], force, dither_in(constants))
            else:
                scaled = type(force)(factors[r] * force) if rescales else force
                step_weight(form, constants, weights, i, scaled)
            for part in range(0 if first == OF_W else parts):  # ``walk`` adds to the head's
                sums[(r * parts + part) * size + i] = 0
            i += pieces * cuda.blockDim.x
        item += cuda.gridDim.x


@Kernel
def restore_lengths(
    W: Reals, lengths: Doubles, table: Reals, replicas: Int, dim: Int, width: Int, steps: Int,
    step: Int, count: Int,
) -> None:  # fmt: skip
    item = cuda.grid(1)
    while item < replicas * width:
        r, j = divmod(item, width)
        dither = step_of(table, steps, r, step, count)[count - 1]
        restore_length(shifted(W, r * dim * width + j), dim, width, lengths[item], dither)
        item += cuda.gridsize(1)


class Steps:
    """What ``walk`` leaves for the steps, and they themselves. ``table`` has ``steps`` of them."""

    def __init__(
        self, net: NetworkStack, strategy: Strategy, form: Form, rates: Array, parts: int,
        steps: int,
    ) -> None:  # fmt: skip
        self._strategy = strategy
        self._form = form
        self._rates = rates
        replicas, dim, width = net.W.shape
        self.table = xp.empty((replicas, steps, PARAMETERS, len(form.constants)), net.W.dtype)
        self.matrix_sums = xp.empty(net.W.shape, net.W.dtype)
        self.head_sums = xp.zeros((replicas, parts, net.head.shape[1]), net.W.dtype)
        self.stops = xp.empty((replicas, parts), np.int64)  # the row at which each part failed
        self.origin = xp.empty(1, np.int64)  # the row at which the run begins
        self._pieces = min(-(-dim * width // THREADS), -(-MAX_BLOCKS // replicas))
        self._squares = xp.zeros((2, replicas, self._pieces))
        self._factors = xp.ones(replicas)

    def take(self, net: NetworkStack, state: State, last_row: int) -> None:
        """For the block that ends with this row of the run."""
        strategy = self._strategy
        replicas, dim, width = net.W.shape
        _, parts, size = self.head_sums.shape
        area = dim * width
        grid = replicas * self._pieces, THREADS
        of_W = replicas, self._pieces, 1, area, OF_W, area, area
        of_head = replicas, self._pieces, parts, size, OF_B, width, size - net.outputs
        if rescales := strategy.rescaling is not None:
            sum_squares(*grid, self._squares[0], self.matrix_sums, self._rates, of_W)
            sum_squares(*grid, self._squares[1], self.head_sums, self._rates, of_head)
            find_factors(
                replicas, THREADS, self._factors, state.total, self._squares, self.stops,
                self.origin, replicas, self._pieces, parts, last_row, strategy.rescaling,
            )  # fmt: skip
        when = self.table.shape[1], last_row // strategy.batch_size

        def step(values: Array, moments: Array, sums: Array, shape: Any) -> None:
            step_weights(
                *grid, values, moments, sums, self.table, self._factors, *when, shape, self._form,
                strategy.looks_ahead, rescales,
            )  # fmt: skip

        step(net.W, state.matrix_moments, self.matrix_sums, of_W)
        if not strategy.looks_ahead:
            step(net.head, state.head_moments, self.head_sums, of_head)
        if strategy.spherical:
            arguments = net.W, state.lengths, self.table, *net.W.shape, *when, self.table.shape[3]
            restore_lengths.over(state.lengths.size, *arguments)
