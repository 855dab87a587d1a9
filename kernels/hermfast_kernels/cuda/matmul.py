"""Products of a chunk of samples with a matrix, by one thread block.

Matrices are stored as (inputs, outputs), so that a warp reads neighbouring outputs. A thread owns
two outputs and keeps a whole chunk of each in registers, while the samples go by in shared memory.
Every result is one chain of multiply-adds, so a row does not depend on its neighbours.
Loops with a step are written with ``while``: ``range`` would divide in 64 bits to count them.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from hermfast_kernels.cuda.runtime import (
    THREADS,
    Int,
    Kernel,
    Reals,
    cuda,
    device,
    upload,
)
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array

_DEPTH = 64  # inputs staged at a time
_STAGE_STRIDE = CHUNK + 4  # keeps rows aligned for wide loads, yet in different banks
STAGE_SIZE = _DEPTH * _STAGE_STRIDE

View: TypeAlias = tuple[Any, int, int]  # a row-major matrix: pointer, first element, row length


def pack(matrix: Array, dtype: np.dtype) -> Array:
    """A host matrix (outputs, inputs) → (inputs, outputs) on the device."""
    return upload(matrix.T, dtype)


def threads_for(outputs: int) -> int:
    """Whole warps, with two outputs to a thread."""
    return min(THREADS, 32 * -(-outputs // 64))


@device
def _staged_row(k: int) -> int:
    """Where input k starts in the stage.

    The mask changes no value. It shows the compiler that no index is negative, which removes
    Numba's wrap-around from every access and lets four loads become one.
    """
    return (k & (_DEPTH - 1)) * _STAGE_STRIDE


@device
def _stage(staged: Array, x: View, rows: int, first: int) -> int:
    """staged[k, t] = x[t, first + k], and zero past the last row. Returns the number of k."""
    samples, origin, dim = x
    depth, zero = min(_DEPTH, dim - first), type(staged[0])(0)
    cuda.syncthreads()
    i = cuda.threadIdx.x
    while i < _DEPTH * CHUNK:
        t, k = (i // _DEPTH) & (CHUNK - 1), i & (_DEPTH - 1)
        if k < depth:
            staged[_staged_row(k) + t] = samples[origin + t * dim + first + k] if t < rows else zero
        i += cuda.blockDim.x
    cuda.syncthreads()
    return depth


@device
def project(h: View, x: View, rows: int, matrix: View, staged: Array) -> None:
    """h = x M for at most CHUNK rows. The result is visible to the whole block on return."""
    (out, out_origin, outputs), (M, origin, _), dim = h, matrix, x[2]
    real, half = type(staged[0]), (outputs + 1) // 2
    left, right = cuda.local.array(CHUNK, real), cuda.local.array(CHUNK, real)
    j = cuda.threadIdx.x
    while j - cuda.threadIdx.x < half:  # idle threads stay, for the barriers
        other = half if j + half < outputs else 0
        for t in range(CHUNK):
            left[t] = right[t] = real(0)
        first = 0
        while first < dim:
            depth = _stage(staged, x, rows, first)
            if j < half:
                entry = origin + first * outputs + j
                u, v = M[entry], M[entry + other]
                for k in range(depth):
                    entry += outputs if k + 1 < depth else 0
                    next_u, next_v = M[entry], M[entry + other]  # in flight during the sums
                    for t in range(CHUNK):
                        left[t] += u * staged[_staged_row(k) + t]
                        right[t] += v * staged[_staged_row(k) + t]
                    u, v = next_u, next_v
            first += _DEPTH
        entry = out_origin + j
        for t in range(CHUNK):
            if j < half and t < rows:
                out[entry + other], out[entry] = right[t], left[t]
                entry += outputs
        j += cuda.blockDim.x
    cuda.syncthreads()


@device
def accumulate(matrix: View, x: View, rows: int, d: View, staged: Array) -> None:
    """M += xᵀ d for at most CHUNK rows. Columns have the same owners as in ``project``."""
    (steps, steps_origin, outputs), (M, origin, _), dim = d, matrix, x[2]
    real, half = type(staged[0]), (outputs + 1) // 2
    left, right = cuda.local.array(CHUNK, real), cuda.local.array(CHUNK, real)
    cuda.syncthreads()
    j = cuda.threadIdx.x
    while j - cuda.threadIdx.x < half:
        other, entry = (half if j + half < outputs else 0), steps_origin + j
        for t in range(CHUNK):
            left[t] = right[t] = real(0)
            if j < half and t < rows:
                left[t], right[t] = steps[entry], steps[entry + other]
                entry += outputs
        first, entry = 0, origin + j
        while first < dim:
            depth = _stage(staged, x, rows, first)
            for k in range(depth if j < half else 0):
                u, v, du, dv = M[entry], M[entry + other], real(0), real(0)
                for t in range(CHUNK):
                    du += left[t] * staged[_staged_row(k) + t]
                    dv += right[t] * staged[_staged_row(k) + t]
                M[entry + other] = v + dv  # an unpaired column is written twice, with one value
                M[entry] = u + du
                entry += outputs
            first += _DEPTH
        j += cuda.blockDim.x


@device
def gram(G: Array, x: View, rows: int, staged: Array) -> None:
    """G[t, s] = x[t]·x[s] for s < t < rows, in shared memory of CHUNK × CHUNK."""
    real, first = type(staged[0]), 0
    sums = cuda.local.array(4, real)
    while first < x[2]:
        depth, i = _stage(staged, x, rows, first), cuda.threadIdx.x
        while i < CHUNK * CHUNK // 4:
            t, s = (i // CHUNK * 4) & (CHUNK - 4), i & (CHUNK - 1)
            if s < t + 3 and t < rows:
                for n in range(4):
                    sums[n] = G[(t + n) * CHUNK + s] if first else real(0)
                for k in range(depth):
                    for n in range(4):
                        sums[n] += staged[_staged_row(k) + s] * staged[_staged_row(k) + t + n]
                for n in range(4):
                    G[(t + n) * CHUNK + s] = sums[n]
            i += cuda.blockDim.x
        first += _DEPTH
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
