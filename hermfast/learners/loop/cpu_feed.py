"""Reading a task tile by tile on the CPU."""

from collections.abc import Iterator

import numpy as np

from hermfast._core.backends import CPU
from hermfast._core.tiles import spans
from hermfast.key import Key
from hermfast.models.base import Source, Task, label_shape
from hermfast.models.sampling import fill_in_place
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.types import Array


def tiles(
    name: str, task: Task, key: Key, dtype: np.dtype, first: int, last: int, tile: int
) -> Iterator[tuple[slice, Array, Array]]:
    """Rows ``first`` to ``last`` of a task, checked, in one reused buffer."""
    x = aligned_zeros((min(tile, last - first), task.dim), dtype)
    y = np.zeros(label_shape(task, len(x)), dtype)
    for span in spans(first, last, tile):
        rows = span.stop - span.start
        yield span, *checked_tile(name, task, key, x[:rows], y[:rows], span.start)


def checked_tile(
    name: str, task: Task, key: Key, x: Array, y: Array, start: int
) -> tuple[Array, Array]:
    """Fill x and y, and return them as the kernels take them."""
    fill_in_place(task, x, y, key, start)
    if isinstance(task, Source) and task._stays_finite(x.dtype):
        return CPU.kernel_input(x, x.dtype), CPU.kernel_input(y, y.dtype)
    return (
        CPU.finite_tile(f"the {name}'s x", x, x.dtype, start),
        CPU.finite_tile(f"the {name}'s y", y, y.dtype, start),
    )
