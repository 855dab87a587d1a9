"""Training with a thread block per replica, and a whole tile of steps per launch.

A thread owns one or two units, and keeps their fields for a chunk of samples in registers. The
kernel alternates two things. The *walk* takes the chunk's samples in turn, and leaves their
deltas D in those registers. The *sweep* passes once over W, which is too large for shared memory:
it steps each weight along XᵀD, and at once uses it to project the next chunk.

Registers cannot be indexed by a variable, so the walk rotates them: the sample at hand is always
first, and its delta goes in last. When looking ahead, the multiply-add that corrects a later
sample for this step also does the moving.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Self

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
    restore_length,
)
from hermfast_kernels.cuda.intrinsics import ALIGNMENT, address, load4, shifted, zero_of
from hermfast_kernels.cuda.matmul import (
    DEPTH,
    GRAM_SIZE,
    PAIR_SIZE,
    STAGE_SIZE,
    STAGE_STRIDE,
    add_gram,
    add_input,
    stage,
    threads_for,
)
from hermfast_kernels.cuda.network import NetworkStack
from hermfast_kernels.cuda.runtime import (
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
    usable_threads,
    xp,
)
from hermfast_kernels.cuda.state import State, Strategy
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.dither import add_step
from hermfast_kernels.scalar.optimisers import (
    MAX_MOMENTS,
    Constants,
    Moments,
    dither_in,
    moment_count,
    take_step,
)
from hermfast_kernels.scalar.training import OF_W
from hermfast_kernels.types import Array, Pointer, Real

_MAX_WEIGHTS = 1 << 21  # beyond which cuBLAS on the whole GPU repays its launches
_SHORT = 4  # the height of a chunk, if that holds a whole block
_MAX_GROUP = 4
_VALUE, _SUM, _MOMENTS = range(3)  # what is fetched for a weight
_FIELDS = _MOMENTS + MAX_MOMENTS
_FETCHED_SIZE = _MAX_GROUP * 2 * _FIELDS
_SHARED_OUTPUTS = 64

int32: Any = np.int32  # counters of 64 bits would cost registers, and two instructions each


class _Shape(NamedTuple):
    """All but ``dim`` are constants once compiled, and so are the offsets within a group."""

    dim: int
    width: int
    threads: int
    columns: int  # units to a thread
    height: int  # samples to a chunk
    group: int  # inputs whose weights are fetched at once, during the work on the group before
    looks_ahead: bool
    long_batches: bool  # they take several chunks, so W's gradient is summed in memory


class _Chunk(NamedTuple):
    x: Pointer
    rows: int
    registers: Pointer  # (columns, CHUNK)
    staged: Pointer


class _Sweep(NamedTuple):
    """One pass over W: a step along the last chunk's deltas, and the coming chunk's fields."""

    W: Weights
    constants: Constants
    ends_batch: bool  # with the last chunk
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
def _fetch(fetched: Pointer, form: Form, shape: _Shape, W: Weights, first: int) -> None:
    """Load the thread's weights for a group of inputs, and zero where it has none."""
    zero = zero_of(fetched)
    moments = 0 if shape.looks_ahead else moment_count(form.rule)
    for k in range(shape.group):
        for column in range(shape.columns):
            own = shifted(fetched, _FIELDS * (2 * k + column))
            for field in range(_MOMENTS + moments):
                own[field] = zero
            i, exists = _place(shape, first, k, column)
            if exists:
                own[_VALUE] = W.values[i]
                if shape.long_batches:
                    own[_SUM] = W.sums[i]
                for m in range(moments):
                    own[_MOMENTS + m] = shifted(W.moments, m * W.size)[i]


