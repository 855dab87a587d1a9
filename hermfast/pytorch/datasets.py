"""Any source as a PyTorch data set."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch.utils.data import IterableDataset, get_worker_info

from hermfast._core.checks import float_dtype, integer
from hermfast._core.limits import check_memory
from hermfast._core.tiles import tile_rows
from hermfast.key import Rng, seekable_key
from hermfast.models.base import Model, Task, label_shape
from hermfast.models.narrowing import check_narrowing
from hermfast.models.queries import checked_task, in_batches
from hermfast.models.sampling import fill_in_place


class SourceDataset(IterableDataset):
    """Rows ``start`` to ``start + n`` of a model, as x, or of a task, as (x, y); endless without n.

    With ``batch_size``, items are batches, x (batch_size, dim) and y (batch_size,) or
    (batch_size, label_dim), of which the last may be short. Give the DataLoader
    ``batch_size=None`` then: it is far faster, and the batches are the same, in the same order, for
    any number of workers. Without it items are single rows; workers still give each row exactly
    once, but in an order that depends on their number.

    Every pass gives the same rows. For several processes of ``torch.distributed``, give each its
    own ``rng=key.for_replica(rank)``.

    >>> import hermfast as hf
    >>> batches = SourceDataset(hf.Gaussian(dim=3), 5, batch_size=4, rng=0)
    >>> [tuple(x.shape) for x in batches]
    [(4, 3), (1, 3)]
    """

    def __init__(
        self,
        source: Model | Task,
        n: int | None = None,
        *,
        batch_size: int | None = None,
        start: int = 0,
        dtype: DTypeLike = np.float32,
        rng: Rng = None,
    ) -> None:
        self.n = None if n is None else integer("n", n)
        self.start = integer("start", start)
        self.batch_size = None if batch_size is None else integer("batch_size", batch_size, 1)
        if not isinstance(source, Model):
            source = in_batches(checked_task("source", source), self.batch_size or 1)
        self.source = source
        self.dtype = float_dtype(dtype)
        check_narrowing("source", source, self.dtype, 'use dtype="float64"', each_column=True)
        row_bytes = self.source.dim * self.dtype.itemsize
        rows = min(self.batch_size or 1, math.inf if self.n is None else self.n)
        check_memory(f"batch_size {self.batch_size} at dim {self.source.dim:,}", rows * row_bytes)
        self.key = seekable_key(rng, self.start)  # made here, so that workers share it

    def __len__(self) -> int:
        if self.n is None:
            raise TypeError("a SourceDataset without n is endless, and has no length")
        return -(-self.n // (self.batch_size or 1))

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        size = self.batch_size or min(256, tile_rows(self.source.dim))
        turn, workers = (0, 1) if worker is None else (worker.id, worker.num_workers)
        for first in count(turn * size, workers * size):
            if self.n is not None and first >= self.n:
                return
            tensors = self._tile(first, size if self.n is None else min(size, self.n - first))
            for item in [tensors] if self.batch_size else zip(*tensors, strict=True):
                yield item[0] if len(item) == 1 else item

    def _tile(self, first: int, rows: int) -> tuple[Any, ...]:
        x = np.empty((rows, self.source.dim), self.dtype)
        arrays = [x]
        if not isinstance(self.source, Model):
            arrays.append(np.empty(label_shape(self.source, rows), self.dtype))
        fill_in_place(self.source, *arrays, self.key, self.start + first)
        return tuple(map(torch.from_numpy, arrays))
