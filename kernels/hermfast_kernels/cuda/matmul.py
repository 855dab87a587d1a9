"""Products of a chunk of samples with a matrix, by one thread block.

Matrices are stored as (inputs, outputs), so that a warp reads neighbouring outputs. A thread owns
two outputs and keeps a whole chunk of each in registers, while the samples go by in shared memory.
Every result is one chain of multiply-adds, so a row does not depend on its neighbours.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from hermfast_kernels.cuda.runtime import THREADS, Int, Kernel, Reals, cuda, device, upload
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array

_DEPTH = 64  # inputs staged at a time
STAGE_STRIDE = CHUNK + 4  # keeps rows aligned for wide loads, yet in different banks
STAGE_SIZE = _DEPTH * STAGE_STRIDE

View: TypeAlias = tuple[Any, int, int]  # a row-major matrix: pointer, first element, row length


def pack(matrix: Array, dtype: np.dtype) -> Array:
    """A host matrix (outputs, inputs) → (inputs, outputs) on the device."""
    return upload(matrix.T, dtype)


def threads_for(outputs: int) -> int:
    """Whole warps, with two outputs to a thread."""
    return min(THREADS, 32 * -(-outputs // 64))


@device
def stage(staged: Array, x: View, rows: int, first: int) -> int:
    """staged[k, t] = x[t, first + k], and zero past the last row. Returns the number of k."""
    samples, origin, dim = x
    depth = min(_DEPTH, dim - first)
    cuda.syncthreads()
    for i in range(cuda.threadIdx.x, _DEPTH * CHUNK, cuda.blockDim.x):
        t, k = i // _DEPTH, i % _DEPTH
        if k < depth:
            inside = t < rows
            staged[k * STAGE_STRIDE + t] = (
                samples[origin + t * dim + first + k] if inside else type(staged[0])(0)
            )
    cuda.syncthreads()
    return depth


@device
def project(h: View, x: View, rows: int, matrix: View, staged: Array) -> None:
    """h = x M for at most CHUNK rows. The result is visible to the whole block on return."""
    (out, out_origin, outputs), (M, origin, _), dim = h, matrix, x[2]
    real, half = type(staged[0]), (outputs + 1) // 2
    left, right = cuda.local.array(CHUNK, real), cuda.local.array(CHUNK, real)
    for base in range(0, half, cuda.blockDim.x):
        j = base + cuda.threadIdx.x
        other = half if j + half < outputs else 0
        for t in range(CHUNK):
            left[t] = right[t] = real(0)
        for first in range(0, dim, _DEPTH):
            depth = stage(staged, x, rows, first)
            if j < half:
                entry = origin + first * outputs + j
                u, v = M[entry], M[entry + other]
                for k in range(depth):
                    entry += outputs if k + 1 < depth else 0
                    next_u, next_v = M[entry], M[entry + other]  # in flight during the sums
                    for t in range(CHUNK):
                        left[t] += u * staged[k * STAGE_STRIDE + t]
                        right[t] += v * staged[k * STAGE_STRIDE + t]
                    u, v = next_u, next_v
        entry = out_origin + j
        for t in range(CHUNK):
            if j < half and t < rows:
                out[entry + other], out[entry] = right[t], left[t]
                entry += outputs
    cuda.syncthreads()


@device
def accumulate(matrix: View, x: View, rows: int, d: View, staged: Array) -> None:
    """M += xᵀ d for at most CHUNK rows. Columns have the same owners as in ``project``."""
    (steps, steps_origin, outputs), (M, origin, _), dim = d, matrix, x[2]
    real, half = type(staged[0]), (outputs + 1) // 2
    left, right = cuda.local.array(CHUNK, real), cuda.local.array(CHUNK, real)
    cuda.syncthreads()
    for base in range(0, half, cuda.blockDim.x):
        j = base + cuda.threadIdx.x
        other = half if j + half < outputs else 0
        entry = steps_origin + j
        for t in range(CHUNK):
            left[t] = right[t] = real(0)
            if j < half and t < rows:
                left[t], right[t] = steps[entry], steps[entry + other]
                entry += outputs
        for first in range(0, dim, _DEPTH):
            depth = stage(staged, x, rows, first)
            for k in range(depth if j < half else 0):
                entry = origin + (first + k) * outputs + j
                u, v, du, dv = M[entry], M[entry + other], real(0), real(0)
                for t in range(CHUNK):
                    du += left[t] * staged[k * STAGE_STRIDE + t]
                    dv += right[t] * staged[k * STAGE_STRIDE + t]
                M[entry + other] = v + dv  # an unpaired column is written twice, with one value
                M[entry] = u + du


@device
def gram(G: Array, x: View, rows: int, staged: Array) -> None:
    """G[t, s] = x[t]·x[s] for s < t < rows, in shared memory of CHUNK × CHUNK."""
    real = type(staged[0])
    for first in range(0, x[2], _DEPTH):
        depth = stage(staged, x, rows, first)
        for i in range(cuda.threadIdx.x, CHUNK * CHUNK // 4, cuda.blockDim.x):
            t, s = i // CHUNK * 4, i % CHUNK
            if s < t + 3 and t < rows:
                sums = cuda.local.array(4, real)
                for n in range(4):
                    sums[n] = G[(t + n) * CHUNK + s] if first else real(0)
                for k in range(depth):
                    for n in range(4):
                        sums[n] += staged[k * STAGE_STRIDE + s] * staged[k * STAGE_STRIDE + t + n]
                for n in range(4):
                    G[(t + n) * CHUNK + s] = sums[n]
    cuda.syncthreads()


@Kernel
def multiply(out: Reals, x: Reals, M: Reals, rows: Int, inputs: Int, outputs: Int) -> None:
    staged = cuda.shared.array(STAGE_SIZE, type(x[0]))
    for row in range(cuda.blockIdx.x * CHUNK, rows, cuda.gridDim.x * CHUNK):
        target, samples = (out, row * outputs, outputs), (x, row * inputs, inputs)
        project(target, samples, min(CHUNK, rows - row), (M, 0, outputs), staged)


def linear_map(out: Array, x: Array, packed: Array) -> None:
    """out = x Mᵀ, with x (rows, inputs), out (rows, outputs) and M from ``pack``."""
    multiply(-(-len(x) // CHUNK), threads_for(out.shape[1]), out, x, packed, len(x), *packed.shape)