@device
def _negative_gradients(shape: _Shape, D: Pointer, samples: Pointer) -> tuple[Real, Real]:
    """One input's row of XᵀD, in the thread's columns."""
    left = right = zero_of(D)
    for group in range(shape.height // 4):
        four = load4(samples, 4 * group)
        for n in range(4):
            left += D[4 * group + n] * four[n]
            if shape.columns > 1:
                right += D[CHUNK + 4 * group + n] * four[n]
    return left, right


@device
def _stepped(
    form: Form, shape: _Shape, sweep: _Sweep, place: tuple[int, bool], fetched: Pointer,
    negative_gradient: Real,
) -> Real:  # fmt: skip
    """One weight after the last chunk. It is also stored, if it exists."""
    W = sweep.W
    i, exists = place
    value = fetched[_VALUE]
    if shape.looks_ahead:  # D has the rate in it
        value = add_step(value, negative_gradient, dither_in(sweep.constants))
        if exists:
            W.values[i] = value
        return value
    if shape.long_batches:
        negative_gradient += fetched[_SUM]
        if exists:
            W.sums[i] = type(value)(0) if sweep.ends_batch else negative_gradient
    if not (sweep.ends_batch and exists):
        return value
    moments = Moments(shifted(fetched, _MOMENTS), 1)
    value = take_step(form.rule, sweep.constants, value, negative_gradient, moments)
    W.values[i] = value
    for m in range(moment_count(form.rule)):
        shifted(W.moments, m * W.size)[i] = fetched[_MOMENTS + m]
    return value


@device
def _sweep_input(
    form: Form, shape: _Shape, sweep: _Sweep, group: Pointer, first: int, k: int
) -> None:
    """Input k of the fetched group, which starts at input ``first``."""
    row = ((first & (DEPTH - shape.group)) + k) * STAGE_STRIDE
    own = shifted(group, _FIELDS * 2 * k)
    left, right = _negative_gradients(shape, sweep.last.registers, shifted(sweep.last.staged, row))
    left = _stepped(form, shape, sweep, _place(shape, first, k, 0), own, left)
    if shape.columns > 1:
        other = shifted(own, _FIELDS)
        right = _stepped(form, shape, sweep, _place(shape, first, k, 1), other, right)
    samples = shifted(sweep.coming.staged, row)
    add_input(sweep.coming.registers, left, right, samples, shape.columns, shape.height)


@device
def _sweep(form: Form, shape: _Shape, sweep: _Sweep, gram: Pointer, batch_size: int) -> None:
    """When looking ahead, it also leaves the coming chunk's Gram matrix."""
    real = type(zero_of(gram))
    last, coming = sweep.last, sweep.coming
    group = address(cuda.local.array(_FETCHED_SIZE, real))
    ahead = address(cuda.local.array(_FETCHED_SIZE, real))
    for t in range(PAIR_SIZE):
        coming.registers[t] = real(0)
    first = int32(0)
    _fetch(ahead, form, shape, sweep.W, first)
    while first < int32(shape.dim):
        cuda.syncthreads()
        stage(last.staged, last.x, last.rows, shape.dim, first, shape.height)
        stage(coming.staged, coming.x, coming.rows, shape.dim, first, shape.height)
        cuda.syncthreads()
        if shape.looks_ahead:
            add_gram(gram, coming.staged, first, shape.dim, batch_size)
        end = int32(min(first + DEPTH, shape.dim))
        while first < end:
            for i in range(_FETCHED_SIZE):
                group[i] = ahead[i]
            _fetch(ahead, form, shape, sweep.W, first + shape.group)
            # The compiler would not unroll a loop of these, and registers need it to.
            _sweep_input(form, shape, sweep, group, first, 0)
            if shape.group > 1:
                _sweep_input(form, shape, sweep, group, first, 1)
            if shape.group > 2:
                _sweep_input(form, shape, sweep, group, first, 2)
                _sweep_input(form, shape, sweep, group, first, 3)
            first = int32(first + shape.group)


@device
def _rotate(shape: _Shape, window: Pointer, effects: Pointer) -> None:
    """Move the first sample's deltas to the end. ``effects`` is its row of the Gram matrix."""
    left, right = window[0], window[CHUNK]
    for group in range(shape.height // 4):
        four = load4(effects, 4 * group) if shape.looks_ahead else (left, left, left, left)
        for n in range(4):
            t = 4 * group + n
            for column in range(shape.columns):
                delta = right if column else left
                if t == shape.height - 1:
                    window[column * CHUNK + t] = delta
                elif shape.looks_ahead:
                    window[column * CHUNK + t] = window[column * CHUNK + t + 1] + four[n] * delta
                else:
                    window[column * CHUNK + t] = window[column * CHUNK + t + 1]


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
    form: Form, shape: _Shape, W: Weights, head: HeadWeights, lengths: Pointer, spherical: bool,
    x: Pointer, y: Pointer, rows: int, batch_size: int, block: int, table: Pointer, steps: int,
) -> int:  # fmt: skip
    """One replica's pass over its rows. Returns how many came before any divergence."""
    real = type(x[0])
    last_stage = address(cuda.shared.array(STAGE_SIZE, real, ALIGNMENT))
    coming_stage = address(cuda.shared.array(STAGE_SIZE, real, ALIGNMENT))
    gram = address(cuda.shared.array(GRAM_SIZE, real, ALIGNMENT))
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
    stride = PARAMETERS * len(form.constants) if steps > 1 else 0
    while True:
        for t in range(PAIR_SIZE):
            D[t] = window[t]
        last = _Chunk(shifted(x, (row - size) * shape.dim), size, D, last_stage)
        ends_batch = size > 0 and left == 0
        rescales = spherical and ends_batch  # which must come between the step and the projection
        size = int32(0 if rescales else min(shape.height, left or block, rows - row))
        coming = _Chunk(shifted(x, row * shape.dim), size, window, coming_stage)
        sweep = _Sweep(W, constants_for(form, constants, OF_W), ends_batch, last, coming)
        _sweep(form, shape, sweep, gram, batch_size)
        j = cuda.threadIdx.x
        while rescales and j < shape.width:
            column = shifted(W.values, j)
            restore_length(column, shape.dim, shape.width, lengths[j], dither_in(sweep.constants))
            j += cuda.blockDim.x
        if row == rows:
            return rows
        _copy(labels, shifted(y, row), size)
        cuda.syncthreads()
        t = int32(0)
        while t < shape.height:
            if t < size:
                if left == 0:
                    constants = table
                    table = shifted(table, stride)
                    left = 1 if head.in_place else min(batch_size, rows - row - t)
                    share = real(1) / real(left) if not head.in_place else real(1)
                gain = constants[OF_W] if shape.looks_ahead else real(1)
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
    W: Reals, W_moments: Reals, W_sums: Reals, heads: Reals, head_moments: Reals, head_sums: Reals,
    scale: Reals, lengths: Doubles, forces: Reals, x: Reals, y: Reals, table: Reals, failed: Ints,
    replicas: Int, rows: Int, dim: Int, outputs: Int, batch_size: Int, block: Int, steps: Int,
    start: Int, form: Kind, width: Fixed, threads: Fixed, height: Fixed, group: Fixed,
    looks_ahead: Fixed, long_batches: Fixed, spherical: Fixed, in_place: Fixed, head_space: Fixed,
) -> None:  # fmt: skip
    """``head_space`` is the shared memory for the head of one output, or 1 if there are several."""
    real = type(x[0])
    one_output = head_space > 1
    count = 1 if one_output else outputs
    buffer = address(cuda.shared.array(head_space, real))
    few_forces = address(cuda.shared.array(_SHARED_OUTPUTS, real))
    own_force = address(cuda.local.array(1, real))
    columns = (width + threads - 1) // threads
    shape = _Shape(
        dim, int(width), int(threads), columns, int(height), int(group),
        bool(looks_ahead), bool(long_batches),
    )  # fmt: skip
    moments = moment_count(form.rule)
    area = dim * width
    size = width + count * (width + 1)
    shared = Weights(buffer, shifted(buffer, 2 * size), shifted(buffer, size), size)
    r = cuda.blockIdx.x
    while r < replicas:
        if failed[r] < 0:
            matrix = Weights(
                shifted(W, r * area),
                shifted(W_moments, r * moments * area),
                shifted(W_sums, r * area),
                area,
            )
            stored = Weights(
                shifted(heads, r * size),
                shifted(head_moments, r * moments * size),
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
                form, shape, matrix, head, shifted(lengths, r * width), bool(spherical),
                shifted(x, r * rows * dim), shifted(y, r * rows), rows, batch_size, block,
                step_of(table, steps, r, 0, len(form.constants)), steps,
            )  # fmt: skip
            if one_output:
                _copy_head(form, stored, shared)
            if done < rows and cuda.threadIdx.x == 0:
                failed[r] = start + done
        r += cuda.gridDim.x


