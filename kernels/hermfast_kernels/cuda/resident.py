"""Look-ahead SGD with a thread block per replica, and a whole tile of steps per launch.

A thread owns one or two units, and keeps their fields for a chunk of samples in registers. The
kernel alternates two things. The *walk* takes the chunk's samples in turn, and leaves their
deltas D in those registers. The *sweep* passes once over W, which is too large for shared memory:
it steps each weight along XᵀD, and at once uses it to project the next chunk.

Registers cannot be indexed by a variable, so the walk rotates them: the sample at hand is always
first, and its delta goes in last. The multiply-add that corrects a later sample for this step also
does the moving.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hermfast_kernels.cuda.constants import PARAMETERS, step_of
from hermfast_kernels.cuda.heads import (
    Form,
    HeadWeights,
    SampleUnits,
    Weights,
    backpropagate,
    constants_for,
    end_batch,
)
from hermfast_kernels.cuda.intrinsics import ALIGNMENT, address, load4, shifted, zero_of
from hermfast_kernels.cuda.matmul import (
    DEPTH,
    PAIR_SIZE,
    STAGE_SIZE,
    STAGE_STRIDE,
    add_input,
    stage,
    threads_for,
)
from hermfast_kernels.cuda.network import NetworkStack
from hermfast_kernels.cuda.runtime import (
    THREADS,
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
from hermfast_kernels.scalar.optimisers import dither_in, moment_count
from hermfast_kernels.scalar.training import OF_W
from hermfast_kernels.types import Array, Pointer, Real

_MAX_WEIGHTS = 1 << 21  # beyond which cuBLAS on the whole GPU repays its launches
_MAX_GROUP = 4
_FETCHED_SIZE = 2 * _MAX_GROUP
_GRAM_SIZE = CHUNK * CHUNK
_SHARED_OUTPUTS = 64

int32: Any = np.int32  # counters of 64 bits would cost registers, and two instructions each


class _Shape(NamedTuple):
    """All but ``dim`` are constants once compiled, and so are the offsets within a group."""

    dim: int
    width: int
    threads: int
    columns: int  # units to a thread
    group: int  # inputs whose weights are fetched at once, during the work on the group before


class _Chunk(NamedTuple):
    x: Pointer
    rows: int
    registers: Pointer  # (columns, CHUNK)
    staged: Pointer


class _Sweep(NamedTuple):
    """One pass over W: a step along the last chunk's deltas, and the coming chunk's fields."""

    W: Pointer
    dither: Real
    last: _Chunk
    coming: _Chunk


@device
def _place(shape: _Shape, first: int, k: int, column: int) -> tuple[int, bool]:
    """Where the thread's weight for input ``first + k`` is, and whether there is one."""
    unit = cuda.threadIdx.x + column * shape.threads
    exists = unit < shape.width and k < int32(shape.dim - first)
    origin = int32(first * shape.width + cuda.threadIdx.x)
    return origin + (k * shape.width + column * shape.threads), exists


@device
def _fetch(fetched: Pointer, shape: _Shape, W: Pointer, first: int) -> None:
    """Load the thread's weights for a group of inputs, and zero where it has none."""
    for k in range(shape.group):
        for column in range(shape.columns):
            i, exists = _place(shape, first, k, column)
            fetched[2 * k + column] = W[i] if exists else zero_of(fetched)


