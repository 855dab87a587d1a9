"""Online SGD with a thread block per replica and a whole tile of steps per launch.

A wide W does not fit in shared memory, so this uses the look-ahead blocks of ``cpu/sgd.py``:
W crosses the memory bus once per block of samples in each direction, not once per sample.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hermfast_kernels.cuda.matmul import STAGE_SIZE, accumulate, gram, project, threads_for
from hermfast_kernels.cuda.network import Network, activate
from hermfast_kernels.cuda.reduce import SUM_SLOTS, block_sum
from hermfast_kernels.cuda.runtime import Int, Ints, Kernel, Reals, cuda, upload, xp
from hermfast_kernels.scalar.blocks import CHUNK, block_rows
from hermfast_kernels.types import Array, Rates

_GRAM_SIZE = CHUNK * CHUNK


class Workspace(NamedTuple):
    """Scratch for ``sgd``. Holds no state between calls."""

    hidden: Array  # (replicas, block, width): H, turned into D row by row
    values: Array  # (replicas, width): one sample's activations
    pending_b: Array  # (replicas, width): b with the unfinished batch's updates
    pending_a: Array


def workspace(net: Network, batch_size: int) -> Workspace:
    """Scratch for this stack of networks and batches of this size."""
    (replicas, width), dtype = net.a.shape, net.a.dtype
    hidden = xp.empty((replicas, block_rows(batch_size), width), dtype)
    return Workspace._make([hidden, *(xp.empty((replicas, width), dtype) for _ in range(3))])


@Kernel
def descend(
    W: Reals, b: Reals, a: Reals, c: Reals, scale: Reals, activation: Int, x: Reals, y: Reals,
    rates: Reals, hidden: Reals, values: Reals, pending_b: Reals, pending_a: Reals, failed: Ints,
    replicas: Int, rows: Int, dim: Int, width: Int, batch_size: Int, start: Int,
) -> None:  # fmt: skip
    real = type(x[0])
    staged = cuda.shared.array(STAGE_SIZE, real)
    G = cuda.shared.array(_GRAM_SIZE, real)
    slots = cuda.shared.array(SUM_SLOTS, real)
    thread, threads, block = cuda.threadIdx.x, cuda.blockDim.x, block_rows(batch_size)
    for r in range(cuda.blockIdx.x, replicas, cuda.gridDim.x):
        matrix, own, units = (W, r * dim * width, width), r * block * width, r * width
        moves, bias, failure, row = rates[4 * r] != real(0), c[r], failed[r], 0
        while row < rows and failure < 0:
            size, samples = min(block, rows - row), (r * rows + row) * dim
            for t in range(0, size, CHUNK):
                h, chunk = (hidden, own + t * width, width), (x, samples + t * dim, dim)
                project(h, chunk, min(CHUNK, size - t), matrix, staged)
            if moves and size > batch_size:
                gram(G, (x, samples, dim), size, staged)

            # Every thread gets the same sums, so all take the same branches around the barriers.
            first, bias_step = 0, real(0)
            for t in range(size):
                last, total = min(first + batch_size, size) - 1, real(0)
                for j in range(thread, width, threads):
                    h_t = hidden[own + t * width + j]
                    for s in range(first if moves else 0):
                        h_t += G[t * CHUNK + s] * hidden[own + s * width + j]
                    value, slope = activate(activation, h_t + b[units + j])
                    values[units + j], hidden[own + t * width + j] = value, a[units + j] * slope
                    total += a[units + j] * value
                residual = y[r * rows + row + t] - (scale[r] * block_sum(total, slots, t) + bias)
                if not math.isfinite(residual * residual):
                    failure = start + row + t
                    break
                descent = residual * (real(2) / real(last + 1 - first))
                signal, bias_step = descent * scale[r], bias_step + descent
                step_W, step_b = rates[4 * r] * signal, rates[4 * r + 1] * signal
                step_a = rates[4 * r + 2] * signal
                b_from, a_from = (b, a) if t == first else (pending_b, pending_a)
                b_to, a_to = (b, a) if t == last else (pending_b, pending_a)
                for j in range(thread, width, threads):
                    slope = hidden[own + t * width + j]
                    hidden[own + t * width + j] = step_W * slope
                    b_to[units + j] = b_from[units + j] + step_b * slope
                    a_to[units + j] = a_from[units + j] + step_a * values[units + j]
                if t == last:
                    first, bias, bias_step = t + 1, bias + rates[4 * r + 3] * bias_step, real(0)

            for t in range(0, size if moves and failure < 0 else 0, CHUNK):
                d, chunk = (hidden, own + t * width, width), (x, samples + t * dim, dim)
                accumulate(matrix, chunk, min(CHUNK, size - t), d, staged)
            row += size
        cuda.syncthreads()  # every thread has read what is about to be replaced
        if thread == 0:
            c[r], failed[r] = bias, failure


def sgd_replicas(
    net: Network, x: Array, y: Array, batch_size: int, rates: Array, work: Workspace,
    failed: Array, start: int,
) -> None:  # fmt: skip
    """One pass for each replica over x (replicas, rows, dim), with rates (replicas, 4).

    A replica whose loss is not finite at row i stops, with ``start + i`` in ``failed``. One whose
    entry there is not −1 is skipped. Does not wait for the stream.
    """
    (replicas, rows, dim), width = x.shape, net.W.shape[2]
    sizes = replicas, rows, dim, width, batch_size, start
    descend(replicas, threads_for(width), *net, x, y, rates, *work, failed, *sizes)


def sgd(net: Network, x: Array, y: Array, batch_size: int, rates: Rates, work: Workspace) -> int:
    """One pass for one network. Returns the first row whose loss is not finite, or ``rows``."""
    failed = xp.full(1, -1, np.int64)
    sgd_replicas(
        net, x[None], y[None], batch_size, upload(np.array([rates]), x.dtype), work, failed, 0
    )
    row = int(failed[0])
    return len(x) if row < 0 else row
