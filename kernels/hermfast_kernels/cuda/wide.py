"""Training networks that are too large for one thread block, with cuBLAS on the whole GPU.

For each block of samples, one product gives H = X W, ``walk`` turns H into the deltas D, and
another product gives W's negative gradient XᵀD. A look-ahead block is walked in order by one
thread block. The rows of a single batch are independent, and are shared between many.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np

from hermfast_kernels.cuda.constants import step_of
from hermfast_kernels.cuda.heads import (
    Form,
    HeadWeights,
    SampleUnits,
    Weights,
    backpropagate,
    constants_for,
    end_batch,
    restore_length,
    step_weight,
)
from hermfast_kernels.cuda.intrinsics import ALIGNMENT, address, shifted, zero_of
from hermfast_kernels.cuda.matmul import DEPTH, GRAM_SIZE, STAGE_SIZE, add_gram, gram_place, stage
from hermfast_kernels.cuda.network import NetworkStack
from hermfast_kernels.cuda.runtime import (
    Doubles,
    Fixed,
    Int,
    Ints,
    Kernel,
    Kind,
    Reals,
    cuda,
    device,
    usable_threads,
    xp,
)
from hermfast_kernels.cuda.state import State, Strategy
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.dither import add_step
from hermfast_kernels.scalar.optimisers import moment_count
from hermfast_kernels.scalar.training import OF_B, OF_W
from hermfast_kernels.types import Array, Pointer, Real

_WALKERS = 512  # threads in a block of ``walk``
_BUSY_BLOCKS = 256  # enough to fill a GPU
_TILE = 4  # samples corrected together for the steps before them, which reads D less often
_NEVER = np.iinfo(np.int64).max


@device
def _correct(
    hidden: Pointer, width: int, gram: Pointer, first: int, row: int, count: int, rows: int
) -> None:
    """H[t] += Σ_{first ≤ s < row} G[s, t] D[s], for ``count`` samples t from ``row`` on."""
    real = type(zero_of(gram))
    sums = cuda.local.array(_TILE, real)
    j = cuda.threadIdx.x
    while j < width and first < row:
        for n in range(count):
            sums[n] = real(0)
        deltas = shifted(hidden, first * width + j)
        effects = shifted(gram, gram_place(first, row))
        s = np.int32(first)
        while s < np.int32(row):
            for n in range(count):
                sums[n] += effects[n] * deltas[0]
            deltas = shifted(deltas, width)
            effects = shifted(effects, CHUNK - 1)
            s = np.int32(s + 1)
        for n in range(count):
            if row + n < rows:
                deltas[n * width] += sums[n]
        j += cuda.blockDim.x


@device
def _fill_gram(gram: Pointer, x: Pointer, rows: int, dim: int, batch_size: int) -> None:
    staged = address(cuda.shared.array(STAGE_SIZE, type(x[0]), ALIGNMENT))
    first = 0
    while first < dim:
        cuda.syncthreads()
        stage(staged, x, rows, dim, first, CHUNK)
        cuda.syncthreads()
        add_gram(gram, staged, first, dim, batch_size)
        first += DEPTH


@Kernel.tuned(alone=_WALKERS)
def walk(
    hidden: Reals, x: Reals, y: Reals, heads: Reals, head_moments: Reals, head_sums: Reals,
    scale: Reals, values: Reals, forces: Reals, table: Reals, stops: Ints,
    replicas: Int, parts: Int, tile_rows: Int, first_row: Int, rows: Int, dim: Int, outputs: Int,
    batch_size: Int, steps: Int, form: Kind, width: Fixed, threads: Fixed, looks_ahead: Fixed,
    in_place: Fixed, one_output: Fixed,
) -> None:  # fmt: skip
    """Turn H (replicas, rows, width) into D. ``y`` and ``table`` are those of the whole tile.

    Looking ahead, it takes the head's steps. Otherwise it only sums the head's gradients, by parts.
    """
    real = type(x[0])
    gram = address(cuda.shared.array(GRAM_SIZE, real, ALIGNMENT))
    own_force = address(cuda.local.array(1, real))
    count = 1 if one_output else outputs
    size = width + count * (width + 1)
    units = (width + threads - 1) // threads
    item = cuda.blockIdx.x
    while item < replicas * parts:
        r, t = divmod(item, parts)
        weights = Weights(
            shifted(heads, r * size),
            shifted(head_moments, r * moment_count(form.rule) * size),
            shifted(head_sums, item * size),
            size,
        )
        head = HeadWeights(
            weights, int(width), count, scale[r], bool(one_output), bool(in_place),
            own_force if one_output else shifted(forces, item * outputs),
        )  # fmt: skip
        H = shifted(hidden, r * rows * width)
        own_values = shifted(values, item * width + cuda.threadIdx.x)
        if looks_ahead:
            _fill_gram(gram, shifted(x, r * rows * dim), rows, dim, batch_size)
        cuda.syncthreads()
        turn = 0
        while t < rows:
            batch = t // batch_size
            end = min((batch + 1) * batch_size, rows)
            share = real(1) / real(end - batch * batch_size)
            step = step_of(table, steps, r, first_row // batch_size + batch, len(form.constants))
            gain = real(1)
            if looks_ahead:
                gain = step[OF_W]
                if t % _TILE == 0:
                    _correct(H, width, gram, 0, t, _TILE, rows)
                else:
                    _correct(H, width, gram, t - t % _TILE, t, 1, rows)
            fields = shifted(H, t * width + cuda.threadIdx.x)
            row = SampleUnits(fields, own_values, int(threads), units, int(threads))
            label = y[r * tile_rows + first_row + t]
            if not backpropagate(form, head, row, label, share, step, gain, turn):
                if cuda.threadIdx.x == 0:
                    stops[item] = min(stops[item], first_row + t)
                break
            if looks_ahead and t + 1 == end:
                end_batch(form, head, step)
            t += parts
            turn += 1
        item += cuda.gridDim.x


@Kernel
def step_weights(
    values: Reals, moments: Reals, gradient_sums: Reals, table: Reals, replicas: Int, parts: Int,
    size: Int, parameter: Int, second: Int, third: Int, steps: Int, step: Int, form: Kind,
) -> None:  # fmt: skip
    """Step values (replicas, size) by ``gradient_sums``, which are (replicas, parts, size).

    They are those of ``parameter``, and from the places ``second`` and ``third`` on, of the next.
    """
    item = cuda.grid(1)
    while item < replicas * size:
        r, i = divmod(item, size)
        negative_gradient = gradient_sums[r * parts * size + i]
        for part in range(1, parts):
            negative_gradient += gradient_sums[(r * parts + part) * size + i]
        own_moments = shifted(moments, r * moment_count(form.rule) * size)
        weights = Weights(shifted(values, r * size), own_moments, gradient_sums, size)
        own = parameter + (1 if i >= second else 0) + (1 if i >= third else 0)
        constants = constants_for(form, step_of(table, steps, r, step, len(form.constants)), own)
        step_weight(form, constants, weights, i, negative_gradient)
        item += cuda.gridsize(1)


@device
def _dither(table: Pointer, steps: int, r: int, step: int, count: int) -> Real:
    """The last of a step's ``count`` constants for W."""
    return step_of(table, steps, r, step, count)[count - 1]


