"""Fixed data as a stream."""

import copy

import numpy as np
from numpy.typing import ArrayLike

from hermfast._tiles import finite_tile, inputs, labels
from hermfast.key import Key, Part, checked_start, stream, with_part
from hermfast.models.base import Task, check_tile
from hermfast_kernels.cpu.shuffle import shuffled_rows
from hermfast_kernels.types import Array


class Dataset(Task):
    """The rows of x, (n, dim), and y, (n,), epoch after epoch.

    Each epoch holds every row once, in an order that the key decides, or in the given order
    without ``shuffle``. The data are copied, in float64 if they need it and else in float32.
    As a test set it is used whole.

    >>> data = Dataset([[0.0], [1.0], [2.0]], [-1, 1, 1])
    >>> sorted(data.sample(3, rng=0, start=3)[0][:, 0].tolist())
    [0.0, 1.0, 2.0]
    """

    def __init__(self, x: ArrayLike, y: ArrayLike, *, shuffle: bool = True) -> None:
        rows = inputs(x)
        if not len(rows):
            raise ValueError(f"x must have at least one row, got shape {rows.shape}")
        self.x, self.y = _owned("x", rows), _owned("y", labels(y, len(rows)))
        self.dim, self.shuffle = rows.shape[1], bool(shuffle)

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        return f"Dataset(rows={len(self)}, dim={self.dim}, shuffle={self.shuffle})"

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x, y)
        start = checked_start(start, len(x), 8)
        if self.shuffle:
            order = np.empty(len(x), np.int64)
            shuffled_rows(order, stream(with_part(key, Part.SHUFFLE)), start, len(self))
        else:
            order = np.arange(start, start + len(x)) % len(self)
        x[:], y[:] = self.x[order], self.y[order]

    def _strata(self, size: int) -> list[tuple[Task, int]]:
        in_order = copy.copy(self)  # so that two data sets of one length are paired row by row
        in_order.shuffle = False
        return [(in_order, len(self))]


def _owned(name: str, array: Array) -> Array:
    dtype = np.dtype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
    return finite_tile(name, np.array(array, dtype, order="C"), dtype)
