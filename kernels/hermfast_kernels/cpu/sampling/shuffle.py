"""The order in which a fixed data set is read."""

from hermfast_kernels.jit import kernel
from hermfast_kernels.scalar.shuffle import epoch_keys, half_bits, permuted
from hermfast_kernels.types import Array, Stream


@kernel
def shuffled_rows(out: Array, stream: Stream, start: int, size: int) -> None:
    """out[i] = the row, of ``size``, that is read at time ``start + i``."""
    half = half_bits(size)
    epoch, position = start // size, start % size
    keys = epoch_keys(stream, epoch)
    for i in range(len(out)):
        if position == size:
            epoch, position = epoch + 1, 0
            keys = epoch_keys(stream, epoch)
        out[i] = permuted(position, size, half, keys)
        position += 1
