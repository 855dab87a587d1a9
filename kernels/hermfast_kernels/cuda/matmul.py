"""Products of a chunk of samples with a matrix, by one thread block.

Matrices are stored as (inputs, outputs), so that a warp reads neighbouring outputs. A thread owns
two outputs and keeps a whole chunk of each in registers, while the samples go by in shared memory.
Every result is one chain of multiply-adds, so a row does not depend on its neighbours.
Loops with a step are written with ``while``: ``range`` would divide in 64 bits to count them.
"""

from __future__ import annotations

import numpy as np

from hermfast_kernels.cuda.intrinsics import ALIGNMENT, address, load4, shifted, store4, zero_of
from hermfast_kernels.cuda.runtime import THREADS, Int, Kernel, Reals, cuda, device, upload
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array, Pointer, Real

DEPTH = 32  # inputs staged at a time
STAGE_STRIDE = CHUNK + 4  # keeps rows aligned for wide accesses, yet in different banks
STAGE_SIZE = DEPTH * STAGE_STRIDE
PAIR_SIZE = 2 * CHUNK  # a thread's registers for two columns of a chunk


def pack(matrix: Array, dtype: np.dtype) -> Array:
    """A host matrix (outputs, inputs) → (inputs, outputs) on the device."""
    return upload(matrix.T, dtype)


def threads_for(outputs: int, columns: int = 2) -> int:
    """Whole warps, with ``columns`` outputs to a thread."""
    return min(THREADS, 32 * -(-outputs // (32 * columns)))


@device
def stage(staged: Pointer, x: Pointer, rows: int, dim: int, first: int) -> None:
    """staged[k, t] = x[t, first + k] for a chunk, and zero outside x, which is (rows, dim).

    It needs a barrier before and after.
    """
    zero = zero_of(staged)
    i = cuda.threadIdx.x
    while i < DEPTH * CHUNK // 4:
        k = i & (DEPTH - 1)
        t = 4 * (i // DEPTH)
        count = np.int32(rows - t if first + k < dim else 0)
        column = shifted(x, t * dim + first + k)
        four = (
            column[0] if count > 0 else zero,
            column[dim] if count > 1 else zero,
            column[2 * dim] if count > 2 else zero,
            column[3 * dim] if count > 3 else zero,
        )
        store4(staged, k * STAGE_STRIDE + t, four)
        i += cuda.blockDim.x


@device
def add_input(sums: Pointer, left: Real, right: Real, samples: Pointer, columns: int) -> None:
    """Add one staged input, times its weight in each of one or two columns, to their sums."""
    for group in range(CHUNK // 4):
        four = load4(samples, 4 * group)
        for n in range(4):
            sums[4 * group + n] += left * four[n]
            if columns > 1:
                sums[CHUNK + 4 * group + n] += right * four[n]


@device
def project(
    out: Pointer, x: Pointer, rows: int, M: Pointer, dim: int, outputs: int, staged: Pointer
) -> None:
    """out = x M for at most CHUNK rows. The result is visible to the whole block on return."""
    real = type(zero_of(staged))
    sums = address(cuda.local.array(PAIR_SIZE, real))
    half = (outputs + 1) // 2
    j = cuda.threadIdx.x
    while j - cuda.threadIdx.x < half:  # idle threads stay, for the barriers
        other = half if j + half < outputs else 0
        for t in range(PAIR_SIZE):
            sums[t] = real(0)
        first = 0
        while first < dim:
            cuda.syncthreads()
            stage(staged, x, rows, dim, first)
            cuda.syncthreads()
            if j < half:
                weights = shifted(M, first * outputs + j)
                left, right = weights[0], weights[other]
                samples = staged
                remaining = np.int32(min(DEPTH, dim - first))
                while remaining > 0:
                    remaining = np.int32(remaining - 1)
                    next_left, next_right = left, right
                    if remaining > 0:  # in flight during the sums
                        weights = shifted(weights, outputs)
                        next_left, next_right = weights[0], weights[other]
                    add_input(sums, left, right, samples, 2)
                    left, right = next_left, next_right
                    samples = shifted(samples, STAGE_STRIDE)
            first += DEPTH
        for t in range(CHUNK):
            if j < half and t < rows:
                out[t * outputs + j + other] = sums[CHUNK + t]  # an unpaired column is done twice
                out[t * outputs + j] = sums[t]
        j += cuda.blockDim.x
    cuda.syncthreads()


@Kernel
def multiply(out: Reals, x: Reals, M: Reals, rows: Int, inputs: Int, outputs: Int) -> None:
    staged = address(cuda.shared.array(STAGE_SIZE, type(x[0]), ALIGNMENT))
    for row in range(cuda.blockIdx.x * CHUNK, rows, cuda.gridDim.x * CHUNK):
        size = min(CHUNK, rows - row)
        target = shifted(out, row * outputs)
        project(target, shifted(x, row * inputs), size, M, inputs, outputs, staged)


def linear_map(out: Array, x: Array, packed: Array) -> None:
    """out = x Mᵀ, with x (rows, inputs), out (rows, outputs) and M from ``pack``."""
    multiply(-(-len(x) // CHUNK), threads_for(out.shape[1]), out, x, packed, len(x), *packed.shape)
