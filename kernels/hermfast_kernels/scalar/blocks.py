"""How SGD cuts a stream into look-ahead blocks; ``cpu/sgd.py`` explains them."""

from hermfast_kernels.jit import inline

CHUNK = 32  # samples that meet W on each pass over it; a whole number of vectors on any target


@inline
def block_rows(batch_size: int) -> int:
    """Samples per block: as many whole batches as fit in a chunk, and at least one."""
    return batch_size * max(1, CHUNK // batch_size)
