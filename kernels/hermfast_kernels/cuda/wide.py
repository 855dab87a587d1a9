"""Training on the whole GPU: wide networks, and any optimiser that steps W after every batch.

For each block of samples, one product gives H = X W, ``walk`` turns H into the deltas D, and
another product gives W's negative gradient XᵀD. A look-ahead block is walked in order by one
thread block. The rows of a single batch are independent, and are shared between many.

A block's launches take the host about as long as the GPU. So a *run* of blocks is copied to fixed
buffers, on which its launches are replayed as one graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hermfast_kernels.cuda import blas
from hermfast_kernels.cuda.constants import step_of
from hermfast_kernels.cuda.heads import (
    Form,
    HeadWeights,
    SampleUnits,
    Weights,
    backpropagate,
    end_batch,
)
from hermfast_kernels.cuda.intrinsics import address, shifted, zero_of
from hermfast_kernels.cuda.network import NetworkStack
from hermfast_kernels.cuda.runtime import (
    Fixed,
    Int,
    Ints,
    Kernel,
    Kind,
    Reals,
    as_graph,
    cuda,
    device,
    usable_threads,
    xp,
)
from hermfast_kernels.cuda.state import State, Strategy
from hermfast_kernels.cuda.steps import Steps
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.optimisers import moment_count
from hermfast_kernels.scalar.training import OF_W
from hermfast_kernels.types import Array, Pointer

_WALKERS = 512  # threads in a block of ``walk``
_BUSY_BLOCKS = 256  # enough to fill a GPU
_TILE = 4  # samples corrected together for the steps before them, which reads D less often
_GRAM_SIZE = CHUNK * CHUNK
_NEVER = np.iinfo(np.int64).max
_RUN_BLOCKS, _RUN_VALUES = 32, 1 << 24  # the most in a run, unless it is one block
_ALIGNED = 64  # values; cuBLAS may round differently at another alignment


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
        effects = shifted(gram, first * CHUNK + row)
        s = np.int32(first)
        while s < np.int32(row):
            for n in range(count):
                sums[n] += effects[n] * deltas[0]
            deltas = shifted(deltas, width)
            effects = shifted(effects, CHUNK)
            s = np.int32(s + 1)
        for n in range(count):
            if row + n < rows:
                deltas[n * width] += sums[n]
        j += cuda.blockDim.x


@device
def _fill_gram(gram: Pointer, products: Pointer, rows: int, batch_size: int) -> None:
    """x[s]·x[t] where t is in a later batch than s, and zero elsewhere."""
    cuda.syncthreads()
    i = cuda.threadIdx.x
    while i < _GRAM_SIZE:
        s, t = divmod(i, CHUNK)
        is_later = s // batch_size < t // batch_size and t < rows
        gram[i] = products[s * rows + t] if is_later else zero_of(gram)
        i += cuda.blockDim.x


@Kernel.tuned(alone=_WALKERS)
def walk(
    hidden: Reals, products: Reals, y: Reals, heads: Reals, head_moments: Reals, head_sums: Reals,
    scale: Reals, values: Reals, forces: Reals, table: Reals, stops: Ints, origin: Ints,
    replicas: Int, parts: Int, run_rows: Int, first_row: Int, rows: Int, outputs: Int,
    batch_size: Int, steps: Int, form: Kind, width: Fixed, threads: Fixed, looks_ahead: Fixed,
    in_place: Fixed, one_output: Fixed,
) -> None:  # fmt: skip
    """Turn H (replicas, rows, width) into D. ``y`` and ``table`` are those of the whole run.

    Looking ahead, it takes the head's steps. Otherwise it only sums the head's gradients, by parts.
    """
    real = type(y[0])
    gram = address(cuda.shared.array(_GRAM_SIZE, real))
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
            _fill_gram(gram, shifted(products, r * rows * rows), rows, batch_size)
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
            label = y[r * run_rows + first_row + t]
            if not backpropagate(form, head, row, label, share, step, gain, turn):
                if cuda.threadIdx.x == 0:
                    stops[item] = min(stops[item], origin[0] + first_row + t)
                break
            if looks_ahead and t + 1 == end:
                end_batch(form, head, step)
            t += parts
            turn += 1
        item += cuda.gridDim.x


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


class Wide:
    """Scratch, and the launches. A replica that has failed is stepped with the others."""

    def __init__(self, net: NetworkStack, strategy: Strategy, form: Form, rates: Array) -> None:
        self.strategy = strategy
        self.form = form
        replicas, dim, width = net.W.shape
        block = strategy.block
        parts = 1 if strategy.looks_ahead else min(block, -(-_BUSY_BLOCKS // replicas))
        self._fixed = variant(strategy, form, width, net.outputs)
        self._run = int(np.clip(_RUN_VALUES // (replicas * block * dim), 1, _RUN_BLOCKS))
        steps = self._run * block // strategy.batch_size

        def zeros(*shape: int) -> Array:
            return xp.zeros(shape, net.W.dtype)

        self._x = zeros(self._run, -(-replicas * block * dim // _ALIGNED) * _ALIGNED)
        self._y = zeros(replicas, self._run * block)
        self._hidden = zeros(replicas * block * width)
        self._products = zeros(replicas * _GRAM_SIZE)
        self._values = zeros(replicas, parts, width)
        self._forces = zeros(replicas, parts, net.outputs)
        self._workspace = blas.workspace_for(net.W)
        self._steps = Steps(net, strategy, form, rates, parts, steps)
        self._replayed: tuple[NetworkStack, State, Callable[[], None]] | None = None

    def descend(
        self, net: NetworkStack, state: State, x: Array, y: Array, table: Array, failed: Array,
        start: int,
    ) -> None:  # fmt: skip
        replicas, rows, dim = x.shape
        batch_size = self.strategy.batch_size
        steps = self._steps
        steps.stops.fill(_NEVER)
        row = 0
        while row < rows:
            size = min(self.strategy.block, rows - row)
            count = min(self._run, (rows - row) // size)
            end = row + count * size
            blocks = self._x[:count, : replicas * size * dim].reshape(count, replicas, size, dim)
            blocks[...] = x[:, row:end].reshape(replicas, count, size, dim).transpose(1, 0, 2, 3)
            self._y[:, : end - row] = y[:, row:end]
            constants = table[:, row // batch_size : -(-end // batch_size)]
            steps.table[:, : constants.shape[1]] = constants
            steps.origin.fill(start + row)
            self._launch(net, state, blocks, is_whole=end - row == self._y.shape[1])
            row = end
        stopped = steps.stops.min(axis=1)
        failed[...] = xp.where((failed < 0) & (stopped < _NEVER), stopped, failed)

    def _launch(self, net: NetworkStack, state: State, blocks: Array, is_whole: bool) -> None:
        """The first whole run compiles and loads all that it needs, and is then captured."""
        if is_whole and self._replayed and self._replayed[0] is net and self._replayed[1] is state:
            self._replayed[2]()
            return

        def run() -> None:
            for number in range(len(blocks)):
                self._step(net, state, blocks[number], number * blocks.shape[2])

        run()
        if is_whole:
            self._replayed = net, state, as_graph(run)

    def _step(self, net: NetworkStack, state: State, samples: Array, row: int) -> None:
        replicas, rows, _ = samples.shape
        steps = self._steps
        parts = self._values.shape[1]
        hidden = _leading(self._hidden, replicas, rows, net.W.shape[2])
        blas.multiply(hidden, samples, net.W, "NN", self._workspace)
        if self.strategy.looks_ahead:
            products = _leading(self._products, replicas, rows, rows)
            blas.multiply(products, samples, samples, "NT", self._workspace)
        walk(
            replicas * parts, self._fixed["threads"], hidden, self._products, self._y,
            net.head, state.head_moments, steps.head_sums, net.scale, self._values, self._forces,
            steps.table, steps.stops, steps.origin, replicas, parts, self._y.shape[1], row, rows,
            net.outputs, self.strategy.batch_size, steps.table.shape[1], *self._fixed.values(),
        )  # fmt: skip
        blas.multiply(steps.matrix_sums, samples, hidden, "TN", self._workspace)
        steps.take(net, state, row + rows - 1)


def _leading(values: Array, *shape: int) -> Array:
    return values[: math.prod(shape)].reshape(shape)
