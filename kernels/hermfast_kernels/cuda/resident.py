"""Plain SGD at batch 1 and one output: a thread block per replica, and a whole tile per launch.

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
from hermfast_kernels.cuda.heads import Form, HeadWeights, SampleUnits, Weights, backpropagate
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
)
from hermfast_kernels.cuda.state import State, Strategy
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.dither import add_step
from hermfast_kernels.scalar.optimisers import Plain
from hermfast_kernels.scalar.training import OF_W
from hermfast_kernels.types import Array, Pointer, Real

_MAX_WEIGHTS = 1 << 21  # beyond which cuBLAS on the whole GPU repays its launches
_MAX_GROUP = 4
_FETCHED_SIZE = 2 * _MAX_GROUP
_GRAM_SIZE = CHUNK * CHUNK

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
def _add_gram(gram: Pointer, staged: Pointer, first: int, dim: int) -> None:
    """Add the staged inputs' share of x[s]·x[t], where t is later than s; the rest is zero.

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
        for n in range(4):
            place = s * CHUNK + ((t + n - s - 1) & (CHUNK - 1))
            before = gram[place] if first > 0 else real(0)
            gram[place] = before + sums[n] if t + n > s else real(0)
        i += cuda.blockDim.x


@device
def _sweep(shape: _Shape, sweep: _Sweep, gram: Pointer) -> None:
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
        _add_gram(gram, coming.staged, first, shape.dim)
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
def _train(
    form: Form, shape: _Shape, W: Pointer, head: HeadWeights, x: Pointer, y: Pointer, rows: int,
    table: Pointer,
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
    stride = PARAMETERS * len(form.constants)
    while True:
        for t in range(PAIR_SIZE):
            D[t] = window[t]
        last = _Chunk(shifted(x, (row - size) * shape.dim), size, D, last_stage)
        size = int32(min(CHUNK, rows - row))
        coming = _Chunk(shifted(x, row * shape.dim), size, window, coming_stage)
        dither = table[max(row - 1, 0) * stride + len(form.constants) - 1]  # the last step's
        _sweep(shape, _Sweep(W, dither, last, coming), gram)
        if row == rows:
            return rows
        _copy(labels, shifted(y, row), size)
        cuda.syncthreads()
        t = int32(0)
        while t < CHUNK:
            if t < size:
                step = shifted(table, (row + t) * stride)
                if not backpropagate(form, head, sample, labels[t], real(1), step, step[OF_W], t):
                    return row + t
            _rotate(shape, window, shifted(gram, t * CHUNK))
            t = int32(t + 1)
        row += size


@Kernel.tuned(alone=THREADS, fast_roots=True)
def descend(
    W: Reals, heads: Reals, scale: Reals, x: Reals, y: Reals, table: Reals, failed: Ints,
    replicas: Int, rows: Int, dim: Int, start: Int, form: Kind, width: Fixed, threads: Fixed,
    group: Fixed, size: Fixed,
) -> None:  # fmt: skip
    real = type(x[0])
    shared = address(cuda.shared.array(size, real))
    weights = Weights(shared, shared, shared, int(size))  # which have no moments and no sums
    own_force = address(cuda.local.array(1, real))
    shape = _Shape(dim, int(width), int(threads), (width + threads - 1) // threads, int(group))
    r = cuda.blockIdx.x
    while r < replicas:
        if failed[r] < 0:
            head = HeadWeights(weights, shape.width, 1, scale[r], True, True, own_force)
            cuda.syncthreads()
            _copy(shared, shifted(heads, r * size), size)
            done = _train(
                form, shape, shifted(W, r * dim * width), head, shifted(x, r * rows * dim),
                shifted(y, r * rows), rows, step_of(table, rows, r, 0, len(form.constants)),
            )  # fmt: skip
            cuda.syncthreads()
            _copy(shifted(heads, r * size), shared, size)
            if done < rows and cuda.threadIdx.x == 0:
                failed[r] = start + done
        r += cuda.gridDim.x


def _columns(dtype: np.dtype) -> int:
    return 2 if dtype == np.float32 else 1  # as many as the registers hold


def fits(dim: int, width: int, outputs: int, dtype: np.dtype, strategy: Strategy) -> bool:
    """Whether a network trains in one thread block, and not on the whole GPU."""
    is_small = width <= _columns(dtype) * THREADS and dim * width <= _MAX_WEIGHTS
    is_plain = strategy.looks_ahead and strategy.rule is Plain and strategy.batch_size == 1
    return is_small and is_plain and outputs == 1


def variant(form: Form, width: int, dtype: np.dtype) -> dict[str, Any]:
    """The compiled-in arguments of ``descend``, in order."""
    columns = _columns(dtype)
    return {
        "form": form,
        "width": width,
        "threads": usable_threads(threads_for(width, columns), -(-width // columns)),
        "group": _MAX_GROUP if dtype == np.float32 else 1,  # as the chunks leave registers for
        "size": 2 * width + 1,  # of the head
    }


class Resident(NamedTuple):
    strategy: Strategy
    form: Form

    def descend(
        self, net: NetworkStack, state: State, x: Array, y: Array, table: Array, failed: Array,
        start: int,
    ) -> None:  # fmt: skip
        fixed = variant(self.form, net.W.shape[2], net.W.dtype)
        arrays = net.W, net.head, net.scale, x, y, table, failed
        descend(len(x), fixed["threads"], *arrays, *x.shape, start, *fixed.values())