def _columns(dtype: np.dtype) -> int:
    return 2 if dtype == np.float32 else 1  # as many as the registers hold


def _height(strategy: Strategy, dtype: np.dtype) -> int:
    """The most rows for which the registers also hold what the optimiser fetches."""
    if strategy.block <= _SHORT:
        return _SHORT
    fits_whole_chunk = strategy.looks_ahead or (
        dtype == np.float32 and strategy.batch_size <= CHUNK
    )
    return CHUNK if fits_whole_chunk else CHUNK // 2


def _group(strategy: Strategy, dtype: np.dtype) -> int:
    """As many as the chunks leave registers for."""
    if strategy.looks_ahead:
        return _MAX_GROUP if dtype == np.float32 else 1
    return _MAX_GROUP if _height(strategy, dtype) == _SHORT else 2


def is_resident(dim: int, width: int, dtype: np.dtype) -> bool:
    """Whether a network trains in one thread block, and not on the whole GPU."""
    return width <= _columns(dtype) * THREADS and dim * width <= _MAX_WEIGHTS


def variant(
    strategy: Strategy, form: Form, width: int, outputs: int, dtype: np.dtype
) -> dict[str, Any]:
    """The compiled-in arguments of ``descend``, in order."""
    columns = _columns(dtype)
    height = _height(strategy, dtype)
    return {
        "form": form,
        "width": width,
        "threads": usable_threads(threads_for(width, columns), -(-width // columns)),
        "height": height,
        "group": _group(strategy, dtype),
        "looks_ahead": strategy.looks_ahead,
        "long_batches": strategy.batch_size > height,
        "spherical": strategy.spherical,
        "in_place": strategy.batch_size == 1,
        "head_space": (2 + form.rule.moment_count()) * (2 * width + 1) if outputs == 1 else 1,
    }


class Resident(NamedTuple):
    """Scratch, and the launch."""

    strategy: Strategy
    form: Form
    matrix_sums: Array  # like W if a batch is longer than a chunk; zero between batches
    head_sums: Array
    forces: Array  # (replicas, outputs)

    @classmethod
    def of(cls, net: NetworkStack, strategy: Strategy, form: Form) -> Self:
        dtype = net.W.dtype
        matrix_sums = xp.zeros(
            net.W.shape if strategy.batch_size > _height(strategy, dtype) else 0, dtype
        )
        forces = xp.empty((len(net.W), net.outputs), dtype)
        return cls(strategy, form, matrix_sums, xp.zeros(net.head.shape, dtype), forces)

    def descend(
        self, net: NetworkStack, state: State, x: Array, y: Array, table: Array, failed: Array,
        start: int,
    ) -> None:  # fmt: skip
        replicas, dim, width = net.W.shape
        dtype = net.W.dtype
        fixed = variant(self.strategy, self.form, width, net.outputs, dtype)
        descend(
            replicas, fixed["threads"],
            net.W, state.matrix_moments, self.matrix_sums,
            net.head, state.head_moments, self.head_sums,
            net.scale, state.lengths, self.forces, x, y, table, failed,
            replicas, x.shape[1], dim, net.outputs, self.strategy.batch_size, self.strategy.block,
            table.shape[1], start, *fixed.values(),
        )  # fmt: skip
