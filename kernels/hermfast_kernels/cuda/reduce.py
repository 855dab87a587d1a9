"""Summing one number from every thread of a block."""

from hermfast_kernels.cuda import simulated
from hermfast_kernels.cuda.runtime import SIMULATED, THREADS, cuda, device
from hermfast_kernels.types import Array, Real

_WARPS = THREADS // 32
SUM_SLOTS = 2 * _WARPS


@device
def _shuffled_sum(value: Real) -> Real:
    for step in range(5):
        value += cuda.shfl_xor_sync(0xFFFFFFFF, value, 1 << step)
    return value


@device
def _simulated_sum(value: Real) -> Real:
    return simulated.warp_sum(cuda, value)


_warp_sum = _simulated_sum if SIMULATED else _shuffled_sum


@device
def block_sum(value: Real, slots: Array, turn: int) -> Real:
    """The same total on every thread. ``slots`` is shared memory of SUM_SLOTS numbers.

    Successive calls must count ``turn`` up, or have a barrier between them: alternating halves of
    ``slots`` is what makes one barrier enough.
    """
    first = (turn & 1) * _WARPS
    value = _warp_sum(value)
    if cuda.threadIdx.x & 31 == 0:
        slots[first + (cuda.threadIdx.x >> 5)] = value
    cuda.syncthreads()
    total = slots[first]
    for warp in range(1, (cuda.blockDim.x + 31) >> 5):
        total += slots[first + warp]
    return total
