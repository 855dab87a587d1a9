"""The order in which a fixed data set is read."""

from __future__ import annotations

from hermfast_kernels.cuda.runtime import Int, Ints, Kernel, cuda
from hermfast_kernels.scalar.shuffle import epoch_keys, half_bits, permuted
from hermfast_kernels.types import Array, Stream


@Kernel
def shuffle(out: Ints, count: Int, stream: Stream, start: Int, size: Int) -> None:
    half = half_bits(size)
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        out[i] = permuted((start + i) % size, size, half, epoch_keys(stream, (start + i) // size))


def shuffled_rows(out: Array, stream: Stream, start: int, size: int) -> None:
    """out[i] = the row, of ``size``, that is read at time ``start + i``."""
    shuffle.over(len(out), out, len(out), stream, start, size)