@Kernel
def add_steps(
    W: Reals, gradient_sums: Reals, table: Reals, replicas: Int, area: Int, steps: Int, step: Int,
    count: Int,
) -> None:  # fmt: skip
    """W += gradient_sums, both (replicas, area), with the dither of this step."""
    for r in range(replicas):
        dither = _dither(table, steps, r, step, count)
        i = r * area + cuda.grid(1)
        while i < (r + 1) * area:
            W[i] = add_step(W[i], gradient_sums[i], dither)
            i += cuda.gridsize(1)


@Kernel
def restore_lengths(
    W: Reals, lengths: Doubles, table: Reals, replicas: Int, dim: Int, width: Int, steps: Int,
    step: Int, count: Int,
) -> None:  # fmt: skip
    item = cuda.grid(1)
    while item < replicas * width:
        r, j = divmod(item, width)
        dither = _dither(table, steps, r, step, count)
        restore_length(shifted(W, r * dim * width + j), dim, width, lengths[item], dither)
        item += cuda.gridsize(1)


def variant(strategy: Strategy, form: Form, width: int, outputs: int) -> dict[str, Any]:
    """The compiled-in arguments of ``walk``, in order."""
    return {
        "form": form,
        "width": width,
        "threads": usable_threads(min(_WALKERS, 32 * -(-width // 32))),
        "looks_ahead": strategy.looks_ahead,
        "in_place": strategy.looks_ahead and strategy.batch_size == 1,
        "one_output": outputs == 1,
    }


class Wide(NamedTuple):
    """Scratch, and the launches."""

    strategy: Strategy
    form: Form
    head_sums: Array  # (replicas, parts, size); zero between batches
    values: Array  # (replicas, parts, width)
    forces: Array  # (replicas, parts, outputs)

    @classmethod
    def of(cls, net: NetworkStack, strategy: Strategy, form: Form) -> Self:
        replicas, _, width = net.W.shape
        parts = (
            1 if strategy.looks_ahead else min(strategy.batch_size, -(-_BUSY_BLOCKS // replicas))
        )
        sizes = net.head.shape[1], width, net.outputs
        return cls(
            strategy, form, *(xp.zeros((replicas, parts, size), net.W.dtype) for size in sizes)
        )

    def descend(
        self, net: NetworkStack, state: State, x: Array, y: Array, table: Array, failed: Array,
        start: int,
    ) -> None:  # fmt: skip
        """A replica that has failed is stepped with the others, and its weights mean nothing."""
        replicas, dim, width = net.W.shape
        strategy = self.strategy
        parts = self.values.shape[1]
        stops = xp.full((replicas, parts), _NEVER, np.int64)
        lengths = state.lengths
        fixed = variant(strategy, self.form, width, net.outputs)
        for row in range(0, x.shape[1], strategy.block):
            # A copy, since cuBLAS may round differently at another alignment.
            samples = x[:, row : row + strategy.block].copy()
            hidden = xp.ascontiguousarray(samples @ net.W)
            walk(
                replicas * parts, fixed["threads"], hidden, samples, y,
                net.head, state.head_moments, self.head_sums, net.scale, self.values, self.forces,
                table, stops, replicas, parts, x.shape[1], row, samples.shape[1], dim,
                net.outputs, strategy.batch_size, table.shape[1], *fixed.values(),
            )  # fmt: skip
            gradient_sums = xp.ascontiguousarray(samples.transpose(0, 2, 1) @ hidden)
            last_step = (row + samples.shape[1] - 1) // strategy.batch_size
            when = table.shape[1], last_step, table.shape[3]
            if strategy.looks_ahead:  # D has the rate in it
                add_steps.over(
                    dim * width, net.W, gradient_sums, table, replicas, dim * width, *when
                )
            else:
                self._end_batch(net, state, gradient_sums, table, last_step)
            del gradient_sums  # before the next one is allocated
            if strategy.spherical:
                restore_lengths.over(lengths.size, net.W, lengths, table, *net.W.shape, *when)
        stopped = stops.min(axis=1)
        failed[...] = xp.where((failed < 0) & (stopped < _NEVER), start + stopped, failed)

    def _end_batch(
        self, net: NetworkStack, state: State, gradient_sums: Array, table: Array, step: int
    ) -> None:
        replicas, dim, width = net.W.shape
        _, parts, size = self.head_sums.shape
        area = dim * width
        when = table.shape[1], step, self.form
        step_weights.over(
            net.W.size, net.W, state.matrix_moments, gradient_sums, table,
            replicas, 1, area, OF_W, area, area, *when,
        )  # fmt: skip
        step_weights.over(
            net.head.size, net.head, state.head_moments, self.head_sums, table,
            replicas, parts, size, OF_B, width, size - net.outputs, *when,
        )  # fmt: skip
        self.head_sums.fill(0)
