"""Data for ICA, read in tiles as often as needed: an array, or a range of a model's stream."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hermfast._core.backends import Backend
from hermfast._core.samples import precision_of
from hermfast._core.tiles import spans
from hermfast.key import Key
from hermfast.models.base import Model
from hermfast.models.sampling import fill_in_place
from hermfast_kernels.types import Array


class ModelRows(NamedTuple):
    """Rows ``start`` to ``start + n`` of a model's stream."""

    model: Model
    key: Key
    start: int
    n: int


def tiles(data: Array | ModelRows, backend: Backend, dtype: np.dtype) -> Iterator[Array]:
    """Contiguous tiles on that device. An array has been checked for NaN already."""
    if not isinstance(data, ModelRows):
        for span in spans(0, len(data), backend.tile_rows(data.shape[1])):
            yield backend.kernel_input(data[span], dtype)
        return
    model, key, start, count = data
    tile = min(count, backend.tile_rows(model.dim))
    x = backend.empty((tile, model.dim), dtype)
    for span in spans(start, start + count, tile):
        rows = x[: span.stop - span.start]
        fill_in_place(model, rows, key, span.start)
        yield backend.finite_tile("the source's x", rows, dtype, span.start)


def checked_rows(name: str, x: Array, backend: Backend) -> Array:
    """Finite, contiguous, and float32 if it was or else float64; copied only if need be."""
    return backend.finite_tile(name, x, precision_of(x))