@device
def _steps(shape: _Shape, D: Pointer, samples: Pointer) -> tuple[Real, Real]:
    """One input's row of XᵀD, in the thread's columns. D has the rate in it."""
    left = right = zero_of(D)
    for group in range(CHUNK // 4):
        four = load4(samples, 4 * group)
        for n in range(4):
            left += D[4 * group + n] * four[n]
            if shape.columns > 1:
                right += D[CHUNK + 4 * group + n] * four[n]
    return left, right


@device
def _stepped(sweep: _Sweep, place: tuple[int, bool], weight: Real, step: Real) -> Real:
    """One weight after the last chunk. It is also stored, if it exists."""
    i, exists = place
    value = add_step(weight, step, sweep.dither)
    if exists:
        sweep.W[i] = value
    return value


@device
def _sweep_input(shape: _Shape, sweep: _Sweep, group: Pointer, first: int, k: int) -> None:
    """Input k of the fetched group, which starts at input ``first``."""
    row = ((first & (DEPTH - shape.group)) + k) * STAGE_STRIDE
    left, right = _steps(shape, sweep.last.registers, shifted(sweep.last.staged, row))
    left = _stepped(sweep, _place(shape, first, k, 0), group[2 * k], left)
    if shape.columns > 1:
        right = _stepped(sweep, _place(shape, first, k, 1), group[2 * k + 1], right)
    add_input(sweep.coming.registers, left, right, shifted(sweep.coming.staged, row), shape.columns)


@device
def _add_gram(gram: Pointer, staged: Pointer, first: int, dim: int, batch_size: int) -> None:
    """Add the staged inputs' share of x[s]·x[t], where t is in a later batch; the rest is zero.

    Those of the rows after s stand in order from s · CHUNK on. The sums begin where ``first``
    is 0. Another thread may read them after a barrier.
    """
    real = type(zero_of(staged))
    sums = cuda.local.array(4, real)
    i = cuda.threadIdx.x
    while i < _GRAM_SIZE // 4:
        s = i & (CHUNK - 1)
        t = 4 * (i // CHUNK)
        for n in range(4):
            sums[n] = real(0)
        samples = staged
        remaining = np.int32(min(DEPTH, dim - first))
        while remaining > 0:
            for k in range(8):
                earlier = samples[k * STAGE_STRIDE + s]
                later = load4(samples, k * STAGE_STRIDE + t)
                for n in range(4):
                    sums[n] += earlier * later[n]
            samples = shifted(samples, 8 * STAGE_STRIDE)
            remaining = np.int32(remaining - 8)
        next_batch = s + batch_size - np.int32(np.uint32(s) % np.uint32(batch_size))
        for n in range(4):
            place = s * CHUNK + ((t + n - s - 1) & (CHUNK - 1))
            before = gram[place] if first > 0 else real(0)
            gram[place] = before + sums[n] if t + n >= next_batch else real(0)
        i += cuda.blockDim.x


@device
def _sweep(shape: _Shape, sweep: _Sweep, gram: Pointer, batch_size: int) -> None:
    """It also leaves the coming chunk's Gram matrix."""
    real = type(zero_of(gram))
    last, coming = sweep.last, sweep.coming
    group = address(cuda.local.array(_FETCHED_SIZE, real))
    ahead = address(cuda.local.array(_FETCHED_SIZE, real))
    for t in range(PAIR_SIZE):
        coming.registers[t] = real(0)
    first = int32(0)
    _fetch(ahead, shape, sweep.W, first)
    while first < int32(shape.dim):
        cuda.syncthreads()
        stage(last.staged, last.x, last.rows, shape.dim, first)
        stage(coming.staged, coming.x, coming.rows, shape.dim, first)
        cuda.syncthreads()
        _add_gram(gram, coming.staged, first, shape.dim, batch_size)
        end = int32(min(first + DEPTH, shape.dim))
        while first < end:
            for i in range(_FETCHED_SIZE):
                group[i] = ahead[i]
            _fetch(ahead, shape, sweep.W, first + shape.group)
            # The compiler would not unroll a loop of these, and registers need it to.
            _sweep_input(shape, sweep, group, first, 0)
            if shape.group > 1:
                _sweep_input(shape, sweep, group, first, 1)
                _sweep_input(shape, sweep, group, first, 2)
                _sweep_input(shape, sweep, group, first, 3)
            first = int32(first + shape.group)


@device
def _rotate(shape: _Shape, window: Pointer, effects: Pointer) -> None:
    """Move the first sample's deltas to the end. ``effects`` is its row of the Gram matrix."""
    left, right = window[0], window[CHUNK]
    for group in range(CHUNK // 4):
        four = load4(effects, 4 * group)
        for n in range(4):
            t = 4 * group + n
            for column in range(shape.columns):
                delta = right if column else left
                if t == CHUNK - 1:
                    window[column * CHUNK + t] = delta
                else:
                    window[column * CHUNK + t] = window[column * CHUNK + t + 1] + four[n] * delta


@device
def _copy(target: Pointer, source: Pointer, count: int) -> None:
    i = cuda.threadIdx.x
    while i < count:
        target[i] = source[i]
        i += cuda.blockDim.x


@device
def _copy_head(form: Form, target: Weights, source: Weights) -> None:
    cuda.syncthreads()
    _copy(target.values, source.values, source.size)
    _copy(target.sums, source.sums, source.size)
    _copy(target.moments, source.moments, moment_count(form.rule) * source.size)


@device
def _train(
    form: Form, shape: _Shape, W: Pointer, head: HeadWeights, x: Pointer, y: Pointer, rows: int,
    batch_size: int, block: int, table: Pointer,
) -> int:  # fmt: skip
    """One replica's pass over its rows. Returns how many came before any divergence."""
    real = type(x[0])
    last_stage = address(cuda.shared.array(STAGE_SIZE, real, ALIGNMENT))
    coming_stage = address(cuda.shared.array(STAGE_SIZE, real, ALIGNMENT))
    gram = address(cuda.shared.array(_GRAM_SIZE, real, ALIGNMENT))
    labels = address(cuda.shared.array(CHUNK, real))
    window = address(cuda.local.array(PAIR_SIZE, real))
    D = address(cuda.local.array(PAIR_SIZE, real))
    values = address(cuda.local.array(PAIR_SIZE, real))
    sample = SampleUnits(window, values, CHUNK, shape.columns, shape.threads)
    for t in range(PAIR_SIZE):
        window[t] = real(0)
    row = 0
    size = int32(0)  # of the chunk
    left = 0  # rows of the batch at hand
    share = real(1)
    constants = table  # of the step at hand
    while True:
        for t in range(PAIR_SIZE):
            D[t] = window[t]
        last = _Chunk(shifted(x, (row - size) * shape.dim), size, D, last_stage)
        size = int32(min(block, rows - row))
        coming = _Chunk(shifted(x, row * shape.dim), size, window, coming_stage)
        dither = dither_in(constants_for(form, constants, OF_W))
        _sweep(shape, _Sweep(W, dither, last, coming), gram, batch_size)
        if row == rows:
            return rows
        _copy(labels, shifted(y, row), size)
        cuda.syncthreads()
        t = int32(0)
        while t < CHUNK:
            if t < size:
                if left == 0:
                    constants = table
                    table = shifted(table, PARAMETERS * len(form.constants))
                    left = 1 if head.in_place else min(batch_size, rows - row - t)
                    share = real(1) / real(left) if not head.in_place else real(1)
                gain = constants[OF_W]
                if not backpropagate(form, head, sample, labels[t], share, constants, gain, t):
                    return row + t
                left -= 1
                if left == 0:
                    end_batch(form, head, constants)
            _rotate(shape, window, shifted(gram, t * CHUNK))
            t = int32(t + 1)
        row += size


@Kernel.tuned(alone=THREADS, fast_roots=True)
def descend(
    W: Reals, heads: Reals, head_moments: Reals, head_sums: Reals, scale: Reals, forces: Reals,
    x: Reals, y: Reals, table: Reals, failed: Ints, replicas: Int, rows: Int, dim: Int,
    outputs: Int, batch_size: Int, block: Int, steps: Int, start: Int, form: Kind, width: Fixed,
    threads: Fixed, group: Fixed, in_place: Fixed, head_space: Fixed,
) -> None:  # fmt: skip
    """``head_space`` is the shared memory for the head of one output, or 1 if there are several."""
    real = type(x[0])
    one_output = head_space > 1
    count = 1 if one_output else outputs
    buffer = address(cuda.shared.array(head_space, real))
    few_forces = address(cuda.shared.array(_SHARED_OUTPUTS, real))
    own_force = address(cuda.local.array(1, real))
    shape = _Shape(dim, int(width), int(threads), (width + threads - 1) // threads, int(group))
    size = width + count * (width + 1)
    shared = Weights(buffer, shifted(buffer, 2 * size), shifted(buffer, size), size)
    r = cuda.blockIdx.x
    while r < replicas:
        if failed[r] < 0:
            stored = Weights(
                shifted(heads, r * size),
                shifted(head_moments, r * moment_count(form.rule) * size),
                shifted(head_sums, r * size),
                size,
            )
            several = few_forces if outputs <= _SHARED_OUTPUTS else shifted(forces, r * outputs)
            head = HeadWeights(
                shared if one_output else stored, shape.width, count, scale[r], one_output,
                bool(in_place), own_force if one_output else several,
            )  # fmt: skip
            if one_output:
                _copy_head(form, shared, stored)
            done = _train(
                form, shape, shifted(W, r * dim * width), head, shifted(x, r * rows * dim),
                shifted(y, r * rows), rows, batch_size, block,
                step_of(table, steps, r, 0, len(form.constants)),
            )  # fmt: skip
            if one_output:
                _copy_head(form, stored, shared)
            if done < rows and cuda.threadIdx.x == 0:
                failed[r] = start + done
        r += cuda.gridDim.x


def _columns(dtype: np.dtype) -> int:
    return 2 if dtype == np.float32 else 1  # as many as the registers hold


def fits(dim: int, width: int, dtype: np.dtype, strategy: Strategy) -> bool:
    """Whether a network trains in one thread block, and not on the whole GPU."""
    is_small = width <= _columns(dtype) * THREADS and dim * width <= _MAX_WEIGHTS
    return is_small and strategy.looks_ahead


def variant(
    strategy: Strategy, form: Form, width: int, outputs: int, dtype: np.dtype
) -> dict[str, Any]:
    """The compiled-in arguments of ``descend``, in order."""
    columns = _columns(dtype)
    return {
        "form": form,
        "width": width,
        "threads": usable_threads(threads_for(width, columns), -(-width // columns)),
        "group": _MAX_GROUP if dtype == np.float32 else 1,  # as the chunks leave registers for
        "in_place": strategy.batch_size == 1,
        "head_space": (2 + form.rule.moment_count()) * (2 * width + 1) if outputs == 1 else 1,
    }


class Resident:
    """Scratch, and the launch."""

    def __init__(self, net: NetworkStack, strategy: Strategy, form: Form) -> None:
        self.strategy = strategy
        self.form = form
        self._fixed = variant(strategy, form, net.W.shape[2], net.outputs, net.W.dtype)
        self._head_sums = xp.zeros(net.head.shape, net.W.dtype)
        self._forces = xp.empty((len(net.W), net.outputs), net.W.dtype)

    def descend(
        self, net: NetworkStack, state: State, x: Array, y: Array, table: Array, failed: Array,
        start: int,
    ) -> None:  # fmt: skip
        descend(
            len(x), self._fixed["threads"], net.W, net.head, state.head_moments, self._head_sums,
            net.scale, self._forces, x, y, table, failed, *x.shape, net.outputs,
            self.strategy.batch_size, self.strategy.block, table.shape[1], start,
            *self._fixed.values(),
        )  # fmt: skip
